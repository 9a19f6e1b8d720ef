//! Operations that read or write at positions given by a tensor of indices.
//!
//! An *offset* is a row-major position in the indexed tensor.
//!
//! Indices can have errors too. An index from `argmax`, for example, may be a tie: so close a call
//! that rounding may go either way. If there are too many ties to try each outcome, the index gets
//! a standard deviation instead. The result's error then has to cover every element that such an
//! index may select.

mod gather;
mod index_select;
mod scatter;
mod scatter_add;

pub(crate) use gather::{Gather, GatheredElements, gathered};
pub(super) use index_select::IndexSelect;
pub(super) use scatter::Scatter;
pub(super) use scatter_add::ScatterAdd;

use crate::ops::prelude::*;
use crate::rounding::REACH;
use std::ops::Range;

/// Converts the index `id` to a position on an axis of size `len`. Fails if it is out of range.
fn position(id: f64, len: usize) -> Result<usize> {
    ensure!((0.0..len as f64).contains(&id), "index {id} is outside an axis of size {len}");
    Ok(id as usize)
}

/// The row-major position that each of `ids` selects along `axis` in a tensor of shape `within`. On
/// all other axes, `ids_shape` equals that shape.
pub(crate) fn offsets(
    ids: &[f64],
    ids_shape: &[usize],
    within: &[usize],
    axis: usize,
) -> Result<Vec<usize>> {
    let ((_, len, inner), count) = (shape::around(within, axis), ids_shape[axis]);
    let offset = |(flat, &id): (usize, &f64)| {
        Ok((flat / inner / count * len + position(id, len)?) * inner + flat % inner)
    };
    ids.iter().enumerate().map(offset).collect()
}

/// Checks that `ids` can index `x` along `axis`: they are `i64`, and have the size of `x` on all
/// other axes.
fn check_ids(x: &TensorType, ids: &TensorType, axis: usize) -> Result<()> {
    let (shape, len, ids) = (&x.shape, x.size(axis)?, &ids.indices()?.shape);
    let fits = ids.len() == shape.len() && shape::with_size(ids, axis, len) == *shape;
    ensure!(fits, "shape {shape:?} and indices of shape {ids:?} differ in more than axis {axis}");
    ensure!(len > 0 || ids.contains(&0), "axis {axis} of shape {shape:?} has no positions");
    Ok(())
}

/// The positions on an axis of size `len` that element `flat` of `ids` may select in a correct
/// kernel. An index can have an error, for example if it comes from an `argmax` of nearly equal
/// values.
fn reachable(ids: &Estimate, flat: usize, len: usize) -> Range<usize> {
    let (id, reach) = (ids.value[flat], REACH * ids.deviation(flat));
    (id - reach).ceil() as usize..len.min(((id + reach) as usize).saturating_add(1))
}

/// For each index that has an error, yields its position in `ids` with each row-major position that
/// it may select in a tensor of shape `within`. `offsets` has the positions that the exact indices
/// select.
fn reachable_offsets(
    ids: &Estimate,
    offsets: &[usize],
    within: &[usize],
    axis: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let (_, len, inner) = shape::around(within, axis);
    (0..offsets.len()).filter(|&flat| ids.deviation(flat) > 0.0).flat_map(move |flat| {
        let first = offsets[flat] - ids.value[flat] as usize * inner;
        reachable(ids, flat, len).map(move |position| (flat, first + position * inner))
    })
}

/// How far a result may move from `value` if an index selects element `flat` of `x` instead. It
/// includes a margin for the error of that element, and is infinite if either value is NaN.
fn distance(x: &Estimate, flat: usize, value: f64) -> f64 {
    let jump = (x.value[flat] - value).abs() + REACH / 2.0 * x.deviation(flat);
    if jump.is_nan() { f64::INFINITY } else { jump }
}
