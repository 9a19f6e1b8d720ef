//! The float formats, and rounding to them.

use super::exact::Exact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F64,
    F32,
    /// The functions here use its 19 bits alone. In a register, they are the highest ones.
    TF32,
    BF16,
    F16,
    E5M2,
    /// It has no infinity, and only one NaN of each sign.
    E4M3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest value, and ties to the even one.
    Nearest,
    /// To the nearest value, and ties away from zero.
    Away,
    Zero,
    Down,
    Up,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f64" => Self::F64,
            "f32" => Self::F32,
            "tf32" => Self::TF32,
            "bf16" => Self::BF16,
            "f16" => Self::F16,
            "e5m2" => Self::E5M2,
            "e4m3" => Self::E4M3,
            _ => return None,
        })
    }

    fn exponent_bits(self) -> u32 {
        match self {
            Self::F64 => 11,
            Self::F32 | Self::TF32 | Self::BF16 => 8,
            Self::F16 | Self::E5M2 => 5,
            Self::E4M3 => 4,
        }
    }

    pub fn fraction_bits(self) -> u32 {
        match self {
            Self::F64 => 52,
            Self::F32 => 23,
            Self::TF32 | Self::F16 => 10,
            Self::BF16 => 7,
            Self::E4M3 => 3,
            Self::E5M2 => 2,
        }
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits() + self.fraction_bits()
    }

    /// The exponent of the smallest normal number.
    pub fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits() - 1))
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that the device's arithmetic gives.
    pub fn nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign_bit() - 1 }
    }

    /// The bits of the largest finite number.
    pub fn largest(self) -> u64 {
        self.sign_bit() - 1 - if self == Self::E4M3 { 1 } else { 1 << self.fraction_bits() }
    }

    /// The bits of infinity, or of the largest number if the format has no infinity.
    fn infinity(self) -> u64 {
        self.largest() + u64::from(self != Self::E4M3)
    }

    /// The number that the low bits of `word` stand for.
    pub fn value(self, word: u64) -> f64 {
        let magnitude = word & (self.sign_bit() - 1);
        let value = match self {
            Self::F64 => return f64::from_bits(word),
            Self::F32 => return f32::from_bits(word as u32).into(),
            _ if magnitude > self.infinity() => f64::NAN,
            _ if magnitude > self.largest() => f64::INFINITY,
            _ => {
                // The binade of the subnormal numbers has the same step as the first normal one.
                let binade = (magnitude >> self.fraction_bits()).saturating_sub(1);
                let step = self.min_exponent() + binade as i32 - self.fraction_bits() as i32;
                (magnitude - (binade << self.fraction_bits())) as f64 * power_of_two(step)
            }
        };
        if word & self.sign_bit() == 0 { value } else { -value }
    }

    /// Rounds `value` to this format.
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            _ if value.is_infinite() => self.with_sign(self.infinity(), value < 0.0),
            _ => self.round(Exact::of(value), rounding),
        }
    }

    pub fn round(self, number: Exact, rounding: Rounding) -> u64 {
        let Exact { is_negative, significand, exponent } = number;
        let Some(highest) = significand.checked_ilog2() else {
            return self.with_sign(0, is_negative);
        };
        let binade = (exponent + highest as i32).max(self.min_exponent());
        let dropped = binade - self.fraction_bits() as i32 - exponent;
        // `rest` is what is dropped, as a fraction of a step in which 2^127 is one half.
        let (kept, rest) = match dropped {
            ..=0 => (significand << -dropped, 0),
            1..128 => (significand >> dropped, significand << (128 - dropped)),
            _ => (0, 1),
        };
        let is_outward = match rounding {
            Rounding::Zero => false,
            Rounding::Down => is_negative,
            Rounding::Up => !is_negative,
            Rounding::Nearest | Rounding::Away => true,
        };
        let steps_up = match rounding {
            Rounding::Nearest => rest > 1 << 127 || rest == 1 << 127 && kept % 2 == 1,
            Rounding::Away => rest >= 1 << 127,
            _ => is_outward && rest != 0,
        };
        // The leading 1 of a normal significand, and any carry, add to the exponent's field.
        let field = ((binade - self.min_exponent()) as u128) << self.fraction_bits();
        let limit = if is_outward { self.infinity() } else { self.largest() };
        self.with_sign((field + kept + u128::from(steps_up)).min(limit.into()) as u64, is_negative)
    }

    fn with_sign(self, magnitude: u64, is_negative: bool) -> u64 {
        magnitude | (u64::from(is_negative) * self.sign_bit())
    }

    /// Replaces a subnormal number by a zero of its sign.
    pub fn flush(self, word: u64) -> u64 {
        let is_subnormal = (word & (self.sign_bit() - 1)) >> self.fraction_bits() == 0;
        if is_subnormal { word & self.sign_bit() } else { word }
    }

    /// Clamps a number to the range from +0 to 1. A NaN becomes +0.
    pub fn saturate(self, word: u64) -> u64 {
        let value = self.value(word);
        self.encode(if value > 0.0 { value.min(1.0) } else { 0.0 }, Rounding::Nearest)
    }

    /// Replaces a negative number by +0.
    pub fn relu(self, word: u64) -> u64 {
        if word & self.sign_bit() == 0 { word } else { 0 }
    }
}

/// Two to the power of `exponent`, which must be in the range of normal `f64`s.
#[inline]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
