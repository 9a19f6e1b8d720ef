//! The mean of a row and the sum of squared distances from it, which the variance and the norms
//! share.

use crate::ops::prelude::*;
use crate::primitives::Pass;
use crate::rounding::accuracy::EXTRA_STEP;
use crate::rounding::alike::{ComparedPairs, StridedLine, is_ramp};
use crate::rounding::precision::larger;
use crate::rounding::summation::{BOUND_IN_DEVIATIONS, SumProfile};

/// An error in Welford's running mean enters the sum of squares twice, which multiplies its
/// variance by 4.
const WELFORD: f64 = 4.0;
/// The mean of the fourth power of a normal error, in units of its squared variance.
const FOURTH_MOMENT: f64 = 3.0;
/// The squared bound of a uniform error, in units of its variance.
const PEAK: f64 = 3.0;

/// A row's mean and its sum of squared distances from that mean, with the rounding errors that a
/// kernel may make in computing them.
pub(super) struct CenteredErrors {
    /// The row's mean, or 0 if the operation subtracts no mean, as in an RMS norm.
    pub center: f64,
    /// The variance of the random rounding error in the row's mean.
    pub center_variance: f64,
    /// The systematic rounding error in the row's mean, which all rows may share. It is a standard
    /// deviation whose sign gives the error's direction.
    pub center_drift: f64,
    /// The sum of the squared distances from `center`.
    pub squares: f64,
    /// The variance of the random error in `squares`.
    pub squares_variance: f64,
    /// The systematic rounding error in `squares`, as a standard deviation whose sign gives the
    /// error's direction.
    pub squares_drift: f64,
}

impl CenteredErrors {
    /// Computes the mean of the row `line`, its sum of squared distances, and their errors. If
    /// `is_centered` is false, as in an RMS norm, distances are measured from zero.
    pub fn new(
        line: &[f64],
        is_centered: bool,
        pairs: &ComparedPairs,
        precision: &NodePrecision,
    ) -> Self {
        let (n, accumulator) = (line.len() as f64, &precision.accumulator);
        let (mut center, mut center_variance, mut center_drift) = (0.0, 0.0, 0.0);
        if is_centered {
            let profile = SumProfile::new(line, pairs, accumulator);
            let errors = profile.errors(accumulator).times(1.0 / n);
            (center, center_drift) = (profile.sum / n, errors.drift);
            center_variance = errors.variance
                + errors.margin
                + precision.noise(EXTRA_STEP * center)
                + precision.division(center)
                + n * precision.work.absolute;
        }
        let squares: Vec<f64> = line.iter().map(|x| (x - center) * (x - center)).collect();
        let profile = SumProfile::new(&squares, pairs, accumulator);
        let errors = profile.errors(accumulator);
        // Welford's running mean is rounded at each step, and that error enters the sum of squares
        // to first order.
        let running = WELFORD * precision.noise(center) * profile.sum * n;
        // If the row rises or falls in equal steps (a ramp), those roundings all go the same way,
        // and the mean lags by up to half an ulp for each element.
        let is_ramp =
            is_centered && is_ramp(StridedLine { data: line, len: line.len(), stride: 1 });
        let size = center.abs().max((profile.sum / n).sqrt());
        let worst_lag = n * accumulator.format.unit * size / 2.0;
        let lag = if is_ramp { worst_lag / BOUND_IN_DEVIATIONS } else { 0.0 };
        // An error `e` in the mean adds `n * e^2` to the sum of squares.
        let off_center = n * (center_variance + PEAK * center_drift * center_drift);
        Self {
            center,
            center_variance,
            squares: profile.sum,
            center_drift: larger(center_drift, lag),
            squares_drift: larger(errors.drift, 2.0 * lag * (n * profile.sum).sqrt()),
            squares_variance: errors.variance
                + errors.margin
                + precision.noise(EXTRA_STEP * profile.sum)
                + running
                + FOURTH_MOMENT * off_center.powi(2),
        }
    }
}

/// Lowers `x - mean(x)` and the population variance of `x` to primitives, and returns both.
pub(super) fn moments(g: &mut PrimitiveGraph, x: usize, axis: usize) -> (usize, usize) {
    let mean = g.mean(x, axis);
    let centered = g.map(ScalarFunction::Sub, &[x, mean]);
    if g.passes.has(Pass::OnePassVariance) {
        let mean_square = mean_square(g, x, axis);
        let square = g.map(ScalarFunction::Mul, &[mean, mean]);
        return (centered, g.map(ScalarFunction::Sub, &[mean_square, square]));
    }
    (centered, mean_square(g, centered, axis))
}

pub(super) fn mean_square(g: &mut PrimitiveGraph, x: usize, axis: usize) -> usize {
    let square = g.map(ScalarFunction::Mul, &[x, x]);
    g.mean(square, axis)
}
