//! Where a format's numbers are, and the expressions for what they mean.

use crate::tensor::quant::layout::{self, Float, Layout, Meaning, Numbers};

/// Where some bits of a number are.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    pub byte: usize,
    pub shift: usize,
    pub width: usize,
    /// Their place in the number.
    pub place: usize,
}

pub(super) fn groups(layout: Layout) -> usize {
    layout.len / layout.group
}

/// How many factors the groups have: their scales, and perhaps their minimums after those.
pub(super) fn factors(layout: Layout) -> usize {
    groups(layout) * (1 + usize::from(layout.minimum.is_some()))
}

/// The fields of one of `count` numbers.
pub(super) fn places(numbers: Numbers, count: usize, number: usize) -> Vec<Bits> {
    let share = count / numbers.parts.len();
    let (at, mut place) = (number % share, 0);
    let bits = |field: &layout::Field| {
        let (run, per_byte) = (field.run, field.per_byte());
        place += field.width;
        Bits {
            byte: field.start + at / (run * per_byte) * run + at % run,
            shift: field.skipped + at / run % per_byte * field.width,
            width: field.width,
            place: place - field.width,
        }
    };
    numbers.parts[number / share].iter().map(bits).collect()
}

pub(super) fn meant(meaning: Meaning, bits: &str) -> String {
    match meaning {
        Meaning::Less(zero) => format!("less({bits}, {zero})"),
        Meaning::SignedByte => format!("signed_byte({bits})"),
        Meaning::Fp4 => format!("doubled_fp4({bits})"),
    }
}

/// A vector that is filled with a block's scale.
pub(super) fn scale(layout: Layout) -> String {
    read(layout.scale)
}

/// The same for its minimum, with the sign that it is applied with.
pub(super) fn minimum(layout: Layout) -> Option<String> {
    layout.minimum.map(|(float, sign)| format!("{sign:?}f * {}", read(float)))
}

fn read(float: Float) -> String {
    match float {
        Float::Half(at) => format!("half_at(block + {at})"),
        Float::Single(at) => format!("single_at(block + {at})"),
        Float::Exponent(at) => format!("power_at(block + {at})"),
    }
}
