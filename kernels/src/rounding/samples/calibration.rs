//! Corrects the expected variances of a block of elements with what their simulated errors (error
//! samples) show.
//!
//! All variances here are relative to the element's expected variance: the one that it would have
//! if its operands' errors were independent. A variance is raised wherever the samples show more
//! than 1, and lowered only where they show less with high confidence.

use crate::host::sums::{dot_f32, total_f32};
use crate::rounding::limits::FALSE_ALARM;
use crate::rounding::thresholds::{CAUTION, UNLIKELY};

pub(super) struct Calibration {
    /// The variance of the block's simulated errors, relative to what independent errors would
    /// give. If it is below 1, it includes a safety margin.
    pooled: f32,
    /// The largest plausible ratio of an element's true variance to that of its simulated errors.
    max_ratio: f32,
}

impl Calibration {
    /// `sampled` has each element's variance over the simulated runs. `means` has each run's mean
    /// squared error over the `count` elements that have an error. Both are relative to the
    /// variance that independent errors would give.
    #[inline(always)]
    pub fn new(sampled: &[f32], means: &[f32], count: f32) -> Self {
        let samples = means.len() as f32;
        let mean = total_f32(sampled) / count;
        // Weighting each variance by itself keeps a majority whose errors cancel completely from
        // pulling the mean down. `1 + 2 / samples` removes the bias that sampling noise adds.
        let weighted = dot_f32(sampled, sampled) / (mean * count) / (1.0 + 2.0 / samples);
        let center = means.iter().sum::<f32>() / samples;
        let variance =
            means.iter().map(|x| (x - center) * (x - center)).sum::<f32>() / (samples - 1.0);
        let at_most = weighted.max(mean + UNLIKELY as f32 * (variance / samples).sqrt());
        Self {
            // The safety factor covers elements whose errors cancel less than their neighbours'.
            pooled: (CAUTION as f32 * at_most).min(1.0).max(mean),
            max_ratio: max_var_ratio(means.len()),
        }
    }

    /// The variance to use for an element whose simulated errors have the variance `sampled`. It is
    /// that of the whole block, clamped to the range that `sampled` makes plausible.
    #[inline(always)]
    pub fn variance(&self, sampled: f32) -> f32 {
        let largest = self.max_ratio * sampled;
        let capped = if self.pooled < largest { self.pooled } else { largest };
        if capped > sampled { capped } else { sampled }
    }
}

/// The largest plausible ratio of a true variance to its estimate from this many `samples`.
///
/// By Chernoff's bound, the mean square of `n` normal values falls below `x` times their variance
/// with a probability under `(e x)^(n / 2)`. This returns `1 / x` for the `x` at which that is
/// `FALSE_ALARM`. As `n` is a power of two, repeated square roots give the power `2 / n`.
pub(crate) fn max_var_ratio(samples: usize) -> f32 {
    let root = (0..(samples / 2).ilog2()).fold(FALSE_ALARM, |root, _| root.sqrt());
    (std::f64::consts::E / root) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variances(sampled: &[f32]) -> Vec<f32> {
        let mean = sampled.iter().sum::<f32>() / sampled.len() as f32;
        let calibration = Calibration::new(sampled, &[mean; 8], sampled.len() as f32);
        sampled.iter().map(|&sampled| calibration.variance(sampled)).collect()
    }

    #[test]
    fn samples_that_agree_with_the_expected_variance_leave_it() {
        assert_eq!(variances(&[0.3, 0.9, 1.0, 0.6]), [1.0; 4]);
    }

    #[test]
    fn errors_that_add_up_raise_the_whole_block_and_an_element_never_gets_less_than_it_shows() {
        assert_eq!(variances(&[2.0, 4.0, 9.0]), [5.0, 5.0, 9.0]);
    }

    #[test]
    fn errors_that_cancel_lower_the_block_but_for_the_margin() {
        assert_eq!(variances(&[0.125; 4]), [0.25; 4]);
    }

    #[test]
    fn a_majority_that_cancels_does_not_lower_the_rest() {
        let found = variances(&[[1e-6; 98].as_slice(), &[0.2, 1.0]].concat());
        assert_eq!(found[98..], [1.0, 1.0]);
        assert!((80e-6..90e-6).contains(&found[0]), "{}", found[0]);
    }

    #[test]
    fn a_mean_that_the_samples_disagree_on_lowers_nothing() {
        let calibration = Calibration::new(&[0.2], &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.6], 1.0);
        assert_eq!(calibration.variance(0.2), 1.0);
    }
}
