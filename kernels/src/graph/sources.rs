//! Which elements one element of a node is computed from.

use super::custom::{Custom, Function};
use super::{Op, Program, Window, shape_ops};
use crate::tensor::raw;
use crate::{HostTensor, movement, shape};

/// The `(node, row-major position)` of each element that element `flat` of node `id` reads.
/// `values` holds every node's result, since masks and indices decide what is read.
pub fn sources(
    program: &Program,
    values: &[HostTensor],
    id: usize,
    flat: usize,
) -> Vec<(usize, usize)> {
    let node = &program.nodes[id];
    let index = shape::unravel(flat, &node.shape);
    let shape_of = |slot: usize| program.nodes[node.operands[slot]].shape();
    let at = |slot: usize, index: &[usize]| {
        let strides = shape::broadcast_strides(shape_of(slot), index);
        (node.operands[slot], shape::ravel(index, &strides))
    };
    let line = |slot: usize, axis: usize, len: usize| -> Vec<_> {
        (0..len).map(|i| at(slot, &shape::with_size(&index, axis, i))).collect()
    };
    let aligned = |slots: std::ops::Range<usize>| slots.map(|slot| at(slot, &index));
    let value = |(node, flat): (usize, usize)| raw::element(&values[node], flat);
    let last = index.len().wrapping_sub(1);

    match node.op {
        Op::Input(_) | Op::Scalar(_) => vec![],
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast => {
            aligned(0..node.operands.len()).collect()
        }
        Op::Custom(Custom(Function::OfElement(_))) => aligned(0..1).collect(),
        Op::Custom(_) => node
            .operands
            .iter()
            .flat_map(|&id| (0..values[id].len()).map(move |flat| (id, flat)))
            .collect(),
        Op::Where => vec![at(if value(at(0, &index)) != 0.0 { 1 } else { 2 }, &index)],
        Op::IndexSelect { axis } => {
            let position = value((node.operands[1], index[axis])) as usize;
            vec![at(0, &shape::with_size(&index, axis, position))]
        }
        Op::Reduce { axis, .. } | Op::Softmax { axis, .. } => line(0, axis, shape_of(0)[axis]),
        Op::Cumsum { axis } => line(0, axis, index[axis] + 1),
        Op::Norm { .. } => {
            let row = line(0, last, node.shape[last]);
            row.into_iter().chain(aligned(1..node.operands.len())).collect()
        }
        Op::Matmul => {
            let (_, _, depth) = shape::matrices(shape_of(0));
            [line(0, last, depth), line(1, last - 1, depth)].concat()
        }
        Op::Conv2d { ref window, groups } => {
            let (channels, filter) = (shape_of(1)[1], shape::count(&shape_of(1)[1..]));
            let first = index[1] / (node.shape[1] / groups) * channels;
            let pixels = (first..first + channels).flat_map(|channel| {
                taps(window, shape_of(0), shape::with_size(&index, 1, channel))
            });
            let weights = (0..filter).map(|i| (node.operands[1], index[1] * filter + i));
            let bias = node.operands.get(2).map(|&bias| (bias, index[1]));
            pixels.map(|pixel| at(0, &pixel)).chain(weights).chain(bias).collect()
        }
        Op::MaxPool2d(ref window) | Op::AvgPool2d(ref window) => {
            taps(window, shape_of(0), index.clone()).map(|pixel| at(0, &pixel)).collect()
        }
        shape_ops!() => {
            let tag = |&operand: &usize| -> Vec<_> {
                (0..values[operand].len()).map(|flat| Some((operand, flat))).collect()
            };
            let tags: Vec<_> = node.operands.iter().map(tag).collect();
            let operands: Vec<_> =
                tags.iter().enumerate().map(|(slot, tags)| (&tags[..], shape_of(slot))).collect();
            movement::apply(&node.op, &operands, &node.shape, None)[flat].into_iter().collect()
        }
    }
}

/// The coordinates in a tensor of shape `from` that the window at `index` covers.
fn taps(window: &Window, from: &[usize], index: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    (0..window.taps()).filter_map(move |tap| {
        let mut pixel = index.clone();
        for (side, tap) in [tap / window.size[1], tap % window.size[1]].into_iter().enumerate() {
            let axis = from.len() - 2 + side;
            let padded = index[axis] * window.stride[side] + tap * window.dilation[side];
            pixel[axis] = padded.checked_sub(window.padding[side]).filter(|&at| at < from[axis])?;
        }
        Some(pixel)
    })
}
