//! The byte layout of each block format, as one table that decoding and code generation share.
//!
//! A block stores a small integer, the code, for each value. It may be divided into groups that
//! have their own integer scale and minimum. Leaving out the parts that a format lacks, a value is
//! `scale * group_scale * code + minimum * group_minimum`.

use super::Quant;
use std::ops::Range;

/// Where one block of a quantisation format keeps its scale, its minimum and its quantised values
/// (codes).
#[derive(Clone, Copy)]
pub(crate) struct BlockLayout {
    /// The number of values in a block.
    pub len: usize,
    /// The size of a block in bytes.
    pub bytes: usize,
    pub scale: FloatField,
    /// The block's minimum, and the sign (1 or -1) with which it is added.
    pub minimum: Option<(FloatField, f32)>,
    pub codes: IntegerFields,
    /// The number of values in a group, a sub-block with its own scale. It equals `len` in a format
    /// without groups.
    pub group: usize,
    pub group_scales: Option<IntegerFields>,
    pub group_minimums: Option<IntegerFields>,
}

/// The type of a quantised block's scale or minimum, with its byte offset in the block.
#[derive(Clone, Copy)]
pub(crate) enum FloatField {
    Half(usize),
    Single(usize),
    /// One byte `e`, read as `2^(e - 128)`. That is half of the scale that MXFP4 defines, because
    /// its 4-bit values are decoded doubled (see [`DOUBLED_FP4`]).
    Exponent(usize),
}

impl FloatField {
    pub fn range(self) -> Range<usize> {
        match self {
            Self::Half(at) => at..at + 2,
            Self::Single(at) => at..at + 4,
            Self::Exponent(at) => at..at + 1,
        }
    }
}

/// How a list of small integers is packed into a quantised block: its quantised values, or the
/// scales or minimums of its sub-blocks.
#[derive(Clone, Copy)]
pub(crate) struct IntegerFields {
    /// The list is split into equally long parts, which may be packed differently. Each part lists
    /// the bit fields that make up one of its integers, least significant first.
    pub parts: &'static [&'static [BitField]],
    pub meaning: CodeEncoding,
}

/// How the stored bits map to an integer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CodeEncoding {
    /// The bits as an unsigned integer, minus this zero point.
    Biased(u8),
    SignedByte,
    /// A sign bit above a 3-bit index into [`DOUBLED_FP4`].
    Fp4,
}

/// The magnitudes of FP4 (two exponent bits and one fraction bit), doubled to make them integers.
pub(crate) const DOUBLED_FP4: [u8; 8] = [0, 1, 2, 3, 4, 6, 8, 12];

/// The location of `width` bits of each integer in a list. The `run` bytes from offset `start` hold
/// the first `run` integers in their lowest bits, the next `run` integers in the bits above, and so
/// on until they are full. The following `run` bytes then continue the list.
#[derive(Clone, Copy)]
pub(crate) struct BitField {
    pub start: usize,
    pub width: usize,
    pub run: usize,
    /// The number of low bits in each byte that belong to another field.
    pub skipped: usize,
}

impl IntegerFields {
    /// The number of bits in each integer.
    pub fn width(self) -> usize {
        self.parts[0].iter().map(|field| field.width).sum()
    }
}

impl BitField {
    pub const fn per_byte(self) -> usize {
        8 / self.width
    }

    const fn above(self, skipped: usize) -> Self {
        Self { skipped, ..self }
    }
}

/// Some bits of a packed integer: `width` bits in the block's byte `byte`, from bit `shift`
/// upwards.
#[derive(Clone, Copy)]
pub(crate) struct BitRange {
    pub byte: usize,
    pub shift: usize,
    pub width: usize,
    /// The position of these bits in the unpacked integer.
    pub place: usize,
}

/// Where in a quantised block the bits of integer `number` lie, out of the `count` that `numbers`
/// packs.
pub(crate) fn bit_ranges(numbers: IntegerFields, count: usize, number: usize) -> Vec<BitRange> {
    let part_len = count / numbers.parts.len();
    let (at, mut place, mut ranges) = (number % part_len, 0, vec![]);
    for field in numbers.parts[number / part_len] {
        let byte = field.start + at / (field.run * field.per_byte()) * field.run + at % field.run;
        let shift = field.skipped + at / field.run % field.per_byte() * field.width;
        ranges.push(BitRange { byte, shift, width: field.width, place });
        place += field.width;
    }
    ranges
}

const fn bits(start: usize, width: usize, run: usize) -> BitField {
    BitField { start, width, run, skipped: 0 }
}

/// Builds [`IntegerFields`] from an encoding and its parts. Semicolons separate the parts, and
/// commas the bit fields of one part.
macro_rules! numbers {
    ($meaning:expr; $($($field:expr),+);+) => {
        const { IntegerFields { parts: &[$(&[$($field),+]),+], meaning: $meaning } }
    };
}

pub(crate) fn of(quant: Quant) -> BlockLayout {
    use CodeEncoding::{Biased, Fp4, SignedByte};
    use FloatField::{Exponent, Half, Single};
    let plain = |len, bytes, scale, codes| BlockLayout {
        len,
        bytes,
        scale,
        codes,
        minimum: None,
        group: len,
        group_scales: None,
        group_minimums: None,
    };
    let with_minimum = |bytes, codes| BlockLayout {
        minimum: Some((Half(2), 1.0)),
        ..plain(32, bytes, Half(0), codes)
    };
    let in_sixteens = |bytes, scale, codes, scales| BlockLayout {
        group: 16,
        group_scales: Some(scales),
        ..plain(256, bytes, Half(scale), codes)
    };
    // Eight scales and eight minimums of 6 bits share 12 bytes.
    let in_eight_groups = |bytes, codes| BlockLayout {
        minimum: Some((Half(2), -1.0)),
        group: 32,
        group_scales: Some(
            numbers!(Biased(0); bits(4, 6, 4); bits(12, 4, 4), bits(4, 2, 4).above(6)),
        ),
        group_minimums: Some(
            numbers!(Biased(0); bits(8, 6, 4); bits(12, 4, 4).above(4), bits(8, 2, 4).above(6)),
        ),
        ..plain(256, bytes, Half(0), codes)
    };
    match quant {
        Quant::Q4_0 => plain(32, 18, Half(0), numbers!(Biased(8); bits(2, 4, 16))),
        Quant::Q4_1 => with_minimum(20, numbers!(Biased(0); bits(4, 4, 16))),
        Quant::Q5_0 => plain(32, 22, Half(0), numbers!(Biased(16); bits(6, 4, 16), bits(2, 1, 1))),
        Quant::Q5_1 => with_minimum(24, numbers!(Biased(0); bits(8, 4, 16), bits(4, 1, 1))),
        Quant::Q8_0 => plain(32, 34, Half(0), numbers!(SignedByte; bits(2, 8, 32))),
        Quant::Q8_1 => plain(32, 36, Half(0), numbers!(SignedByte; bits(4, 8, 32))),
        Quant::Q2_K => {
            let codes = numbers!(Biased(0); bits(16, 2, 32));
            let layout = in_sixteens(84, 80, codes, numbers!(Biased(0); bits(0, 4, 16)));
            let group_minimums = Some(numbers!(Biased(0); bits(0, 4, 16).above(4)));
            BlockLayout { minimum: Some((Half(82), -1.0)), group_minimums, ..layout }
        }
        Quant::Q3_K => {
            let codes = numbers!(Biased(4); bits(32, 2, 32), bits(0, 1, 32));
            in_sixteens(110, 108, codes, numbers!(Biased(32); bits(96, 4, 8), bits(104, 2, 4)))
        }
        Quant::Q4_K => in_eight_groups(144, numbers!(Biased(0); bits(16, 4, 32))),
        Quant::Q5_K => in_eight_groups(176, numbers!(Biased(0); bits(48, 4, 32), bits(16, 1, 32))),
        Quant::Q6_K => {
            let codes = numbers!(Biased(32); bits(0, 4, 64), bits(128, 2, 32));
            in_sixteens(210, 208, codes, numbers!(SignedByte; bits(192, 8, 16)))
        }
        Quant::Q8_K => plain(256, 292, Single(0), numbers!(SignedByte; bits(4, 8, 256))),
        Quant::MXFP4 => plain(32, 17, Exponent(0), numbers!(Fp4; bits(1, 4, 16))),
    }
}
