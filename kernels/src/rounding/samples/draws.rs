//! The random errors. Each is a function of its node, its element and its sample, so neither the
//! threads nor the platform change it.
//!
//! A rounding error is no real chance: equal values round alike, and so does an addend that is added
//! again and again. Yet a kernel may also round them differently, as in its vector loop and its tail.
//! So the even samples follow the values, and the odd ones take every rounding as unrelated.

use super::MAX_SAMPLES;
use crate::tensor::float::{EXPONENT, FloatFormat};
use crate::tensor::random::scramble;
use std::sync::LazyLock;

/// Where one step of one node gets its random errors from.
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    key: u64,
    /// The same for all nodes of one operation.
    grid_key: u64,
    /// The number of samples.
    pub count: usize,
    /// Whether a later step reads the samples.
    pub are_read: bool,
    /// The threads that share the work.
    pub threads: usize,
    /// Whether equal values round alike in every sample.
    pub is_deterministic: bool,
}

/// The bits of a phase that lie within one step of a format.
const PHASE_BITS: u32 = 16;

/// Where a value lies among those of its format. If it is a stored value plus
/// an `addend`, that alone decides.
#[inline(always)]
pub(super) fn phase(value: f64, addend: f64, format: FloatFormat) -> u32 {
    /// Adding this leaves a number's fixed-point form in the lowest bits.
    const FIXED_POINT: f64 = (3u64 << (51 - PHASE_BITS)) as f64;
    // The reciprocal of a power of two only has the other exponent.
    let power = f64::from_bits(value.to_bits() & EXPONENT);
    let power = if power > format.min_normal { power } else { format.min_normal };
    let per_step =
        f64::from_bits((2 * 1f64.to_bits()).wrapping_sub(power.to_bits())) * (0.5 / format.unit);
    let moved = if addend.is_nan() { value } else { addend };
    (moved * per_step + FIXED_POINT).to_bits() as u32
}

/// A uniform error of variance 1, from an element's phase or its place and a sample's factor.
#[inline(always)]
pub(super) fn uniform(key: u32, factor: u32) -> f32 {
    const UNIT: f32 = -1.732_050_8 / (1u32 << 31) as f32;
    key.wrapping_mul(factor) as i32 as f32 * UNIT
}

/// Whether a sample's errors follow the phases, or else the places.
#[inline(always)]
pub(super) fn follows_values(sample: usize) -> bool {
    sample.is_multiple_of(2)
}

impl Sampler {
    pub fn new(node: usize, operation: &str, count: usize, are_read: bool, threads: usize) -> Self {
        let operation = if operation == "sub" { "add" } else { operation };
        let grid_key = operation.bytes().fold(0, |key, byte| scramble(key ^ u64::from(byte)));
        Self {
            key: scramble(node as u64),
            grid_key,
            count,
            are_read,
            threads,
            is_deterministic: false,
        }
    }

    /// The sampler of the step before this one in the same node.
    pub fn earlier(self) -> Self {
        Self { key: scramble(self.key), grid_key: scramble(self.grid_key), are_read: true, ..self }
    }

    /// The sampler of the rounding that one reader of this node's result may see.
    pub fn for_reader(self, reader: usize) -> Self {
        Self { key: scramble(self.key ^ scramble(reader as u64)), are_read: true, ..self }
    }

    /// The same, for a result that another step of this node reads.
    pub fn always_read(self) -> Self {
        Self { are_read: true, ..self }
    }

    pub fn on_one_thread(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// The factor that turns a sample's keys into errors, as the product's lowest 32 bits.
    ///
    /// For a phase that is the error of rounding to a grid. The first sample has the format's own. The others
    /// have one up to twice as fine, so that near values err alike, and yet in each sample in another way.
    /// All nodes of one operation have the same grids, as the steps of an iteration do.
    pub(super) fn factor(&self, sample: usize) -> u32 {
        const OWN_GRID: u32 = 1 << (32 - PHASE_BITS);
        let random = scramble(self.grid_key ^ sample as u64) as u32 | 1;
        match sample {
            0 => OWN_GRID,
            _ if follows_values(sample) => OWN_GRID | (random % OWN_GRID),
            _ => random,
        }
    }

    /// A random number for an element's position.
    #[inline(always)]
    pub(super) fn place(&self, flat: u32) -> u32 {
        mix(flat ^ (self.key >> 32) as u32)
    }

    /// A random number for an element's value.
    #[inline(always)]
    pub(super) fn by_value(&self, value: f64) -> u32 {
        let bits = value.to_bits();
        self.place(mix(bits as u32) ^ (bits >> 32) as u32)
    }

    /// Errors that many elements share have only the samples to show their size. So they take evenly spaced
    /// quantiles of a normal distribution, in an order that `cause` decides.
    pub(super) fn shared(&self, cause: u64) -> [f32; MAX_SAMPLES] {
        static QUANTILES: LazyLock<Vec<[f32; MAX_SAMPLES]>> = LazyLock::new(|| {
            (0..=MAX_SAMPLES.ilog2()).map(|power| quantiles(1 << power)).collect()
        });
        let (mut errors, key) =
            (QUANTILES[self.count.ilog2() as usize], scramble(self.key ^ scramble(cause)));
        for sample in 1..self.count {
            let random = u64::from(mix((key as u32).wrapping_add(sample as u32)));
            errors.swap(sample, ((random * (sample as u64 + 1)) >> 32) as usize);
        }
        errors
    }
}

/// `count` nearly normal values with a mean of 0 and a mean square of 1, and then zeros.
fn quantiles(count: usize) -> [f32; MAX_SAMPLES] {
    /// Tukey's lambda distribution is nearly normal at this value.
    const LAMBDA: f64 = 0.14;
    let quantile = |sample: usize| {
        let below = (sample as f64 + 0.5) / count as f64;
        if below < 1.0 { libm::pow(below, LAMBDA) - libm::pow(1.0 - below, LAMBDA) } else { 0.0 }
    };
    let all: [f64; MAX_SAMPLES] = std::array::from_fn(quantile);
    let deviation = (all.iter().map(|x| x * x).sum::<f64>() / count as f64).sqrt();
    all.map(|quantile| (quantile / deviation) as f32)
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
    use crate::tensor::random::RandomStream;

    /// A format whose values are the integers, as far as they are used here.
    const INTEGERS: FloatFormat = FloatFormat {
        unit: 0.5 / 16_777_216.0,
        min_normal: 16_777_216.0,
        max: f64::MAX,
        has_infinity: true,
    };

    /// An element: its node, that node's operation, its position and its value.
    type Element = (usize, &'static str, u32, f64);

    /// The error of rounding it to an integer.
    fn error((node, operation, flat, value): Element, sample: usize) -> f64 {
        let sampler = Sampler::new(node, operation, MAX_SAMPLES, true, 1);
        let key = if follows_values(sample) {
            phase(value, f64::NAN, INTEGERS)
        } else {
            sampler.place(flat)
        };
        uniform(key, sampler.factor(sample)).into()
    }

    /// Asserts the mean product of pairs of errors: in the first sample, the others that follow values, and
    /// the rest.
    #[track_caller]
    fn assert_correlate(pair: fn(u32, f64) -> [Element; 2], expected: [f64; 3]) {
        let values = RandomStream::new(0, "values").uniform(20_000, 128.0, 1e6);
        for sample in 0..MAX_SAMPLES {
            let errors =
                values.iter().zip(0..).map(|(&x, at)| pair(at, x).map(|x| error(x, sample)));
            let found = errors.map(|[a, b]| a * b).sum::<f64>() / values.len() as f64;
            let kind = usize::from(sample > 0) + usize::from(!follows_values(sample));
            assert!((found - expected[kind]).abs() < 0.04, "sample {sample}: {found}");
        }
    }

    #[test]
    fn an_error_has_variance_one() {
        assert_correlate(|at, x| [(0, "exp", at, x); 2], [1.0; 3]);
    }

    #[test]
    fn the_first_sample_rounds_as_the_format_does() {
        for (value, rounded) in [(7.25, 7.0), (7.6, 8.0), (-3.125, -3.0)] {
            assert!(
                (error((0, "exp", 0, value), 0) / 12f64.sqrt() - (rounded - value)).abs() < 1e-4
            );
        }
    }

    #[test]
    fn equal_values_err_alike_in_half_of_the_samples_and_opposite_ones_oppositely() {
        assert_correlate(|at, x| [(0, "exp", at, x), (0, "exp", at + 1, x)], [1.0, 1.0, 0.0]);
        assert_correlate(|at, x| [(0, "exp", at, x), (0, "exp", at + 1, -x)], [-1.0, -1.0, 0.0]);
    }

    #[test]
    fn they_do_so_in_all_nodes_of_one_operation() {
        assert_correlate(|at, x| [(0, "add", at, x), (1, "sub", at, x)], [1.0, 1.0, 0.0]);
        assert_correlate(|at, x| [(0, "add", at, x), (1, "mul", at, x)], [1.0, 0.0, 0.0]);
    }

    #[test]
    fn shared_errors_are_centred_and_have_variance_one() {
        for count in [4, 8, MAX_SAMPLES] {
            let drifts = Sampler::new(3, "exp", count, true, 1).shared(7);
            assert!(drifts.iter().sum::<f32>().abs() < 1e-4);
            assert!((drifts.iter().map(|x| x * x).sum::<f32>() - count as f32).abs() < 1e-3);
        }
    }
}
