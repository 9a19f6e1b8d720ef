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
    of_ids: &[usize],
    within: &[usize],
    axis: usize,
) -> Result<Vec<usize>> {
    let ((_, len, inner), count) = (shape::around(within, axis), of_ids[axis]);
    let place = |(flat, &id): (usize, &f64)| {
        Ok((flat / inner / count * len + position(id, len)?) * inner + flat % inner)
    };
    ids.iter().enumerate().map(place).collect()
}

/// The shape rule for such indices.
fn check_places(x: &TensorType, ids: &TensorType, axis: usize) -> Result<()> {
    let (len, own) = (x.size(axis)?, &ids.indices()?.shape);
    let fits = own.len() == x.shape.len() && shape::with_size(own, axis, len) == x.shape;
    ensure!(
        fits,
        "shape {:?} and indices of shape {own:?} differ in more than axis {axis}",
        x.shape
    );
    ensure!(len > 0 || own.contains(&0), "axis {axis} of shape {:?} has no positions", x.shape);
    Ok(())
}

/// The positions on an axis of size `len` that an index may stand for, if its ties are too many to follow.
fn reached(ids: &Estimate, flat: usize, len: usize) -> Range<usize> {
    let (id, reach) = (ids.value[flat], REACH * ids.deviation(flat));
    (id - reach).ceil() as usize..len.min(((id + reach) as usize).saturating_add(1))
}

/// How far an element of `x`, with its error, is from `value`.
fn jump_to(x: &Estimate, flat: usize, value: f64) -> f64 {
    let jump = (x.value[flat] - value).abs() + REACH / 2.0 * x.deviation(flat);
    if jump.is_nan() { f64::INFINITY } else { jump }
}
