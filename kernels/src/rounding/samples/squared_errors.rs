//! Sums the squared errors of each simulated run (error sample) over a whole tensor. The limits on
//! a kernel's root mean square (RMS) error are derived from these sums.

use super::draws::follows_values;
use super::new_errors::NEGLIGIBLE;
use super::{BLOCK, MAX_SAMPLES, SAMPLE_STEP};
use crate::host::simd;
use crate::host::sums::{dot_f32, total_f32, weighted_squares};
use crate::rounding::Estimate;
use crate::rounding::estimate::Deviation;
use crate::rounding::limits::{Averages, RmsSpread};
use crate::rounding::thresholds::UNLIKELY;
use crate::tensor::elementary::exp;

/// Sums of a tensor's squared simulated errors, weighted in two ways. `normalised` weights all
/// elements with an error equally, and `raw` weights each by its variance.
pub(crate) type SquaredErrors = Averages<SquaredErrorSum>;

/// For each simulated run, a weighted sum of the elements' squared errors. Each error is in units
/// of its element's standard deviation.
#[derive(Clone, Default)]
pub(crate) struct SquaredErrorSum {
    sums: Vec<f64>,
    /// The sum of the elements' weights.
    weights: f64,
    /// The Euclidean norm of the elements' weights. It is near their sum if a few elements
    /// dominate.
    norm: f64,
}

impl SquaredErrors {
    pub(crate) fn new(estimate: &Estimate) -> Self {
        let (mut sums, mut errors) = (Self::default(), vec![]);
        for (number, deviations) in estimate.deviation.chunks(BLOCK).enumerate() {
            errors.clear();
            simd::vectorised(
                #[inline(always)]
                || {
                    for sample in &estimate.samples {
                        let block = &sample[number * BLOCK..][..deviations.len()];
                        errors.extend(block.iter().copied().map(f32::from));
                    }
                    sums.add(deviations, &[SAMPLE_STEP; BLOCK], errors.chunks(deviations.len()));
                },
            );
        }
        sums
    }

    /// Adds a block of elements to the sums. `samples` yields their errors in each simulated run,
    /// and `scales` has each element's factor that converts those to standard deviations.
    #[inline(always)]
    pub(super) fn add<'a>(
        &mut self,
        deviations: &[Deviation],
        scales: &[f32; BLOCK],
        samples: impl Iterator<Item = &'a [f32]>,
    ) {
        let largest = Deviation::largest_finite(deviations.iter().copied()).get();
        if largest == 0.0 {
            return;
        }
        // Each element's weight in the two averages.
        let (len, [mut normalised, mut raw]) = (deviations.len().min(BLOCK), [[0.0; BLOCK]; 2]);
        for (share, deviation) in raw.iter_mut().zip(deviations) {
            *share = (deviation.if_finite().get() * (1.0 / largest)) as f32;
        }
        let mut scaled = [[0.0; BLOCK]; 2];
        for (at, deviation) in deviations[..len].iter().enumerate() {
            normalised[at] = f32::from(deviation.if_finite() != Deviation::ZERO);
            let share = if raw[at] > NEGLIGIBLE.sqrt() { raw[at] } else { 0.0 };
            raw[at] = share * share;
            scaled[0][at] = normalised[at] * scales[at] * scales[at];
            scaled[1][at] = raw[at] * scales[at] * scales[at];
        }
        let (normalised, raw) = (&normalised[..len], &raw[..len]);
        let (mut sums, mut count) = ([[0.0; MAX_SAMPLES]; 2], 0);
        for errors in samples {
            [sums[0][count], sums[1][count]] = weighted_squares(errors, [&scaled[0], &scaled[1]]);
            count += 1;
        }
        self.normalised.add(&sums[0][..count], normalised, 1.0);
        self.raw.add(&sums[1][..count], raw, largest * largest);
    }

    pub(crate) fn merge(self, other: Self) -> Self {
        Self { normalised: self.normalised.merge(other.normalised), raw: self.raw.merge(other.raw) }
    }

    /// The typical RMS error and how much it varies, for both ways of weighting the elements.
    /// `equal` is the probability that two elements have the same value, and so perhaps the same
    /// error.
    pub(crate) fn spreads(&self, equal: f64) -> Averages<RmsSpread> {
        Averages { normalised: self.normalised.spread(equal), raw: self.raw.spread(equal) }
    }
}

impl SquaredErrorSum {
    #[inline(always)]
    fn add(&mut self, sums: &[f32], weights: &[f32], scale: f64) {
        self.sums.resize(sums.len(), 0.0);
        self.sums.iter_mut().zip(sums).for_each(|(total, &sum)| *total += scale * f64::from(sum));
        self.weights += scale * f64::from(total_f32(weights));
        let added_norm = scale * f64::from(dot_f32(weights, weights).sqrt());
        self.norm = hypot(self.norm, added_norm);
    }

    fn merge(mut self, other: Self) -> Self {
        self.sums.resize(self.sums.len().max(other.sums.len()), 0.0);
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum += more);
        self.weights += other.weights;
        self.norm = hypot(self.norm, other.norm);
        self
    }

    /// The RMS error of each simulated run. The runs that derive errors from the rounded values may
    /// find less than those that draw them at random, as where an addend is too small to cause any
    /// rounding. A kernel need not round as they do, so their mean is raised to the others'.
    fn rms_values(&self) -> Vec<f64> {
        let mut sizes: Vec<f64> = self.sums.iter().map(|sum| (sum / self.weights).sqrt()).collect();
        let signed =
            |(sample, size): (usize, &f64)| if follows_values(sample) { -size } else { *size };
        let shortfall =
            sizes.iter().enumerate().map(signed).sum::<f64>() / (sizes.len() / 2) as f64;
        let by_value = sizes.iter_mut().enumerate().filter(|&(sample, _)| follows_values(sample));
        by_value.for_each(|(_, size)| *size += shortfall.max(0.0));
        sizes
    }

    /// The typical RMS error and how much it varies. The simulated runs show how much a correct
    /// kernel's RMS varies, however its errors are correlated. With `n` independent errors the RMS
    /// has a relative standard deviation of `1 / sqrt(2 n)`, from which the spread `1 / sqrt(n)`
    /// follows.
    fn spread(&self, equal: f64) -> RmsSpread {
        let (sizes, samples) = (self.rms_values(), self.sums.len() as f64);
        let mean_square = sizes.iter().map(|size| size * size).sum::<f64>() / samples;
        if !(mean_square > 0.0 && mean_square.is_finite()) {
            return RmsSpread { typical: 1.0, spread: 1.0, as_rounded: 0.0 };
        }
        let variance = rms_variance(&sizes);
        // There are fewer independent errors if values are equal, or if a few elements have most of
        // the weight. That puts a lower bound on the spread.
        let least = equal + (self.norm / self.weights).powi(2);
        let spread = (2.0 * variance / mean_square).max(least).min(1.0).sqrt();
        let at_most = mean_square.sqrt() * (1.0 + UNLIKELY * spread / (2.0 * samples).sqrt());
        let typical = at_most.min(1.0).max(mean_square.sqrt());
        RmsSpread { typical, spread, as_rounded: sizes[0] }
    }
}

/// `sqrt(a^2 + b^2)` for `a, b >= 0`, without overflow.
fn hypot(a: f64, b: f64) -> f64 {
    let (small, large) = (a.min(b), a.max(b));
    if small > 0.0 && small.is_finite() {
        large * (1.0 + (small / large).powi(2)).sqrt()
    } else {
        large
    }
}

/// The variance of `sizes`, the RMS errors of the simulated runs. Half of the runs round equal
/// values alike, as most kernels do. If those vary more than the others, beyond what chance
/// explains, their variance is not diluted by pooling it with the others'.
fn rms_variance(sizes: &[f64]) -> f64 {
    /// Two variances differ by more than chance if the logarithm of their ratio exceeds this many
    /// standard deviations. If each is estimated from `n` values, that standard deviation is `2 /
    /// sqrt(n - 1)`.
    const BY_CHANCE: f64 = 3.0;
    let [following, others] = [true, false].map(|follows| {
        let samples = (0..sizes.len()).filter(move |&sample| follows_values(sample) == follows);
        variance(samples.map(|sample| sizes[sample]))
    });
    let likely_ratio = exp(BY_CHANCE * 2.0 / (sizes.len() as f64 / 2.0 - 1.0).sqrt());
    let pooled = variance(sizes.iter().copied());
    if following > likely_ratio * others { following.max(pooled) } else { pooled }
}

fn variance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The RMS statistics of 64 elements in 8 samples. `error(sample, element)` gives each error.
    fn spreads(
        deviation: fn(usize) -> f64,
        error: fn(usize, usize) -> f32,
        equal: f64,
    ) -> Averages<RmsSpread> {
        let part = |first: usize| {
            let deviations: Vec<_> =
                (first..first + 32).map(deviation).map(Deviation::new).collect();
            let errors: Vec<f32> = (0..8 * 32).map(|at| error(at / 32, first + at % 32)).collect();
            let mut sums = SquaredErrors::default();
            sums.add(&deviations, &[1.0; BLOCK], errors.chunks(32));
            sums
        };
        part(0).merge(part(32)).spreads(equal)
    }

    #[track_caller]
    fn assert_near(found: RmsSpread, [typical, spread]: [f64; 2]) {
        assert!(
            (found.typical - typical).abs() + (found.spread - spread).abs() < 2e-3,
            "{found:?}"
        );
    }

    #[test]
    fn samples_of_one_size_give_that_size_and_the_spread_of_independent_errors() {
        assert_near(spreads(|_| 3.0, |_, _| 2.0, 0.0).normalised, [2.0, 0.125]);
        assert_near(spreads(|_| 3.0, |_, _| 2.0, 0.0).raw, [2.0, 0.125]);
    }

    #[test]
    fn a_size_that_few_errors_decide_is_taken_on_the_safe_side() {
        assert_near(spreads(|_| 1.0, |_, _| 0.5, 15.0 / 64.0).normalised, [0.75, 0.5]);
        assert_near(
            spreads(|_| 1.0, |sample, _| [0.8, 0.4][sample % 2], 0.0).normalised,
            [0.935, 0.478],
        );
    }

    #[test]
    fn samples_that_follow_values_never_lower_the_size() {
        assert_near(
            spreads(|_| 1.0, |sample, _| [0.0, 2.0][sample % 2], 0.0).normalised,
            [2.0, 0.125],
        );
    }

    #[test]
    fn the_plain_average_goes_by_the_elements_with_large_deviations() {
        let found = spreads(
            |at| if at == 40 { 1e9 } else { 1.0 },
            |_, at| if at == 40 { 3.0 } else { 1.0 },
            0.0,
        );
        assert_near(found.raw, [3.0, 1.0]);
        assert_near(found.normalised, [1.061, 0.125]);
    }

    #[test]
    fn elements_without_error_and_those_that_may_be_anything_do_not_count() {
        let deviation = |at| [0.0, f64::INFINITY, 1.0, 1.0][at % 4];
        let found = spreads(deviation, |_, at| [7.0, 7.0, 2.0, 2.0][at % 4], 0.0);
        assert_near(found.normalised, [2.0, 0.177]);
        assert_near(found.raw, [2.0, 0.177]);
        assert_near(spreads(|_| 0.0, |_, _| 0.0, 0.0).normalised, [1.0, 1.0]);
    }
}
