//! Conversion to another dtype.

use crate::ops::prelude::*;
use crate::primitives::Pass;
use crate::rounding::jumps::{self, DiscontinuousResult};
use crate::rounding::local::StoreRounding;
use crate::tensor::float::FloatFormat;

pub(crate) struct Cast;

impl Expr {
    /// The elements converted to `dtype`. Floats round to nearest and may overflow, in exact too.
    /// Masks test for zero. An integer wraps around into a shorter one. A float truncates to an integer, which the
    /// budget does not judge if that is NaN or out of range.
    ///
    /// A kernel may skip a rounding to 16 bits. One to fp8 is a quantiser, which it has to follow.
    #[track_caller]
    pub fn to_dtype(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            return self;
        }
        self.push(Op::Cast, &[self], Some((self.shape(), dtype)))
    }

    /// The tensor itself if it holds floats, and else in the test's dtype.
    #[track_caller]
    pub(crate) fn to_float(self) -> Self {
        let from = self.dtype();
        self.to_dtype(if from.is_float() { dtype::computable(from) } else { self.default_float() })
    }

    /// The tensor in the type that arithmetic on it is done in.
    #[track_caller]
    pub(crate) fn to_working(self) -> Self {
        self.to_dtype(dtype::working(self.dtype()))
    }

    /// The tensor as floats, or else as `i64`.
    #[track_caller]
    pub(crate) fn to_number(self) -> Self {
        if self.dtype().is_float() { self.to_float() } else { self.to_dtype(DType::I64) }
    }

    /// The same values, which a kernel may store in `dtype` on its way.
    #[track_caller]
    pub(crate) fn storable_in(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.spells(Composite::Storable(dtype), &[]) }
    }

    /// The type that a kernel may store it in.
    pub(crate) fn storage(self) -> DType {
        match self.definition().op() {
            &Op::Composite(Composite::Storable(dtype)) => dtype,
            _ => self.dtype(),
        }
    }

    /// Integers as `i64`. Anything else stays, for a shape rule to refuse.
    #[track_caller]
    pub(crate) fn to_indices(self) -> Self {
        if dtype::is_integer(self.dtype()) { self.to_dtype(DType::I64) } else { self }
    }
}

impl Operation for Cast {
    fn about(&self) -> OpInfo {
        OpInfo { name: "to_dtype", class: OpClass::Conversion, edge: Singularity::Jump }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        Ok(typing.stated()?.with_shape(x.shape.clone()))
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (x, TensorType { shape, dtype }) = (call.operands[0], call.to);
        Ok(match call.is_f64() {
            true => HostTensor::from_f64(x.to_f64_vec(), shape, *dtype),
            false => HostTensor::from_f32(x.to_f32_vec(), shape, *dtype),
        })
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], dtype) = (array(operands), step.to.dtype);
        Ok(match dtype::facts(dtype).kind {
            dtype::DTypeKind::Mask => is_nonzero(&x, step.precision),
            dtype::DTypeKind::Integer { least, most } => {
                // Processors differ on NaN and on a float that is out of range.
                let wraps = x.origin.is_integer && x.is_exact();
                let is_undefined = |x: f64| !(wraps || (least..=most).contains(&x.trunc()));
                // An error that reaches past the end of the range must not wrap around to its other end.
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

    fn floor(&self, operands: &[Arc<Estimate>], to: &TensorType) -> Option<f64> {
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

/// Whether the result is a copy, since it is stored in a type that holds whatever `x` was computed in.
fn only_widens(x: &Estimate, precision: &NodePrecision) -> bool {
    let working = if x.origin.is_double { DType::F64 } else { DType::F32 };
    !x.origin.is_integer && !precision.store.flushes() && dtype::covers(precision.dtype, working)
}

/// A conversion overflows in exact too. Its rounding enters the variance and not the value.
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
