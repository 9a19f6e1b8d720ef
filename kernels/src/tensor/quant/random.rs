//! Random quantised tensors. Users keep seeds to replay failures, so the output for a seed must
//! never change.

use super::layout::{self, BlockLayout, CodeEncoding, FloatField, IntegerFields};
use super::{Packed, Quant, shape_of_bytes};
use crate::tensor::float::{FloatFormat, to_f16};
use crate::tensor::random::RandomStream;
use crate::tensor::shape;
use crate::{DType, Result};

/// Of every eight rows of a random quantised tensor, one has large scales and one has subnormal
/// scales. These fill whole rows, since a large block would hide an error in a small block of the
/// same dot product.
const ROW_PERIOD: usize = 8;
/// The largest magnitude of a dequantised value in the rows that get large random scales. More
/// would overflow the next layer's `f16` scales.
const LARGE: f64 = 256.0;
/// One random quantised block in this many has a scale of zero. A prime keeps those blocks from
/// lining up in one column.
const ZERO_PERIOD: usize = 17;

/// The magnitude of the scales of random blocks. A scale may have either sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScaleRange {
    /// Most scales give values of up to about 1. Some are large, subnormal or zero.
    Mixed,
    /// Up to the largest `f16`. For `Q8_1`, up to the largest scale that keeps the block's stored
    /// sum finite.
    Largest,
    /// Subnormal in `f16`.
    Subnormal,
    /// Zero.
    Zero,
}

/// A tensor whose quantised values are uniformly random, with block scales drawn from the range
/// `scales`.
pub fn random(
    quant: Quant,
    shape: &[usize],
    scales: ScaleRange,
    mut stream: RandomStream,
) -> Result<Packed> {
    let (layout, half) = (layout::of(quant), FloatFormat::of(DType::F16));
    let of_bytes = shape_of_bytes(quant, shape)?;
    let mut bytes: Vec<u8> =
        (0..shape::count(&of_bytes)).map(|_| stream.below(256) as u8).collect();
    let in_row = (shape[shape.len() - 1] / layout.len).max(1);
    let usual = 1.0 / (largest(layout.codes) * layout.group_scales.map_or(1.0, largest));
    // The ratio of a block's minimum to its scale. It makes the minimum about half as large as the
    // range of the scaled values.
    let to_minimum = 0.5 / usual / layout.group_minimums.map_or(1.0, largest);
    for (at, block) in bytes.chunks_mut(layout.bytes).enumerate() {
        let size = match (scales, at / in_row % ROW_PERIOD) {
            (ScaleRange::Zero, _) => 0.0,
            (ScaleRange::Mixed, _) if at % ZERO_PERIOD == 3 => 0.0,
            (ScaleRange::Mixed, 1) => LARGE * usual,
            (ScaleRange::Subnormal, _) | (ScaleRange::Mixed, 2) => half.min_normal / 16.0,
            (ScaleRange::Mixed, _) => usual,
            (ScaleRange::Largest, _) if quant == Quant::Q8_1 => {
                half.max * usual / layout.len as f64
            }
            (ScaleRange::Largest, _) => half.max,
        };
        let mut draw = |size: f64| {
            let size = size.min(half.max) * (1.0 - 0.75 * stream.unit());
            if stream.below(4) == 0 { -size } else { size }
        };
        layout.scale.write(draw(size), block);
        layout.minimum.inspect(|(minimum, _)| minimum.write(draw(size * to_minimum), block));
        write_sums(quant, layout, block);
    }
    Packed::new(quant, shape, &bytes)
}

/// Roughly the largest magnitude that these integers can have.
fn largest(numbers: IntegerFields) -> f64 {
    let is_signed = numbers.meaning != CodeEncoding::Biased(0);
    (1 << (numbers.width() - usize::from(is_signed))) as f64
}

impl FloatField {
    fn write(self, value: f64, block: &mut [u8]) {
        let to = &mut block[self.range()];
        match self {
            Self::Half(_) => to.copy_from_slice(&to_f16(value).to_le_bytes()),
            Self::Single(_) => to.copy_from_slice(&(value as f32).to_le_bytes()),
            // A scale that is only an exponent has no sign and no zero. Its smallest value stands
            // in for zero.
            Self::Exponent(_) => {
                let exponent = (value.abs().to_bits() >> 52) as i64 - 1023;
                to[0] = (exponent + 128).clamp(0, 254) as u8;
            }
        }
    }
}

/// `Q8_1` and `Q8_K` blocks also store sums of their quantised values. This makes the sums match
/// the random values in `block`.
fn write_sums(quant: Quant, layout: BlockLayout, block: &mut [u8]) {
    const SUMMED: usize = 16;
    let codes = layout.codes.parts[0][0].start;
    let sum = |codes: &[u8]| codes.iter().map(|&code| i16::from(code as i8)).sum::<i16>();
    if quant == Quant::Q8_1 {
        let total = f64::from(layout.scale.read(block)) * f64::from(sum(&block[codes..]));
        FloatField::Half(2).write(total, block);
    } else if quant == Quant::Q8_K {
        let (codes, sums) = block[codes..].split_at_mut(layout.len);
        for (codes, to) in codes.chunks(SUMMED).zip(sums.chunks_mut(2)) {
            to.copy_from_slice(&sum(codes).to_le_bytes());
        }
    }
}
