//! Elementwise operations, and the promotion of their operands.

use super::Expr;
use std::mem::discriminant;
use std::ops::{Add, Div, Mul, Neg, Sub};
use tensor_parity_kernels::DType;
use tensor_parity_kernels::ops::{Binary, Compare, Composite, Op, Unary};
use tensor_parity_kernels::tensor::float::{self, MAX_INTEGER};
use tensor_parity_kernels::tensor::{dtype, shape};

/// What integers and masks become where a result has fractions: PyTorch's default dtype. A 16-bit type would
/// lose positions beyond 256 or 2048.
const FLOAT_OF_INTEGERS: DType = DType::F32;

/// An [`Expr`] or a number.
#[derive(Clone, Copy, Debug)]
pub struct Operand(TensorOrScalar);

#[derive(Clone, Copy, Debug)]
enum TensorOrScalar {
    Tensor(Expr),
    Scalar(f64),
}

impl From<Expr> for Operand {
    fn from(tensor: Expr) -> Self {
        Self(TensorOrScalar::Tensor(tensor))
    }
}

impl From<f64> for Operand {
    fn from(scalar: f64) -> Self {
        Self(TensorOrScalar::Scalar(scalar))
    }
}

macro_rules! whole_scalars {
    ($($type:ty),*) => {$(
        impl From<$type> for Operand {
            fn from(scalar: $type) -> Self {
                f64::from(scalar).into()
            }
        }
    )*};
}

whole_scalars!(i32, u32);

impl Operand {
    /// The tensor, unless it is a number.
    pub(super) fn tensor(self) -> Option<Expr> {
        if let TensorOrScalar::Tensor(tensor) = self.0 { Some(tensor) } else { None }
    }
}

macro_rules! unary {
    ($($method:ident $function:ident $doc:literal)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(Unary::$function)
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $relation:ident $doc:literal)*) => {$(
        #[doc = concat!("The mask of `self ", $doc, " other`. A scalar is first rounded to the dtype.")]
        #[track_caller]
        pub fn $method(self, other: impl Into<Operand>) -> Self {
            self.compare(Compare::$relation, other.into())
        }
    )*};
}

#[allow(clippy::should_implement_trait, reason = "`eq` gives a mask, as in PyTorch")]
impl Expr {
    unary! {
        abs Abs "`|x|`"
        sqr Sqr "`x * x`"
        sqrt Sqrt "The square root."
        rsqrt Rsqrt "`1 / sqrt(x)`"
        recip Recip "`1 / x`"
        exp Exp "`e^x`"
        log Log "The natural logarithm."
        sin Sin "The sine."
        cos Cos "The cosine."
        tanh Tanh "The hyperbolic tangent."
        erf Erf "The error function."
        sigmoid Sigmoid "`1 / (1 + exp(-x))`"
        relu Relu "`max(x, 0)`. NaN stays NaN."
        silu Silu "`x * sigmoid(x)`"
        gelu Gelu "GELU in its exact form, with `erf`."
        gelu_tanh GeluTanh "GELU in its `tanh` approximation."
        floor Floor "Rounds down."
        ceil Ceil "Rounds up."
        round Round "Rounds to the nearest integer, and halves to the even one."
    }

    comparisons! { eq Eq "==" ne Ne "!=" lt Lt "<" le Le "<=" gt Gt ">" ge Ge ">=" }

    /// The larger of each pair, or NaN if either is.
    #[track_caller]
    pub fn maximum(self, other: impl Into<Operand>) -> Self {
        self.binary(Binary::Maximum, [self.into(), other.into()])
    }

    /// The smaller of each pair, or NaN if either is.
    #[track_caller]
    pub fn minimum(self, other: impl Into<Operand>) -> Self {
        self.binary(Binary::Minimum, [self.into(), other.into()])
    }

    /// Each element to a power, as C's `pow` gives it. For ±0.5 the budget also allows a square root's
    /// other results at -Inf and -0.
    ///
    /// Two tensors of integers give integers, truncated toward zero. With a scalar exponent they give `f32`.
    #[track_caller]
    pub fn powf(self, exponent: impl Into<Operand>) -> Self {
        let operands = [self.into(), exponent.into()];
        match (self.common_dtype(operands), operands[1].0) {
            (dtype, TensorOrScalar::Tensor(exponent)) if dtype::is_integer(dtype) => {
                let (a, b) = (self.shape(), exponent.shape());
                // It is made of other operations, whose names would mean nothing to the caller.
                assert!(
                    shape::broadcast(&a, &b).is_some(),
                    "powf: shapes {a:?} and {b:?} do not broadcast"
                );
                self.to_number().integer_power(exponent.to_number()).to_dtype(dtype)
            }
            _ => self.binary(Binary::Pow, operands),
        }
    }

    /// `self.maximum(low).minimum(high)`, with the gradient of PyTorch's `clamp`: an element that equals a bound
    /// gets all of the gradient, and one that is NaN gets none.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        let (low, high) = (low.into(), high.into());
        let clamped = self.maximum(low).minimum(high);
        // `maximum` and `minimum` with a number already have that gradient.
        if low.tensor().or(high.tensor()).is_none() {
            return clamped;
        }
        let dtype = clamped.dtype();
        let operands = [self.to_dtype(dtype), self.rounded(low, dtype), self.rounded(high, dtype)];
        clamped.spells(Composite::Clamp, &operands)
    }

    /// `a` where this mask is set, and `b` elsewhere.
    #[track_caller]
    pub fn where_cond(self, a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        let operands = [a.into(), b.into()];
        let dtype = self.common_dtype(operands);
        self.apply(Op::Where, &[self.rounded(operands[0], dtype), self.rounded(operands[1], dtype)])
    }

    /// The elements converted to `dtype`. Floats round to nearest and may overflow, in exact too.
    /// Masks test for zero. An integer wraps around into a shorter one. A float truncates to an integer, which the
    /// budget does not judge if that is NaN or out of range.
    ///
    /// A kernel may skip a rounding to 16 bits. One to fp8 is a quantiser, which it has to follow.
    #[track_caller]
    pub fn to_dtype(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            self
        } else {
            self.push(Op::Cast, &[self], Some((self.shape(), dtype)))
        }
    }

    /// The tensor itself if it holds floats, and else in the test's dtype.
    #[track_caller]
    pub(super) fn to_float(self) -> Self {
        self.to_dtype(if self.dtype().is_float() {
            dtype::computable(self.dtype())
        } else {
            self.default_float()
        })
    }

    /// The tensor in the type that arithmetic on it is done in.
    #[track_caller]
    pub(super) fn to_working(self) -> Self {
        self.to_dtype(dtype::working(self.dtype()))
    }

    /// The same values, which a kernel may store in `dtype` on its way.
    #[track_caller]
    pub(super) fn storable_in(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.spells(Composite::Storable(dtype), &[]) }
    }

    /// The type that a kernel may store it in.
    pub(super) fn storage(self) -> DType {
        match self.definition().op() {
            &Op::Composite(Composite::Storable(dtype)) => dtype,
            _ => self.dtype(),
        }
    }

    /// The tensor as floats, or else as `i64`.
    #[track_caller]
    pub(super) fn to_number(self) -> Self {
        if self.dtype().is_float() { self.to_float() } else { self.to_dtype(DType::I64) }
    }

    #[track_caller]
    fn unary(self, function: Unary) -> Self {
        let x = match function {
            Unary::Floor | Unary::Ceil | Unary::Round if !self.dtype().is_float() => return self,
            Unary::Sqr if dtype::wraps(self.dtype()) => return self * self,
            Unary::Neg | Unary::Abs | Unary::Relu if dtype::wraps(self.dtype()) => {
                return self.to_number().unary(function).to_dtype(self.dtype());
            }
            Unary::Neg | Unary::Abs | Unary::Sqr | Unary::Relu => self.to_number(),
            _ if !self.dtype().is_float() => self.to_dtype(FLOAT_OF_INTEGERS),
            _ => self.to_float(),
        };
        x.apply(Op::Unary(function), &[])
    }

    #[track_caller]
    fn binary(self, function: Binary, operands: [Operand; 2]) -> Self {
        let (function, dtype) = match (function, self.common_dtype(operands)) {
            (Binary::Div | Binary::Pow, dtype) if !dtype.is_float() => {
                (function, FLOAT_OF_INTEGERS)
            }
            (Binary::Add, DType::Bool) => (Binary::Maximum, DType::Bool),
            (Binary::Mul, DType::Bool) => (Binary::Minimum, DType::Bool),
            (Binary::Sub, DType::Bool) => (function, DType::I64),
            other => other,
        };
        // As on PyTorch's CPU, a factor or divisor with no axes is not rounded to 16 bits first. Other engines round it.
        let working = dtype::working(dtype);
        if let (Binary::Mul | Binary::Div, [TensorOrScalar::Tensor(x), TensorOrScalar::Tensor(by)]) =
            (function, operands.map(|operand| operand.0))
            && dtype::is_narrow(dtype)
            && by.shape().is_empty()
            && ![dtype, DType::Bool].contains(&by.dtype())
        {
            let by = by.to_dtype(working).storable_in(dtype);
            let wide = [x.to_dtype(dtype).to_dtype(working).into(), by.into()];
            return self.binary(function, wide).to_dtype(dtype);
        }
        let operands = match function {
            Binary::Maximum | Binary::Minimum => {
                [self.rounded(operands[0], dtype), self.rounded(operands[1], dtype)]
            }
            _ => [self.tensor(operands[0], dtype), self.tensor(operands[1], dtype)],
        };
        self.push(Op::Binary(function), &operands, None)
    }

    #[track_caller]
    fn compare(self, relation: Compare, other: Operand) -> Self {
        let dtype = match (self.common_dtype([self.into(), other]), other.0) {
            (dtype, TensorOrScalar::Scalar(_)) if dtype.is_float() && !self.dtype().is_float() => {
                DType::F64
            }
            (dtype, _) => dtype,
        };
        self.to_dtype(dtype).apply(Op::Compare(relation), &[self.rounded(other, dtype)])
    }

    #[track_caller]
    pub(super) fn common_dtype(self, operands: [Operand; 2]) -> DType {
        dtype::computable(match operands.map(|operand| operand.0) {
            [TensorOrScalar::Scalar(_), TensorOrScalar::Scalar(_)] => self.default_float(),
            [TensorOrScalar::Tensor(x), TensorOrScalar::Scalar(value)]
            | [TensorOrScalar::Scalar(value), TensorOrScalar::Tensor(x)] => match x.dtype() {
                dtype if dtype.is_float() => dtype,
                _ if value.fract() != 0.0 || value.abs() > MAX_INTEGER => FLOAT_OF_INTEGERS,
                DType::Bool => DType::I64,
                dtype => dtype,
            },
            // A tensor with no axes gives way to one that has some, as a scalar does.
            [TensorOrScalar::Tensor(a), TensorOrScalar::Tensor(b)] => {
                match (a.shape().is_empty(), b.shape().is_empty()) {
                    _ if discriminant(&dtype::facts(a.dtype()).kind)
                        != discriminant(&dtype::facts(b.dtype()).kind) =>
                    {
                        dtype::promote(a.dtype(), b.dtype())
                    }
                    (false, true) => a.dtype(),
                    (true, false) => b.dtype(),
                    _ => dtype::promote(a.dtype(), b.dtype()),
                }
            }
        })
    }

    #[track_caller]
    pub(super) fn tensor(self, operand: Operand, dtype: DType) -> Self {
        match operand.0 {
            TensorOrScalar::Tensor(x) => x.to_dtype(dtype),
            TensorOrScalar::Scalar(value) => {
                let value = if dtype::wraps(dtype) { float::round(value, dtype) } else { value };
                self.push(Op::Scalar(value), &[], Some((vec![], dtype)))
            }
        }
    }

    /// A tensor of this shape and of this one's dtype, with one value throughout.
    #[track_caller]
    pub(super) fn filled(self, shape: &[usize], value: f64) -> Self {
        self.rounded(value.into(), self.dtype()).broadcast_as(shape)
    }

    /// This tensor where the mask is set, and zeros of its dtype elsewhere.
    #[track_caller]
    pub(super) fn masked(self, mask: Self) -> Self {
        mask.apply(Op::Where, &[self, self.tensor(0.0.into(), self.dtype())])
    }

    /// An operand that is only compared or picked. A scalar is then a value of the dtype.
    #[track_caller]
    pub(super) fn rounded(self, operand: Operand, dtype: DType) -> Self {
        let operand = if let TensorOrScalar::Scalar(value) = operand.0 {
            float::round(value, dtype).into()
        } else {
            operand
        };
        self.tensor(operand, dtype)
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

impl Neg for Expr {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
