//! `sort` and `topk`. The sorted values and their indices are separate nodes of a graph.
//!
//! In this folder a *line* is one slice along the sorted axis, and an element's *rank* is its place
//! in the sorted line.

mod argsort;
mod neighbours;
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

    /// Adds the primitives that compute the indices of a sort whose result has the shape `to`.
    fn lower_indices(self, g: &mut PrimitiveGraph, x: usize, to: &[usize]) -> usize {
        g.argsort(x, self.axis, to[self.axis], self.descending)
    }
}
