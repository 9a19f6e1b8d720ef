//! Correctly rounded arithmetic in any format and any rounding mode. It works on integers, one lane
//! at a time. `fast` has the common cases in a form that vectorises.

use super::{Format, Rounding};

/// The number `significand * 2^exponent`, where the significand is below 2^127.
///
/// A result that needs more bits has its lowest bit set. That bit lies far below the last place of
/// any format, so it rounds just as the true result would.
#[derive(Clone, Copy)]
pub struct Exact {
    pub is_negative: bool,
    pub significand: u128,
    pub exponent: i32,
}

impl Exact {
    /// A finite float.
    pub fn of(value: f64) -> Self {
        let (field, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        let significand = u128::from(fraction | u64::from(field != 0) << 52);
        Self {
            is_negative: value.is_sign_negative(),
            significand,
            exponent: field.max(1) as i32 - 1075,
        }
    }

    pub fn integer(value: i128) -> Self {
        Self { is_negative: value < 0, significand: value.unsigned_abs(), exponent: 0 }
    }

    /// The same number, which must not be zero, with its highest bit at position `highest`.
    fn normalised(self, highest: u32) -> Self {
        let shift = highest - self.significand.ilog2();
        Self {
            significand: self.significand << shift,
            exponent: self.exponent - shift as i32,
            ..self
        }
    }

    fn plus(self, other: Self) -> Self {
        let (a, b) = (self.normalised(125), other.normalised(125));
        let is_larger = (a.exponent, a.significand) >= (b.exponent, b.significand);
        let (large, small) = if is_larger { (a, b) } else { (b, a) };
        let shift = (large.exponent - small.exponent).min(127);
        let aligned = small.significand >> shift;
        let aligned = aligned | u128::from(aligned << shift != small.significand);
        let significand = match large.is_negative == small.is_negative {
            true => large.significand + aligned,
            false => large.significand - aligned,
        };
        Self { significand, ..large }
    }
}

fn is_ordinary(value: f64) -> bool {
    value.is_finite() && value != 0.0
}

/// `a * b + c` with one rounding.
pub fn fma([a, b, c]: [f64; 3], format: Format, rounding: Rounding) -> u64 {
    if !is_ordinary(a) || !is_ordinary(b) || !c.is_finite() {
        // The result is exact. Rounding down gives -0 for the sum of opposite zeros.
        let sum = if rounding == Rounding::Down { -(-a).mul_add(b, -c) } else { a.mul_add(b, c) };
        return format.encode(sum, rounding);
    }
    let (a, b) = (Exact::of(a), Exact::of(b));
    let product = Exact {
        is_negative: a.is_negative != b.is_negative,
        significand: a.significand * b.significand,
        exponent: a.exponent + b.exponent,
    };
    let mut sum = if c == 0.0 { product } else { product.plus(Exact::of(c)) };
    if sum.significand == 0 {
        sum.is_negative = rounding == Rounding::Down;
    }
    format.round(sum, rounding)
}

/// The zero that changes no number when it is added, not even the sign of another zero.
pub fn neutral_zero(rounding: Rounding) -> f32 {
    if rounding == Rounding::Down { 0.0 } else { -0.0 }
}

pub fn divide(a: f64, b: f64, format: Format, rounding: Rounding) -> u64 {
    if !is_ordinary(a) || !is_ordinary(b) {
        return format.encode(a / b, rounding);
    }
    let (a, b) = (Exact::of(a).normalised(126), Exact::of(b).normalised(52));
    let quotient = Exact {
        is_negative: a.is_negative != b.is_negative,
        significand: (a.significand / b.significand)
            | u128::from(a.significand % b.significand != 0),
        exponent: a.exponent - b.exponent,
    };
    format.round(quotient, rounding)
}

pub fn square_root(a: f64, format: Format, rounding: Rounding) -> u64 {
    if !is_ordinary(a) || a < 0.0 {
        return format.encode(a.sqrt(), rounding);
    }
    let a = Exact::of(a).normalised(124);
    let a = if a.exponent % 2 == 0 { a } else { a.normalised(125) };
    let root = a.significand.isqrt();
    let significand = root | u128::from(root * root != a.significand);
    format.round(Exact { significand, exponent: a.exponent / 2, ..a }, rounding)
}
