//! `sort` and `topk`. The sorted values and their indices are separate nodes of a graph.
//!
//! In this folder a *line* is one slice along the sorted axis, and an element's *rank* is its place
//! in the sorted line.

mod argsort;
mod ranking;
mod sort;

pub(super) use argsort::Argsort;
pub(crate) use ranking::{InterchangeableRanks, Ranking};
pub(super) use sort::Sort;

use super::lines::positions_along;
use crate::ops::prelude::*;
use crate::tensor::movement;
use std::cmp::Ordering;

/// The axis and the direction of a sort.
#[derive(Clone, Copy)]
pub(crate) struct SortOrder {
    pub axis: usize,
    pub descending: bool,
}

impl SortOrder {
    fn name(self) -> &'static str {
        if self.descending { "topk" } else { "sort" }
    }

    /// Checks the operand of a sort or top-k, and returns the shape and dtype of the sorted values.
    /// The stated result shape gives `k`, the number that are kept along the axis.
    fn values_type(self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let ([x], axis) = (typing.exactly()?, self.axis);
        let (len, k, from) = (x.size(axis)?, typing.stated()?.size(axis)?, &x.shape);
        ensure!(k <= len, "k is {k}, but axis {axis} of shape {from:?} has only {len} elements");
        Ok(x.with_shape(shape::with_size(from, axis, k)))
    }

    /// The sort's comparison. NaN counts as largest, and -0.0 equals 0.0.
    fn compare(self, a: f64, b: f64) -> Ordering {
        let rising = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        if self.descending { rising.reverse() } else { rising }
    }

    /// For each slice along the sorted axis, the row-major positions of its elements in sorted
    /// order. The sort is stable.
    fn lines(self, values: &[f64], from: &[usize]) -> impl Iterator<Item = Vec<usize>> {
        positions_along(from, self.axis).map(move |mut line| {
            line.sort_by(|&a, &b| self.compare(values[a], values[b]));
            line
        })
    }

    /// For each element of the sorted result, of shape `to`, the row-major position in `values`
    /// that it is copied from.
    fn picks(self, values: &[f64], from: &[usize], to: &[usize]) -> Vec<usize> {
        let kept = self.lines(values, from).flat_map(|line| line.into_iter().take(to[self.axis]));
        movement::from_lines(kept.collect(), to, self.axis)
    }

    /// The index along the sorted axis of the element at row-major position `flat`.
    fn position(self, flat: usize, from: &[usize]) -> usize {
        let (_, len, inner) = shape::around(from, self.axis);
        flat / inner % len
    }

    /// Adds the primitives that compute a sort's indices, by comparing all pairs. An element's
    /// sorted position (its rank) is the number of elements that sort before it. Each position of
    /// the result then finds the element that belongs there.
    fn lower_indices(self, g: &mut PrimitiveGraph, x: usize, to: &[usize]) -> usize {
        let (from, axis) = (g.shape(x), self.axis);
        let (this, other) = (g.repeated(x, axis + 1, from[axis]), g.repeated(x, axis, from[axis]));
        let (low, high) = if self.descending { (this, other) } else { (other, this) };
        // Non-zero where `a <= b`, with NaN as the largest value.
        let at_most = |g: &mut PrimitiveGraph, a, b| {
            let is_below = g.map(ScalarFunction::Le, &[a, b]);
            let is_nan = g.map(ScalarFunction::Ne, &[b, b]);
            g.map(ScalarFunction::Add, &[is_below, is_nan])
        };
        let (is_no_later, is_no_earlier) = (at_most(g, low, high), at_most(g, high, low));
        let is_earlier = g.map_with(ScalarFunction::Eq, is_no_earlier, 0.0);
        let positions = [axis + 1, axis].map(|axis| g.leaf(PrimitiveKind::Position(axis), this));
        let stands_first = g.map(ScalarFunction::Lt, &positions);
        let is_before = g.map(ScalarFunction::Select, &[stands_first, is_no_later, is_earlier]);
        let ranks = g.reduce(ScalarFunction::Add, is_before, axis + 1);
        let ranks = g.reshape(ranks, &from);

        let ranks = g.repeated(ranks, axis, to[axis]);
        let [rank, position] =
            [axis, axis + 1].map(|axis| g.leaf(PrimitiveKind::Position(axis), ranks));
        let has_rank = g.map(ScalarFunction::Eq, &[ranks, rank]);
        let found = g.map(ScalarFunction::Mul, &[has_rank, position]);
        let ids = g.reduce(ScalarFunction::Add, found, axis + 1);
        let ids = g.convert(ids, DType::I64);
        g.push(PrimitiveKind::Reshape, &[ids], to, DType::I64)
    }
}
