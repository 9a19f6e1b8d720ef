//! Where a format's numbers are, and the expressions for what they mean.

use crate::tensor::quant::layout::{self, BlockLayout, CodeEncoding, FloatField, IntegerFields};

/// Where some bits of a number are.
#[derive(Clone, Copy)]
pub(super) struct BitRange {
    pub byte: usize,
    pub shift: usize,
    pub width: usize,
    /// Their place in the number.
    pub place: usize,
}

pub(super) fn groups(layout: BlockLayout) -> usize {
    layout.len / layout.group
}

/// How many factors the groups have: their scales, and perhaps their minimums after those.
pub(super) fn factors(layout: BlockLayout) -> usize {
    groups(layout) * (1 + usize::from(layout.minimum.is_some()))
}

/// The fields of one of `count` numbers.
pub(super) fn places(numbers: IntegerFields, count: usize, number: usize) -> Vec<BitRange> {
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

pub(super) fn meant(meaning: CodeEncoding, bits: &str) -> String {
    match meaning {
        CodeEncoding::Less(zero) => format!("less({bits}, {zero})"),
        CodeEncoding::SignedByte => format!("signed_byte({bits})"),
        CodeEncoding::Fp4 => format!("doubled_fp4({bits})"),
    }
}

/// A vector that is filled with a block's scale.
pub(super) fn scale(layout: BlockLayout) -> String {
    read(layout.scale)
}

/// The same for its minimum, with the sign that it is applied with.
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
