//! The operators `& | ^ << >> !` on integers and masks, and `unpack`. `integers.rs` implements the
//! operations behind them.

use super::Bitwise;
use crate::ops::prelude::*;
use std::ops::{BitAnd, BitOr, BitXor, Not, Shl, Shr};

impl Expr {
    #[track_caller]
    fn bitwise(self, function: Bitwise, other: Operand) -> Self {
        let dtype = self.common_dtype([self.into(), other]);
        match (function, dtype) {
            (Bitwise::And, DType::Bool) => self.minimum(other),
            (Bitwise::Or, DType::Bool) => self.maximum(other),
            (Bitwise::Xor, DType::Bool) => self.ne(other),
            _ => self.to_dtype(dtype).apply(Op::Bitwise(function), &[self.tensor(other, dtype)]),
        }
    }

    /// Splits each integer into unsigned fields of `bits` bits, and lays them side by side along
    /// `axis`, with the lowest bits first. For example, `unpack(4, 0)` turns GPTQ's `i32` weights
    /// of shape `[k / 8, n]` into 4-bit values of shape `[k, n]`.
    #[track_caller]
    pub fn unpack(self, bits: usize, axis: isize) -> Self {
        let (mut shape, at, dtype) = (self.shape(), self.axis("unpack", axis), self.dtype());
        assert!(dtype::wraps(dtype), "unpack: it takes integers of 8 or 32 bits, not {dtype}");
        let word = dtype::facts(dtype).bits;
        let splits = bits < word && word.is_multiple_of(bits);
        assert!(splits, "unpack: {dtype} does not split into codes of {bits} bits");
        let codes = self.positions(word / bits, shape.len() - 1 - at);
        let shifts = (codes * bits as f64).to_dtype(dtype);
        shape[at] *= word / bits;
        ((self.unsqueeze(at as isize + 1) >> shifts) & ((1u64 << bits) - 1) as f64).reshape(shape)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident)*) => {$(
        impl<T: Into<Operand>> $trait<T> for Expr {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.bitwise(Bitwise::$function, other.into())
            }
        }
    )*};
}

operators!(BitAnd bitand And BitOr bitor Or BitXor bitxor Xor Shl shl Shl Shr shr Shr);

/// PyTorch's `~`: logical not for masks, and bitwise not for integers.
impl Not for Expr {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        match self.dtype() {
            DType::Bool => self.eq(self.tensor(0.0.into(), DType::Bool)),
            dtype => self ^ float::round(-1.0, dtype),
        }
    }
}
