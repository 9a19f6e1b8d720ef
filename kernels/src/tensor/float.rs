//! Floating-point formats: their limits, rounding to them, and distances in ulps (units in the last
//! place).

use super::dtype::{self, DTypeKind};
use super::{Element, with_element};
use crate::DType;
use half::{bf16, f16};

/// 2^53. Graphs compute integers in `f64`, which is exact up to this magnitude.
pub const MAX_INTEGER: f64 = (1u64 << 53) as f64;

/// The standard deviation of one rounding error, in ulps. It is `1 / sqrt(12)`, as for an error
/// that is uniform within half an ulp either way.
pub const ROUNDING_STD_ULPS: f64 = 0.2887;

/// The bits of an `f64` that hold its exponent.
pub(crate) const EXPONENT: u64 = 0x7ff << 52;

/// 2^52. At `ulp * 2^52`, consecutive `f64` values are `ulp` apart. Adding that pivot to a smaller
/// number and subtracting it again thus rounds the number to a multiple of `ulp`.
pub(crate) const PIVOT_ULPS: f64 = (1u64 << 52) as f64;

/// The precision and range of a floating-point format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloatFormat {
    /// The unit roundoff: the largest relative error of rounding to nearest.
    pub unit: f64,
    /// The smallest positive normal value. Subnormal values continue below it at the same spacing.
    pub min_normal: f64,
    /// The largest finite value.
    pub max: f64,
    /// Whether the format has Inf. A format without it overflows to NaN.
    pub has_infinity: bool,
}

/// Whether all fraction bits of `x` are zero. This is true of normal powers of two of either sign,
/// and also of zero and Inf.
#[inline(always)]
pub(crate) fn is_power_of_two(x: f64) -> bool {
    x.abs().to_bits() & !EXPONENT == 0
}

/// `2^exponent`, for an exponent in the normal range of `f64`.
pub(crate) const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((f64::MAX_EXP as i64 - 1 + exponent) as u64) << (f64::MANTISSA_DIGITS - 1))
}

impl FloatFormat {
    /// A format with the IEEE 754 layout. `significant_bits` includes the hidden bit.
    pub(super) const fn ieee(exponent_bits: u32, significant_bits: u32) -> Self {
        let largest_exponent = (1 << (exponent_bits - 1)) - 1;
        let unit = power_of_two(-(significant_bits as i64));
        Self {
            unit,
            min_normal: power_of_two(1 - largest_exponent),
            max: power_of_two(largest_exponent) * (2.0 - 2.0 * unit),
            has_infinity: true,
        }
    }

    /// The format of `dtype`. `bool` and integers get the format of their working type, the float
    /// type (f32 or f64) in which they are computed.
    #[inline]
    pub fn of(dtype: DType) -> Self {
        let format = |dtype| match dtype::facts(dtype).kind {
            DTypeKind::Float(format) => Some(format),
            DTypeKind::Mask | DTypeKind::Integer { .. } => None,
        };
        format(dtype).or_else(|| format(dtype::working(dtype))).expect("a working type is a float")
    }

    /// Whether this format can represent every value of `other`.
    pub(super) fn covers(self, other: Self) -> bool {
        let has_range = self.max >= other.max && self.quantum() <= other.quantum();
        self.unit <= other.unit && has_range && (self.has_infinity || !other.has_infinity)
    }

    /// The number of significant decimal digits needed to tell neighbouring values apart.
    pub fn decimal_digits(self) -> usize {
        (-self.unit.log10()).ceil() as usize + 1
    }

    /// The result of an overflow: Inf with the sign of `x`, or NaN if the format has no Inf.
    #[inline]
    pub fn overflowed(self, x: f64) -> f64 {
        if self.has_infinity { f64::INFINITY.copysign(x) } else { f64::NAN }
    }

    /// The spacing of subnormal values.
    pub fn quantum(self) -> f64 {
        self.min_normal * (2.0 * self.unit)
    }

    /// The spacing of this format's values at the magnitude of `x`.
    #[inline]
    pub fn ulp(self, x: f64) -> f64 {
        // Plain comparisons are faster here than `min` and `max`, which take three instructions to
        // handle NaN.
        let size = if x.abs() < self.max { x.abs() } else { self.max };
        let power = f64::from_bits(size.to_bits() & EXPONENT);
        (if power > self.min_normal { power } else { self.min_normal }) * (2.0 * self.unit)
    }

    /// Rounds `x` to the nearest value of this format, ties to even. It is faster than [`round`].
    #[inline]
    pub fn nearest(self, x: f64) -> f64 {
        let size = self.nearest_abs(x);
        if size > self.max { self.overflowed(x) } else { size.copysign(x) }
    }

    /// Rounds `|x|` to nearest without overflowing, as if the format continued beyond its largest
    /// value.
    #[inline]
    fn nearest_abs(self, x: f64) -> f64 {
        let pivot = self.ulp(x) * PIVOT_ULPS;
        if x.abs() < pivot { x.abs() + pivot - pivot } else { x.abs() }
    }

    /// Whether `x` is finite but rounds to Inf or NaN.
    #[inline]
    pub fn overflows(self, x: f64) -> bool {
        x.abs() > self.max && x.is_finite() && self.nearest_abs(x) > self.max
    }

    /// Whether `x` is non-zero and below the normal range.
    #[inline]
    pub fn is_subnormal(self, x: f64) -> bool {
        x != 0.0 && x.abs() < self.min_normal
    }
}

/// Rounds to odd: if `f32` cannot represent `x`, picks the neighbour whose last bit is 1. Rounding
/// that result to a 16-bit format equals rounding `x` directly. `half`'s own `from_f64` lacks this
/// guarantee, since it can round twice.
#[inline]
pub(super) fn to_f32_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let size = f64::from(nearest).abs();
    let (is_above, is_below) = (size > x.abs(), size < x.abs());
    f32::from_bits((nearest.to_bits() - u32::from(is_above)) | u32::from(is_above | is_below))
}

/// The nearest `f16`, ties to even.
#[inline]
pub fn to_f16(x: f64) -> f16 {
    f16::from_f32(to_f32_odd(x))
}

/// The nearest `bf16`, ties to even.
#[inline]
pub fn to_bf16(x: f64) -> bf16 {
    bf16::from_f32(to_f32_odd(x))
}

/// Truncates, saturating at ±2^53. NaN gives 0.
#[inline]
pub fn to_i64(x: f64) -> i64 {
    x.clamp(-MAX_INTEGER, MAX_INTEGER) as i64
}

/// The value that `x` has after conversion to `dtype`.
#[inline]
pub fn round(x: f64, dtype: DType) -> f64 {
    with_element!(dtype, T => Element::to_f64(<T as Element>::from_f64(x)))
}

/// The positions and values of the finite `values` that overflow `dtype`.
pub fn overflowing(values: &[f64], dtype: DType) -> Vec<(usize, f64)> {
    let format = FloatFormat::of(dtype);
    let is_beyond = |any, x: &f64| any | (x.abs() > format.max);
    let may_overflow = dtype.is_float() && values.iter().fold(false, is_beyond);
    let values = values.iter().copied().enumerate().take_while(|_| may_overflow);
    values.filter(|&(_, x)| format.overflows(x)).collect()
}

/// The signed position of `x` in the sorted list of all values of `dtype`, after conversion to it.
/// Neighbouring values differ by 1, and both zeros give 0.
#[inline]
pub fn ordinal(x: f64, dtype: DType) -> i64 {
    let magnitude = match dtype {
        DType::F16 => to_f16(x.abs()).to_bits().into(),
        DType::BF16 => to_bf16(x.abs()).to_bits().into(),
        DType::F32 => (x.abs() as f32).to_bits().into(),
        DType::F64 => x.abs().to_bits() as i64,
        DType::F8E4M3 | DType::F8E5M2 => super::fp8::encode(x.abs(), FloatFormat::of(dtype)).into(),
        DType::Bool | DType::I64 | DType::I8 | DType::U8 | DType::I32 | DType::U32 => {
            x.abs() as i64
        }
    };
    if x < 0.0 { -magnitude } else { magnitude }
}

/// The distance from `a` to `b` in ulps: the number of steps between neighbouring values of
/// `dtype`.
#[inline]
pub fn ulp_distance(a: f64, b: f64, dtype: DType) -> u64 {
    ordinal(a, dtype).abs_diff(ordinal(b, dtype))
}

/// The four kinds of floating-point value that a comparison tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatClass {
    /// Any finite number.
    Finite,
    /// +Inf.
    PositiveInfinity,
    /// -Inf.
    NegativeInfinity,
    /// NaN, whatever its sign and payload.
    NaN,
}

impl FloatClass {
    /// The class of `x`.
    #[inline]
    pub fn of(x: f64) -> Self {
        match x {
            _ if x.is_finite() => Self::Finite,
            f64::INFINITY => Self::PositiveInfinity,
            f64::NEG_INFINITY => Self::NegativeInfinity,
            _ => Self::NaN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Decode = fn(u16) -> f64;
    const HALVES: [(DType, Decode); 2] = [
        (DType::F16, |bits| f16::from_bits(bits).to_f64()),
        (DType::BF16, |bits| bf16::from_bits(bits).to_f64()),
    ];

    #[test]
    fn every_tie_goes_to_even_and_every_near_tie_to_the_nearer_side() {
        for (dtype, decode) in HALVES {
            for bits in (0..0x7fff).take_while(|&bits| decode(bits + 1).is_finite()) {
                let (low, high) = (decode(bits), decode(bits + 1));
                let tie = (low + high) / 2.0;
                assert_eq!(round(tie, dtype), if bits % 2 == 0 { low } else { high });
                assert_eq!(FloatFormat::of(dtype).nearest(-tie), round(-tie, dtype));
                assert_eq!(round(tie.next_down(), dtype), low);
                assert_eq!(round(-tie.next_up(), dtype), -high);
            }
        }
    }

    #[test]
    fn neighbours_are_one_step_and_one_ulp_apart() {
        for (dtype, decode) in HALVES {
            for bits in (0..0x7fff).take_while(|&bits| decode(bits + 1).is_finite()) {
                let (low, high) = (decode(bits), decode(bits + 1));
                assert_eq!(ulp_distance(low, high, dtype), 1);
                assert_eq!(ulp_distance(-low, high, dtype), 2 * u64::from(bits) + 1);
                assert_eq!(FloatFormat::of(dtype).ulp(-low), high - low);
            }
        }
    }

    #[test]
    fn overflow_starts_half_a_step_above_the_largest_value() {
        let half = FloatFormat::of(DType::F16);
        assert_eq!((round(65519.9, DType::F16), half.overflows(65519.9)), (65504.0, false));
        assert_eq!((round(65520.0, DType::F16), half.overflows(65520.0)), (f64::INFINITY, true));
        assert_eq!(round(-1e300, DType::BF16), f64::NEG_INFINITY);
        assert!(!FloatFormat::of(DType::F64).overflows(f64::MAX));
    }

    #[test]
    fn a_format_without_infinity_overflows_to_nan() {
        let e4m3 = FloatFormat::of(DType::F8E4M3);
        assert_eq!((e4m3.nearest(-464.0), e4m3.overflows(-464.0)), (-448.0, false));
        assert!(e4m3.nearest(464.1).is_nan() && e4m3.overflows(464.1));
        assert!(e4m3.nearest(f64::INFINITY).is_nan());
        assert!(FloatFormat::of(DType::F16).covers(e4m3) && !e4m3.covers(FloatFormat::ieee(3, 2)));
    }

    #[test]
    fn the_whole_f64_range_has_a_distance() {
        assert_eq!(ulp_distance(f64::MIN, f64::MAX, DType::F64), 2 * f64::MAX.to_bits());
        assert_eq!(ulp_distance(-0.0, 0.0, DType::F64), 0);
    }
}
