//! Propagates a label on each element through the graph, to find out which elements depend on
//! which. The budget uses it to find the outputs that a tie or a sorted index affects.

use super::{Node, Program};
use crate::ops::reads::MixedAxes;
use crate::tensor::{movement, shape};
use std::ops::Range;

pub(crate) type ElementLabel = u32;
pub(crate) const UNLABELLED: ElementLabel = ElementLabel::MAX;

/// Gives the label of an element that depends on two elements with different labels.
pub(crate) type JoinLabels<'a> = dyn FnMut(ElementLabel, ElementLabel) -> ElementLabel + 'a;

/// Combines two labels. `join` is only called if both are set and they differ.
pub(crate) fn joined(a: ElementLabel, b: ElementLabel, join: &mut JoinLabels<'_>) -> ElementLabel {
    if a == b || a == UNLABELLED || b == UNLABELLED { a.min(b) } else { join(a, b) }
}

/// Computes a node's labels from those of its operands. An element counts as read if it could be
/// for any values of the node's indices and masks. A tensor with no labelled element may have an
/// empty list.
pub(crate) fn propagate(
    program: &Program,
    node: &Node,
    operands: &[&[ElementLabel]],
    join: &mut JoinLabels<'_>,
) -> Vec<ElementLabel> {
    if operands.iter().all(|labels| labels.is_empty()) {
        return vec![];
    }
    let shape_of = |slot: usize| program.nodes()[node.operands()[slot]].shape();
    let filled = |slot: usize| filled(operands[slot], shape_of(slot));
    let (operation, to) = (node.op().operation(), node.shape());
    let reads = operation.dependencies(node.result());
    let mut result = vec![UNLABELLED; shape::count(to)];
    for slot in (0..operands.len()).filter(|&slot| !operands[slot].is_empty()) {
        let (labels, from) = match reads.mixed_axes(slot, shape_of(slot).len()) {
            MixedAxes::Axes(axes) => join_lines(filled(slot), shape_of(slot), axes, join),
            MixedAxes::Slices(axis) => {
                (filled(slot), shape::with_size(&vec![1; to.len()], axis, to[axis]))
            }
            MixedAxes::Unread => continue,
            MixedAxes::Moved(apply) => {
                let all: Vec<_> = (0..operands.len()).map(filled).collect();
                let all = Vec::from_iter((0..all.len()).map(|at| (&all[at][..], shape_of(at))));
                return apply(&all, to, UNLABELLED);
            }
        };
        let from = if labels.len() == 1 { &[] } else { &from[..] };
        for (result, &label) in result.iter_mut().zip(&*movement::expand(&labels, from, to)) {
            *result = joined(*result, label, join);
        }
    }
    result
}

/// One label for each element of a tensor of this shape. An empty list is filled with `UNLABELLED`.
pub(crate) fn filled(labels: &[ElementLabel], shape: &[usize]) -> Vec<ElementLabel> {
    let mut labels = labels.to_vec();
    labels.resize(shape::count(shape), UNLABELLED);
    labels
}

/// Joins the labels of all elements along `axes`. Returns the joined labels and their shape, which
/// has size 1 on those axes.
fn join_lines(
    mut labels: Vec<ElementLabel>,
    shape: &[usize],
    axes: Range<usize>,
    join: &mut JoinLabels<'_>,
) -> (Vec<ElementLabel>, Vec<usize>) {
    let mut shape = shape.to_vec();
    for axis in axes {
        let lines = movement::to_lines(&labels, &shape, axis);
        let of_line =
            |line: &[ElementLabel]| line.iter().fold(UNLABELLED, |a, &b| joined(a, b, join));
        labels = lines.chunks(shape[axis]).map(of_line).collect();
        shape[axis] = 1;
    }
    (labels, shape)
}
