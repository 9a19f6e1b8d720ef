//! `cvt`, which converts between integers and floats of every size.

use super::decoder::rounding;
use super::{Action, Decoded, Decoder, UNKNOWN, require, special};
use crate::numbers::exact::Exact;
use crate::numbers::fast::{self, flush};
use crate::numbers::{Format, Rounding};
use crate::ptx::{Operand, Type};

/// The modifiers of a conversion to or from a float.
#[derive(Clone, Copy, PartialEq)]
struct Conversion {
    rounding: Option<Rounding>,
    /// How to round to a whole number, as with `.rni`.
    whole: Option<Rounding>,
    /// `.ftz`, which applies only to `f32`.
    flushes: bool,
    saturates: bool,
    is_relu: bool,
    stays_finite: bool,
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    if d.flag("pack") {
        return pack(d);
    }
    let (to, from) = (d.ty()?, d.ty()?);
    require([to, from].iter().all(|ty| !matches!(ty, Type::Bits(_) | Type::Predicate)))?;
    if to.is_integer() && from.is_integer() {
        return between_integers(d, to, from);
    }
    let conversion = Conversion {
        rounding: d.rounding().or_else(|| d.flag("rna").then_some(Rounding::Away)),
        whole: d.modifier(|name| rounding(name.strip_suffix('i')?)),
        flushes: d.flag("ftz"),
        saturates: d.flag("sat"),
        is_relu: d.flag("relu"),
        stays_finite: d.flag("satfinite"),
    };
    conversion.vectorised(d, to, from).unwrap_or_else(|| conversion.general(d, to, from))
}

fn between_integers(d: &mut Decoder<'_>, to: Type, from: Type) -> Decoded {
    if d.flag("sat") {
        return d.each_lane(to, &[from], move |[a, ..]| to.saturate(from.integer(a)));
    } else if let Some(action) = special::decode(d, to)? {
        return Ok(action);
    }
    let (result, source) = (d.operand()?, d.operand()?);
    let (result, source) = (d.any_result(result, to)?, d.any_source(source, from)?);
    Ok(Action::compute(move |registers, active| {
        registers.write(result, &to.extend_row(&from.extend_row(&registers.read(source))), active);
    }))
}

fn round_to_whole(x: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Zero => x.trunc(),
        Rounding::Down => x.floor(),
        Rounding::Up => x.ceil(),
        Rounding::Nearest | Rounding::Away => x.round_ties_even(),
    }
}

impl Conversion {
    fn general(self, d: &mut Decoder<'_>, to: Type, from: Type) -> Decoded {
        match (to, from) {
            (Type::Pair(format), Type::F32) => {
                self.check(format, Format::F32)?;
                let one = move |word| self.encode(self.value(word, Format::F32), format);
                d.each_lane(to, &[from; 2], move |[high, low, ..]| {
                    one(high) << format.bits() | one(low)
                })
            }
            (Type::Pair(format), Type::Pair(source)) => {
                self.check(format, source)?;
                let one = move |word| self.encode(source.value(word), format);
                d.each_lane(to, &[from], move |[a, ..]| {
                    one(a >> source.bits()) << format.bits() | one(a)
                })
            }
            (Type::Float(format), Type::Float(source)) => {
                self.check(format, source)?;
                let shift = to.bits() - format.bits();
                d.each_lane(to, &[from], move |[a, ..]| {
                    self.encode(self.value(a, source), format) << shift
                })
            }
            (Type::Float(format), _) if from.is_integer() && self.whole.is_none() => {
                let rounding = self.rounding.ok_or(UNKNOWN)?;
                d.each_lane(to, &[from], move |[a, ..]| {
                    self.clamp(format.round(Exact::integer(from.integer(a)), rounding), format)
                })
            }
            (_, Type::Float(source))
                if to.is_integer() && self.whole.is_some() && self.rounding.is_none() =>
            {
                // A NaN gives only the highest bit if either side has 64 bits, and otherwise zero.
                let nan = u64::from(to.bits() == 64 || source == Format::F64) << (to.bits() - 1);
                d.each_lane(to, &[from], move |[a, ..]| match self.value(a, source) {
                    x if x.is_nan() => nan,
                    x => to.saturate(x as i128),
                })
            }
            _ => Err(UNKNOWN),
        }
    }

    /// Refuses a conversion that loses digits and does not say how to round.
    fn check(self, to: Format, from: Format) -> Decoded<()> {
        let loses_digits = to.fraction_bits() < from.fraction_bits() && to.bits() != from.bits();
        require((self.rounding.is_some() || !loses_digits) && (self.stays_finite || to.bits() > 8))
    }

    fn value(self, word: u64, format: Format) -> f64 {
        let x = format.value(if self.flushes && format == Format::F32 {
            format.flush(word)
        } else {
            word
        });
        self.whole.map_or(x, |rounding| round_to_whole(x, rounding))
    }

    fn encode(self, x: f64, format: Format) -> u64 {
        let largest =
            if self.stays_finite { format.value(format.largest()) } else { f64::INFINITY };
        self.clamp(
            format.encode(x.clamp(-largest, largest), self.rounding.unwrap_or(Rounding::Nearest)),
            format,
        )
    }

    fn clamp(self, word: u64, format: Format) -> u64 {
        match if self.flushes && format == Format::F32 { format.flush(word) } else { word } {
            word if self.saturates => format.saturate(word),
            word if self.is_relu => format.relu(word),
            word => word,
        }
    }

    /// Returns `None` if this conversion has only the general implementation.
    fn vectorised(self, d: &mut Decoder<'_>, to: Type, from: Type) -> Option<Decoded> {
        use Format::{BF16, F16};
        use Rounding::{Nearest, Zero};
        let Self { rounding, whole, flushes, saturates, is_relu: false, stays_finite: false } =
            self
        else {
            return None;
        };
        let is_wide = |operand: &Operand<'_>| {
            operand.registers().iter().any(|&at| d.symbols.registers[at].is_wide)
        };
        if [to, from]
            .iter()
            .zip(d.operands())
            .any(|(ty, operand)| is_wide(operand) != (ty.bits() == 64))
        {
            return None;
        }
        let f = move |x| flush(x, flushes);
        Some(match (to, from, rounding, whole) {
            (Type::F32, Type::F32, None, None) if saturates => {
                d.map1(move |x| if f(x) > 0.0 { x.min(1.0) } else { 0.0 })
            }
            _ if saturates => return None,
            (Type::F32, Type::F32, None, Some(Nearest)) => d.map1(f32::round_ties_even),
            (Type::F32, Type::Float(format @ (F16 | BF16)), None, None) => {
                d.map1(move |x: u16| f(fast::widen(x.into(), format)))
            }
            (Type::Float(format @ (F16 | BF16)), Type::F32, Some(Nearest), None) => {
                d.map1(move |x| fast::narrow(f(x), format) as u16)
            }
            (Type::Pair(format @ (F16 | BF16)), Type::F32, Some(Nearest), None) => {
                d.map2(move |high, low| {
                    fast::narrow(f(high), format) << 16 | fast::narrow(f(low), format)
                })
            }
            (Type::F64, Type::F32, None, None) => d.map1(move |x| f64::from(f(x))),
            (Type::F32, Type::F64, Some(Nearest), None) => d.map1(move |x: f64| f(x as f32)),
            (Type::F32, Type::Signed(32), Some(Nearest), None) => d.map1(|x: i32| x as f32),
            (Type::F32, Type::Unsigned(32), Some(Nearest), None) => d.map1(|x: u32| x as f32),
            (Type::Signed(32), Type::F32, None, Some(Zero)) => d.map1(|x: f32| x as i32),
            (Type::Signed(32), Type::F32, None, Some(Nearest)) => {
                d.map1(|x: f32| x.round_ties_even() as i32)
            }
            _ => return None,
        })
    }
}

/// `cvt.pack` saturates two integers and packs them. The rest of the result comes from a third.
fn pack(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("sat s32")?;
    let name = d.one_of("u2 s2 u4 s4 u8 s8 u16 s16").ok_or(UNKNOWN)?;
    let bits = name[1..].parse().map_err(|_| UNKNOWN)?;
    let ty = if name.starts_with('s') { Type::Signed(bits) } else { Type::Unsigned(bits) };
    require(bits == 16 || d.flag("b32"))?;
    let types = [Type::Signed(32), Type::Signed(32), Type::B32];
    let one = move |word: u64| Type::Unsigned(bits).extend(ty.saturate((word as i64).into()));
    d.each_lane(Type::B32, &types[..if bits == 16 { 2 } else { 3 }], move |[a, b, c, _]| {
        (c << bits | one(a)) << bits | one(b)
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn integers_extend_by_their_own_sign_and_saturate_on_request() {
        examples(
            "
            cvt.s64.s32 d, -1 => -1
            cvt.s64.u32 d, -1 => 0xffffffff
            cvt.u64.s8 d, 0x180 => -128
            cvt.s8.s32 r, 0x180 => -128
            cvt.u16.u64 h, 0x12345 => 0x2345
            cvt.sat.u8.s32 r, -5 => 0
            cvt.sat.s16.u32 h, -1 => 0x7fff
            cvt.pack.sat.s16.s32 r, 70000, -70000 => 0x7fff8000
            cvt.pack.sat.u8.s32.b32 r, 300, 7, 0x1234 => 0x1234ff07
        ",
        );
    }

    #[test]
    fn floats_saturate_when_they_become_integers() {
        examples(
            "
            cvt.rzi.s32.f32 r, 1e30 => 0x7fffffff
            cvt.rni.s64.f32 d, 1e30 => 0x7fffffffffffffff
            cvt.rzi.u32.f32 r, -2.0 => 0
            cvt.rzi.s8.f16 h, 0x5a40 => 127
            cvt.rni.s32.f32 r, 2.5 => 2
            cvt.rmi.s32.f32 r, -0.5 => -1
            cvt.rpi.s32.f32 r, 0f00000001 => 1
            cvt.rpi.ftz.s32.f32 r, 0f00000001 => 0
            cvt.rzi.s32.f32 r, 0f7fc00000 => 0
            cvt.rzi.s32.f64 r, 0d7ff8000000000000 => 0x80000000
            cvt.rzi.u64.f32 d, 0f7fc00000 => 0x8000000000000000
            cvt.rn.f32.s32 r, 16777217 => 0x4b800000
            cvt.rp.f32.s32 r, 16777217 => 0x4b800001
            cvt.rz.f64.u64 d, -1 => 0x43efffffffffffff
            cvt.rn.f16.s32 h, 70000 => 0x7c00
        ",
        );
    }

    #[test]
    fn floats_round_as_they_are_told() {
        examples(
            "
            cvt.rn.f16.f32 h, 65520.0 => 0x7c00
            cvt.rz.f16.f32 h, 1e9 => 0x7bff
            cvt.rn.satfinite.f16.f32 h, 0f7f800000 => 0x7bff
            cvt.rn.relu.bf16.f32 h, -1.0 => 0
            cvt.rn.f16.f64 h, 0d3ff0020000400000 => 0x3c01
            cvt.rn.bf16x2.f32 r, 1.0, 2.0 => 0x3f804000
            cvt.rz.f16x2.f32 r, 1.0, 2.0 => 0x3c004000
            cvt.f32.f16 r, 1 => 0x33800000
            cvt.rn.f16.bf16 h, 0x3f80 => 0x3c00
            cvt.rna.tf32.f32 r, 0f3f801000 => 0x3f802000
            cvt.rn.tf32.f32 r, 0f3f801000 => 0x3f800000
            cvt.sat.f32.f32 r, 0f7fc00000 => 0
            cvt.rni.f32.f32 r, 3.5 => 0x40800000
            cvt.rmi.f64.f64 d, -0.5 => 0xbff0000000000000
            cvt.rn.ftz.f32.f64 r, 1e-40 => 0
        ",
        );
    }

    #[test]
    fn eight_bit_floats_stay_finite() {
        examples(
            "
            cvt.rn.satfinite.e4m3x2.f32 h, 1000.0, 1.0 => 0x7e38
            cvt.rn.satfinite.e4m3x2.f32 h, 0f7fc00000, 0fff800000 => 0x7ffe
            cvt.rn.satfinite.e5m2x2.f32 h, 0f7f800000, 1.125 => 0x7b3c
            cvt.rn.satfinite.relu.e4m3x2.f16x2 h, 0xbc001800 => 0x0001
            cvt.rn.f16x2.e4m3x2 r, 0x7e01 => 0x5f001800
            cvt.rn.f16x2.e5m2x2 r, 0x7cbc => 0x7c00bc00
        ",
        );
    }
}
