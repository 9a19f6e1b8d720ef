//! A mean and the squared distances from it, as a variance and a norm both need them.

use crate::ops::prelude::*;
use crate::primitives::Pass;
use crate::rounding::accuracy::EXTRA_STEP;
use crate::rounding::alike::{ComparedPairs, StridedLine, is_ramp};
use crate::rounding::precision::larger;
use crate::rounding::summation::{BOUND_IN_DEVIATIONS, SumProfile};

/// An error in Welford's running mean enters the sum of squares twice, which is four times in the variance.
const WELFORD: f64 = 4.0;
/// The fourth power of a normal error has this mean, in squared variances.
const FOURTH_MOMENT: f64 = 3.0;
/// The square of a bounded error's largest size, over its variance.
const PEAK: f64 = 3.0;

/// The errors of a line less its mean.
pub(super) struct CenteredErrors {
    pub center: f64,
    /// The variance of the error that computing the mean adds to every element.
    pub center_variance: f64,
    /// The deviation of a further one, which all lines may share.
    pub center_drift: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
    /// The variance of the error that computing that sum adds.
    pub squares_variance: f64,
    pub squares_drift: f64,
}

impl CenteredErrors {
    /// With `is_centered` false the center is zero.
    pub fn of(
        line: &[f64],
        is_centered: bool,
        partners: &ComparedPairs,
        precision: &NodePrecision,
    ) -> Self {
        let (n, accumulator) = (line.len() as f64, &precision.accumulator);
        let (mut center, mut center_variance, mut center_drift) = (0.0, 0.0, 0.0);
        if is_centered {
            let profile = SumProfile::new(line, partners, accumulator);
            let errors = profile.errors(accumulator).times(1.0 / n);
            (center, center_drift) = (profile.sum / n, errors.drift);
            center_variance = errors.variance
                + errors.margin
                + precision.noise(EXTRA_STEP * center)
                + precision.division(center)
                + n * precision.work.absolute;
        }
        let squares: Vec<f64> = line.iter().map(|x| (x - center) * (x - center)).collect();
        let profile = SumProfile::new(&squares, partners, accumulator);
        let errors = profile.errors(accumulator);
        // Welford's running mean is off by a rounding at each step, which enters the sum at once.
        let running = WELFORD * precision.noise(center) * profile.sum * n;
        // On a ramp those roundings are all alike, and the mean falls behind by up to half a step each time.
        let is_ramp =
            is_centered && is_ramp(StridedLine { data: line, len: line.len(), stride: 1 });
        let size = center.abs().max((profile.sum / n).sqrt());
        let lag = if is_ramp {
            n * accumulator.format.unit * size / 2.0 / BOUND_IN_DEVIATIONS
        } else {
            0.0
        };
        // An error in the center adds its square for each element.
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

/// `x` less its mean, and its population variance.
pub(super) fn moments(g: &mut PrimitiveGraph, x: usize, axis: usize) -> (usize, usize) {
    let mean = g.mean(x, axis);
    let centered = g.map(ScalarFunction::Sub, &[x, mean]);
    if g.passes.has(Pass::OnePassVariance) {
        let (mean_square, square) =
            (mean_square(g, x, axis), g.map(ScalarFunction::Mul, &[mean, mean]));
        return (centered, g.map(ScalarFunction::Sub, &[mean_square, square]));
    }
    (centered, mean_square(g, centered, axis))
}

pub(super) fn mean_square(g: &mut PrimitiveGraph, x: usize, axis: usize) -> usize {
    let square = g.map(ScalarFunction::Mul, &[x, x]);
    g.mean(square, axis)
}
