//! Softmax, norms and matrix products.

use super::Expr;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::dtype;

impl Expr {
    /// `exp(x) / sum(exp(x))` along an axis. A line that is -Inf throughout gives NaN.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        self.to_float().apply(Op::Softmax { axis: self.axis("softmax", axis), log: false }, &[])
    }

    /// The logarithm of [`softmax`](Self::softmax), computed without underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        self.to_float().apply(Op::Softmax { axis: self.axis("log_softmax", axis), log: true }, &[])
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, with the population
    /// variance. The weight and the bias may be `None`.
    #[track_caller]
    pub fn layer_norm(
        self,
        weight: impl Into<Option<Self>>,
        bias: impl Into<Option<Self>>,
        eps: f64,
    ) -> Self {
        self.norm(true, weight.into(), bias.into(), eps)
    }

    /// `x / sqrt(mean(x^2) + eps) * weight` over the last axis. The weight may be `None`.
    #[track_caller]
    pub fn rms_norm(self, weight: impl Into<Option<Self>>, eps: f64) -> Self {
        self.norm(false, weight.into(), None, eps)
    }

    #[track_caller]
    fn norm(self, centered: bool, weight: Option<Self>, bias: Option<Self>, eps: f64) -> Self {
        let op = Op::Norm { centered, eps, weight: weight.is_some(), bias: bias.is_some() };
        let operands = floats([Some(self), weight, bias]);
        operands[0].apply(op, &operands[1..])
    }

    /// The matrix product over the last two axes, with the leading ones broadcast. A vector counts
    /// as a row on the left and as a column on the right.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        let (a, b) = (self.shape(), other.shape());
        if a.len() >= 2 && b.len() >= 2 {
            let operands = floats([Some(self), Some(other)]);
            return operands[0].apply(Op::Matmul, &operands[1..]);
        }
        // The graph would name the shapes that a vector gets below.
        assert!(
            !a.is_empty() && a.last() == b.get(b.len().saturating_sub(2)),
            "matmul: shapes {a:?} and {b:?} do not agree on the axis to sum over"
        );
        match b.len() {
            1 => self.matmul(other.unsqueeze(1)).squeeze(-1),
            _ => self.unsqueeze(0).matmul(other).squeeze(-2),
        }
    }
}

/// The operands that are present, in the one float dtype that they promote to.
#[track_caller]
pub(super) fn floats(operands: impl IntoIterator<Item = Option<Expr>>) -> Vec<Expr> {
    let mut operands: Vec<Expr> = operands.into_iter().flatten().collect();
    let dtype =
        operands.iter().map(|x| x.dtype()).reduce(dtype::promote).filter(|dtype| dtype.is_float());
    let dtype = dtype.unwrap_or(operands[0].default_float());
    for operand in &mut operands {
        *operand = operand.to_dtype(dtype);
    }
    operands
}
