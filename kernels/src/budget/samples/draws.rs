//! The random errors. Each is a function of its node, its element and its sample, so neither the
//! threads nor the platform change it.
//!
//! A rounding error is no real chance: equal values round alike, and so does an addend that is added
//! again and again. Yet a kernel may also round them differently, as in its vector loop and its tail.
//! So the even samples follow the values, and the odd ones take every rounding as unrelated.

use super::MAX_SAMPLES;
use crate::random::{Stream, scramble};

/// Where one step of one node gets its random errors from.
#[derive(Clone, Copy)]
pub(in crate::budget) struct Sampler {
    key: u64,
    /// The number of samples.
    pub count: usize,
    /// Whether a later step reads the samples.
    pub are_read: bool,
    /// The threads that share the work.
    pub threads: usize,
}

/// What decides one rounding's error.
#[derive(Clone, Copy, Default)]
pub(super) struct Keys {
    /// Where the value lies among those of its format, with [`PHASE_BITS`] for each step of those.
    pub phase: u32,
    /// A random number for the element's position.
    pub place: u32,
}

const PHASE_BITS: u32 = 16;

/// For each sample, the factor that turns a key into an error. The error is the product's lowest 32
/// bits, as a signed number. For a phase that is the error of rounding to a grid which is up to twice
/// as fine as the format's, so that near values err alike, and yet each sample in its own way.
const FACTORS: [u32; MAX_SAMPLES] = {
    let mut factors = [0; MAX_SAMPLES];
    let mut sample = 0;
    while sample < MAX_SAMPLES {
        let random = scramble(sample as u64) as u32 | 1;
        let fine_grid = 1 << (32 - PHASE_BITS) | random & (u32::MAX >> PHASE_BITS);
        factors[sample] = if sample % 2 == 0 { fine_grid } else { random };
        sample += 1;
    }
    factors
};

/// A uniform error of variance 1, from one of an element's [`Keys`].
#[inline(always)]
pub(super) fn uniform(key: u32, sample: usize) -> f32 {
    const UNIT: f32 = 1.732_050_8 / (1u32 << 31) as f32;
    key.wrapping_mul(FACTORS[sample]) as i32 as f32 * UNIT
}

/// Whether a sample's errors follow the phases, or else the places.
#[inline(always)]
pub(super) fn follows_values(sample: usize) -> bool {
    sample.is_multiple_of(2)
}

impl Sampler {
    pub fn new(node: usize, count: usize, are_read: bool, threads: usize) -> Self {
        Self { key: scramble(node as u64), count, are_read, threads }
    }

    /// The sampler of the step before this one in the same node.
    pub fn earlier(self) -> Self {
        Self { key: scramble(self.key), are_read: true, ..self }
    }

    pub fn on_one_thread(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// The keys of the element at `flat`, which lies `steps` steps of its format from zero, or with
    /// `is_addend` from the stored value that it was added to. Only an addend errs alike in all nodes.
    #[inline(always)]
    pub(super) fn keys(&self, flat: usize, steps: f64, is_addend: bool) -> Keys {
        /// Adding this leaves a number's fixed-point form in the lowest bits.
        const FIXED_POINT: f64 = (3u64 << (51 - PHASE_BITS)) as f64;
        /// Whole multiples of this many steps do not change a phase.
        const PERIOD: f64 = (1u64 << (32 - PHASE_BITS)) as f64;
        let own_grid = f64::from_bits(1f64.to_bits() | self.key >> 12);
        let size = if is_addend { steps.abs() } else { steps.abs() * own_grid };
        let phase = (size - (size / PERIOD).floor() * PERIOD + FIXED_POINT).to_bits() as u32;
        let phase = if is_addend { phase } else { phase.wrapping_add(self.key as u32) };
        Keys {
            phase: if steps < 0.0 { phase.wrapping_neg() } else { phase },
            place: mix(flat as u32 ^ (self.key >> 32) as u32),
        }
    }

    /// The errors of a value that all elements of a line depend on, such as their mean. They have
    /// variance 1, and those that follow values are the same for equal lines.
    pub(super) fn of_line(&self, line: usize, which: usize, value: f64) -> impl Fn(usize) -> f32 {
        let key = scramble(self.key ^ which as u64);
        let [alike, apart] = [value.to_bits(), !(line as u64)].map(|x| scramble(key ^ x) as u32);
        move |sample| uniform(if follows_values(sample) { alike } else { apart }, sample)
    }

    /// The errors that pull all of a result's elements one way: evenly spaced quantiles of a normal
    /// distribution, in a random order.
    pub(super) fn drifts(&self) -> [f32; MAX_SAMPLES] {
        /// Tukey's lambda distribution is nearly normal at this value.
        const LAMBDA: f64 = 0.14;
        let quantile = |sample: usize| {
            let below = (sample as f64 + 0.5) / self.count as f64;
            libm::pow(below, LAMBDA) - libm::pow(1.0 - below, LAMBDA)
        };
        let quantiles: Vec<f64> = (0..self.count).map(quantile).collect();
        let deviation = (quantiles.iter().map(|x| x * x).sum::<f64>() / self.count as f64).sqrt();
        let (mut drifts, mut random) = ([0.0; MAX_SAMPLES], Stream::new(self.key, "drift"));
        for (sample, quantile) in quantiles.into_iter().enumerate() {
            drifts[sample] = (quantile / deviation) as f32;
            drifts.swap(sample, random.below(sample + 1));
        }
        drifts
    }
}

/// Makes nearby numbers unrelated, in operations that vectorise. The constants are MurmurHash3's.
#[inline(always)]
fn mix(x: u32) -> u32 {
    let x = (x ^ x >> 16).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ x >> 13).wrapping_mul(0xc2b2_ae35);
    x ^ x >> 16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean product of two elements' errors in each sample, over many such pairs.
    fn correlations(pair: impl Fn(usize, f64) -> [Keys; 2]) -> Vec<f64> {
        let steps = Stream::new(0, "steps").uniform(20_000, 128.0, 1e6);
        let of_sample = |sample| {
            let error = |keys: Keys| {
                uniform(if follows_values(sample) { keys.phase } else { keys.place }, sample)
            };
            let products = steps.iter().enumerate().map(|(at, &steps)| pair(at, steps).map(error));
            products.map(|[a, b]| f64::from(a * b)).sum::<f64>() / steps.len() as f64
        };
        (0..MAX_SAMPLES).map(of_sample).collect()
    }

    #[track_caller]
    fn assert_near(correlations: &[f64], [following, unrelated]: [f64; 2]) {
        for (sample, found) in correlations.iter().enumerate() {
            let expected = if follows_values(sample) { following } else { unrelated };
            assert!((found - expected).abs() < 0.04, "sample {sample} of {correlations:?}");
        }
    }

    fn sampler(node: usize) -> Sampler {
        Sampler::new(node, MAX_SAMPLES, true, 1)
    }

    #[test]
    fn an_error_has_variance_one() {
        assert_near(&correlations(|at, x| [sampler(0).keys(at, x, false); 2]), [1.0, 1.0]);
    }

    #[test]
    fn equal_values_err_alike_in_half_of_the_samples_and_opposite_ones_oppositely() {
        for sign in [1.0, -1.0] {
            let pair =
                |at, x| [sampler(0).keys(at, x, false), sampler(0).keys(at + 1, sign * x, false)];
            assert_near(&correlations(pair), [sign, 0.0]);
        }
    }

    #[test]
    fn only_an_addend_errs_alike_in_every_node() {
        for (is_addend, alike) in [(true, 1.0), (false, 0.0)] {
            let pair = |at, x| [0, 1].map(|node| sampler(node).keys(at, x, is_addend));
            assert_near(&correlations(pair), [alike, 0.0]);
        }
    }

    #[test]
    fn drifts_are_centred_and_have_variance_one() {
        for count in [4, 8, MAX_SAMPLES] {
            let drifts = Sampler::new(3, count, true, 1).drifts();
            assert!(drifts.iter().sum::<f32>().abs() < 1e-4);
            assert!((drifts.iter().map(|x| x * x).sum::<f32>() - count as f32).abs() < 1e-3);
        }
    }
}
