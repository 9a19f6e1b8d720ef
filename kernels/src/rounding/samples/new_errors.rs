//! Draws the new rounding errors of one block of a result, and adds them to the errors that are
//! propagated from the operands.
//!
//! Each loop here does one simple thing, so that it vectorises. None may leave an element of an array
//! unchanged on a condition, since that compiles to masked stores, which are slow on AMD processors.

use super::calibration::Calibration;
use super::draws::{follows_values, phase, uniform};
use super::{BLOCK, ElementEstimate, MAX_SAMPLES, SAMPLE_STEP, Sampler};
use crate::host::simd;
use crate::host::sums::{dot_f32, total_f32};
use crate::rounding::NodePrecision;

/// A relative error or variance below this is treated as zero. It changes nothing, and its square
/// could be subnormal, which is slow.
pub(super) const NEGLIGIBLE: f32 = 1e-12;

/// The exact values of one block of a result and the parts of their errors, as one array for each
/// field. The arrays start on cache lines, so that no vector straddles two.
#[repr(C, align(64))]
pub(super) struct NewErrors {
    pub value: [f64; BLOCK],
    /// Each element's standard deviation. It assumes independent errors, until `calibrate` corrects
    /// it with the simulated ones.
    pub deviation: [f64; BLOCK],
    /// Each element's total variance, if its errors are independent. The next two arrays hold what
    /// `fill` was given, unscaled.
    variance: [f64; BLOCK],
    own_variance: [f64; BLOCK],
    unscaled_drift: [f64; BLOCK],
    /// 1 for an element whose standard deviation is neither zero nor infinite, and otherwise 0.
    has_error: [f32; BLOCK],
    /// The standard deviation of the operation's own random error, divided by that of the element's
    /// whole error. `drift` has the same for its systematic error, with a sign for the direction.
    own: [f32; BLOCK],
    drift: [f32; BLOCK],
    phases: [u32; BLOCK],
}

impl NewErrors {
    pub fn new() -> Self {
        let (wide, narrow) = ([0.0; BLOCK], [0.0; BLOCK]);
        Self {
            value: wide,
            deviation: wide,
            variance: wide,
            own_variance: wide,
            unscaled_drift: wide,
            has_error: narrow,
            own: narrow,
            drift: narrow,
            phases: [0; BLOCK],
        }
    }

    #[inline(always)]
    pub fn fill(
        &mut self,
        len: usize,
        precision: &NodePrecision,
        mut entry: impl FnMut(usize) -> (ElementEstimate, f64),
    ) {
        let format = precision.store.format;
        for at in 0..len.min(BLOCK) {
            let (ElementEstimate { value, carried, own, drift }, addend) = entry(at);
            // An Inf or NaN has no error, unless an infinite `carried` lets it have any value. A
            // finite value whose variance is NaN may also have any value.
            let is_exact = !value.is_finite() & (carried != f64::INFINITY);
            let total = carried + own + drift * drift;
            let total = if total < f64::MAX { total } else { f64::INFINITY };
            self.variance[at] = if is_exact | (total < f64::MIN_POSITIVE) { 0.0 } else { total };
            (self.value[at], self.phases[at]) = (value, phase(value, addend, format));
            (self.own_variance[at], self.unscaled_drift[at]) = (own, drift);
        }
    }

    /// Computes each element's standard deviation for independent errors, writes the reciprocals to
    /// `weights`, and scales the operation's own errors by those.
    #[inline(never)]
    pub fn weigh(&mut self, weights: &mut [f64]) {
        let len = weights.len().min(BLOCK);
        let (weights, [mut own, mut drift]) = (&mut weights[..len], [[0.0; BLOCK]; 2]);
        simd::vectorised(
            #[inline(always)]
            || {
                let len = weights.len().min(BLOCK);
                for (weight, &variance) in weights.iter_mut().zip(&self.variance) {
                    *weight = reciprocal_root(variance);
                }
                for (at, weight) in weights[..len].iter_mut().enumerate() {
                    // Comparisons with 0 and Inf would compile to a slower test of the bits.
                    let (variance, root) = (self.variance[at], *weight);
                    let has_error = (variance > f64::MIN_POSITIVE / 2.0) & (variance < f64::MAX);
                    let (kept, deviation) =
                        if has_error { (root, variance * root) } else { (0.0, variance) };
                    own[at] = (self.own_variance[at] * kept * kept) as f32;
                    drift[at] = (self.unscaled_drift[at] * kept) as f32;
                    self.has_error[at] = (deviation * kept) as f32;
                    (self.deviation[at], *weight) = (deviation, kept);
                }
                for at in 0..len {
                    // Any NaN here belongs to an element of weight 0, and is replaced with 0.
                    let kept = |share: f32| if share.abs() > NEGLIGIBLE { share } else { 0.0 };
                    self.has_error[at] = if self.has_error[at] > 0.0 { 1.0 } else { 0.0 };
                    (self.own[at], self.drift[at]) = (kept(own[at]).sqrt(), kept(drift[at]));
                }
            },
        );
    }

    /// Adds the operation's own errors to each simulated run in `samples`, for a block that starts
    /// at element `first`. If `may_correlate` is true, the samples then correct the standard
    /// deviations. Returns each element's factor that converts its samples to units of its final
    /// standard deviation.
    #[inline(always)]
    pub fn sample(
        &mut self,
        samples: &mut [&mut [f32]],
        sampler: Sampler,
        first: usize,
        drifts: &[f32; MAX_SAMPLES],
        may_correlate: bool,
    ) -> [f32; BLOCK] {
        let len = samples[0].len().min(BLOCK);
        let count = total_f32(&self.has_error[..len]);
        if count == 0.0 {
            return self.has_error;
        }
        let (mut hashes, mut squares, mut means) = ([0; BLOCK], [0.0; BLOCK], [0.0; MAX_SAMPLES]);
        if sampler.is_deterministic {
            hashes.iter_mut().zip(&self.value).for_each(|(hash, &x)| *hash = sampler.by_value(x));
        } else {
            let position = |at: usize| (first as u32).wrapping_add(at as u32);
            (0..len).for_each(|at| hashes[at] = sampler.by_position(position(at)));
        }
        for (sample, errors) in samples.iter_mut().enumerate() {
            let keys = if follows_values(sample) { &self.phases } else { &hashes };
            let (factor, drift) = (sampler.factor(sample), drifts[sample]);
            if may_correlate {
                self.add(errors, keys, factor, drift, |at, square| squares[at] += square);
                means[sample] = dot_f32(errors, errors) / count;
            } else {
                self.add(errors, keys, factor, drift, |_, _| {});
            }
        }
        match may_correlate {
            true => self.calibrate(&mut squares[..len], &means[..samples.len()], count),
            false => self.has_error,
        }
    }

    /// Adds the operation's own errors to the `errors` of one simulated run. Calls `visit` with
    /// each element's squared error minus the square of its new random error, whose variance is
    /// known without sampling.
    #[inline(always)]
    fn add(
        &self,
        errors: &mut [f32],
        keys: &[u32; BLOCK],
        factor: u32,
        drift: f32,
        mut visit: impl FnMut(usize, f32),
    ) {
        let len = errors.len().min(BLOCK);
        for (at, error) in errors[..len].iter_mut().enumerate() {
            let carried = if error.abs() > NEGLIGIBLE { *error } else { 0.0 };
            let earlier = carried + drift * self.drift[at];
            let added = self.own[at] * uniform(keys[at], factor);
            *error = earlier + added;
            visit(at, earlier * (*error + added));
        }
    }

    /// Corrects the standard deviations where the simulated errors add up or cancel, and returns
    /// the factors that rescale those errors to the new standard deviations. `squares` has each
    /// element's total from `add`, `means` each simulated run's mean squared error, and `count` is
    /// the number of elements with an error.
    #[inline(always)]
    fn calibrate(&mut self, squares: &mut [f32], means: &[f32], count: f32) -> [f32; BLOCK] {
        let (len, per_sample) = (squares.len().min(BLOCK), 1.0 / means.len() as f32);
        for (at, square) in squares[..len].iter_mut().enumerate() {
            // The error samples are stored in steps of `SAMPLE_STEP`, so a smaller error looks like
            // 0. Count at least one step.
            let (earlier, least) = (*square * per_sample, SAMPLE_STEP * SAMPLE_STEP);
            let earlier = if earlier > least { earlier } else { least };
            *square = self.has_error[at] * earlier + self.own[at] * self.own[at];
        }
        let (calibration, mut scales) = (Calibration::new(squares, means, count), [0.0; BLOCK]);
        for (square, &has_error) in squares.iter_mut().zip(&self.has_error) {
            *square = if has_error > 0.0 { calibration.variance(*square) } else { 1.0 }.sqrt();
        }
        for ((scale, has_error), factor) in scales.iter_mut().zip(&self.has_error).zip(&*squares) {
            *scale = has_error / factor;
        }
        self.deviation.iter_mut().zip(squares).for_each(|(x, factor)| *x *= f64::from(*factor));
        scales
    }
}

/// `1 / sqrt(x)` to five digits, by two Newton steps from a guess that halves and negates the
/// exponent. A square root and a division take three times as long.
#[inline(always)]
fn reciprocal_root(x: f64) -> f64 {
    const GUESS: u64 = 0x5fe6_eb50_c7b5_37a9;
    let half = 0.5 * x;
    let step = |y: f64| y * (1.5 - half * y * y);
    step(step(f64::from_bits(GUESS.wrapping_sub(x.to_bits() >> 1))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reciprocal_root_has_five_digits_over_the_whole_range() {
        for x in (-3070..3080).map(|tenths| 10f64.powf(f64::from(tenths) / 10.0)) {
            approx::assert_relative_eq!(
                super::reciprocal_root(x) * x.sqrt(),
                1.0,
                max_relative = 1e-5
            );
        }
    }
}
