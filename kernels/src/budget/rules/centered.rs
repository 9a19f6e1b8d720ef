//! The errors of a mean, and of the squared distances from it.

use super::alike::Partners;
use crate::budget::precision::Precision;
use super::summation::Profile;

/// A line less its mean, as a variance and a norm both need it.
pub(super) struct Centered {
    pub center: f64,
    /// The variance of the error that computing the mean adds to every element.
    pub center_variance: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
    /// The variance of the error that computing that sum adds.
    pub squares_variance: f64,
}

impl Centered {
    /// With `is_centered` false the center is zero.
    pub fn of(line: &[f64], is_centered: bool, partners: &Partners, precision: &Precision) -> Self {
        let (n, accumulator) = (line.len() as f64, &precision.accumulator);
        let (mut center, mut center_variance) = (0.0, 0.0);
        if is_centered {
            let profile = Profile::of(line, partners, accumulator);
            center = profile.sum / n;
            center_variance = profile.variance(accumulator) / (n * n)
                + precision.noise(2.0 * center)
+ precision.division(center)
                + n * precision.work.absolute;
        }
        let squares: Vec<f64> = line.iter().map(|x| (x - center) * (x - center)).collect();
        let profile = Profile::of(&squares, partners, accumulator);
        // Welford's running mean is off by a rounding at each step, which enters the sum at once.
        let running = 4.0 * precision.noise(center) * profile.sum * n;
        Self {
            center,
            center_variance,
            squares: profile.sum,
            squares_variance: profile.variance(accumulator)
                + precision.noise(2.0 * profile.sum)
                + running
                + 3.0 * (n * center_variance).powi(2),
        }
    }
}
