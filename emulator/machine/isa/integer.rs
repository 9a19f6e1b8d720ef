//! Integer arithmetic.

use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes;
use crate::ptx::Type::{self, Signed, Unsigned};
use crate::registers::Slot;

/// Evaluates `$body` with `$T` set to the Rust type of an integer type.
macro_rules! with_integer {
    ($ty:expr, $T:ident => $body:expr) => {
        with_integer!(($ty.is_signed(), $ty.bits()), $T => $body,
            (true, 16) => i16, (true, 32) => i32, (true, 64) => i64,
            (false, 16) => u16, (false, 32) => u32, (false, 64) => u64)
    };
    ($ty:expr, $T:ident => $body:expr, $($case:pat => $type:ty),*) => {
        match $ty {
            $($case => {
                type $T = $type;
                $body
            })*
            _ => Err(UNKNOWN),
        }
    };
}

/// Works like `with_integer`, for operations that do not depend on the sign.
macro_rules! with_unsigned {
    ($ty:expr, $T:ident => $body:expr) => {
        $crate::isa::integer::with_integer!($ty.bits(), $T => $body, 16 => u16, 32 => u32, 64 => u64)
    };
}

pub(super) use {with_integer, with_unsigned};

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    if let Some(pair) = d.one_of("s16x2 u16x2") {
        return packed(d, if pair == "s16x2" { Signed(16) } else { Unsigned(16) });
    }
    let ty = d.ty_in("s16 s32 s64 u16 u32 u64")?;
    if d.has("cc") || d.opcode.ends_with('c') {
        return with_carry(d, ty);
    }
    let is_saturated = ty == Signed(32) && d.flag("sat");
    let is_relu = ty == Signed(32) && matches!(d.opcode, "min" | "max") && d.flag("relu");
    match d.opcode {
        "add" if is_saturated => d.map2(i32::saturating_add),
        "sub" if is_saturated => d.map2(i32::saturating_sub),
        "mul" | "mad" | "mul24" | "mad24" => product(d, ty, is_saturated),
        _ if is_saturated => Err(UNKNOWN),
        "add" => with_unsigned!(ty, T => d.map2(T::wrapping_add)),
        "sub" => with_unsigned!(ty, T => d.map2(T::wrapping_sub)),
        "neg" if ty.is_signed() => with_unsigned!(ty, T => d.map1(T::wrapping_neg)),
        "abs" if ty.is_signed() => d.each_lane(ty, &[ty], |[a, ..]| (a as i64).unsigned_abs()),
        "min" if is_relu => d.map2(|a: i32, b| a.min(b).max(0)),
        "max" if is_relu => d.map2(|a: i32, b| a.max(b).max(0)),
        "min" => with_integer!(ty, T => d.map2(T::min)),
        "max" => with_integer!(ty, T => d.map2(T::max)),
        // The ISA leaves a division by zero open. Devices are reported to give all ones.
        "div" => {
            with_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }))
        }
        "rem" => {
            with_integer!(ty, T => d.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }))
        }
        "sad" => d.each_lane(ty, &[ty; 3], move |[a, b, c, _]| {
            c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
        }),
        "dp4a" | "dp2a" => dot_product(d, ty),
        _ => Err(UNKNOWN),
    }
}

/// The high half of the product of two integers of this type.
fn high_product(a: u64, b: u64, ty: Type) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits()) as u64
}

fn product(d: &mut Decoder<'_>, ty: Type, is_saturated: bool) -> Decoded {
    let (half, adds) = (d.one_of("lo hi wide").ok_or(UNKNOWN)?, d.opcode.starts_with("mad"));
    require(!is_saturated || adds && half == "hi")?;
    let count = 2 + usize::from(adds);
    let add = move |product: u64, c: u64| match is_saturated {
        true => ty.saturate(ty.integer(product) + ty.integer(c)),
        false => product.wrapping_add(c),
    };
    if d.opcode.ends_with("24") {
        require(ty.bits() == 32 && half != "wide")?;
        let (short, shift) = (
            if ty.is_signed() { Signed(24) } else { Unsigned(24) },
            if half == "hi" { 16 } else { 0 },
        );
        return d.each_lane(ty, &[ty; 3][..count], move |[a, b, c, _]| {
            add(((short.integer(a) * short.integer(b)) >> shift) as u64, c)
        });
    }
    match (half, ty, adds) {
        ("lo", _, false) => with_unsigned!(ty, T => d.map2(T::wrapping_mul)),
        ("lo", _, true) => {
            with_unsigned!(ty, T => d.map3(|a: T, b, c| a.wrapping_mul(b).wrapping_add(c)))
        }
        ("hi", Signed(32), false) => {
            d.map2(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32)
        }
        ("hi", Unsigned(32), false) => {
            d.map2(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32)
        }
        ("hi", ..) => {
            d.each_lane(ty, &[ty; 3][..count], move |[a, b, c, _]| add(high_product(a, b, ty), c))
        }
        (_, Signed(32), false) => d.map2(|a: i32, b: i32| i64::from(a) * i64::from(b)),
        (_, Unsigned(32), false) => d.map2(|a: u32, b: u32| u64::from(a) * u64::from(b)),
        (_, Signed(32), true) => {
            d.map3(|a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b)))
        }
        _ => {
            require(ty.bits() < 64)?;
            let wide = Type::Bits(2 * ty.bits());
            d.each_lane(wide, &[ty, ty, wide][..count], |[a, b, c, _]| {
                a.wrapping_mul(b).wrapping_add(c)
            })
        }
    }
}

/// `dp4a` multiplies four pairs of bytes, and `dp2a` two 16-bit numbers with two of four bytes.
fn dot_product(d: &mut Decoder<'_>, left: Type) -> Decoded {
    let right = d.ty_in("s32 u32")?;
    require(left.bits() == 32)?;
    let part = |word: u32, at: u32, bits: u32, ty: Type| {
        let high = word << (32 - bits * (at + 1));
        if ty.is_signed() { high as i32 >> (32 - bits) } else { (high >> (32 - bits)) as i32 }
    };
    if d.opcode == "dp4a" {
        return d.map3(move |a, b, c| {
            (0..4).fold(c, |sum: i32, at| {
                sum.wrapping_add(part(a, at, 8, left) * part(b, at, 8, right))
            })
        });
    }
    let first = if d.one_of("lo hi").ok_or(UNKNOWN)? == "hi" { 2 } else { 0 };
    d.map3(move |a, b, c| {
        (0..2).fold(c, |sum: i32, at| {
            sum.wrapping_add(part(a, at, 16, left) * part(b, first + at, 8, right))
        })
    })
}

/// Operations on two 16-bit integers in one register.
fn packed(d: &mut Decoder<'_>, half: Type) -> Decoded {
    let least = if half.is_signed() && d.opcode != "add" && d.flag("relu") { 0 } else { i128::MIN };
    let operation: fn(i128, i128) -> i128 = match d.opcode {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        _ => return Err(UNKNOWN),
    };
    let one = move |a, b| operation(half.integer(a), half.integer(b)).max(least) as u64 & 0xffff;
    d.each_lane(Type::B32, &[Type::B32; 2], move |[a, b, ..]| {
        one(a, b) | one(a >> 16, b >> 16) << 16
    })
}

/// `addc`, `subc` and `madc` read the carry flag, and `.cc` writes it.
fn with_carry(d: &mut Decoder<'_>, ty: Type) -> Decoded {
    let (reads, writes, is_difference) =
        (d.opcode.ends_with('c'), d.flag("cc"), d.opcode.starts_with("sub"));
    require(ty.bits() >= 32 && ["add", "sub", "mad"].contains(&d.opcode.trim_end_matches('c')))?;
    let half = if d.opcode.starts_with("mad") {
        Some(d.one_of("lo hi").ok_or(UNKNOWN)? == "hi")
    } else {
        None
    };
    let (result, first) = (d.result(ty)?, d.source(ty)?);
    let factor = half.map(|is_high| Ok((d.source(ty)?, is_high))).transpose()?;
    let (last, bits) = (d.source(ty)?, Unsigned(ty.bits()));
    Ok(Action::compute(move |registers, active| {
        for lane in lanes::each(active) {
            let get = |slot| registers.get(slot, lane);
            let a = bits.integer(match factor {
                Some((factor, true)) => high_product(get(first), get(factor), ty),
                Some((factor, false)) => get(first).wrapping_mul(get(factor)),
                None => get(first),
            });
            // A device subtracts by adding the complement, so its flag then means "no borrow".
            let b = bits.integer(if is_difference { !get(last) } else { get(last) });
            let sum =
                a + b + if reads { i128::from(get(Slot::CARRY)) } else { is_difference.into() };
            registers.set(result, lane, sum as u64);
            if writes {
                registers.set(Slot::CARRY, lane, (sum >> ty.bits() != 0).into());
            }
        }
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn sums_wrap_unless_they_saturate() {
        examples(
            "
            add.s32 r, 0x7fffffff, 1 => 0x80000000
            add.sat.s32 r, 0x7fffffff, 1 => 0x7fffffff
            sub.sat.s32 r, 0x80000000, 1 => 0x80000000
            sub.u16 h, 1, 2 => 0xffff
            add.u64 d, -1, 2 => 1
            add.s16x2 r, 0x0001ffff, 0x00020001 => 0x00030000
            neg.s32 r, 0x80000000 => 0x80000000
            abs.s16 h, -5 => 5
            abs.s64 d, -5 => 5
            sad.s32 r, -3, 4, 10 => 17
            sad.u32 r, 3, 0xffffffff, 0 => 0xfffffffc
        ",
        );
    }

    #[test]
    fn products_give_the_half_that_is_asked_for() {
        examples(
            "
            mul.lo.s32 r, -3, 5 => -15
            mul.hi.s32 r, -3, 5 => -1
            mul.hi.u32 r, -3, 5 => 4
            mul.hi.u64 d, -1, -1 => -2
            mul.hi.s64 d, -1, 2 => -1
            mul.hi.s16 h, -1, 2 => -1
            mul.wide.s32 d, -3, 5 => -15
            mul.wide.u32 d, -1, 2 => 0x1fffffffe
            mul.wide.s16 r, -3, 5 => -15
            mul.wide.u16 r, 0xffff, 2 => 0x1fffe
            mad.lo.s32 r, 3, 4, 5 => 17
            mad.wide.s32 d, -3, 4, 5 => -7
            mad.wide.u32 d, -1, 2, 2 => 0x200000000
            mad.hi.sat.s32 r, 0x7fffffff, 0x7fffffff, 0x7fffffff => 0x7fffffff
            mul24.lo.s32 r, 0x01ffffff, 2 => -2
            mul24.hi.u32 r, 0xffffff, 0xffffff => 0xfffffe00
            mad24.lo.u32 r, 0x1000002, 3, 1 => 7
            dp4a.s32.s32 r, 0xff020304, 0x01010101, 10 => 18
            dp4a.u32.s32 r, 0xff000000, 0xff000000, 0 => -255
            dp2a.hi.s32.u32 r, 0xffff0002, 0xff030000, 0 => -249
            dp2a.lo.u32.u32 r, 0x00030002, 0x0504, 1 => 24
        ",
        );
    }

    #[test]
    fn division_truncates_and_extremes_respect_the_sign() {
        examples(
            "
            div.s32 r, -7, 2 => -3
            rem.s32 r, -7, 2 => -1
            div.u32 r, -7, 2 => 0x7ffffffc
            div.s32 r, 0x80000000, -1 => 0x80000000
            div.u64 d, 1, 0 => -1
            min.s16 h, -1, 1 => -1
            min.u16 h, -1, 1 => 1
            max.relu.s32 r, -3, -1 => 0
            min.s32.relu r, 3, 5 => 3
            max.s16x2.relu r, 0xffff0001, 0xfffe0002 => 2
            min.u16x2 r, 0xffff0001, 0x00020003 => 0x00020001
        ",
        );
    }

    #[test]
    fn a_carry_passes_from_one_instruction_to_the_next() {
        examples(
            "
            add.cc.u32 r, -1, 1; addc.u32 r, 5, 0 => 6
            add.cc.u32 r, 1, 1; addc.u32 r, 5, 0 => 5
            sub.cc.u32 r, 0, 1; subc.u32 r, 5, 0 => 4
            sub.cc.u32 r, 0, 1; addc.u32 r, 5, 0 => 5
            add.cc.u64 d, -1, 1; addc.cc.u64 d, -1, 0; addc.u64 d, 0, 0 => 1
            mad.lo.cc.u32 r, -1, 1, 1; madc.hi.u32 r, -1, 2, 0 => 2
        ",
        );
    }
}
