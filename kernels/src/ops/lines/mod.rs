//! Operations on each line along an axis.

mod argmax;
mod centered;
mod cumsum;
mod exchanged;
mod extreme;
mod norm;

mod softmax;
mod sum;
mod variance;

pub(super) use argmax::positions_along;
pub(super) use cumsum::Cumsum;
pub(super) use extreme::{TiedCandidates, among, contested, extreme_of};
pub(super) use norm::Norm;
pub(super) use softmax::Softmax;
pub(super) use sum::{mean_errors, mean_of, sum_errors};

use super::operation::Operation;
use super::{Binary, TensorType};
use crate::rounding::alike::ComparedPairs;
use crate::rounding::samples::ElementEstimate;
use crate::rounding::samples::lines::{self, OperandLine};
use crate::rounding::{Estimate, NodePrecision};
use crate::tensor::movement::{self, Shaped};
use crate::tensor::real::Real;
use crate::tensor::shape;
use crate::{Result, ensure};
use std::sync::Arc;

/// What a reduction takes of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The largest element, or NaN if there is one.
    Max,
    /// The smallest element, or NaN if there is one.
    Min,
    /// The position of the first largest element. NaN counts as largest.
    Argmax,
    /// The squared distances from the mean, summed and divided by `n - correction`.
    Var {
        /// 0 for the population variance, 1 for the sample variance.
        correction: usize,
    },
}

impl Reduction {
    pub(super) fn along(self, axis: usize) -> Box<dyn Operation> {
        match self {
            Self::Sum => Box::new(sum::Sum { axis }),
            Self::Mean => Box::new(sum::Mean { axis }),
            Self::Max => Box::new(extreme::MaxOrMin { axis, pick: Binary::Maximum }),
            Self::Min => Box::new(extreme::MaxOrMin { axis, pick: Binary::Minimum }),
            Self::Argmax => Box::new(argmax::Argmax { axis }),
            Self::Var { correction } => Box::new(variance::Variance { axis, correction }),
        }
    }
}

/// The type of one value for each line.
fn reduced(x: &TensorType, axis: usize) -> Result<TensorType> {
    x.size(axis)?;
    Ok(x.with_shape(shape::with_size(&x.shape, axis, 1)))
}

/// The same, for a value that an empty line does not have.
fn picked(x: &TensorType, axis: usize) -> Result<TensorType> {
    ensure!(x.size(axis)? > 0, "axis {axis} of shape {:?} has no elements", x.shape);
    reduced(x, axis)
}

/// One value for each line.
pub(super) fn reduce<T: Real>(
    (x, from): Shaped<'_, T>,
    axis: usize,
    of_line: impl Fn(&[T]) -> T,
) -> Vec<T> {
    let (outer, len, inner) = shape::around(from, axis);
    let lines = movement::to_lines(x, from, axis);
    (0..outer * inner).map(|line| of_line(&lines[line * len..][..len])).collect()
}

/// Each line, changed in place.
fn transform<T: Real>((x, from): Shaped<'_, T>, axis: usize, change: impl Fn(&mut [T])) -> Vec<T> {
    let mut lines = movement::to_lines(x, from, axis).into_owned();
    lines.chunks_mut(from[axis].max(1)).for_each(change);
    movement::from_lines(lines, from, axis)
}

/// Gives a line's result with the errors that arise in it, and fills in how much of each element's error it gets.
type LineRule<'a> =
    dyn Fn(OperandLine<'_>, &mut Vec<f64>, &ComparedPairs) -> ElementEstimate + Sync + 'a;

/// The errors of one value for each line.
fn reduce_errors(
    x: Arc<Estimate>,
    axis: usize,
    precision: &NodePrecision,
    rule: &LineRule<'_>,
) -> Estimate {
    let partners = ComparedPairs::new(x.shape[axis]);
    lines::map(x, (axis, 1), precision, &|line, response| {
        let result = &mut response.statistics[0];
        let entry = rule(line, &mut result.weights, &partners);
        let weighted = line.variances().zip(&result.weights).filter(|(_, weight)| **weight != 0.0);
        let inherited: f64 = weighted.map(|(variance, weight)| variance * weight * weight).sum();
        result.effects.push(1.0);
        let entry = ElementEstimate { carried: entry.carried + inherited, ..entry };
        response.entries.push(entry.checked(line.is_open()));
    })
}

/// A result with the rounding of its store.
fn stored(value: f64, precision: &NodePrecision) -> ElementEstimate {
    ElementEstimate { value, own: precision.store.variance(value), ..ElementEstimate::default() }
}
