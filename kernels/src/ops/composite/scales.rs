//! `quantize` and `dequantize`, for scales and zero points that are separate tensors, as in fp8,
//! GPTQ and AWQ kernels.

use crate::ops::prelude::*;
use crate::tensor::dtype::DTypeKind;

impl Expr {
    /// `(codes - zero) * scale`, where this tensor holds the codes. The result has the dtype of
    /// `scale`.
    ///
    /// The shape of `scale` says which codes share a scale: each axis of the codes is split into as
    /// many equal blocks as `scale` has elements along it. The same goes for `zero`, unless it is a
    /// number. For codes of shape `[n, k]`, `[]` is per tensor, `[n, 1]` per channel,
    /// `[n, k / 128]` per group, and `[n / 128, k / 128]` per tile.
    #[track_caller]
    pub fn dequantize(self, scale: Self, zero: impl Into<Operand>) -> Self {
        let (scale, zero, shape) = (scale.to_float(), zero.into(), self.shape());
        // Codes of more than 8 bits, such as the sums of an integer matmul, may be far beyond the
        // range of f16. So they are dequantised in f32 or f64.
        let dtype = scale.dtype();
        let has_wide_codes = dtype::is_integer(self.dtype()) && self.dtype().size() > 1;
        let working = if has_wide_codes { dtype::working(dtype) } else { dtype };
        let zero = zero.tensor().unwrap_or(self.tensor(zero, working));
        let steps = self.to_dtype(working) - zero.to_dtype(working).per_block("dequantize", &shape);
        let steps = steps.storable_in(dtype);
        let values = steps * scale.to_dtype(working).per_block("dequantize", &shape);
        values.to_dtype(dtype).result_of(Composite::Dequantize, &[self, scale, zero])
    }

    /// `round(x / scale) + zero` for an integer `dtype`, or `x / scale + zero` for fp8. Both
    /// saturate. The shapes of `scale` and `zero` are as in [`dequantize`](Self::dequantize).
    ///
    /// A kernel has to give the same codes. Either neighbouring code is accepted only for a value
    /// within rounding error of the midpoint between them.
    #[track_caller]
    pub fn quantize(self, scale: Self, zero: impl Into<Operand>, dtype: DType) -> Self {
        let x = if self.dtype().is_float() { self.to_working() } else { self.to_dtype(DType::F32) };
        let shape = self.shape();
        let steps = x / scale.to_dtype(x.dtype()).per_block("quantize", &shape);
        let zero = self.tensor(zero.into(), x.dtype()).per_block("quantize", &shape);
        match dtype::facts(dtype).kind {
            DTypeKind::Integer { least, most } => {
                (steps.round() + zero).clamp(least, most).to_dtype(dtype)
            }
            DTypeKind::Float(format) if dtype::is_fp8(dtype) => {
                (steps + zero).clamp(-format.max, format.max).to_dtype(dtype)
            }
            _ => panic!("quantize: the codes must be integers or fp8, not {dtype}"),
        }
    }

    /// Repeats each scale or zero point over its block, which gives a shape that broadcasts to
    /// `to`. `name` is the operation to name in a panic.
    #[track_caller]
    fn per_block(mut self, name: &str, to: &[usize]) -> Self {
        let from = self.shape();
        let mut sizes = from.iter().rev().zip(to.iter().rev());
        let fits = from.len() <= to.len() && sizes.all(|(&from, to)| to.is_multiple_of(from));
        assert!(
            fits,
            "{name}: a scale or zero point of shape {from:?} does not split shape {to:?} into equal blocks"
        );
        for (axis, &size) in to[to.len() - from.len()..].iter().enumerate() {
            if ![1, size].contains(&from[axis]) {
                let (mut repeated, mut joined) = (self.shape(), self.shape());
                repeated.insert(axis + 1, size / from[axis]);
                joined[axis] = size;
                self = self.unsqueeze(axis as isize + 1).broadcast_as(repeated).reshape(joined);
            }
        }
        self
    }
}
