//! `to_dtype`: conversion to another dtype.

use crate::ops::prelude::*;
use crate::ops::promotion::FLOAT_OF_INTEGERS;
use crate::primitives::Pass;
use crate::rounding::jumps::{self, DiscontinuousResult};
use crate::rounding::local::StoreRounding;
use crate::tensor::float::FloatFormat;

pub(crate) struct Cast;

impl Expr {
    /// Converts the elements to `dtype`.
    ///
    /// - To a float, values round to nearest. They may overflow, in the f64 reference too.
    /// - To `bool`, every nonzero value becomes true.
    /// - From an integer to a shorter one, values wrap around.
    /// - From a float to an integer, values are truncated. The result is not checked for NaN or for
    ///   values out of range.
    ///
    /// A kernel may skip a conversion to a 16-bit float and keep more precision. A conversion to
    /// fp8 counts as quantisation, which the kernel must perform.
    #[track_caller]
    pub fn to_dtype(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            return self;
        }
        self.push(Op::Cast, &[self], Some((self.shape(), dtype)))
    }

    /// Converts the tensor to a float dtype that supports arithmetic. fp8 becomes `f32`, other
    /// floats stay as they are, and integers and masks get the dtype that the test runs in.
    #[track_caller]
    pub(crate) fn to_float(self) -> Self {
        let from = self.dtype();
        self.to_dtype(if from.is_float() { dtype::computable(from) } else { self.default_float() })
    }

    /// Like [`to_float`](Self::to_float), but integers and masks become `f32` in every test.
    #[track_caller]
    pub(crate) fn to_fractional(self) -> Self {
        if self.dtype().is_float() { self.to_float() } else { self.to_dtype(FLOAT_OF_INTEGERS) }
    }

    /// The tensor in its working type (f32 or f64), in which arithmetic on it is done.
    #[track_caller]
    pub(crate) fn to_working(self) -> Self {
        self.to_dtype(dtype::working(self.dtype()))
    }

    /// Converts the tensor to a dtype for arithmetic that does not wrap around. Integers and masks
    /// become `i64`, fp8 becomes `f32`, and other floats stay as they are.
    #[track_caller]
    pub(crate) fn to_number(self) -> Self {
        if self.dtype().is_float() { self.to_float() } else { self.to_dtype(DType::I64) }
    }

    /// The same values, marked so that the budget allows a kernel to round them to `dtype`.
    #[track_caller]
    pub(crate) fn storable_in(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.result_of(Composite::Storable(dtype), &[]) }
    }

    /// The dtype that a kernel may store this tensor in: its own, or the one given to
    /// [`storable_in`](Self::storable_in).
    pub(crate) fn storage(self) -> DType {
        match self.definition().op() {
            &Op::Composite(Composite::Storable(dtype)) => dtype,
            _ => self.dtype(),
        }
    }

    /// Converts integers to `i64`, the dtype of indices. Other dtypes stay as they are, so that the
    /// operation that takes the indices rejects them.
    #[track_caller]
    pub(crate) fn to_indices(self) -> Self {
        if dtype::is_integer(self.dtype()) { self.to_dtype(DType::I64) } else { self }
    }
}

impl Operation for Cast {
    fn info(&self) -> OpInfo {
        OpInfo { name: "to_dtype", class: OpClass::Conversion, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        Ok(typing.stated()?.with_shape(x.shape.clone()))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (x, TensorType { shape, dtype }) = (call.operands[0], call.out);
        Ok(match call.is_f64() {
            true => HostTensor::from_f64(x.to_f64_vec(), shape, *dtype),
            false => HostTensor::from_f32(x.to_f32_vec(), shape, *dtype),
        })
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], dtype) = (array(operands), step.out.dtype);
        Ok(match dtype::facts(dtype).kind {
            dtype::DTypeKind::Mask => is_nonzero(&x, step.precision),
            dtype::DTypeKind::Integer { least, most } => {
                // Processors give different results for NaN and for floats that are out of range.
                let wraps = x.origin.is_integer && x.is_exact();
                let is_undefined = |x: f64| !(wraps || (least..=most).contains(&x.trunc()));
                // Clamped, so that an error that reaches past one end of the range does not wrap
                // around to the other.
                let whole =
                    |x: f64| float::round(if wraps { x } else { x.clamp(least, most) }, dtype);
                jumps::steps(x, &whole, is_undefined, step.precision)
            }
            dtype::DTypeKind::Float(format) if dtype::is_fp8(dtype) => {
                jumps::quantised(x, format, step.precision)
            }
            dtype::DTypeKind::Float(_) if only_widens(&x, step.precision) => {
                Estimate { alternatives: vec![], ..Estimate::owned(x) }
            }
            dtype::DTypeKind::Float(format) => to_float(x, format, step),
        })
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], to: &TensorType) -> Option<f64> {
        let bound = operands[0].nonneg_bound().filter(|_| !dtype::wraps(to.dtype))?;
        Some(float::round(bound, to.dtype).min(bound))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let mut x = operands[0];
        if to.dtype == DType::Bool {
            x = g.map_with(ScalarFunction::Ne, x, 0.0);
        }
        let x = g.convert(x, to.dtype);
        if dtype::is_low_precision(dtype::computable(to.dtype)) && g.passes.has(Pass::DropCasts) {
            return Ok(g.push(PrimitiveKind::Reshape, &[x], &to.shape, dtype::working(to.dtype)));
        }
        Ok(match to.dtype {
            DType::F16 => g.map(ScalarFunction::ThroughF16, &[x]),
            DType::BF16 => g.map(ScalarFunction::ThroughBf16, &[x]),
            DType::F8E4M3 => g.map(ScalarFunction::ThroughF8e4m3, &[x]),
            DType::F8E5M2 => g.map(ScalarFunction::ThroughF8e5m2, &[x]),
            DType::I64 | DType::I8 | DType::U8 | DType::I32 | DType::U32 => {
                let whole = g.map(ScalarFunction::Integer, &[x]);
                g.wrapped(whole, to.dtype)
            }
            DType::F32 | DType::F64 | DType::Bool => x,
        })
    }

    fn gradient(&self, &GradientStep { dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        Some(dy)
    }
}

/// Whether the conversion cannot round, because the new dtype holds every value of the type that
/// `x` was computed in.
fn only_widens(x: &Estimate, precision: &NodePrecision) -> bool {
    let working = if x.origin.is_double { DType::F64 } else { DType::F32 };
    !x.origin.is_integer && !precision.store.flushes() && dtype::covers(precision.dtype, working)
}

/// The exact values and the errors of a conversion to a float. An overflow changes the exact value,
/// while ordinary rounding only adds to the error's variance.
fn to_float(x: Arc<Estimate>, format: FloatFormat, step: &ExactStep<'_>) -> Estimate {
    let threshold = format.max + format.ulp(format.max) / 2.0;
    pointwise!([x], step.precision, |[x], _| {
        let is_too_large = format.overflows(x.value) || x.value.is_infinite();
        let value = if is_too_large { format.overflowed(x.value) } else { x.value };
        if threshold.is_finite() && x.reaches(threshold.copysign(x.value)) {
            return LocalError::unbounded(value);
        }
        LocalError::new(value, [1.0]).rounded(StoreRounding::Rounded, x.variance == 0.0)
    })
}

/// The exact values and the allowed outcomes of a conversion to `bool`. If an element's error may
/// reach zero, a correct kernel may give either true or false.
fn is_nonzero(x: &Estimate, precision: &NodePrecision) -> Estimate {
    let mut out = DiscontinuousResult::new(x.value.iter().map(|&x| f64::from(x != 0.0)).collect());
    for flat in 0..x.deviation.len() {
        let point = x.point(flat);
        if point.reaches(0.0) || point.variance == f64::INFINITY {
            out.tie(flat, [1.0 - out.value[flat]].into_iter());
        }
    }
    out.finish(&x.shape, precision)
}
