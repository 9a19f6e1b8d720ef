//! Dequantisation of blocks. It can also simulate typical decoding bugs, so that a report can name
//! the cause of a failure.

use super::layout::{
    self, BitRange, BlockLayout, CodeEncoding, DOUBLED_FP4, FloatField, IntegerFields, bit_ranges,
};
use super::{Packed, Quant};
use crate::tensor::float;
use half::f16;
use std::iter::{repeat, repeat_n};

/// The unpacked quantised values (codes), scales and minimums of all blocks of a tensor.
struct DecodedBlocks {
    codes: Vec<i16>,
    /// The scale of each group (sub-block), already multiplied by its block's scale.
    scales: Vec<f32>,
    /// The minimum of each group (sub-block), already multiplied by its block's. Empty if the
    /// format has none.
    minimums: Vec<f32>,
    /// The number of values in a group, the part of a block that shares a scale and a minimum.
    group: usize,
}

impl DecodedBlocks {
    fn new(layout: BlockLayout, bytes: &[u8]) -> Self {
        let groups = layout.len / layout.group;
        // Decodes a scale or minimum for each group (sub-block): `sign` times its block's `float`
        // times its own integer in `fields`.
        let of_groups = |float: FloatField, sign: f32, fields: Option<IntegerFields>| {
            let integers = match fields {
                Some(fields) => fields.read(groups, layout, bytes),
                None => vec![1; bytes.len() / layout.bytes * groups],
            };
            let blocks = bytes.chunks_exact(layout.bytes);
            let floats = blocks.flat_map(|block| repeat_n(float.read(block), groups));
            Vec::from_iter(floats.zip(integers).map(|(x, integer)| sign * (x * f32::from(integer))))
        };
        let minimums =
            layout.minimum.map(|(float, sign)| of_groups(float, sign, layout.group_minimums));
        Self {
            codes: layout.codes.read(layout.len, layout, bytes),
            scales: of_groups(layout.scale, 1.0, layout.group_scales),
            minimums: minimums.unwrap_or_default(),
            group: layout.group,
        }
    }

    fn values(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.codes.len());
        for (at, codes) in self.codes.chunks(self.group).enumerate() {
            // Adding -0.0 changes nothing, whereas +0.0 would change the sign of a negative zero.
            let minimum = self.minimums.get(at).copied().unwrap_or(-0.0);
            let scale = self.scales[at];
            values.extend(codes.iter().map(|&code| scale * f32::from(code) + minimum));
        }
        values
    }
}

impl FloatField {
    pub(super) fn read(self, block: &[u8]) -> f32 {
        match self {
            Self::Half(at) => f16::from_le_bytes([block[at], block[at + 1]]).to_f32(),
            Self::Single(at) => f32::from_le_bytes(std::array::from_fn(|i| block[at + i])),
            Self::Exponent(at) => float::power_of_two(i64::from(block[at]) - 128) as f32,
        }
    }
}

impl IntegerFields {
    /// Unpacks `count` integers from each block in `bytes`.
    pub(super) fn read(self, count: usize, layout: BlockLayout, bytes: &[u8]) -> Vec<i16> {
        // Each range of bits, with the index of the integer that it belongs to.
        let of_number = |number| repeat(number).zip(bit_ranges(self, count, number));
        let pieces = Vec::from_iter((0..count).flat_map(of_number));
        let mut numbers = vec![0i16; bytes.len() / layout.bytes * count];
        for (block, numbers) in bytes.chunks(layout.bytes).zip(numbers.chunks_mut(count)) {
            for &(number, BitRange { byte, shift, width, place }) in &pieces {
                numbers[number] |= (i16::from(block[byte]) >> shift & ((1 << width) - 1)) << place;
            }
        }
        numbers.iter_mut().for_each(|bits| *bits = self.meaning.decode(*bits as u8));
        numbers
    }
}

impl CodeEncoding {
    fn decode(self, bits: u8) -> i16 {
        match self {
            Self::Biased(zero) => i16::from(bits) - i16::from(zero),
            Self::SignedByte => (bits as i8).into(),
            Self::Fp4 => {
                i16::from(DOUBLED_FP4[usize::from(bits & 7)]) * if bits < 8 { 1 } else { -1 }
            }
        }
    }
}

pub(super) fn values(quant: Quant, bytes: &[u8]) -> Vec<f32> {
    DecodedBlocks::new(layout::of(quant), bytes).values()
}

/// For each value of a quantised tensor, its offset: what it would dequantise to if its stored bits
/// were all zero. Kernels factor this offset out of their dot products, and multiply it by the sum
/// that a `Q8_1` block of activations stores. Returns `None` for formats whose kernels do not use
/// that sum.
pub(crate) fn offsets(quant: Quant, bytes: &[u8]) -> Option<Vec<f32>> {
    let layout = layout::of(quant);
    let CodeEncoding::Biased(zero) = layout.codes.meaning else { return None };
    if layout.group != Quant::Q8_1.block_len() {
        return None;
    }
    let mut parts = DecodedBlocks::new(layout, bytes);
    parts.codes.fill(-i16::from(zero));
    Some(parts.values())
}

/// A typical bug in a kernel's dequantisation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecodingFault {
    /// The low and high nibbles of each byte of quantised values are swapped.
    SwappedNibbles,
    /// The two nibbles of a byte are read as consecutive values, though the format stores values
    /// that lie further apart in them.
    InterleavedNibbles,
    /// Each block uses the scale of the block this many positions later.
    BlockScale(isize),
    /// Each group (sub-block) uses the scale of the group this many positions later, wrapping
    /// within its block.
    GroupScale(isize),
    /// The zero point is too large by this amount.
    ZeroPoint(i16),
    /// The minimums, which are added to the scaled values, are multiplied by this factor: 0 if a
    /// kernel omits them, and -1 if it has their sign wrong.
    Minimums(f32),
}

impl DecodingFault {
    /// All faults that apply to the format `quant`.
    pub fn all(quant: Quant) -> Vec<Self> {
        let layout = layout::of(quant);
        let mut all = vec![Self::BlockScale(1), Self::BlockScale(-1)];
        all.extend([Self::ZeroPoint(1), Self::ZeroPoint(-1)]);
        if layout.codes.parts[0][0].width == 4 {
            all.extend([Self::SwappedNibbles, Self::InterleavedNibbles]);
        }
        if layout.group < layout.len {
            all.extend([Self::GroupScale(1), Self::GroupScale(-1)]);
        }
        match (layout.codes.meaning, layout.minimum) {
            (_, Some(_)) => {
                let middle = 1 << (layout.codes.width() - 1);
                all.extend([Self::Minimums(0.0), Self::Minimums(-1.0), Self::ZeroPoint(middle)]);
            }
            (CodeEncoding::Biased(zero), None) => all.push(Self::ZeroPoint(-i16::from(zero))),
            (CodeEncoding::SignedByte | CodeEncoding::Fp4, None) => {}
        }
        all
    }
}

/// The values that a kernel with `fault` would decode from `packed`.
pub fn misread(packed: &Packed, fault: DecodingFault) -> Vec<f32> {
    let (layout, mut bytes) = (layout::of(packed.quant), packed.bytes.to_vec::<u8>());
    let low = layout.codes.parts[0][0];
    match fault {
        DecodingFault::SwappedNibbles => {
            let blocks = bytes.chunks_mut(layout.bytes);
            let codes = blocks.flat_map(|block| &mut block[low.start..][..layout.len / 2]);
            codes.for_each(|byte| *byte = byte.rotate_left(4));
        }
        DecodingFault::BlockScale(step) => {
            let blocks = packed.bytes.as_slice().chunks(layout.bytes);
            let range = layout.scale.range();
            for (at, block) in bytes.chunks_mut(layout.bytes).enumerate() {
                let other = at.checked_add_signed(step).and_then(|other| blocks.clone().nth(other));
                other.inspect(|other| block[range.clone()].copy_from_slice(&other[range.clone()]));
            }
        }
        _ => {}
    }
    let mut parts = DecodedBlocks::new(layout, &bytes);
    match fault {
        DecodingFault::SwappedNibbles | DecodingFault::BlockScale(_) => {}
        DecodingFault::InterleavedNibbles => parts.codes.chunks_mut(2 * low.run).for_each(|run| {
            let codes = run.to_vec();
            run.iter_mut().enumerate().for_each(|(i, code)| *code = codes[i % 2 * low.run + i / 2]);
        }),
        DecodingFault::GroupScale(step) => {
            let groups = layout.len / layout.group;
            let step = step.rem_euclid(groups as isize) as usize;
            parts.scales.chunks_mut(groups).for_each(|block| block.rotate_left(step));
        }
        DecodingFault::ZeroPoint(excess) => parts.codes.iter_mut().for_each(|code| *code -= excess),
        DecodingFault::Minimums(factor) => {
            parts.minimums.iter_mut().for_each(|minimum| *minimum *= factor)
        }
    }
    parts.values()
}
