//! Which roundings a correct kernel may make, and how large they are.

use super::fast_math;
use super::samples::Sampler;
use super::wgsl::WgslBounds;
use crate::DType;
use crate::tensor::dtype;
use crate::tensor::float::{self, EXPONENT, FloatFormat, PIVOT_ULPS};

/// The precision that a kernel declares. The rounding budget is computed for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contract {
    /// The kernel computes in `f32` throughout and rounds only its outputs to their dtype. The
    /// budget's variances leave that last rounding out, and half an ulp is allowed for it instead.
    pub once: bool,
    /// The kernel keeps running sums in this 16-bit type.
    pub accumulate: Option<DType>,
    /// The kernel uses this 16-bit type to store what the graph has in `f32`, including the inputs.
    pub precision: Option<DType>,
    /// The kernel rounds or truncates the operands of matrix products to 11 significant bits.
    pub tf32: bool,
    /// The kernel uses CUDA's fast intrinsics for functions, divisions and roots.
    pub fast_math: bool,
    /// The kernel's functions, divisions and roots are only as accurate as WGSL requires.
    pub wgsl: bool,
    /// The kernel's algorithm for convolutions.
    pub convolution: Convolution,
    /// How the kernel treats subnormal values.
    pub subnormals: Subnormals,
}

/// An algorithm for convolutions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Convolution {
    /// The products in the definition of a convolution, summed in any order.
    #[default]
    Direct,
    /// Winograd's minimal filtering, on tiles of up to 4 by 4 results.
    Winograd,
    /// Products of Fourier transforms.
    Fft,
}

/// What a kernel does with values below the normal range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Subnormals {
    /// Subnormal values are rounded as IEEE 754 specifies.
    #[default]
    Gradual,
    /// Subnormal values may be replaced with zero.
    Flushed,
    /// Subnormal values keep full precision until the output. No real kernel does this, but
    /// comparing with such a run shows how much of an error is due to underflow.
    Lossless,
}

/// The smallest variance that a rounded value gets. Below it, squares would underflow in `f64`.
pub(crate) const MIN_VARIANCE: f64 = 1e-290;

/// The error of rounding to one format.
#[derive(Clone, Copy)]
pub(crate) struct FormatRounding {
    pub format: FloatFormat,
    /// The variance of one rounding, for a value of magnitude 1.
    pub relative: f64,
    /// The variance of one rounding in the subnormal range.
    pub absolute: f64,
    /// Values of a smaller magnitude may be flushed to zero.
    flushed_below: f64,
}

impl FormatRounding {
    fn new(dtype: DType, subnormals: Subnormals) -> Self {
        let mut format = FloatFormat::of(dtype);
        if subnormals == Subnormals::Lossless {
            format.min_normal = f64::MIN_POSITIVE;
        }
        // In f64 the reference rounds as much as the kernel does, which doubles the variance.
        let runs = if dtype == DType::F64 { 2.0 } else { 1.0 };
        let step = format.quantum();
        // An error that is uniform within ±a has the variance a^2 / 3. Here `a` is half an ulp.
        Self {
            format,
            relative: runs * format.unit * format.unit / 3.0,
            absolute: (step * step / 12.0).max(MIN_VARIANCE),
            flushed_below: if subnormals == Subnormals::Flushed { format.min_normal } else { 0.0 },
        }
    }

    /// The variance of rounding `value`.
    #[inline]
    pub fn variance(&self, value: f64) -> f64 {
        let flushed = self.flushed(value);
        self.relative * rounded_square(value) + self.absolute + flushed * flushed
    }

    /// Whether subnormal values may become zero.
    pub fn flushes(&self) -> bool {
        self.flushed_below > 0.0
    }

    /// What flushing to zero may lose: `value` if it is a subnormal that may be flushed, or else 0.
    #[inline]
    pub fn flushed(&self, value: f64) -> f64 {
        if value.abs() < self.flushed_below { value } else { 0.0 }
    }

    /// The magnitude of the actual error of rounding or flushing `value`.
    #[inline]
    pub fn error(&self, value: f64) -> f64 {
        let (size, pivot) = (value.abs(), self.format.ulp(value) * PIVOT_ULPS);
        let error = if size < pivot { (size + pivot - pivot - size).abs() } else { 0.0 };
        if value.abs() < self.flushed_below { size } else { error }
    }

    /// Whether the format represents `value` exactly.
    #[inline]
    pub fn represents(&self, value: f64) -> bool {
        self.error(value) == 0.0
    }
}

/// The roundings that a correct kernel may make in one node of the graph.
#[derive(Clone, Copy)]
pub(crate) struct NodePrecision {
    /// The node's dtype.
    pub dtype: DType,
    /// The rounding of each step inside the operation, in the working type (f32, or f64 in f64
    /// tests).
    pub work: FormatRounding,
    /// The rounding of a running sum.
    pub accumulator: FormatRounding,
    /// The rounding of the result.
    pub store: FormatRounding,
    pub tf32: bool,
    pub convolution: Convolution,
    pub fast_math: bool,
    pub wgsl: Option<&'static WgslBounds>,
    /// Whether the kernel is taken to round no intermediate value to 16 bits.
    pub once: bool,
    /// Whether underflow is ignored, as [`Subnormals::Lossless`] asks.
    is_lossless: bool,
    /// The source of the node's simulated errors.
    pub sampler: Sampler,
}

/// The facts about a graph node that decide its roundings, together with the precision that the
/// kernel declares.
#[derive(Clone, Copy)]
pub(crate) struct NodeStorage {
    pub dtype: DType,
    /// Whether the result may be rounded to `dtype`. If not, it stays in `f32` (or `f64`).
    pub is_narrow: bool,
    /// Whether a later arithmetic operation reads the result.
    pub is_computed_with: bool,
    /// Whether the node is in a long chain of sums and products, which a kernel may reassociate.
    pub is_regrouped: bool,
}

impl NodePrecision {
    pub fn new(storage: NodeStorage, contract: Contract, sampler: Sampler) -> Self {
        let NodeStorage { dtype, is_narrow, is_computed_with, is_regrouped } = storage;
        let work = dtype::working(dtype);
        let subnormals = match contract.subnormals {
            Subnormals::Lossless if !is_computed_with => Subnormals::Gradual,
            other => other,
        };
        let accumulator = contract.accumulate.filter(|_| dtype.is_float()).unwrap_or(work);
        let mut store = FormatRounding::new(if is_narrow { dtype } else { work }, subnormals);
        if is_regrouped {
            // Reassociating a chain into a tree, as a parallel scan does, takes about twice as many
            // roundings. The extra ones are in the working type.
            store.relative += FormatRounding::new(work, subnormals).relative;
        }
        Self {
            dtype,
            work: FormatRounding::new(work, contract.subnormals),
            accumulator: FormatRounding::new(accumulator, contract.subnormals),
            store,
            tf32: contract.tf32 && work == DType::F32,
            convolution: contract.convolution,
            fast_math: contract.fast_math && work == DType::F32,
            wgsl: match dtype {
                _ if !contract.wgsl || work != DType::F32 => None,
                DType::F16 if !contract.once => Some(&WgslBounds::F16),
                _ => Some(&WgslBounds::F32),
            },
            once: contract.once,
            is_lossless: contract.subnormals == Subnormals::Lossless,
            sampler,
        }
    }

    /// A copy for an earlier step inside the same operation. Its simulated rounding errors are
    /// independent of this step's.
    pub fn earlier(&self) -> Self {
        Self { sampler: self.sampler.earlier(), ..*self }
    }

    /// A copy for a rounding of the result that only one of its readers sees. Its simulated
    /// rounding errors are independent for each `reader`.
    pub fn for_reader(&self, reader: usize) -> Self {
        self.with_sampler(self.sampler.for_reader(reader))
    }

    /// This precision with another source of simulated errors.
    pub fn with_sampler(&self, sampler: Sampler) -> Self {
        Self { sampler, ..*self }
    }

    /// This precision with running sums kept in the format of the stored result.
    pub fn summing_in_store(&self) -> Self {
        Self { accumulator: self.store, ..*self }
    }

    /// This precision with the result stored in `dtype`.
    pub fn storing_in(&self, dtype: DType) -> Self {
        let subnormals =
            if self.store.flushes() { Subnormals::Flushed } else { Subnormals::Gradual };
        Self { store: FormatRounding::new(dtype, subnormals), ..*self }
    }

    /// The variance of an error that is uniform within `size` unit roundoffs of the working type
    /// (f32, or f64 in f64 tests).
    #[inline]
    pub fn noise(&self, size: f64) -> f64 {
        self.work.relative * size * size
    }

    /// The amount that an exponential with this `result` may lose by underflow. Vector libraries
    /// and GPUs build the power of two from exponent bits, and so may give 0 below the normal range
    /// or in its lowest binade.
    #[inline]
    pub fn flushed_exponential(&self, result: f64) -> f64 {
        if result < 2.0 * self.work.format.min_normal && !self.is_lossless { result } else { 0.0 }
    }

    /// Whether functions and divisions may be approximate.
    #[inline]
    pub fn approximates(&self) -> bool {
        self.fast_math || self.wgsl.is_some()
    }

    /// The error bound of an approximate function, given its bounds under CUDA's fast math and
    /// under WGSL. Returns the larger of those that the contract declares, or 0 if it declares
    /// neither.
    #[inline(always)]
    pub fn approximation(
        &self,
        of_cuda: impl FnOnce() -> f64,
        of_wgsl: impl FnOnce(WgslBounds) -> f64,
    ) -> f64 {
        let cuda = if self.fast_math { of_cuda() } else { 0.0 };
        larger(cuda, self.wgsl.copied().map_or(0.0, of_wgsl))
    }

    /// The variance that an approximate division or root adds to this result.
    #[inline]
    pub fn division(&self, result: f64) -> f64 {
        self.approximation(|| fast_math::DIVISION * result, |wgsl| wgsl.div_error(1.0) * result)
            .powi(2)
    }

    /// The variance of the relative error of an approximate `exp(x)`.
    #[inline]
    pub fn exponential(&self, x: f64) -> f64 {
        self.approximation(|| fast_math::exp_error(x), |wgsl| wgsl.exp_error(x)).powi(2)
    }

    /// The signed error of rounding a constant to the working type (f32, or f64 in f64 tests).
    pub fn working_error(&self, value: f64) -> f64 {
        error_in(dtype::working(self.dtype), value)
    }

    /// The signed error of a constant that a kernel may round either to `f32` (or `f64`) or to the
    /// dtype of its results. The larger of the two errors is returned.
    pub fn constant_error(&self, value: f64) -> f64 {
        let is_narrow = self.store.format.unit > self.work.format.unit;
        let stored = if is_narrow { error_in(self.dtype, value) } else { 0.0 };
        larger(self.working_error(value), stored)
    }
}

/// The square of the magnitude that the rounding error of `value` is relative to.
///
/// Let `p` be the largest power of two up to `|value|`, and `u` the unit roundoff. Rounding `value`
/// itself errs by up to `u * p`. A kernel that orders its steps differently rounds another number,
/// whose error can be `u` times its whole magnitude. `|value| * p` lies between those two cases.
#[inline]
pub(crate) fn rounded_square(value: f64) -> f64 {
    value.abs() * f64::from_bits(value.to_bits() & EXPONENT)
}

/// The signed error of rounding `value` to `dtype`, or 0 if the rounded value is not finite.
fn error_in(dtype: DType, value: f64) -> f64 {
    Some(float::round(value, dtype) - value).filter(|error| error.is_finite()).unwrap_or(0.0)
}

/// The argument with the larger magnitude, with its sign.
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if b.abs() > a.abs() { b } else { a }
}
