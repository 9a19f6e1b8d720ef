//! Float arithmetic that is exactly rounded, on single values and on pairs.
//!
//! Each operation has a general form, which takes any modifier. The common forms also have one
//! that vectorises.

use super::{Decoded, Decoder, UNKNOWN, require};
use crate::numbers::fast::{self, flush};
use crate::numbers::{Format, Rounding, exact};
use crate::ptx::Type;

/// An instruction's type, and the modifiers that apply to any operation.
#[derive(Clone, Copy)]
pub struct FloatForm {
    ty: Type,
    pub format: Format,
    /// `.ftz`: subnormal operands and results become zero.
    pub flushes: bool,
    saturates: bool,
    is_relu: bool,
}

impl FloatForm {
    pub fn new(d: &mut Decoder<'_>) -> Decoded<Self> {
        let ty = d.ty_in("f64 f32 f16 bf16 f16x2 bf16x2")?;
        let (Type::Float(format) | Type::Pair(format)) = ty else { return Err(UNKNOWN) };
        let saturates = format != Format::F64
            && ["add", "sub", "mul", "mad", "fma"].contains(&d.opcode)
            && d.flag("sat");
        Ok(Self {
            ty,
            format,
            flushes: d.flag("ftz"),
            saturates,
            is_relu: d.opcode == "fma" && d.flag("relu"),
        })
    }

    /// Makes an action of a function from the bits of `count` operands to the bits of the result.
    pub fn apply(
        self,
        d: &mut Decoder<'_>,
        count: usize,
        f: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let Self { ty, format, flushes, saturates, is_relu } = self;
        let flush = move |word| if flushes { format.flush(word) } else { word };
        let one = move |words: [u64; 3]| match flush(f(
            words.map(|word| flush(Type::Float(format).extend(word)))
        )) {
            word if saturates => format.saturate(word),
            word if is_relu => format.relu(word),
            word => word,
        };
        d.each_lane(ty, &[ty; 3][..count], move |[a, b, c, _]| match ty {
            Type::Pair(_) => one([a, b, c]) | one([a >> 16, b >> 16, c >> 16]) << 16,
            _ => one([a, b, c]),
        })
    }

    /// Works like `apply`, for a function of the operands' values.
    pub fn apply_to_values(
        self,
        d: &mut Decoder<'_>,
        count: usize,
        f: impl Fn([f64; 3]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        self.apply(d, count, move |words| f(words.map(|word| self.format.value(word))))
    }
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let form = FloatForm::new(d)?;
    match d.opcode {
        "abs" | "neg" | "copysign" => sign(d, form),
        "min" | "max" => extreme(d, form),
        "testp" => classify(d, form),
        _ => {
            // Only sums and products may leave out the rounding.
            let default = ["add", "sub", "mul"].contains(&d.opcode).then_some(Rounding::Nearest);
            let rounding = d.rounding().or(default).ok_or(UNKNOWN)?;
            vectorised(d, form, rounding).unwrap_or_else(|| general(d, form, rounding))
        }
    }
}

fn general(d: &mut Decoder<'_>, form: FloatForm, rounding: Rounding) -> Decoded {
    /// Writes an operation as a multiply-add, given a zero that changes nothing.
    type Terms = fn([f64; 3], f64) -> [f64; 3];
    let (format, zero) = (form.format, exact::neutral_zero(rounding).into());
    let (count, terms): (_, Terms) = match d.opcode {
        "add" => (2, |[a, b, _], _| [a, 1.0, b]),
        "sub" => (2, |[a, b, _], _| [a, 1.0, -b]),
        "mul" => (2, |[a, b, _], zero| [a, b, zero]),
        "mad" | "fma" => (3, |terms, _| terms),
        _ if format.bits() < 32 => return Err(UNKNOWN),
        "div" => {
            return form
                .apply_to_values(d, 2, move |[a, b, _]| exact::divide(a, b, format, rounding));
        }
        "rcp" => {
            return form
                .apply_to_values(d, 1, move |[a, ..]| exact::divide(1.0, a, format, rounding));
        }
        _ => {
            return form
                .apply_to_values(d, 1, move |[a, ..]| exact::square_root(a, format, rounding));
        }
    };
    form.apply_to_values(d, count, move |values| exact::fma(terms(values, zero), format, rounding))
}

/// Returns `None` if this form of the instruction has only the general implementation.
fn vectorised(d: &mut Decoder<'_>, form: FloatForm, rounding: Rounding) -> Option<Decoded> {
    /// The operations that round to the nearest, where `$f` is applied to operands and result.
    macro_rules! nearest {
        ($T:ty, $f:expr) => {
            match d.opcode {
                "add" => d.map2(|a: $T, b: $T| $f($f(a) + $f(b))),
                "sub" => d.map2(|a: $T, b: $T| $f($f(a) - $f(b))),
                "mul" => d.map2(|a: $T, b: $T| $f($f(a) * $f(b))),
                "div" => d.map2(|a: $T, b: $T| $f($f(a) / $f(b))),
                "rcp" => d.map1(|a: $T| $f($f(a).recip())),
                "sqrt" => d.map1(|a: $T| $f(a).sqrt()),
                _ => d.map3(|a: $T, b: $T, c: $T| $f($f(a).mul_add($f(b), $f(c)))),
            }
        };
    }
    let FloatForm { ty, format, flushes, saturates: false, is_relu: false } = form else {
        return None;
    };
    Some(match (format, rounding, flushes) {
        (Format::F64, Rounding::Nearest, false) => nearest!(f64, f64::from),
        (Format::F32, Rounding::Nearest, false) => nearest!(f32, f32::from),
        (Format::F32, Rounding::Nearest, true) => nearest!(f32, |x| flush(x, true)),
        (Format::F32, ..) if d.opcode == "fma" => {
            let f = move |x| flush(x, flushes);
            d.map3(move |a, b, c| f(fast::directed_fma(f(a), f(b), f(c), rounding)))
        }
        (Format::F16 | Format::BF16, Rounding::Nearest, false) => return short(d, ty, format),
        _ => return None,
    })
}

/// Arithmetic on 16-bit floats. `f32` has over twice their digits, so rounding a sum or a product to
/// it first changes nothing.
fn short(d: &mut Decoder<'_>, ty: Type, format: Format) -> Option<Decoded> {
    macro_rules! apply {
        ($map:ident, |$($x:ident),*| $value:expr) => {{
            let one = move |$($x: u32),*| {
                $(let $x = fast::widen($x, format);)*
                fast::narrow($value, format)
            };
            match ty {
                Type::Pair(_) => d.$map(move |$($x: u32),*| one($($x),*) | one($($x >> 16),*) << 16),
                _ => d.$map(move |$($x: u16),*| one($($x.into()),*) as u16),
            }
        }};
    }
    Some(match d.opcode {
        "add" => apply!(map2, |a, b| a + b),
        "sub" => apply!(map2, |a, b| a - b),
        "mul" => apply!(map2, |a, b| a * b),
        "fma" => apply!(map3, |a, b, c| fast::sticky_fma(a, b, c)),
        _ => return None,
    })
}

fn sign(d: &mut Decoder<'_>, form: FloatForm) -> Decoded {
    let (sign, flushes) = (form.format.sign_bit(), form.flushes);
    match (d.opcode, form.format) {
        ("abs", Format::F32) => d.map1(move |a: f32| flush(a.abs(), flushes)),
        ("neg", Format::F32) => d.map1(move |a: f32| flush(-a, flushes)),
        ("abs", _) => form.apply(d, 1, move |[a, ..]| a & !sign),
        ("neg", _) => form.apply(d, 1, move |[a, ..]| a ^ sign),
        _ => form.apply(d, 2, move |[a, b, _]| a & sign | b & !sign),
    }
}

/// The smaller or the larger of two floats. -0 is below +0, and a NaN loses against any number.
pub fn extreme_of(a: f64, b: f64, is_max: bool) -> f64 {
    if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_gt() == is_max { a } else { b }
}

fn extreme(d: &mut Decoder<'_>, form: FloatForm) -> Decoded {
    let FloatForm { format, flushes, .. } = form;
    let (is_max, keeps_nan) = (d.opcode == "max", d.flag("NaN"));
    let is_by_magnitude = d.flag("xorsign");
    require(is_by_magnitude == d.flag("abs"))?;
    if format == Format::F32 && !is_by_magnitude {
        return d.map2(move |a: f32, b: f32| {
            let takes_a = b.is_nan() | !a.is_nan() & (a.total_cmp(&b).is_gt() == is_max);
            if keeps_nan & (a.is_nan() | b.is_nan()) {
                f32::NAN
            } else {
                flush(if takes_a { a } else { b }, flushes)
            }
        });
    }
    form.apply_to_values(d, 2, move |[a, b, _]| {
        let sign = if a.is_sign_negative() == b.is_sign_negative() { 1.0 } else { -1.0 };
        let value = if is_by_magnitude {
            sign * extreme_of(a.abs(), b.abs(), is_max)
        } else {
            extreme_of(a, b, is_max)
        };
        if keeps_nan && (a.is_nan() || b.is_nan()) {
            format.nan()
        } else {
            format.encode(value, Rounding::Nearest)
        }
    })
}

fn classify(d: &mut Decoder<'_>, FloatForm { ty, format, .. }: FloatForm) -> Decoded {
    let test: fn(f64, bool) -> bool =
        match d.one_of("finite infinite number notanumber normal subnormal").ok_or(UNKNOWN)? {
            "finite" => |x, _| x.is_finite(),
            "infinite" => |x, _| x.is_infinite(),
            "number" => |x, _| !x.is_nan(),
            "notanumber" => |x, _| x.is_nan(),
            // The ISA counts zero as normal.
            "normal" => |x, is_subnormal| x.is_finite() && !is_subnormal,
            _ => |_, is_subnormal| is_subnormal,
        };
    d.each_lane(Type::Predicate, &[ty], move |[a, ..]| {
        u64::from(test(format.value(a), format.flush(a) != a)).wrapping_neg()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn each_rounding_mode_is_exact() {
        examples(
            "
            add.rn.f32 r, 1.0, 0f33800000 => 0x3f800000
            add.rp.f32 r, 1.0, 0f00000001 => 0x3f800001
            add.rz.f32 r, 1.0, 0f80000001 => 0x3f7fffff
            sub.rm.f32 r, 1.0, 1.0 => 0x80000000
            mul.rm.f32 r, 0.0, 1.0 => 0
            mul.rz.f32 r, 0f7f7fffff, 2.0 => 0x7f7fffff
            mul.rp.f32 r, 0f7f7fffff, 2.0 => 0x7f800000
            fma.rn.f32 r, 0f3f800001, 0f3f800001, 0fbf800002 => 0x28800000
            fma.rm.f32 r, 0f3f800001, 0f3f800001, 0.0 => 0x3f800002
            mad.rp.f32 r, 0f3f800001, 0f3f800001, 0.0 => 0x3f800003
            div.rn.f32 r, 1.0, 3.0 => 0x3eaaaaab
            div.rz.f32 r, 1.0, 3.0 => 0x3eaaaaaa
            rcp.rp.f64 d, 3.0 => 0x3fd5555555555556
            sqrt.rn.f32 r, 2.0 => 0x3fb504f3
            sqrt.rp.f32 r, 2.0 => 0x3fb504f4
            sqrt.rz.f64 d, 2.0 => 0x3ff6a09e667f3bcc
            add.rm.f64 d, 1.0, -1e-300 => 0x3fefffffffffffff
        ",
        );
    }

    #[test]
    fn modifiers_flush_and_saturate_and_nan_is_canonical() {
        examples(
            "
            add.f32 r, 0f00000001, 0f00000001 => 2
            add.ftz.f32 r, 0f00000001, 0f00800000 => 0x00800000
            mul.ftz.f32 r, 0f80800000, 0.5 => 0x80000000
            add.sat.f32 r, 1.0, 1.0 => 0x3f800000
            mul.sat.f32 r, 0f7f800000, 0.0 => 0
            add.f32 r, 0fffc12345, 1.0 => 0x7fffffff
            sqrt.rn.f32 r, -1.0 => 0x7fffffff
            neg.ftz.f32 r, 0f00000001 => 0x80000000
            abs.f64 d, -2.0 => 0x4000000000000000
            copysign.f32 r, -1.0, 2.0 => 0xc0000000
            testp.normal.f32 p, 0.0 => 1
            testp.subnormal.f32 p, 0f80000001 => 1
            testp.finite.f64 p, 0d7ff0000000000000 => 0
        ",
        );
    }

    #[test]
    fn extremes_drop_nan_and_order_zeros() {
        examples(
            "
            max.f32 r, 0f7fc00000, 1.0 => 0x3f800000
            max.NaN.f32 r, 0f7fc00000, 1.0 => 0x7fffffff
            min.f32 r, 0.0, -0.0 => 0x80000000
            max.f32 r, -0.0, 0.0 => 0
            min.f64 d, 1.0, 0d7ff8000000000000 => 0x3ff0000000000000
            max.xorsign.abs.f32 r, -3.0, 2.0 => 0xc0400000
            max.f16x2 r, 0x7e003c00, 0x3c004000 => 0x3c004000
            min.NaN.bf16 h, 0x7fc0, 0 => 0x7fff
        ",
        );
    }

    #[test]
    fn short_floats_round_once() {
        examples(
            "
            add.f16 h, 0x3c00, 0x1000 => 0x3c00
            add.f16x2 r, 0x7bff3c00, 0x7bff3c00 => 0x7c004000
            sub.bf16x2 r, 0x40003f80, 0x3f803f80 => 0x3f800000
            mul.f16 h, 0x0400, 0x3800 => 0x0200
            mul.ftz.f16 h, 0x0400, 0x3800 => 0
            fma.rn.f16 h, 0x3c01, 0x3e00, 0x8001 => 0x3e01
            fma.rn.bf16 h, 0x3f81, 0x3fc0, 0x8001 => 0x3fc1
            fma.rn.relu.f16x2 r, 0xbc003c00, 0x3c003c00, 0 => 0x3c00
            fma.rn.sat.f16 h, 0x4000, 0x4000, 0 => 0x3c00
            neg.bf16x2 r, 0x3f80bf80 => 0xbf803f80
        ",
        );
    }
}
