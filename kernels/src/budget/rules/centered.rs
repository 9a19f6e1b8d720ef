//! The errors of a mean, and of the squared distances from it.

use super::alike::Partners;
use super::summation::Profile;
use crate::budget::precision::Precision;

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
        Self {
            center,
            center_variance,
            squares: profile.sum,
            center_drift,
            squares_drift: errors.drift,
            squares_variance: errors.variance
                + errors.caution
                + precision.noise(2.0 * profile.sum)
                + running
                + 3.0 * (n * (center_variance + 3.0 * center_drift * center_drift)).powi(2),
        }
    }
}
