//! The errors of a mean, and of the squared distances from it.

use super::alike::{Partners, Strided, is_ramp};
use super::summation::{BOUND_IN_DEVIATIONS, Profile};
use crate::budget::precision::{Precision, larger};

/// A line less its mean, as a variance and a norm both need it.
pub(super) struct Centered {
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

impl Centered {
    /// With `is_centered` false the center is zero.
    pub fn of(line: &[f64], is_centered: bool, partners: &Partners, precision: &Precision) -> Self {
        let (n, accumulator) = (line.len() as f64, &precision.accumulator);
        let (mut center, mut center_variance, mut center_drift) = (0.0, 0.0, 0.0);
        if is_centered {
            let profile = Profile::of(line, partners, accumulator);
            let errors = profile.errors(accumulator).times(1.0 / n);
            (center, center_drift) = (profile.sum / n, errors.drift);
            center_variance = errors.variance
                + errors.caution
                + precision.noise(2.0 * center)
                + precision.division(center)
                + n * precision.work.absolute;
        }
        let squares: Vec<f64> = line.iter().map(|x| (x - center) * (x - center)).collect();
        let profile = Profile::of(&squares, partners, accumulator);
        let errors = profile.errors(accumulator);
        // Welford's running mean is off by a rounding at each step, which enters the sum at once.
        let running = 4.0 * precision.noise(center) * profile.sum * n;
        // On a ramp those roundings are all alike, and the mean falls behind by up to half a step each time.
        let is_ramp = is_centered && is_ramp(Strided { data: line, len: line.len(), stride: 1 });
        let size = center.abs().max((profile.sum / n).sqrt());
        let lag = if is_ramp {
            n * accumulator.format.unit * size / 2.0 / BOUND_IN_DEVIATIONS
        } else {
            0.0
        };
        Self {
            center,
            center_variance,
            squares: profile.sum,
            center_drift: larger(center_drift, lag),
            squares_drift: larger(errors.drift, 2.0 * lag * (n * profile.sum).sqrt()),
            squares_variance: errors.variance
                + errors.caution
                + precision.noise(2.0 * profile.sum)
                + running
                + 3.0 * (n * (center_variance + 3.0 * center_drift * center_drift)).powi(2),
        }
    }
}
