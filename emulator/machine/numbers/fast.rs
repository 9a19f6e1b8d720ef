//! Common conversions and directed roundings, written without branches so that a loop over the
//! lanes of a warp vectorises. The tests compare each with its counterpart in `exact`.

use super::{Format, Rounding};

const SIGN: u32 = 1 << 31;

/// Replaces any NaN by the one that the device's `f32` arithmetic gives.
#[inline(always)]
pub fn canonical(x: f32) -> f32 {
    if x.is_nan() { f32::from_bits(!SIGN) } else { x }
}

/// Replaces a subnormal number by a zero of its sign, if `is_flushed`.
#[inline(always)]
pub fn flush(x: f32, is_flushed: bool) -> f32 {
    let limit = if is_flushed { f32::MIN_POSITIVE } else { 0.0 };
    if x.abs() < limit { f32::from_bits(x.to_bits() & SIGN) } else { x }
}

/// The value of the `f16` or `bf16` in the low bits of `word`.
#[inline(always)]
pub fn widen(word: u32, format: Format) -> f32 {
    if format == Format::BF16 {
        return f32::from_bits(word << 16);
    }
    let magnitude = word & 0x7fff;
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let bits = if magnitude < 0x400 { subnormal } else { (magnitude << 13) + (rebias << 23) };
    f32::from_bits(bits | word << 16 & SIGN)
}

/// The bits of the nearest `f16` or `bf16`.
#[inline(always)]
pub fn narrow(x: f32, format: Format) -> u32 {
    let drop_bits = |bits: u32, count: u32| {
        bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
    };
    let magnitude = x.abs().to_bits();
    let rounded = if format == Format::BF16 {
        drop_bits(magnitude, 16)
    } else if magnitude < (127 - 14) << 23 {
        // Beside 0.5, the step of an `f32` is that of a subnormal `f16`.
        (x.abs() + 0.5).to_bits() - 0.5f32.to_bits()
    } else {
        drop_bits(magnitude - ((127 - 15) << 23), 13).min(0x7c00)
    };
    if x.is_nan() { 0x7fff } else { rounded | (x.to_bits() & SIGN) >> 16 }
}

/// The bits of `x` rounded toward zero, and whether that changed the value.
#[inline(always)]
pub fn truncate(x: f64) -> (u32, bool) {
    let nearest = x as f32;
    let is_beyond = f64::from(nearest).abs() > x.abs();
    (nearest.to_bits() - u32::from(is_beyond), f64::from(nearest) != x && !x.is_nan())
}

/// `a * b + c` rounded toward zero, and whether it is inexact.
#[inline(always)]
fn truncated_fma(a: f32, b: f32, c: f32) -> (u32, bool) {
    // The product is exact in `f64`, and Knuth's two-sum gives the error of the addition.
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let part = sum - product;
    let error = (product - (sum - part)) + (c - part);
    let (bits, is_inexact) = truncate(sum);
    let is_just_below = !is_inexact && error * sum.signum() < 0.0;
    (bits - u32::from(is_just_below), is_inexact || error.abs() > 0.0)
}

/// `a * b + c`, rounded toward zero, down or up.
#[inline(always)]
pub fn directed_fma(a: f32, b: f32, c: f32, rounding: Rounding) -> f32 {
    // Rounding down is rounding up with the signs exchanged.
    let flip = |x: f32| if rounding == Rounding::Down { -x } else { x };
    let (bits, is_inexact) = truncated_fma(flip(a), b, flip(c));
    let steps_up = rounding != Rounding::Zero && is_inexact && bits & SIGN == 0;
    flip(f32::from_bits(bits + u32::from(steps_up)))
}

/// `a * b + c` with the last bit set if it is inexact. Rounding that to 16 bits gives the same as
/// rounding the exact result.
#[inline(always)]
pub fn sticky_fma(a: f32, b: f32, c: f32) -> f32 {
    let (bits, is_inexact) = truncated_fma(a, b, c);
    f32::from_bits(bits | u32::from(is_inexact))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numbers::exact;
    use crate::testing::Random;

    #[test]
    fn conversions_of_16_bit_floats_agree_with_the_general_ones() {
        for format in [Format::F16, Format::BF16] {
            for word in 0..=0xffff {
                let x = widen(word, format);
                assert!(
                    x.is_nan() || f64::from(x).to_bits() == format.value(word.into()).to_bits()
                );
                let midpoint = ((f64::from(x) + f64::from(widen(word + 1, format))) / 2.0) as f32;
                for x in [x, midpoint, midpoint.next_up(), midpoint.next_down(), x * 2.0] {
                    let wanted = format.encode(x.into(), Rounding::Nearest);
                    assert_eq!(u64::from(narrow(x, format)), wanted, "{x:e} to {format:?}");
                }
            }
        }
    }

    #[test]
    fn multiply_adds_agree_with_integer_arithmetic_and_with_the_host() {
        let mut random = Random::default();
        for _ in 0..100_000 {
            let [a, b, c] = [(); 3].map(|()| f32::from_bits(random.float(Format::F32) as u32));
            let c = if random.next().is_multiple_of(4) { -(a * b) } else { c };
            let exact =
                |format, rounding| exact::fma([a, b, c].map(f64::from), format, rounding) as u32;
            for rounding in [Rounding::Zero, Rounding::Down, Rounding::Up] {
                let found = canonical(directed_fma(a, b, c, rounding)).to_bits();
                assert_eq!(found, exact(Format::F32, rounding), "{a:e} {b:e} {c:e} {rounding:?}");
            }
            assert_eq!(canonical(a.mul_add(b, c)).to_bits(), exact(Format::F32, Rounding::Nearest));
            for format in [Format::F16, Format::BF16] {
                assert_eq!(narrow(sticky_fma(a, b, c), format), exact(format, Rounding::Nearest));
            }
        }
    }

    #[test]
    fn f64_operations_agree_with_the_host() {
        let (mut random, format, nearest) = (Random::default(), Format::F64, Rounding::Nearest);
        for _ in 0..100_000 {
            let [a, b, c] = [(); 3].map(|()| f64::from_bits(random.float(format)));
            for (found, wanted) in [
                (exact::fma([a, b, c], format, nearest), a.mul_add(b, c)),
                (exact::fma([a, b, -(a * b)], format, nearest), a.mul_add(b, -(a * b))),
                (exact::divide(a, b, format, nearest), a / b),
                (exact::square_root(a, format, nearest), a.sqrt()),
            ] {
                let are_nan = wanted.is_nan() && f64::from_bits(found).is_nan();
                assert!(are_nan || found == wanted.to_bits(), "{a:e} {b:e} {c:e}");
            }
        }
    }
}
