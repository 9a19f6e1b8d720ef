//! Operations that work along one axis: reductions, `cumsum`, softmax and norms.
//!
//! A *line* is one slice of a tensor along that axis, such as a row. This file has what the
//! operations share: shape rules, loops over lines for the eager reference, and the propagation of
//! errors through a reduction.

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
pub(super) use extreme::{TiedCandidates, extreme_of, extremes_among, selected};
pub(super) use norm::Norm;
pub(super) use softmax::Softmax;
pub(super) use sum::{mean_errors, mean_of, sum_errors};

use crate::ops::prelude::*;
use crate::rounding::alike::ComparedPairs;
use crate::rounding::samples::ElementEstimate;
use crate::rounding::samples::lines::{self, OperandLine};
use crate::tensor::movement;

/// What a reduction computes from each slice along its axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean.
    Mean,
    /// The largest element, or NaN if any element is NaN.
    Max,
    /// The smallest element, or NaN if any element is NaN.
    Min,
    /// The position of the first largest element. NaN counts as largest.
    Argmax,
    /// The variance: the sum of the squared distances from the mean, divided by `n - correction`.
    Var {
        /// 0 for the population variance, 1 for the sample variance.
        correction: usize,
    },
}

/// Defines two methods of `Expr` for each reduction: one that removes the axis, and one that keeps
/// it.
macro_rules! reductions {
    ($($method:ident $keepdim:ident $kind:ident $doc:literal)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self, axis: isize) -> Self {
            self.$keepdim(axis).squeeze(axis)
        }

        #[doc = concat!("Like [`", stringify!($method), "`](Self::", stringify!($method), "), but keeps the axis with size 1.")]
        #[track_caller]
        pub fn $keepdim(self, axis: isize) -> Self {
            self.reduce(Reduction::$kind, axis)
        }
    )*};
}

impl Expr {
    reductions! {
        sum sum_keepdim Sum "The sum along an axis. For a mask, the `i64` count of true elements."
        mean mean_keepdim Mean "The mean along an axis."
        max max_keepdim Max "The largest element along an axis, or NaN if any element is NaN."
        min min_keepdim Min "The smallest element along an axis, or NaN if any element is NaN."
        argmax argmax_keepdim Argmax "The `i64` index of the first largest element along an axis. NaN counts as largest."
    }

    #[track_caller]
    pub(super) fn reduce(self, kind: Reduction, axis: isize) -> Self {
        let axis = self.axis(Op::Reduce { kind, axis: 0 }.name(), axis);
        let x = match kind {
            Reduction::Sum => self.to_number(),
            Reduction::Mean | Reduction::Var { .. } => self.to_float(),
            _ => self,
        };
        x.apply(Op::Reduce { kind, axis }, &[])
    }
}

impl Reduction {
    /// The operation that applies this reduction along `axis`.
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

/// The type of a reduction's result: that of `x`, with size 1 on `axis`.
fn reduced(x: &TensorType, axis: usize) -> Result<TensorType> {
    x.size(axis)?;
    Ok(x.with_shape(shape::with_size(&x.shape, axis, 1)))
}

/// Like [`reduced`], but rejects an empty axis, which has no maximum or minimum.
fn reduced_nonempty(x: &TensorType, axis: usize) -> Result<TensorType> {
    ensure!(x.size(axis)? > 0, "axis {axis} of shape {:?} has no elements", x.shape);
    reduced(x, axis)
}

/// Reduces each slice along `axis` to one value with `of_line`.
pub(super) fn reduce<T: Real>(
    (x, from): Shaped<'_, T>,
    axis: usize,
    of_line: impl Fn(&[T]) -> T,
) -> Vec<T> {
    let (outer, len, inner) = shape::around(from, axis);
    let lines = movement::to_lines(x, from, axis);
    (0..outer * inner).map(|line| of_line(&lines[line * len..][..len])).collect()
}

/// A copy of `x` in which `change` has been applied to each slice along `axis`.
fn transform<T: Real>((x, from): Shaped<'_, T>, axis: usize, change: impl Fn(&mut [T])) -> Vec<T> {
    let mut lines = movement::to_lines(x, from, axis).into_owned();
    lines.chunks_mut(from[axis].max(1)).for_each(change);
    movement::from_lines(lines, from, axis)
}

/// Computes a reduction's exact result for one slice along its axis, with the errors of the
/// reduction's own roundings. It also pushes to the vector the weight with which each element's
/// error enters the result.
type LineRule<'a> =
    dyn Fn(OperandLine<'_>, &mut Vec<f64>, &ComparedPairs) -> ElementEstimate + Sync + 'a;

/// The exact values and the errors of a reduction along `axis`. `rule` gives each slice's result
/// with the reduction's own rounding errors, and this adds the errors that are inherited from `x`.
fn reduce_errors(
    x: Arc<Estimate>,
    axis: usize,
    precision: &NodePrecision,
    rule: &LineRule<'_>,
) -> Estimate {
    let pairs = ComparedPairs::new(x.shape[axis]);
    lines::map(x, (axis, 1), precision, &|line, response| {
        let result = &mut response.statistics[0];
        let entry = rule(line, &mut result.weights, &pairs);
        let weighted = line.variances().zip(&result.weights).filter(|(_, weight)| **weight != 0.0);
        let inherited: f64 = weighted.map(|(variance, weight)| variance * weight * weight).sum();
        result.effects.push(1.0);
        let entry = ElementEstimate { carried: entry.carried + inherited, ..entry };
        response.push(entry.unbounded_if(line.is_unbounded()));
    })
}

/// A result whose only error so far is the rounding from storing it.
fn stored(value: f64, precision: &NodePrecision) -> ElementEstimate {
    ElementEstimate { value, own: precision.store.variance(value), ..ElementEstimate::default() }
}
