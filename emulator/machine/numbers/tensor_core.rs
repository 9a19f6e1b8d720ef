//! How tensor cores multiply and add.
//!
//! The PTX ISA leaves the rounding open, so this is a model. It follows the measurements of Khattak
//! and Mikaitis (arXiv 2512.07004). Products are exact. A group of them and the sum so far are
//! aligned to the largest exponent among them, truncated to a fixed number of bits, and added.

use super::{Format, Rounding, fast, power_of_two};
use std::array::from_fn;

/// The number of columns that are computed together. Every shape has a multiple of it.
const COLUMNS: usize = 8;

/// How one kind of tensor core adds the products of floats.
#[derive(Clone, Copy)]
pub struct Adder {
    /// The formats of the left and the right operand.
    operands: [Format; 2],
    sum: Format,
    /// The number of products that are aligned together.
    group: usize,
    /// The number of fraction bits that each term keeps.
    kept_bits: i32,
}

impl Adder {
    /// The adder of `mma` and `wmma` on a card with this compute capability.
    pub fn of_warp(architecture: u32, operands: [Format; 2], sum: Format) -> Self {
        // These instructions widen 8-bit floats to `f16` first.
        let operands = operands.map(|format| if format.bits() == 8 { Format::F16 } else { format });
        let (group, kept_bits) = if architecture >= 90 { (16, 25) } else { (8, 24) };
        let group = if operands[0] == Format::TF32 { group / 2 } else { group };
        Self { operands, sum, group, kept_bits }
    }

    /// The adder of `wgmma`, which keeps far fewer bits for 8-bit floats.
    pub fn of_warpgroup(operands: [Format; 2], sum: Format) -> Self {
        match operands[0].bits() {
            8 => Self { operands, sum, group: 32, kept_bits: 13 },
            _ => Self::of_warp(90, operands, sum),
        }
    }

    /// Adds `left * right` to `sums`. All three are row-major, and `left` has `depth` columns.
    pub fn multiply(&self, left: &[f64], right: &[f64], sums: &mut [f64], depth: usize) {
        let scales =
            |values: &[f64], format| Vec::from_iter(values.iter().map(|&x| scale(x, format)));
        let (left_scales, right_scales) =
            (scales(left, self.operands[0]), scales(right, self.operands[1]));
        let (right, right_scales) =
            (right.as_chunks::<COLUMNS>().0, right_scales.as_chunks::<COLUMNS>().0);
        let tiles_in_row = right.len() / depth;
        for (at, sums) in sums.as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
            let (row, tile) = (at / tiles_in_row * depth, at % tiles_in_row);
            for first in (0..depth).step_by(self.group) {
                let group = first..depth.min(first + self.group);
                // The lower limit avoids a division by zero when all terms are zero.
                let mut largest =
                    sums.map(|sum| larger(scale(sum, Format::F32), power_of_two(-500)));
                for k in group.clone() {
                    let (a, b) = (left_scales[row + k], &right_scales[k * tiles_in_row + tile]);
                    largest = from_fn(|j| larger(largest[j], a * b[j]));
                }
                let per_step = largest.map(|scale| power_of_two(self.kept_bits) / scale);
                let mut steps: [f64; COLUMNS] = from_fn(|j| (sums[j] * per_step[j]).trunc());
                for k in group {
                    let (a, b) = (left[row + k], &right[k * tiles_in_row + tile]);
                    steps = from_fn(|j| steps[j] + (a * b[j] * per_step[j]).trunc());
                }
                *sums = self.round(from_fn(|j| steps[j] / per_step[j]));
            }
        }
    }

    /// Sums in `f16` are rounded to the nearest, and those in `f32` toward zero unless they overflow.
    #[inline(always)]
    fn round(&self, sums: [f64; COLUMNS]) -> [f64; COLUMNS] {
        if self.sum == Format::F16 {
            return sums.map(|sum| self.sum.value(self.sum.encode(sum, Rounding::Nearest)));
        }
        let kept = !0 << (23 - self.kept_bits.min(23));
        from_fn(|j| match sums[j].abs() < power_of_two(128) {
            true => f32::from_bits(fast::truncate(sums[j]).0 & kept).into(),
            false => sums[j] * f64::INFINITY,
        })
    }
}

#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The power of two that the significand of `x` is multiplied by in this format. It is 0 for zero,
/// infinity and NaN, which need no aligning.
#[inline(always)]
fn scale(x: f64, format: Format) -> f64 {
    let power = f64::from_bits(x.to_bits() & f64::INFINITY.to_bits());
    if x == 0.0 || !x.is_finite() {
        0.0
    } else {
        larger(power, power_of_two(format.min_exponent()))
    }
}

/// Adds `left * right` to `sums` by one fused multiply-add after another. That is how tensor cores
/// work in `f64`, and it is exact for their integers.
pub fn multiply_in_order(left: &[f64], right: &[f64], sums: &mut [f64], depth: usize) {
    let columns = right.len() / depth;
    for (sums, left) in sums.chunks_mut(columns).zip(left.chunks(depth)) {
        for (a, right) in left.iter().zip(right.chunks(columns)) {
            sums.iter_mut().zip(right).for_each(|(sum, b)| *sum = a.mul_add(*b, *sum));
        }
    }
}
