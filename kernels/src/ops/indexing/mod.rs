//! Operations that read or write at the positions which a tensor gives.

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

/// The position that `id` stands for on an axis of size `len`.
fn position(id: f64, len: usize) -> Result<usize> {
    ensure!((0.0..len as f64).contains(&id), "index {id} is outside an axis of size {len}");
    Ok(id as usize)
}

/// The row-major position in a tensor of shape `within` that each of `ids` stands for. On the other axes they
/// have its sizes.
pub(crate) fn places(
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

/// The shape rule for such indices.
fn check_ids(x: &TensorType, ids: &TensorType, axis: usize) -> Result<()> {
    let (shape, len, ids) = (&x.shape, x.size(axis)?, &ids.indices()?.shape);
    let fits = ids.len() == shape.len() && shape::with_size(ids, axis, len) == *shape;
    ensure!(fits, "shape {shape:?} and indices of shape {ids:?} differ in more than axis {axis}");
    ensure!(len > 0 || ids.contains(&0), "axis {axis} of shape {shape:?} has no positions");
    Ok(())
}

/// The positions on an axis of size `len` that an index may stand for, if its ties are too many to follow.
fn reachable(ids: &Estimate, flat: usize, len: usize) -> Range<usize> {
    let (id, reach) = (ids.value[flat], REACH * ids.deviation(flat));
    (id - reach).ceil() as usize..len.min(((id + reach) as usize).saturating_add(1))
}

/// Each index whose ties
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

/// How far an element of `x`, with its error, is from `value`.
fn distance(x: &Estimate, flat: usize, value: f64) -> f64 {
    let jump = (x.value[flat] - value).abs() + REACH / 2.0 * x.deviation(flat);
    if jump.is_nan() { f64::INFINITY } else { jump }
}
