//! The types of registers, variables and instructions.

use crate::lanes::{self, Row};
use crate::numbers::Format;

/// A PTX type. The number in an integer type is its size in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Predicate,
    Bits(u32),
    Unsigned(u32),
    Signed(u32),
    Float(Format),
    /// Two floats in one register, such as `f16x2`.
    Pair(Format),
}

impl Type {
    pub const B32: Self = Self::Bits(32);
    pub const B64: Self = Self::Bits(64);
    pub const F32: Self = Self::Float(Format::F32);
    pub const F64: Self = Self::Float(Format::F64);

    /// The type with this name, which has no leading dot.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(single) = name.strip_suffix("x2") {
            return Format::named(single).filter(|format| format.bits() <= 16).map(Self::Pair);
        }
        let bits = name.get(1..).and_then(|digits| digits.parse().ok());
        match (name.as_bytes().first()?, bits) {
            (b'b', Some(bits @ (8 | 16 | 32 | 64 | 128))) => Some(Self::Bits(bits)),
            (b'u', Some(bits @ (8 | 16 | 32 | 64))) => Some(Self::Unsigned(bits)),
            (b's', Some(bits @ (8 | 16 | 32 | 64))) => Some(Self::Signed(bits)),
            _ if name == "pred" => Some(Self::Predicate),
            _ => Format::named(name).map(Self::Float),
        }
    }

    /// The size in bits. A predicate counts as 32, which is how the machine stores it.
    pub fn bits(self) -> u32 {
        match self {
            Self::Predicate | Self::Float(Format::TF32) => 32,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::Float(format) => format.bits(),
            Self::Pair(format) => 2 * format.bits(),
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() as usize / 8
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Bits(_) | Self::Unsigned(_) | Self::Signed(_))
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    /// Keeps the low bits of `word` that belong to this type, and extends them by the type's sign.
    #[inline]
    pub fn extend(self, word: u64) -> u64 {
        let unused = 64u32.saturating_sub(self.bits());
        match self.is_signed() {
            true => ((word << unused) as i64 >> unused) as u64,
            false => word << unused >> unused,
        }
    }

    /// Works like `extend` on a whole row.
    #[inline]
    pub fn extend_row(self, words: &Row<u64>) -> Row<u64> {
        let kept = Self::Bits(self.bits()).extend(u64::MAX);
        let sign = if self.is_signed() { kept / 2 + 1 } else { 0 };
        lanes::row(|lane| (words[lane] & kept ^ sign).wrapping_sub(sign))
    }

    /// The integer that the low bits of `word` stand for.
    #[inline]
    pub fn integer(self, word: u64) -> i128 {
        let word = self.extend(word);
        if self.is_signed() { (word as i64).into() } else { word.into() }
    }

    /// The integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let end = 1i128 << (self.bits().min(64) - u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -end } else { 0 }, end - 1) as u64
    }
}
