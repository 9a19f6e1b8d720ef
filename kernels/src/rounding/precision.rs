//! What a sound implementation may round, and by how much.

use super::fast_math;
use super::samples::Sampler;
use super::wgsl::WgslBounds;
use crate::DType;
use crate::tensor::dtype;
use crate::tensor::float::{self, EXPONENT, FloatFormat, STEPS_OF_F64};

/// The precision that an implementation declares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contract {
    /// It computes in `f32` throughout and rounds only its outputs. The variance then leaves that
    /// last rounding out.
    pub once: bool,
    /// It keeps running sums in this narrow type.
    pub accumulate: Option<DType>,
    /// It stores in this narrow type what the graph has in `f32`, the inputs too.
    pub precision: Option<DType>,
    /// It cuts the operands of matrix products to 11 significant bits.
    pub tf32: bool,
    /// Its functions, divisions and roots are CUDA's fast intrinsics.
    pub fast_math: bool,
    /// They are WGSL's.
    pub wgsl: bool,
    /// How it computes a convolution.
    pub convolution: Convolution,
    /// What it does with tiny values.
    pub subnormals: Subnormals,
}

/// An algorithm for convolutions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Convolution {
    /// Sums of the products that the formula has, in any order.
    #[default]
    Direct,
    /// Winograd's minimal filtering, on tiles of up to 4 by 4 results.
    Winograd,
    /// Products of Fourier transforms.
    Fft,
}

/// What an implementation does with values below the normal range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Subnormals {
    /// It rounds them as IEEE 754 says.
    #[default]
    Gradual,
    /// It may replace them with zero.
    Flushed,
    /// It keeps full precision until the output. No real one does: this shows what underflow cost.
    Lossless,
}

/// Below this, squares leave the range of `f64`. No rounded value gets a smaller variance.
pub(crate) const MIN_VARIANCE: f64 = 1e-290;

/// The error of rounding to one format.
#[derive(Clone, Copy)]
pub(crate) struct FormatRounding {
    pub format: FloatFormat,
    /// The variance of one rounding, for a value of size 1.
    pub relative: f64,
    /// The variance of one rounding in the subnormal range.
    pub absolute: f64,
    /// Values below this size may become zero.
    flushed_below: f64,
}

impl FormatRounding {
    fn new(dtype: DType, subnormals: Subnormals) -> Self {
        let mut format = FloatFormat::of(dtype);
        if subnormals == Subnormals::Lossless {
            format.min_normal = f64::MIN_POSITIVE;
        }
        // In f64 the exact run rounds as much as the implementation does.
        let runs = if dtype == DType::F64 { 2.0 } else { 1.0 };
        let step = format.quantum();
        // An error that is uniform within ±a has the variance a^2 / 3, and here `a` is half a step.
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

    /// What flushing `value` to zero may lose.
    #[inline]
    pub fn flushed(&self, value: f64) -> f64 {
        if value.abs() < self.flushed_below { value } else { 0.0 }
    }

    /// The size of the error of rounding this very value.
    #[inline]
    pub fn error(&self, value: f64) -> f64 {
        let (size, pivot) = (value.abs(), self.format.ulp(value) * STEPS_OF_F64);
        let error = if size < pivot { (size + pivot - pivot - size).abs() } else { 0.0 };
        if value.abs() < self.flushed_below { size } else { error }
    }

    /// Whether the format holds `value` as it is.
    #[inline]
    pub fn holds(&self, value: f64) -> bool {
        self.error(value) == 0.0
    }
}

/// The roundings that one node may make.
#[derive(Clone, Copy)]
pub(crate) struct NodePrecision {
    /// The node's dtype.
    pub dtype: DType,
    /// Of each step inside the operation.
    pub work: FormatRounding,
    /// Of a running sum.
    pub accumulator: FormatRounding,
    /// Of the result.
    pub store: FormatRounding,
    pub tf32: bool,
    pub convolution: Convolution,
    pub fast_math: bool,
    pub wgsl: Option<&'static WgslBounds>,
    /// Whether nothing is rounded to 16 bits on the way.
    pub once: bool,
    /// Whether nothing underflows.
    is_lossless: bool,
    /// Where the node's random errors come from.
    pub sampler: Sampler,
}

/// What decides a node's roundings, besides the contract.
#[derive(Clone, Copy)]
pub(crate) struct NodeStorage {
    pub dtype: DType,
    /// Whether the result may be stored in the dtype, and not just in its working type.
    pub is_narrow: bool,
    /// Whether some arithmetic reads it.
    pub is_computed_with: bool,
    /// Whether it is in a long chain of sums and products, which a kernel may regroup.
    pub is_regrouped: bool,
}

impl NodePrecision {
    pub fn new(storing: NodeStorage, contract: Contract, sampler: Sampler) -> Self {
        let NodeStorage { dtype, is_narrow, is_computed_with, is_regrouped } = storing;
        let work = dtype::working(dtype);
        let subnormals = match contract.subnormals {
            Subnormals::Lossless if !is_computed_with => Subnormals::Gradual,
            other => other,
        };
        let accumulator = contract.accumulate.filter(|_| dtype.is_float()).unwrap_or(work);
        let mut store = FormatRounding::new(if is_narrow { dtype } else { work }, subnormals);
        if is_regrouped {
            // Regrouping a chain into a tree, as a parallel scan does, takes about twice the roundings, in the working type.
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

    /// The same node, for the step before this one.
    pub fn earlier(&self) -> Self {
        Self { sampler: self.sampler.earlier(), ..*self }
    }

    /// The same node, with these random errors.
    pub fn with_sampler(&self, sampler: Sampler) -> Self {
        Self { sampler, ..*self }
    }

    /// The same node, if it kept its running sums as it stores its results.
    pub fn summing_in_store(&self) -> Self {
        Self { accumulator: self.store, ..*self }
    }

    /// The same node, if it stored its result in this dtype.
    pub fn storing_in(&self, dtype: DType) -> Self {
        let subnormals =
            if self.store.flushes() { Subnormals::Flushed } else { Subnormals::Gradual };
        Self { store: FormatRounding::new(dtype, subnormals), ..*self }
    }

    /// The variance of an error that is uniform within `size` unit roundoffs of the working type.
    #[inline]
    pub fn noise(&self, size: f64) -> f64 {
        self.work.relative * size * size
    }

    /// What an exponential that gives `result` may lose. Vector libraries and GPUs build its power of two from exponent
    /// bits, and so give 0 below the normal range, or in its lowest binade.
    #[inline]
    pub fn flushed_exponential(&self, result: f64) -> f64 {
        if result < 2.0 * self.work.format.min_normal && !self.is_lossless { result } else { 0.0 }
    }

    /// Whether functions and divisions may be approximate.
    #[inline]
    pub fn approximates(&self) -> bool {
        self.fast_math || self.wgsl.is_some()
    }

    /// The bound on an approximation's error, given CUDA's and WGSL's. It is 0 if neither is declared.
    #[inline(always)]
    pub fn approximation(
        &self,
        of_cuda: impl FnOnce() -> f64,
        of_wgsl: impl FnOnce(WgslBounds) -> f64,
    ) -> f64 {
        larger(
            if self.fast_math { of_cuda() } else { 0.0 },
            self.wgsl.copied().map_or(0.0, of_wgsl),
        )
    }

    /// The variance that an approximate division or root adds to this result.
    #[inline]
    pub fn division(&self, result: f64) -> f64 {
        self.approximation(|| fast_math::DIVISION * result, |wgsl| wgsl.of_division(1.0) * result)
            .powi(2)
    }

    /// The relative variance that an approximate `exp(x)` has.
    #[inline]
    pub fn exponential(&self, x: f64) -> f64 {
        self.approximation(|| fast_math::of_exp(x), |wgsl| wgsl.of_exp(x)).powi(2)
    }

    /// How far an implementation may have moved a constant by rounding it to the working type.
    pub fn working_error(&self, value: f64) -> f64 {
        error_in(dtype::working(self.dtype), value)
    }

    /// The same for a constant that it may also have stored as it stores results.
    pub fn constant_error(&self, value: f64) -> f64 {
        let is_narrow = self.store.format.unit > self.work.format.unit;
        let stored = if is_narrow { error_in(self.dtype, value) } else { 0.0 };
        larger(self.working_error(value), stored)
    }
}

/// The square of the size that a rounding of `value` is relative to. Its error is uniform within a unit
/// roundoff of the power of two below it. A kernel that orders its steps otherwise rounds another value,
/// which may be a power of two itself. This lies between those cases.
#[inline]
pub(crate) fn rounded_square(value: f64) -> f64 {
    value.abs() * f64::from_bits(value.to_bits() & EXPONENT)
}

/// What rounding to `dtype` adds to a value that it can hold.
fn error_in(dtype: DType, value: f64) -> f64 {
    Some(float::round(value, dtype) - value).filter(|error| error.is_finite()).unwrap_or(0.0)
}

/// The one that is further from zero.
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if b.abs() > a.abs() { b } else { a }
}
