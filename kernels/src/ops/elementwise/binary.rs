//! Elementwise functions of two operands: `+ - * /`, `maximum`, `minimum` and `powf`.

use super::arithmetic::{add, add_to_sum, divide, extreme, is_power_of_two, multiply, power};
use super::{IntegerOperation, zip};
use crate::named::named;
use crate::ops::prelude::*;
use crate::ops::promotion::{FLOAT_OF_INTEGERS, TensorOrScalar::Tensor};
use crate::ops::typing::broadcast;
use crate::rounding::estimate::Deviation;
use crate::rounding::local::StoreRounding;
use crate::rounding::samples::BroadcastMap;
use std::ops::{Add, Div, Mul, Sub};

named! {
    /// An elementwise function of two operands `a` and `b`.
    Binary {
        Add "add" "`a + b`",
        Sub "sub" "`a - b`",
        Mul "mul" "`a * b`",
        Div "div" "`a / b`",
        Maximum "maximum" "The larger operand, or NaN if either is NaN.",
        Minimum "minimum" "The smaller operand, or NaN if either is NaN.",
        Pow "powf" "`a` to the power `b`, as C's `pow` computes it.",
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident)*) => {$(
        impl<T: Into<Operand>> $trait<T> for Expr {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$trait, [self.into(), other.into()])
            }
        }

        impl $trait<Expr> for f64 {
            type Output = Expr;

            #[track_caller]
            fn $method(self, other: Expr) -> Expr {
                other.binary(Binary::$trait, [self.into(), other.into()])
            }
        }
    )*};
}

operators!(Add add Sub sub Mul mul Div div);

impl Expr {
    /// The elementwise maximum. It is NaN where either operand is NaN.
    #[track_caller]
    pub fn maximum(self, other: impl Into<Operand>) -> Self {
        self.binary(Binary::Maximum, [self.into(), other.into()])
    }

    /// The elementwise minimum. It is NaN where either operand is NaN.
    #[track_caller]
    pub fn minimum(self, other: impl Into<Operand>) -> Self {
        self.binary(Binary::Minimum, [self.into(), other.into()])
    }

    /// Raises each element to a power, as C's `pow` does. For the exponents ±0.5, a kernel may also
    /// take a square root, whose results differ at -Inf and -0.
    ///
    /// Two integer tensors give integers, truncated toward zero. An integer tensor with a scalar
    /// exponent gives `f32`.
    #[track_caller]
    pub fn powf(self, exponent: impl Into<Operand>) -> Self {
        let operands = [self.into(), exponent.into()];
        match (self.common_dtype(operands), operands[1].0) {
            (dtype, Tensor(exponent)) if dtype::is_integer(dtype) => {
                let (a, b) = (self.shape(), exponent.shape());
                // Checked here, since an error from the steps of `integer_power` would name
                // operations that the user never wrote.
                let fits = shape::broadcast(&a, &b).is_some();
                assert!(fits, "powf: shapes {a:?} and {b:?} do not broadcast");
                self.to_number().integer_power(exponent.to_number()).to_dtype(dtype)
            }
            _ => self.binary(Binary::Pow, operands),
        }
    }

    /// Promotes both operands to a common dtype, and adds the operation. `self` only supplies the
    /// graph.
    #[track_caller]
    fn binary(self, function: Binary, [a, b]: [Operand; 2]) -> Self {
        let dtype = self.common_dtype([a, b]);
        let (function, dtype) = match (function, dtype) {
            (Binary::Div | Binary::Pow, _) if !dtype.is_float() => (function, FLOAT_OF_INTEGERS),
            (Binary::Add, DType::Bool) => (Binary::Maximum, DType::Bool),
            (Binary::Mul, DType::Bool) => (Binary::Minimum, DType::Bool),
            (Binary::Sub, DType::Bool) => (function, DType::I64),
            other => other,
        };
        // PyTorch on the CPU does not round a factor or divisor with no axes to 16 bits first, but
        // other engines do. The graph allows both.
        let working = dtype::working(dtype);
        if let (Binary::Mul | Binary::Div, Tensor(x), Tensor(by)) = (function, a.0, b.0)
            && dtype::is_low_precision(dtype)
            && by.shape().is_empty()
            && ![dtype, DType::Bool].contains(&by.dtype())
        {
            let by = by.to_dtype(working).storable_in(dtype);
            let widened = [x.to_dtype(dtype).to_dtype(working).into(), by.into()];
            return self.binary(function, widened).to_dtype(dtype);
        }
        let operands = match function {
            Binary::Maximum | Binary::Minimum => [self.rounded(a, dtype), self.rounded(b, dtype)],
            _ => [self.tensor(a, dtype), self.tensor(b, dtype)],
        };
        self.push(Op::Binary(function), &operands, None)
    }
}

impl Operation for Binary {
    fn info(&self) -> OpInfo {
        let singularity = match self {
            Self::Div | Self::Pow => Singularity::Pole,
            Self::Add | Self::Sub | Self::Mul => Singularity::Smooth,
            Self::Maximum | Self::Minimum => Singularity::Smooth,
        };
        OpInfo { name: self.name(), class: OpClass::Elementwise, singularity }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [a, b] = typing.exactly()?;
        same_dtype(&[a, b])?;
        let a = match self {
            Self::Div | Self::Pow => a.float()?,
            Self::Add | Self::Sub | Self::Mul => a.number()?,
            Self::Maximum | Self::Minimum => a,
        };
        Ok(a.with_shape(broadcast(&[a, b])?))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        if let Some(wrapping) = IntegerOperation::wrapping(*self, call.out.dtype) {
            return wrapping.eager(call);
        }
        computed!(call, |x| self.eval_each([x[0], x[1]], &call.out.shape))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        match IntegerOperation::wrapping(*self, step.out.dtype) {
            Some(wrapping) => wrapping.rounding(step, operands),
            None if *self == Self::Sub && step.context.has_one_source => {
                Ok(self_difference(array(operands), &step.out.shape, step.precision))
            }
            None => Ok(self.errors(array(operands), step.precision)),
        }
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], to: &TensorType) -> Option<f64> {
        let (a, b) = (&operands[0], &operands[1]);
        let bounds = [a.origin.lower_bound, b.origin.lower_bound].into_iter();
        match self {
            _ if dtype::wraps(to.dtype) => None,
            Self::Add => bounds.sum(),
            Self::Sub => None,
            Self::Mul if Arc::ptr_eq(a, b) => Some(0.0),
            Self::Mul | Self::Div => a.nonneg_bound().and(b.nonneg_bound()).and(Some(0.0)),
            Self::Maximum => bounds.flatten().reduce(f64::max),
            Self::Minimum => Some(a.origin.lower_bound?.min(b.origin.lower_bound?)),
            Self::Pow => b.value.iter().all(|power| power % 2.0 == 0.0).then_some(0.0),
        }
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        if let Some(wrapping) = IntegerOperation::wrapping(*self, to.dtype) {
            return wrapping.lower(g, operands, to);
        }
        Ok(match self {
            Self::Add => g.map(ScalarFunction::Add, operands),
            Self::Sub => g.map(ScalarFunction::Sub, operands),
            Self::Mul => {
                let product = g.map(ScalarFunction::Mul, operands);
                g.without_negative_zero(product, to.dtype)
            }
            Self::Div => g.map(ScalarFunction::Div, operands),
            Self::Maximum => g.map(ScalarFunction::Max, operands),
            Self::Minimum => g.map(ScalarFunction::Min, operands),
            Self::Pow => match g.nodes[operands[1]].kind {
                PrimitiveKind::Constant(power @ (2.0 | 3.0)) => {
                    let x = g.broadcast(operands[0], &to.shape);
                    (1..power as usize)
                        .fold(x, |product, _| g.map(ScalarFunction::Mul, &[product, x]))
                }
                _ => g.map(ScalarFunction::Pow, operands),
            },
        })
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let &GradientStep { slot, operands, x, y, dy, .. } = step;
        let (a, b) = (operands[0], operands[1]);
        let other = operands[1 - slot];
        let scalar =
            if let Op::Scalar(value) = *other.definition().op() { Some(value) } else { None };
        let gradient = match (*self, slot, scalar) {
            (Self::Add, ..) | (Self::Sub, 0, _) => dy,
            (Self::Sub, ..) => -dy,
            (Self::Mul, ..) => dy * other,
            (Self::Div, 0, _) => dy / b,
            (Self::Div, ..) => -dy * (y / b),
            // With a scalar these follow PyTorch's `clamp`: an element equal to the scalar gets the
            // whole gradient, and NaN gets none.
            (Self::Maximum, _, Some(_)) => dy.masked(x.ge(other)),
            (Self::Minimum, _, Some(_)) => dy.masked(x.le(other)),
            (Self::Maximum | Self::Minimum, ..) => {
                let loses = if *self == Self::Maximum { x.lt(other) } else { x.gt(other) };
                loses.where_cond(0.0, x.eq(other).where_cond(dy * 0.5, dy))
            }
            (Self::Pow, 0, Some(0.0)) => dy.filled(&dy.shape(), 0.0),
            (Self::Pow, 0, Some(2.0)) => dy * (a * 2.0),
            (Self::Pow, 0, Some(exponent)) => dy * (a.powf(exponent - 1.0) * exponent),
            (Self::Pow, 0, None) => b.eq(0.0).where_cond(0.0, dy * (b * a.powf(b - 1.0))),
            (Self::Pow, ..) => (a.eq(0.0) & b.ge(0.0)).where_cond(0.0, dy * (y * a.log())),
        };
        Some(gradient.summed_to(&x.shape()))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        let Some(eps) = added_epsilon(site) else { return vec![] };
        let follows_root = (0..2).any(|slot| *site.operand(slot).op() == Op::Unary(Unary::Sqrt));
        [Fault::Epsilon(eps)]
            .into_iter()
            .chain(follows_root.then_some(Fault::MisplacedEpsilon))
            .collect()
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let eps = added_epsilon(step.site)?;
        let tensor = usize::from(matches!(step.site.operand(0).op(), Op::Scalar(_)));
        let faulty = |&x: &f64| match step.fault {
            Fault::Epsilon(other) => x + other,
            _ => (x * x + eps).sqrt(),
        };
        Some(step.operands[tensor].0.iter().map(faulty).collect())
    }
}

impl Binary {
    /// Applies the function to one pair of values.
    #[inline(always)]
    pub(crate) fn eval<T: Real>(self, a: T, b: T) -> T {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Maximum => a.larger(b),
            Self::Minimum => a.smaller(b),
            Self::Pow => a.pow(b),
        }
    }

    /// Applies the function to two tensors, which broadcast to the shape `to`.
    pub(crate) fn eval_each<T: Real>(self, operands: [Shaped<'_, T>; 2], to: &[usize]) -> Vec<T> {
        // With a constant function, the loop vectorises.
        match self {
            Self::Add => zip(operands, to, |a, b| Self::Add.eval(a, b)),
            Self::Sub => zip(operands, to, |a, b| Self::Sub.eval(a, b)),
            Self::Mul => zip(operands, to, |a, b| Self::Mul.eval(a, b)),
            _ => zip(operands, to, |a, b| self.eval(a, b)),
        }
    }

    /// If an operand consists of sums that a kernel may fold this operation into, the number of
    /// terms in each of them, and otherwise 0. By the distributive law, a factor or addend that
    /// many sums share can be folded into their terms and starting values, as a batch norm is
    /// folded into a convolution.
    fn folded_terms(self, a: &Estimate, b: &Estimate) -> usize {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div if b.is_smaller_than(a) => a.origin.terms,
            Self::Add | Self::Sub | Self::Mul if a.is_smaller_than(b) => b.origin.terms,
            _ => 0,
        }
    }

    /// Computes the exact result and the rounding errors that a correct kernel may have, for dtypes
    /// that do not wrap around. Other operations use it for their own steps, such as adding a bias.
    pub(crate) fn errors(self, [a, b]: [Arc<Estimate>; 2], precision: &NodePrecision) -> Estimate {
        let (min_a, min_b) = (a.lowest(), b.lowest());
        let terms = self.folded_terms(&a, &b);
        let mut result = match self {
            Self::Add => sum([a, b], 1.0, precision),
            Self::Sub => sum([a, b], -1.0, precision),
            Self::Mul => product([a, b], precision),
            Self::Div => pointwise!([a, b], precision, |x, precision| divide(x, min_b, precision)),
            Self::Maximum | Self::Minimum => pointwise!([a, b], precision, |x, _| extreme(self, x)),
            Self::Pow => pointwise!([a, b], precision, |x, precision| power(x, min_a, precision)),
        };
        result.origin.terms = terms;
        result
    }
}

/// The exact values and the rounding errors of `a + sign * b`.
fn sum([a, b]: [Arc<Estimate>; 2], sign: f64, precision: &NodePrecision) -> Estimate {
    // If one operand is a sum, a kernel may start its accumulator from the other. That other
    // operand has to be available early, so it must be free of error (an input) or smaller (a
    // bias).
    let can_start = |x: &Estimate, sum: &Estimate| x.is_exact() || x.is_smaller_than(sum);
    let terms = [(&a, &b), (&b, &a)]
        .map(|(sum, x)| if can_start(x, sum) { sum.origin.terms as f64 } else { 0.0 });
    let scalar = HasInexactScalar::among([&a, &b]);
    if terms == [0.0; 2] || !precision.dtype.is_float() {
        return pointwise!([a, b], precision, |x, _| scalar.store(add(x, sign)));
    }
    pointwise!([a, b], precision, |x, precision| scalar
        .store(add_to_sum(x, sign, terms, precision)))
}

/// The exact values and the rounding errors of `a - b`, for two views of the same tensor. An
/// element minus its own copy is 0, except that an FMA may skip the rounding of a product on one
/// side only.
fn self_difference(
    [a, b]: [Arc<Estimate>; 2],
    to: &[usize],
    precision: &NodePrecision,
) -> Estimate {
    if a.is_exact() {
        return sum([a, b], -1.0, precision);
    }
    let maps = [&a, &b].map(|x| BroadcastMap::new(&x.shape, to));
    let is_copy =
        |flat: usize| f64::from(a.at(maps[0].at(flat)).is_copy_of(b.at(maps[1].at(flat))));
    let copies = Arc::new(Estimate::exact(to, (0..shape::count(to)).map(is_copy).collect()));
    pointwise!([a, b, copies], precision, |[a, b, is_copy], precision| {
        let LocalError { value, addend, store, .. } = add([a, b], -1.0);
        let is_rounded = (a.variance > 0.0) & precision.dtype.is_float();
        let fma_noise = if is_rounded { precision.noise(a.value) } else { 0.0 };
        match is_copy.value == 1.0 {
            true => LocalError::new(value, [0.0; 3]).plus(fma_noise),
            false => LocalError { addend, store, ..LocalError::new(value, [1.0, -1.0, 0.0]) },
        }
    })
}

/// The exact values and the rounding errors of `a * b`, with special cases for a square and for
/// scaling by a power of two.
fn product([a, b]: [Arc<Estimate>; 2], precision: &NodePrecision) -> Estimate {
    if Arc::ptr_eq(&a, &b) {
        drop(b);
        Unary::Sqr.errors(a, precision)
    } else if only_scales(&a, &b, precision) {
        scaled(b, a.value[0])
    } else if only_scales(&b, &a, precision) {
        scaled(a, b.value[0])
    } else {
        let scalar = HasInexactScalar::among([&a, &b]);
        pointwise!([a, b], precision, |x, _| scalar.store(multiply(x)))
    }
}

/// Whether one operand is a scalar that may have more digits than the dtype holds. The result is
/// then rounded even if the other operand is a factor of 1 or an addend of 0.
#[derive(Clone, Copy)]
struct HasInexactScalar(bool);

impl HasInexactScalar {
    fn among(operands: [&Estimate; 2]) -> Self {
        Self(operands.iter().any(|x| x.shape.is_empty() && !x.is_exact()))
    }

    /// If an operand is a scalar with more digits than the dtype holds, marks the element `local`
    /// as rounded when it is stored, unless it is zero or free of error.
    #[inline(always)]
    fn store(self, local: LocalError<2>) -> LocalError<2> {
        let rounds = self.0 & (local.store != StoreRounding::FromExact) & (local.value != 0.0);
        if rounds { local.stored() } else { local }
    }
}

/// Whether `factor` is a single positive power of two that takes no element of `x` out of the
/// normal range. The product then adds no rounding error, and the errors of `x` only have to be
/// scaled.
fn only_scales(factor: &Estimate, x: &Estimate, precision: &NodePrecision) -> bool {
    if !(factor.shape.is_empty() && precision.dtype.is_float()) {
        return false;
    }
    let factor = factor.point(0);
    let least = 2.0 * precision.store.format.min_normal / factor.value;
    let most = f64::MAX / factor.value;
    let is_outside = |value: &&f64| (value.abs() < least) | (value.abs() > most);
    is_power_of_two(factor) && factor.value > 0.0 && x.value.iter().filter(is_outside).count() == 0
}

/// Multiplies the values and standard deviations of `x` by `factor`, a power of two for which
/// [`only_scales`] has found that the product is not rounded.
fn scaled(x: Arc<Estimate>, factor: f64) -> Estimate {
    let mut x = Estimate::owned(x);
    x.alternatives.clear();
    x.value.iter_mut().for_each(|value| *value *= factor);
    for deviation in &mut x.deviation {
        *deviation = Deviation::new(deviation.get() * factor);
    }
    x
}

/// The scalar that a node adds to a tensor, if it is small enough to be an epsilon.
pub(super) fn added_epsilon(site: FaultSite<'_>) -> Option<f64> {
    /// The largest added scalar that counts as an epsilon. A larger one is assumed to be an
    /// ordinary term of the formula.
    const LARGEST: f64 = 0.01;
    (*site.op() == Op::Binary(Binary::Add)).then_some(())?;
    match [0, 1].map(|slot| site.operand(slot).scalar()) {
        [Some(eps), None] | [None, Some(eps)] => (0.0..=LARGEST).contains(&eps).then_some(eps),
        _ => None,
    }
}
