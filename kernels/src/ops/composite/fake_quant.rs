//! GGML's reference quantisers, written out as other operations.

use crate::ops::prelude::*;
use crate::tensor::quant::{self, Quant};

impl Expr {
    /// The tensor rounded to a block format along its last axis, and back, as GGML's reference quantisers do it.
    ///
    /// A kernel has to round the same way. Only where an element or a scale is within rounding of a tie is either
    /// neighbour right. A gradient passes straight through.
    ///
    /// # Panics
    /// For `Q2_K` to `Q6_K`. Their quantisers search for a good scale, each implementation in its own way.
    #[track_caller]
    pub fn fake_quant(self, quant: Quant) -> Self {
        let (x, shape) = (self.to_float(), self.shape());
        if let Err(error) = quant::shape_of_bytes(quant, &shape) {
            panic!("fake_quant: {error}");
        }
        let round: fn(Self) -> Self = match quant {
            Quant::Q4_0 => |x| around_zero(x, 8.0),
            Quant::Q5_0 => |x| around_zero(x, 16.0),
            Quant::Q4_1 => |x| above_minimum(x, 15.0),
            Quant::Q5_1 => |x| above_minimum(x, 31.0),
            Quant::Q8_0 | Quant::Q8_1 => bytes,
            Quant::Q8_K => bytes_with_single_scale,
            Quant::MXFP4 => fp4,
            _ => panic!(
                "fake_quant: {quant} has no one right quantiser, since each searches for its scales in its own way; \
                 quantise with yours, and give the blocks to `Graph::packed`"
            ),
        };
        self.at_callers_line(|| {
            let (last, len) = (shape.len() - 1, quant.block_len());
            let blocks = x
                .to_dtype(DType::F32)
                .reshape([&shape::with_size(&shape, last, shape[last] / len)[..], &[len]].concat());
            round(blocks)
                .reshape(&shape)
                .to_dtype(x.dtype())
                .spells(Composite::FakeQuant(quant), &[x])
        })
    }
}

/// `1 / scale`, or 1 for a block of which nothing is `spread` out.
fn inverse(scale: Expr, spread: Expr) -> Expr {
    spread.eq(0.0).where_cond(1.0, scale).recip()
}

/// A scale as a block holds it. No kernel may skip this rounding.
fn stored(scale: Expr) -> Expr {
    scale.to_dtype(DType::F16).spells(Composite::Rounded, &[scale])
}

/// The first element of each block that is furthest from zero.
fn furthest(x: Expr) -> Expr {
    x.gather(x.abs().argmax_keepdim(-1), -1)
}

/// C's `roundf`, whose halves go away from zero. Adding a half would round the largest number below it up.
fn round_away(x: Expr) -> Expr {
    let size = (x.abs() + 0.5).floor().masked(!x.abs().lt(0.5));
    x.lt(0.0).where_cond(0.0 - size, size)
}

/// The furthest element gets the code 0, which stands for `-zero` steps.
fn around_zero(x: Expr, zero: f64) -> Expr {
    let furthest = furthest(x);
    let scale = furthest / -zero;
    let codes = (x * inverse(scale, furthest) + (zero + 0.5)).floor().minimum(2.0 * zero - 1.0);
    (codes - zero) * stored(scale)
}

fn above_minimum(x: Expr, steps: f64) -> Expr {
    let least = x.min_keepdim(-1);
    let range = x.max_keepdim(-1) - least;
    let scale = range / steps;
    let codes = ((x - least) * inverse(scale, range) + 0.5).floor().minimum(steps);
    codes * stored(scale) + stored(least)
}

fn bytes(x: Expr) -> Expr {
    let largest = x.abs().max_keepdim(-1);
    let scale = largest / f64::from(i8::MAX);
    round_away(x * inverse(scale, largest)) * stored(scale)
}

/// GGML gives the scale the sign that makes the furthest code negative, which changes no value.
fn bytes_with_single_scale(x: Expr) -> Expr {
    let largest = x.abs().max_keepdim(-1);
    let inverse = f64::from(i8::MAX) / largest.eq(0.0).where_cond(1.0, largest);
    round_away(x * inverse) * inverse.recip()
}

/// The scale is a quarter of the power of two below the largest size. An element halfway goes toward zero.
fn fp4(x: Expr) -> Expr {
    const SIZES: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let (size, least) = (x.abs(), 4.0 * 2f64.powi(-127));
    let largest = size.max_keepdim(-1);
    let power = [64, 64, 64, 32, 16, 8, 4, 2, 1].into_iter().fold(
        x.filled(&[], least),
        |power, exponent| {
            let higher = power * 2f64.powi(exponent);
            largest.ge(higher).where_cond(higher, power)
        },
    );
    let scale = power * 0.25;
    let nearest = SIZES.windows(2).fold(x.filled(&[], 0.0), |nearest, pair| {
        size.gt(scale * ((pair[0] + pair[1]) / 2.0)).where_cond(pair[1], nearest)
    });
    x.lt(0.0).where_cond(0.0 - nearest, nearest) * scale
}
