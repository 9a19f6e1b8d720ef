//! The operators on the bits of integers, and on masks.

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

    /// The codes of `bits` bits in each of these integers, the lowest first, side by side along an axis. So GPTQ's
    /// `[k / 8, n]` of `i32` gives `[k, n]` with `unpack(4, 0)`.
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

/// PyTorch's `~`.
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
