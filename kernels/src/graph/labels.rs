//! Finds out which elements of a graph depend on which, by giving some elements a number (a
//! *label*) and passing it on to all elements that are computed from them. The budget uses this to
//! find the outputs that are affected by an index from a sort, or by a tie (a value that rounding
//! may send either way).

use super::{Node, Program};
use crate::ops::reads::MixedAxes;
use crate::tensor::{movement, shape};
use std::ops::Range;

pub(crate) type ElementLabel = u32;
pub(crate) const UNLABELLED: ElementLabel = ElementLabel::MAX;

/// Merges two different labels (numbers that track what an element depends on) into the label of an
/// element that depends on both.
pub(crate) type JoinLabels<'a> = dyn FnMut(ElementLabel, ElementLabel) -> ElementLabel + 'a;

/// The label (the number that tracks what an element depends on) of an element that is computed
/// from elements labelled `a` and `b`. `join` is only called if they differ and neither is
/// `UNLABELLED`.
pub(crate) fn joined(a: ElementLabel, b: ElementLabel, join: &mut JoinLabels<'_>) -> ElementLabel {
    if a == b || a == UNLABELLED || b == UNLABELLED { a.min(b) } else { join(a, b) }
}

/// Tracks dependencies through one node. Each operand element may carry a number (its label), and
/// each result element gets the labels of the elements that it reads, merged by `join`.
///
/// An element counts as read if it could be for any values of the node's indices and masks. An
/// empty list stands for a tensor with no labelled element.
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

/// `labels` with one entry for each element of a tensor of this shape. An empty list, which is
/// short for a tensor with no labelled element, is filled with `UNLABELLED`.
pub(crate) fn filled(labels: &[ElementLabel], shape: &[usize]) -> Vec<ElementLabel> {
    let mut labels = labels.to_vec();
    labels.resize(shape::count(shape), UNLABELLED);
    labels
}

/// Tracks dependencies through a reduction: merges the labels (numbers that say what an element
/// depends on) of all elements along `axes`. Returns the merged labels and their shape, which has
/// size 1 on those axes.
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
