//! `fake_quant`: GGML's reference quantisers, decomposed into other operations. Each function below
//! takes blocks along the last axis, and returns their values after quantising and dequantising.

use crate::ops::prelude::*;
use crate::tensor::quant::{self, Quant};

impl Expr {
    /// Quantises the tensor to a block format along its last axis and dequantises it again, as
    /// GGML's reference quantisers do.
    ///
    /// A kernel has to round in the same way. Either neighbour is accepted only where an element or
    /// a scale is within rounding error of the midpoint between two. The gradient passes straight
    /// through.
    ///
    /// # Panics
    /// For `Q2_K` to `Q6_K`. Their quantisers search for a good scale, and each implementation does
    /// so differently.
    #[track_caller]
    pub fn fake_quant(self, quant: Quant) -> Self {
        let (x, shape) = (self.to_float(), self.shape());
        if let Err(error) = quant::shape_of_bytes(quant, &shape) {
            panic!("fake_quant: {error}");
        }
        let round: fn(Self) -> Self = match quant {
            Quant::Q4_0 => |x| symmetric(x, 8.0),
            Quant::Q5_0 => |x| symmetric(x, 16.0),
            Quant::Q4_1 => |x| asymmetric(x, 15.0),
            Quant::Q5_1 => |x| asymmetric(x, 31.0),
            Quant::Q8_0 | Quant::Q8_1 => q8,
            Quant::Q8_K => q8_k,
            Quant::MXFP4 => fp4,
            _ => panic!(
                "fake_quant: {quant} has no single correct quantiser, since each searches for its scales in its own way; \
                 quantise with yours, and give the blocks to `Graph::packed`"
            ),
        };
        self.at_callers_line(|| {
            let (last, len) = (shape.len() - 1, quant.block_len());
            let blocked = [&shape[..last], &[shape[last] / len, len]].concat();
            let rounded = round(x.to_dtype(DType::F32).reshape(blocked)).reshape(&shape);
            rounded.to_dtype(x.dtype()).result_of(Composite::FakeQuant(quant), &[x])
        })
    }
}

/// `1 / scale`, or 1 for a block whose `range` (the value that its scale is derived from) is zero.
/// That avoids a division by zero.
fn inverse(scale: Expr, range: Expr) -> Expr {
    range.eq(0.0).where_cond(1.0, scale).recip()
}

/// A scale or minimum rounded to `f16`, as a block stores it. No kernel may skip this rounding.
fn stored(scale: Expr) -> Expr {
    scale.to_dtype(DType::F16).result_of(Composite::Rounded, &[scale])
}

/// The first element of each block that has the largest magnitude.
fn furthest(x: Expr) -> Expr {
    x.gather(x.abs().argmax_keepdim(-1), -1)
}

/// C's `roundf`, which rounds halves away from zero. Magnitudes below 0.5 are masked, since adding
/// 0.5 to the largest of them would round up to 1.
fn round_away(x: Expr) -> Expr {
    let size = (x.abs() + 0.5).floor().masked(!x.abs().lt(0.5));
    x.lt(0.0).where_cond(0.0 - size, size)
}

/// Quantises blocks to `Q4_0` or `Q5_0` and dequantises them. The element of largest magnitude gets
/// the code 0, which stands for `-zero` times the scale.
fn symmetric(x: Expr, zero: f64) -> Expr {
    let furthest = furthest(x);
    let scale = furthest / -zero;
    let codes = (x * inverse(scale, furthest) + (zero + 0.5)).floor().minimum(2.0 * zero - 1.0);
    (codes - zero) * stored(scale)
}

/// Quantises blocks to `Q4_1` or `Q5_1` and dequantises them. The codes divide the range from a
/// block's minimum to its maximum into `steps` equal steps.
fn asymmetric(x: Expr, steps: f64) -> Expr {
    let least = x.min_keepdim(-1);
    let range = x.max_keepdim(-1) - least;
    let scale = range / steps;
    let codes = ((x - least) * inverse(scale, range) + 0.5).floor().minimum(steps);
    codes * stored(scale) + stored(least)
}

/// Quantises blocks to `Q8_0` or `Q8_1` (signed bytes with an `f16` scale) and dequantises them.
fn q8(x: Expr) -> Expr {
    let largest = x.abs().max_keepdim(-1);
    let scale = largest / f64::from(i8::MAX);
    round_away(x * inverse(scale, largest)) * stored(scale)
}

/// Quantises blocks to `Q8_K` (signed bytes with an `f32` scale) and dequantises them. GGML gives
/// the scale the sign that makes the code of largest magnitude negative. That changes no value, and
/// so is left out.
fn q8_k(x: Expr) -> Expr {
    let largest = x.abs().max_keepdim(-1);
    let inverse = f64::from(i8::MAX) / largest.eq(0.0).where_cond(1.0, largest);
    round_away(x * inverse) * inverse.recip()
}

/// Quantises blocks to `MXFP4` and dequantises them. The scale is a quarter of the largest power of
/// two up to the block's largest magnitude. An element halfway between two codes is rounded towards
/// zero.
fn fp4(x: Expr) -> Expr {
    const SIZES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let (size, least) = (x.abs(), 4.0 * 2f64.powi(-127));
    let largest = size.max_keepdim(-1);
    // A binary search for the largest power of two up to `largest`.
    let mut power = x.filled(&[], least);
    for exponent in [64, 64, 64, 32, 16, 8, 4, 2, 1] {
        let higher = power * 2f64.powi(exponent);
        power = largest.ge(higher).where_cond(higher, power);
    }
    let scale = power * 0.25;
    let nearest = SIZES.windows(2).fold(x.filled(&[], 0.0), |nearest, pair| {
        size.gt(scale * ((pair[0] + pair[1]) / 2.0)).where_cond(pair[1], nearest)
    });
    x.lt(0.0).where_cond(0.0 - nearest, nearest) * scale
}
