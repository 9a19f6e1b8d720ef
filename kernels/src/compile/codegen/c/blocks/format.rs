//! Locates the quantised values (codes), scales and minimums in a quantised block, and renders the
//! C expressions that decode them.

use crate::tensor::quant::layout::{self, BlockLayout, CodeEncoding, FloatField, IntegerFields};

/// Some bits of a packed integer: `width` bits in the block's byte `byte`, from bit `shift`
/// upwards.
#[derive(Clone, Copy)]
pub(super) struct BitRange {
    pub byte: usize,
    pub shift: usize,
    pub width: usize,
    /// The position of these bits in the unpacked integer.
    pub place: usize,
}

pub(super) fn groups(layout: BlockLayout) -> usize {
    layout.len / layout.group
}

/// The number of scales and minimums in a quantised block: a scale for each group (sub-block), and
/// a minimum for each too if the format has them.
pub(super) fn factors(layout: BlockLayout) -> usize {
    groups(layout) * (1 + usize::from(layout.minimum.is_some()))
}

/// Where in a quantised block the bits of integer `number` lie, out of the `count` that `numbers`
/// packs. The references use a separate copy in `tensor/quant/layout.rs`, so that a mistake here
/// cannot be common to both sides of a test.
pub(super) fn bit_ranges(numbers: IntegerFields, count: usize, number: usize) -> Vec<BitRange> {
    let share = count / numbers.parts.len();
    let (at, mut place) = (number % share, 0);
    let bits = |field: &layout::BitField| {
        let (run, per_byte) = (field.run, field.per_byte());
        place += field.width;
        BitRange {
            byte: field.start + at / (run * per_byte) * run + at % run,
            shift: field.skipped + at / run % per_byte * field.width,
            width: field.width,
            place: place - field.width,
        }
    };
    numbers.parts[number / share].iter().map(bits).collect()
}

/// A C expression that decodes the unpacked `bits` to a vector of floats.
pub(super) fn decoded(meaning: CodeEncoding, bits: &str) -> String {
    match meaning {
        CodeEncoding::Biased(zero) => format!("less({bits}, {zero})"),
        CodeEncoding::SignedByte => format!("signed_byte({bits})"),
        CodeEncoding::Fp4 => format!("doubled_fp4({bits})"),
    }
}

/// A C expression for a vector with the block's scale in every lane.
pub(super) fn scale(layout: BlockLayout) -> String {
    read(layout.scale)
}

/// A C expression for a vector with the block's minimum in every lane, negated if the format
/// subtracts it.
pub(super) fn minimum(layout: BlockLayout) -> Option<String> {
    layout.minimum.map(|(float, sign)| format!("{sign:?}f * {}", read(float)))
}

fn read(float: FloatField) -> String {
    match float {
        FloatField::Half(at) => format!("half_at(block + {at})"),
        FloatField::Single(at) => format!("single_at(block + {at})"),
        FloatField::Exponent(at) => format!("power_at(block + {at})"),
    }
}
