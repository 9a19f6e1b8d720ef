//! Draws the simulated rounding errors. Each is a pure function of its node, element and error
//! sample, so it depends on neither the number of threads nor the platform.
//!
//! Rounding errors are not really random: equal values round alike, and so does an addend that is
//! added again and again. Yet a kernel may also round equal values differently, as in its vector
//! loop and its scalar tail. So even-numbered samples derive each error from the value that is
//! rounded, and odd-numbered ones from the element's position, which makes all roundings
//! independent.

use super::MAX_SAMPLES;
use crate::tensor::elementary::{exp, log};
use crate::tensor::float::{EXPONENT, FloatFormat};
use crate::tensor::random::scramble;
use std::sync::LazyLock;

/// The source of simulated rounding errors for one step of one graph node.
#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    /// The seed of the errors that are specific to this node and step.
    key: u64,
    /// The seed from which each simulated run picks the spacing of the grid that it rounds values
    /// to. All nodes with the same operation share it, so that they round equal values alike.
    grid_key: u64,
    /// The position of the first element, if the elements are one tile of a tensor.
    first: u32,
    /// The number of error samples, each of which simulates one run of a kernel.
    pub count: usize,
    /// Whether a later step reads the simulated errors. If none does, only sums of their squares
    /// are kept.
    pub are_read: bool,
    /// The number of threads that share the work.
    pub threads: usize,
    /// Whether equal values get the same rounding error in every simulated run. Otherwise they do
    /// so only in the even-numbered runs.
    pub is_deterministic: bool,
}

/// The number of bits in a [`phase`] that say where a value lies between two representable ones.
const PHASE_BITS: u32 = 16;

/// `value` in ulps of `format`, as a fixed-point number that wraps around. The fractional bits say
/// where it lies between two representable values, which decides its rounding error. If `value` is
/// an already rounded value plus `addend`, only the addend matters. Otherwise `addend` is NaN.
#[inline(always)]
pub(super) fn phase(value: f64, addend: f64, format: FloatFormat) -> u32 {
    /// Adding this leaves a number's fixed-point form in the lowest bits of the `f64`.
    const FIXED_POINT: f64 = (3u64 << (51 - PHASE_BITS)) as f64;
    // The reciprocal of a power of two is found by negating its exponent, with no division.
    let power = f64::from_bits(value.to_bits() & EXPONENT);
    let power = if power > format.min_normal { power } else { format.min_normal };
    let per_step =
        f64::from_bits((2 * 1f64.to_bits()).wrapping_sub(power.to_bits())) * (0.5 / format.unit);
    let moved = if addend.is_nan() { value } else { addend };
    (moved * per_step + FIXED_POINT).to_bits() as u32
}

/// A simulated rounding error, uniform with variance 1. `key` is an element's [`phase`] (where it
/// lies between two representable values) or the hash of its position. `factor` comes from
/// [`Sampler::factor`], and differs for each simulated run.
#[inline(always)]
pub(super) fn uniform(key: u32, factor: u32) -> f32 {
    const UNIT: f32 = -1.732_050_8 / (1u32 << 31) as f32;
    key.wrapping_mul(factor) as i32 as f32 * UNIT
}

/// Whether simulated run `sample` derives each rounding error from the value that is rounded, so
/// that equal values round alike. The other runs derive it from the element's position.
#[inline(always)]
pub(super) fn follows_values(sample: usize) -> bool {
    sample.is_multiple_of(2)
}

impl Sampler {
    pub fn new(node: usize, operation: &str, count: usize, are_read: bool, threads: usize) -> Self {
        let operation = if operation == "sub" { "add" } else { operation };
        let grid_key = operation.bytes().fold(0, |key, byte| scramble(key ^ u64::from(byte)));
        let key = scramble(node as u64);
        Self { key, grid_key, first: 0, count, are_read, threads, is_deterministic: false }
    }

    /// The sampler for a tile that comes after this many `earlier` elements of its tensor.
    pub fn for_tile(self, earlier: usize, threads: usize) -> Self {
        Self { first: earlier as u32, threads, ..self }
    }

    /// The sampler for an earlier step inside the same node, with independent errors.
    pub fn earlier(self) -> Self {
        Self { key: scramble(self.key), grid_key: scramble(self.grid_key), are_read: true, ..self }
    }

    /// The sampler for a rounding of this node's result that only `reader` sees.
    pub fn for_reader(self, reader: usize) -> Self {
        Self { key: scramble(self.key ^ scramble(reader as u64)), are_read: true, ..self }
    }

    /// This sampler, for a result whose simulated errors must be kept because another step of the
    /// same operation reads them.
    pub fn always_read(self) -> Self {
        Self { are_read: true, ..self }
    }

    pub fn on_one_thread(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// The factor that [`uniform`] multiplies an element's key by in simulated run `sample`. The
    /// element's error is the lowest 32 bits of the product.
    ///
    /// If the key is a [`phase`], that product is the error of rounding the value to an evenly
    /// spaced grid. Sample 0 uses the format's real grid. The other even samples use grids up to
    /// twice as fine, so that nearby values have similar errors, but different ones in each sample.
    /// All nodes with the same operation use the same grids, as the steps of an iteration do.
    pub(super) fn factor(&self, sample: usize) -> u32 {
        const REAL_GRID: u32 = 1 << (32 - PHASE_BITS);
        let random = scramble(self.grid_key ^ sample as u64) as u32 | 1;
        match sample {
            0 => REAL_GRID,
            _ if follows_values(sample) => REAL_GRID | (random % REAL_GRID),
            _ => random,
        }
    }

    /// A hash of an element's position.
    #[inline(always)]
    pub(super) fn by_position(&self, flat: u32) -> u32 {
        self.hash(flat.wrapping_add(self.first))
    }

    #[inline(always)]
    fn hash(&self, bits: u32) -> u32 {
        mix(bits ^ (self.key >> 32) as u32)
    }

    /// A hash of an element's value.
    #[inline(always)]
    pub(super) fn by_value(&self, value: f64) -> u32 {
        let bits = value.to_bits();
        self.hash(mix(bits as u32) ^ (bits >> 32) as u32)
    }

    /// For each simulated run, the value of one error of variance 1 that many elements share. Such
    /// an error cannot be averaged over elements, so a few random draws would misjudge its size.
    /// Instead the runs take evenly spaced quantiles of a normal distribution, shuffled with
    /// `cause` as the seed.
    pub(super) fn shared(&self, cause: u64) -> [f32; MAX_SAMPLES] {
        static QUANTILES: LazyLock<Vec<[f32; MAX_SAMPLES]>> = LazyLock::new(|| {
            (0..=MAX_SAMPLES.ilog2()).map(|power| quantiles(1 << power)).collect()
        });
        let mut errors = QUANTILES[self.count.ilog2() as usize];
        let key = scramble(self.key ^ scramble(cause));
        for sample in 1..self.count {
            let random = u64::from(mix((key as u32).wrapping_add(sample as u32)));
            errors.swap(sample, ((random * (sample as u64 + 1)) >> 32) as usize);
        }
        errors
    }
}

/// `count` nearly normal quantiles with a mean of 0 and a mean square of 1, padded with zeros.
fn quantiles(count: usize) -> [f32; MAX_SAMPLES] {
    /// Tukey's lambda distribution is nearly normal at this value.
    const LAMBDA: f64 = 0.14;
    let power = |x: f64| exp(LAMBDA * log(x));
    let quantile = |sample: usize| {
        let below = (sample as f64 + 0.5) / count as f64;
        if below < 1.0 { power(below) - power(1.0 - below) } else { 0.0 }
    };
    let all: [f64; MAX_SAMPLES] = std::array::from_fn(quantile);
    let deviation = (all.iter().map(|x| x * x).sum::<f64>() / count as f64).sqrt();
    all.map(|quantile| (quantile / deviation) as f32)
}

/// A hash that uses only operations that vectorise. The constants are MurmurHash3's.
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

    /// A format whose values are the integers, over the range that these tests use.
    const INTEGERS: FloatFormat = FloatFormat {
        unit: 0.5 / 16_777_216.0,
        min_normal: 16_777_216.0,
        max: f64::MAX,
        has_infinity: true,
    };

    /// An element: its node, that node's operation, its position and its value.
    type Element = (usize, &'static str, u32, f64);

    /// The simulated error of rounding an element to an integer, scaled to variance 1.
    fn error((node, operation, flat, value): Element, sample: usize) -> f64 {
        let sampler = Sampler::new(node, operation, MAX_SAMPLES, true, 1);
        let key = if follows_values(sample) {
            phase(value, f64::NAN, INTEGERS)
        } else {
            sampler.by_position(flat)
        };
        uniform(key, sampler.factor(sample)).into()
    }

    /// Asserts the correlation of the errors of pairs of elements. `expected` has it for sample 0,
    /// for the other even samples, and for the odd samples.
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
