//! Operands that may be tensors or numbers, and PyTorch's rules for the dtype that they promote to.

use crate::ops::prelude::*;
use crate::tensor::float::{self, MAX_INTEGER};
use std::mem::discriminant;

/// What integers and masks become where a result has fractions: PyTorch's default dtype. A 16-bit type would
/// lose positions beyond 256 or 2048.
pub(crate) const FLOAT_OF_INTEGERS: DType = DType::F32;

/// An [`Expr`] or a number.
#[derive(Clone, Copy, Debug)]
pub struct Operand(pub(crate) TensorOrScalar);

#[derive(Clone, Copy, Debug)]
pub(crate) enum TensorOrScalar {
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
    pub(crate) fn tensor(self) -> Option<Expr> {
        if let TensorOrScalar::Tensor(tensor) = self.0 { Some(tensor) } else { None }
    }
}

impl Expr {
    #[track_caller]
    pub(crate) fn common_dtype(self, operands: [Operand; 2]) -> DType {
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
    pub(crate) fn tensor(self, operand: Operand, dtype: DType) -> Self {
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
    pub(crate) fn filled(self, shape: &[usize], value: f64) -> Self {
        self.rounded(value.into(), self.dtype()).broadcast_as(shape)
    }

    /// An operand that is only compared or picked. A scalar is then a value of the dtype.
    #[track_caller]
    pub(crate) fn rounded(self, operand: Operand, dtype: DType) -> Self {
        let operand = if let TensorOrScalar::Scalar(value) = operand.0 {
            float::round(value, dtype).into()
        } else {
            operand
        };
        self.tensor(operand, dtype)
    }
}

/// The operands that are present, in the one float dtype that they promote to.
#[track_caller]
pub(crate) fn floats(operands: impl IntoIterator<Item = Option<Expr>>) -> Vec<Expr> {
    let mut operands: Vec<Expr> = operands.into_iter().flatten().collect();
    let dtype = operands
        .iter()
        .map(|x| x.dtype())
        .reduce(dtype::promote)
        .filter(|dtype| dtype.is_float())
        .map(dtype::computable);
    let dtype = dtype.unwrap_or(operands[0].default_float());
    for operand in &mut operands {
        *operand = operand.to_dtype(dtype);
    }
    operands
}
