//! The errors that arise in one block of a result, and how they join those that are carried there.
//!
//! Each loop here does one simple thing, so that it vectorises.

use super::calibration::{Calibration, sum};
use super::draws::{follows_values, phase, uniform};
use super::{BLOCK, ElementEstimate, MAX_SAMPLES, SAMPLE_STEP, Sampler};
use crate::rounding::NodePrecision;

/// A share of the deviation below this changes nothing, and its square would be slow to compute with.
pub(super) const NEGLIGIBLE: f32 = 1e-12;

/// Its arrays start on cache lines, so that no vector straddles two.
#[repr(C, align(64))]
pub(super) struct NewErrors {
    pub value: [f64; BLOCK],
    /// What each element is expected to have, until its samples have corrected that.
    pub deviation: [f64; BLOCK],
    /// The entries' other parts as they were given.
    variance: [f64; BLOCK],
    own_variance: [f64; BLOCK],
    whole_drift: [f64; BLOCK],
    addend: [f64; BLOCK],
    /// 1 for an element that has an error and cannot be just anything, and else 0.
    errs: [f32; BLOCK],
    /// The deviations of the fresh errors, over the expected one.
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
            whole_drift: wide,
            addend: wide,
            errs: narrow,
            own: narrow,
            drift: narrow,
            phases: [0; BLOCK],
        }
    }

    #[inline(always)]
    pub fn fill(&mut self, len: usize, mut entry: impl FnMut(usize) -> (ElementEstimate, f64)) {
        for at in 0..len.min(BLOCK) {
            let (ElementEstimate { value, carried, own, drift }, addend) = entry(at);
            // Inf and NaN have no error, but a number whose error is no number may be anything.
            let is_settled = !value.is_finite() & (carried != f64::INFINITY);
            let total = carried + own + drift * drift;
            let total = if total < f64::INFINITY { total } else { f64::INFINITY };
            self.variance[at] = if is_settled | (total < f64::MIN_POSITIVE) { 0.0 } else { total };
            (self.value[at], self.addend[at]) = (value, addend);
            (self.own_variance[at], self.whole_drift[at]) = (own, drift);
        }
    }

    /// Works out the expected deviations, one over each as `weights`, and the fresh errors' shares of them.
    #[inline(always)]
    pub fn weigh(&mut self, weights: &mut [f64], precision: &NodePrecision) {
        let (len, format) = (weights.len().min(BLOCK), precision.store.format);
        for (at, weight) in weights[..len].iter_mut().enumerate() {
            let (variance, root) = (self.variance[at], reciprocal_root(self.variance[at]));
            let errs = (variance > 0.0) & (variance < f64::INFINITY);
            *weight = if errs { root } else { 0.0 };
            self.deviation[at] = variance * if errs { root } else { 1.0 };
        }
        for (at, weight) in weights[..len].iter().enumerate() {
            self.own[at] = (self.own_variance[at] * weight * weight) as f32;
            self.drift[at] = (self.whole_drift[at] * weight) as f32;
            self.errs[at] = (self.deviation[at] * weight) as f32;
        }
        for at in 0..len {
            // Whatever is no number here belongs to an element without a weight.
            let kept = |share: f32| if share.abs() > NEGLIGIBLE { share } else { 0.0 };
            self.errs[at] = if self.errs[at] > 0.0 { 1.0 } else { 0.0 };
            (self.own[at], self.drift[at]) = (kept(self.own[at]).sqrt(), kept(self.drift[at]));
        }
        for at in 0..len {
            self.phases[at] = phase(self.value[at], self.addend[at], format);
        }
    }

    /// Adds the fresh errors to the samples of a block that starts at `first`. If those `may_relate`, they
    /// correct the deviations. Returns the factors that bring the samples to units of those.
    #[inline(always)]
    pub fn sample(
        &mut self,
        samples: &mut [&mut [f32]],
        sampler: Sampler,
        first: usize,
        drifts: &[f32; MAX_SAMPLES],
        may_relate: bool,
    ) -> [f32; BLOCK] {
        let len = samples[0].len().min(BLOCK);
        let count = sum(&self.errs[..len], |errs| errs);
        if count == 0.0 {
            return self.errs;
        }
        let (mut places, mut squares, mut energies) =
            ([0; BLOCK], [0.0; BLOCK], [0.0; MAX_SAMPLES]);
        for (at, key) in places[..len].iter_mut().enumerate() {
            *key = match sampler.is_deterministic {
                true => sampler.by_value(self.value[at]),
                false => sampler.place((first as u32).wrapping_add(at as u32)),
            };
        }
        for (sample, errors) in samples.iter_mut().enumerate() {
            let keys = if follows_values(sample) { &self.phases } else { &places };
            if may_relate {
                self.add(errors, keys, sampler.factor(sample), drifts[sample], |at, square| {
                    squares[at] += square
                });
                energies[sample] = sum(errors, |error| error * error) / count;
            } else {
                self.add(errors, keys, sampler.factor(sample), drifts[sample], |_, _| {});
            }
        }
        if may_relate {
            self.calibrate(&mut squares[..len], &energies[..samples.len()], count)
        } else {
            self.errs
        }
    }

    /// Adds one sample's fresh errors, and tells `note` each square but for that of the element's own
    /// error, which is known without sampling.
    #[inline(always)]
    fn add(
        &self,
        errors: &mut [f32],
        keys: &[u32; BLOCK],
        factor: u32,
        drift: f32,
        mut note: impl FnMut(usize, f32),
    ) {
        let len = errors.len().min(BLOCK);
        for (at, error) in errors[..len].iter_mut().enumerate() {
            let carried = if error.abs() > NEGLIGIBLE { *error } else { 0.0 };
            let (earlier, own) =
                (carried + drift * self.drift[at], self.own[at] * uniform(keys[at], factor));
            *error = earlier + own;
            note(at, earlier * (*error + own));
        }
    }

    #[inline(always)]
    fn calibrate(&mut self, squares: &mut [f32], energies: &[f32], count: f32) -> [f32; BLOCK] {
        let (len, per_sample) = (squares.len().min(BLOCK), 1.0 / energies.len() as f32);
        for (at, square) in squares[..len].iter_mut().enumerate() {
            // No error cancels further than the samples' own steps can show.
            let (earlier, least) = (*square * per_sample, SAMPLE_STEP * SAMPLE_STEP);
            let earlier = if earlier > least { earlier } else { least };
            *square = self.errs[at] * earlier + self.own[at] * self.own[at];
        }
        let (calibration, mut scales) = (Calibration::new(squares, energies, count), [0.0; BLOCK]);
        for (at, &sampled) in squares[..len].iter().enumerate() {
            let factor =
                if self.errs[at] > 0.0 { calibration.variance(sampled) } else { 1.0 }.sqrt();
            self.deviation[at] *= f64::from(factor);
            scales[at] = self.errs[at] / factor;
        }
        scales
    }
}

/// `1 / sqrt(x)` to five digits, by two of Newton's steps from a guess that halves the exponent. A root and
/// a division take three times as long.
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
