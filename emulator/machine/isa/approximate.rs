//! The `.approx` instructions.
//!
//! Their special values and ranges are those of the PTX ISA. Their errors are a model, which has not
//! been compared with a card: the exact result is rounded to a grid, whose step is about the
//! documented bound of the error. So the largest error is about half of that bound.

use super::float::FloatForm;
use super::{Decoded, Decoder, UNKNOWN, require};
use crate::numbers::fast::{self, flush};
use crate::numbers::{Format, Rounding, power_of_two};
use std::f64::consts::{LN_2, TAU};

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let (is_full, form) = (d.opcode == "div" && d.flag("full"), FloatForm::new(d)?);
    require(is_full || d.flag("approx"))?;
    let FloatForm { format, flushes, .. } = form;
    let f = move |x| flush(x, flushes);
    let function: fn(f64) -> f64 = match (d.opcode, format) {
        // The full division scales its operands, so that the reciprocal stays in range.
        ("div", Format::F32) if is_full => {
            return d.map2(move |a, b| {
                f((f64::from(f(a)) * significant(f64::from(f(b)).recip(), 24)) as f32)
            });
        }
        ("div", Format::F32) => {
            return d.map2(move |a, b| {
                // A subnormal divisor is scaled into the range of the reciprocal, but a huge one is not.
                let scale = if f(b).is_subnormal() { (1 << 24) as f32 } else { 1.0 };
                f(f(a) * scale * flush((f(b) * scale).recip(), true))
            });
        }
        ("rcp", Format::F32) => return d.map1(move |a| f(f(a).recip())),
        ("ex2", Format::F32) => {
            return d.map1(move |a| f(significant(exp2(f(a).into()), 23) as f32));
        }
        ("sqrt", Format::F32) => f64::sqrt,
        ("rcp", Format::F64) if flushes => return on_high_word(d, form, f64::recip),
        ("rsqrt", Format::F64) if flushes => return on_high_word(d, form, |x| x.sqrt().recip()),
        ("rsqrt", Format::F32 | Format::F64) => |x| x.sqrt().recip(),
        ("lg2", Format::F32) => |x| multiple_of(x.log2(), -22),
        ("sin", Format::F32) => |x| multiple_of(angle(x).sin(), -21),
        ("cos", Format::F32) => |x| multiple_of(angle(x).cos(), -21),
        ("tanh", Format::F32) => {
            |x| if x.abs() < f32::MIN_POSITIVE.into() { x } else { significant(x.tanh(), 12) }
        }
        ("tanh", Format::F16 | Format::BF16) => f64::tanh,
        ("ex2", Format::F16 | Format::BF16) => exp2,
        _ => return Err(UNKNOWN),
    };
    form.apply_to_values(d, 1, move |[x, ..]| format.encode(function(x), Rounding::Nearest))
}

/// The forms in `f64` with `.ftz` read and write only the high 32 bits, and have a NaN of their own.
fn on_high_word(d: &mut Decoder<'_>, form: FloatForm, function: fn(f64) -> f64) -> Decoded {
    const NAN: u64 = 0x7fff_ffff_0000_0000;
    form.apply(d, 1, move |[word, ..]| match f64::from_bits(word).is_nan() {
        true => NAN,
        false => significant(function(f64::from_bits(word >> 32 << 32)), 21).to_bits(),
    })
}

/// Rounds to this many significant bits.
#[inline(always)]
fn significant(x: f64, bits: u32) -> f64 {
    let step = 1 << (53 - bits);
    if x.is_nan() { x } else { f64::from_bits((x.to_bits() + step / 2) & !(step - 1)) }
}

/// Rounds to a multiple of `2^exponent`.
fn multiple_of(x: f64, exponent: i32) -> f64 {
    (x * power_of_two(-exponent)).round_ties_even() * power_of_two(exponent)
}

/// The device converts an angle to turns in `f32` first, so a large angle loses accuracy.
fn angle(x: f64) -> f64 {
    let turns = f32::from_bits(fast::truncate(x * f64::from(TAU.recip() as f32)).0);
    f64::from(turns % 1.0) * TAU
}

/// `2^x` to about 35 bits within the range of `f32`, by a series that vectorises.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    // Adding this leaves the nearest whole number in the low bits of the sum.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let x = x.clamp(-200.0, 200.0);
    let (shifted, mut series) = (x + SHIFT, 1.0);
    let t = (x - (shifted - SHIFT)) * LN_2;
    for n in (1..10).rev() {
        series = 1.0 + series * t * f64::from(n).recip();
    }
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

#[cfg(test)]
mod tests {
    use crate::testing::{examples, result_of};

    #[test]
    fn special_values_are_those_of_the_isa() {
        examples(
            "
            ex2.approx.f32 r, 0fff800000 => 0
            ex2.approx.f32 r, 0f7f800000 => 0x7f800000
            ex2.approx.f32 r, -0.0 => 0x3f800000
            ex2.approx.f32 r, -140.0 => 0x200
            ex2.approx.ftz.f32 r, -140.0 => 0
            ex2.approx.f32 r, 0f7fc00000 => 0x7fffffff
            ex2.approx.f16x2 r, 0xfc003c00 => 0x4000
            lg2.approx.f32 r, -2.0 => 0x7fffffff
            lg2.approx.ftz.f32 r, 0f00000001 => 0xff800000
            lg2.approx.f32 r, 8.0 => 0x40400000
            sin.approx.f32 r, -0.0 => 0x80000000
            sin.approx.f32 r, 0f7f800000 => 0x7fffffff
            cos.approx.f32 r, 0.0 => 0x3f800000
            tanh.approx.f32 r, 0fff800000 => 0xbf800000
            tanh.approx.f32 r, 0f00001235 => 0x1235
            rsqrt.approx.f32 r, -0.0 => 0xff800000
            rcp.approx.ftz.f32 r, 0f80000001 => 0xff800000
            rcp.approx.ftz.f64 d, 3.0 => 0x3fd5555500000000
            rsqrt.approx.ftz.f64 d, 0dfff8000000000001 => 0x7fffffff00000000
            div.approx.f32 r, 0f7f000000, 0f7f000000 => 0
            div.approx.f32 r, 0f7f800000, 0f7f000000 => 0x7fffffff
            div.approx.f32 r, 0f00000100, 0f00000100 => 0x3f800000
            div.full.f32 r, 0f7f000000, 0f7f000000 => 0x3f800000
        ",
        );
    }

    #[test]
    fn errors_lie_between_a_tenth_of_the_documented_bound_and_the_bound() {
        type Function = (&'static str, fn(f64) -> f64, f64, bool);
        let functions: [Function; 5] = [
            ("ex2", f64::exp2, -22.0, true),
            ("lg2", f64::log2, -22.0, false),
            ("sin", f64::sin, -20.5, false),
            ("tanh", f64::tanh, -11.0, true),
            ("rsqrt", |x| x.sqrt().recip(), -22.9, true),
        ];
        for (name, exact, bound, is_relative) in functions {
            let error = |x: f32| {
                let found = result_of(&format!("{name}.approx.f32 r, 0f{:08x}", x.to_bits()));
                let exact = exact(x.into());
                (f64::from(f32::from_bits(found as u32)) - exact).abs()
                    / if is_relative { exact } else { 1.0 }
            };
            let largest = (0..100).map(|step| error(0.5 + step as f32 * 0.015)).fold(0.0, f64::max);
            assert!((0.1..1.0).contains(&(largest / bound.exp2())), "{name}: {largest:e}");
        }
    }
}
