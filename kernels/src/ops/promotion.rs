//! Operands that may be tensors or scalars, and PyTorch's rules for the dtype that they promote to.

use crate::ops::prelude::*;
use crate::tensor::float::MAX_INTEGER;
use TensorOrScalar::{Scalar, Tensor};
use std::mem::discriminant;

/// The dtype that integers and masks promote to when the result can have fractions: PyTorch's
/// default dtype. The test's own dtype would not do, since bf16 and f16 only hold all integers up
/// to 256 and 2048.
pub(crate) const FLOAT_OF_INTEGERS: DType = DType::F32;

/// An argument that may be an [`Expr`] or a number (`f64`, `i32` or `u32`).
#[derive(Clone, Copy, Debug)]
pub struct Operand(pub(crate) TensorOrScalar);

#[derive(Clone, Copy, Debug)]
pub(crate) enum TensorOrScalar {
    Tensor(Expr),
    Scalar(f64),
}

impl From<Expr> for Operand {
    fn from(tensor: Expr) -> Self {
        Self(Tensor(tensor))
    }
}

impl From<f64> for Operand {
    fn from(scalar: f64) -> Self {
        Self(Scalar(scalar))
    }
}

impl From<i32> for Operand {
    fn from(scalar: i32) -> Self {
        f64::from(scalar).into()
    }
}

impl From<u32> for Operand {
    fn from(scalar: u32) -> Self {
        f64::from(scalar).into()
    }
}

impl Operand {
    /// The tensor, or `None` if the operand is a scalar.
    pub(crate) fn tensor(self) -> Option<Expr> {
        if let Tensor(tensor) = self.0 { Some(tensor) } else { None }
    }
}

impl Expr {
    /// The dtype that two operands promote to. `self` only supplies the graph.
    #[track_caller]
    pub(crate) fn common_dtype(self, [a, b]: [Operand; 2]) -> DType {
        dtype::computable(match [a.0, b.0] {
            [Scalar(_), Scalar(_)] => self.default_float(),
            [Tensor(x), Scalar(value)] | [Scalar(value), Tensor(x)] => match x.dtype() {
                dtype if dtype.is_float() => dtype,
                _ if value.fract() != 0.0 || value.abs() > MAX_INTEGER => FLOAT_OF_INTEGERS,
                DType::Bool => DType::I64,
                dtype => dtype,
            },
            // Like a scalar, a tensor with no axes takes the dtype of one that has axes, unless
            // they differ in kind (mask, integer or float).
            [Tensor(a), Tensor(b)] => {
                let kind = |dtype| discriminant(&dtype::facts(dtype).kind);
                let is_same_kind = kind(a.dtype()) == kind(b.dtype());
                match (a.shape().is_empty(), b.shape().is_empty()) {
                    (false, true) if is_same_kind => a.dtype(),
                    (true, false) if is_same_kind => b.dtype(),
                    _ => dtype::promote(a.dtype(), b.dtype()),
                }
            }
        })
    }

    /// `operand` as a tensor of `dtype`, in the graph of `self`. A float scalar is not rounded to
    /// `dtype`, since arithmetic uses it at a higher precision.
    #[track_caller]
    pub(crate) fn tensor(self, operand: Operand, dtype: DType) -> Self {
        match operand.0 {
            Tensor(x) => x.to_dtype(dtype),
            Scalar(value) => {
                let value = if dtype::wraps(dtype) { float::round(value, dtype) } else { value };
                self.push(Op::Scalar(value), &[], Some((vec![], dtype)))
            }
        }
    }

    /// A tensor with the given shape and the dtype of `self`, in which every element is `value`.
    #[track_caller]
    pub(crate) fn filled(self, shape: &[usize], value: f64) -> Self {
        self.rounded(value.into(), self.dtype()).broadcast_as(shape)
    }

    /// Like [`tensor`](Self::tensor), but rounds a scalar to `dtype`. This is for operands that are
    /// compared or selected, and take no part in arithmetic.
    #[track_caller]
    pub(crate) fn rounded(self, operand: Operand, dtype: DType) -> Self {
        match operand.0 {
            Tensor(x) => x.to_dtype(dtype),
            Scalar(value) => self.tensor(float::round(value, dtype).into(), dtype),
        }
    }
}

/// Converts the operands that are `Some` to the float dtype that they promote to, or to the test's
/// dtype if none is a float.
#[track_caller]
pub(crate) fn floats(operands: impl IntoIterator<Item = Option<Expr>>) -> Vec<Expr> {
    let mut operands: Vec<Expr> = operands.into_iter().flatten().collect();
    let promoted = operands.iter().map(|x| x.dtype()).reduce(dtype::promote);
    let dtype = promoted.filter(|dtype| dtype.is_float()).map(dtype::computable);
    let dtype = dtype.unwrap_or(operands[0].default_float());
    for operand in &mut operands {
        *operand = operand.to_dtype(dtype);
    }
    operands
}
