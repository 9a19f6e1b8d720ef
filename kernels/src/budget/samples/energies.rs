//! How large each sample's errors are over a whole tensor.

use super::calibration::DOUBT;
use super::{SAMPLE_STEP, Sample};
use crate::budget::{Estimate, Scatter};

/// The summed squares of each sample's errors, in deviations, over `count` elements that have one.
#[derive(Clone, Default)]
pub(in crate::budget) struct Energies {
    pub(super) sums: Vec<f64>,
    pub(super) count: f64,
}

impl Energies {
    pub fn of(estimate: &Estimate) -> Self {
        let errs = |flat: &usize| (f64::MIN_POSITIVE..f64::MAX).contains(&estimate.deviation(*flat));
        let erring = || (0..estimate.value.len()).filter(errs);
        let sum = |errors: &Vec<Sample>| {
            let squares: u64 = erring().map(|flat| i32::from(errors[flat]).pow(2) as u64).sum();
            squares as f64 * f64::from(SAMPLE_STEP).powi(2)
        };
        Self { sums: estimate.samples.iter().map(sum).collect(), count: erring().count() as f64 }
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.sums.resize(self.sums.len().max(other.sums.len()), 0.0);
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum += more);
        Self { count: self.count + other.count, ..self }
    }

    /// The samples themselves show how far a sound root mean square scatters, however its errors are
    /// related. With `n` independent errors it has a relative deviation of `1 / sqrt(2 n)`.
    pub fn scatter(&self, least_spread: f64) -> Scatter {
        let samples = self.sums.len() as f64;
        let sizes = || self.sums.iter().map(|sum| (sum / self.count).sqrt());
        let mean_square = sizes().map(|size| size * size).sum::<f64>() / samples;
        if !(mean_square > 0.0 && mean_square.is_finite()) {
            return Scatter { typical: 1.0, spread: least_spread };
        }
        let mean = sizes().sum::<f64>() / samples;
        let variance = sizes().map(|size| (size - mean).powi(2)).sum::<f64>() / (samples - 1.0);
        let spread = (2.0 * variance / mean_square).sqrt().clamp(least_spread, 1.0);
        let at_most = mean_square.sqrt() * (1.0 + DOUBT * spread / (2.0 * samples).sqrt());
        Scatter { typical: at_most.min(1.0).max(mean_square.sqrt()), spread }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scatter(sizes: &[f64], least_spread: f64) -> Scatter {
        let sums = sizes.iter().map(|size| 10.0 * size * size).collect();
        Energies { sums, count: 10.0 }.scatter(least_spread)
    }

    #[test]
    fn samples_of_one_size_give_that_size() {
        assert_eq!(scatter(&[0.5; 8], 0.0), Scatter { typical: 0.5, spread: 0.0 });
        assert_eq!(scatter(&[2.0; 8], 0.25), Scatter { typical: 2.0, spread: 0.25 });
    }

    #[test]
    fn a_size_that_few_errors_decide_is_taken_on_the_safe_side() {
        assert_eq!(scatter(&[0.5; 8], 0.5).typical, 0.75);
        let uneven = scatter(&[0.4, 0.8, 0.4, 0.8, 0.4, 0.8, 0.4, 0.8], 0.0);
        assert!((uneven.spread - 0.478).abs() < 1e-3 && (uneven.typical - 0.935).abs() < 1e-3);
    }

    #[test]
    fn without_errors_the_deviations_stand_as_they_are() {
        assert_eq!(Energies::default().scatter(1.0), Scatter { typical: 1.0, spread: 1.0 });
    }
}
