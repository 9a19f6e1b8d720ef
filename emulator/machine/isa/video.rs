//! The video instructions. They work on bytes and half-words of a register, and CUDA's SIMD
//! intrinsics compile to some of them.

use super::{Action, Decoded, Decoder, UNKNOWN};
use crate::lanes;
use crate::ptx::{Operand, Type};
use crate::registers::Slot;

type Operation = fn(i128, i128) -> i128;

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let name = d.opcode[1..].trim_end_matches(['2', '4']);
    let count = d.opcode[1 + name.len()..].parse().unwrap_or(1);
    let operation: Operation = match (name, count) {
        ("add", _) => |a, b| a + b,
        ("sub", _) => |a, b| a - b,
        ("absdiff", _) => |a, b| (a - b).abs(),
        ("min", _) => i128::min,
        ("max", _) => i128::max,
        ("avrg", 2 | 4) => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
        ("set", _) => comparison(d)?,
        ("shl" | "shr", 1) => match (name, d.one_of("clamp wrap").ok_or(UNKNOWN)?) {
            ("shl", "clamp") => |a, b| a << b.clamp(0, 32),
            ("shl", _) => |a, b| a << (b & 31),
            (_, "clamp") => |a, b| a >> b.clamp(0, 32),
            _ => |a, b| a >> (b & 31),
        },
        _ => return Err(UNKNOWN),
    };
    let result = if name == "set" { Type::Unsigned(32) } else { d.ty_in("u32 s32")? };
    let types = [result, d.ty_in("u32 s32")?, d.ty_in("u32 s32")?];
    if count == 1 { scalar(d, operation, types) } else { simd(d, operation, types, 32 / count) }
}

fn comparison(d: &mut Decoder<'_>) -> Decoded<Operation> {
    Ok(match d.one_of("eq ne lt le gt ge").ok_or(UNKNOWN)? {
        "eq" => |a, b| (a == b).into(),
        "ne" => |a, b| (a != b).into(),
        "lt" => |a, b| (a < b).into(),
        "le" => |a, b| (a <= b).into(),
        "gt" => |a, b| (a > b).into(),
        _ => |a, b| (a >= b).into(),
    })
}

fn resized(ty: Type, bits: u32) -> Type {
    if ty.is_signed() { Type::Signed(bits) } else { Type::Unsigned(bits) }
}

/// The same operation on each of two or four parts. With `.add`, their sum is added to a third operand.
fn simd(d: &mut Decoder<'_>, operation: Operation, types: [Type; 3], bits: u32) -> Decoded {
    let [result, left, right] = types.map(|ty| resized(ty, bits));
    let mode = d.one_of("sat add");
    let (saturates, adds) = (mode == Some("sat"), mode == Some("add"));
    d.each_lane(Type::B32, &[Type::B32; 3], move |[a, b, c, _]| {
        (0..32).step_by(bits as usize).fold(if adds { c } else { 0 }, |all, at| {
            let value = operation(left.integer(a >> at), right.integer(b >> at));
            let word = if saturates { result.saturate(value) } else { value as u64 };
            if adds { all.wrapping_add(word) } else { all | Type::Bits(bits).extend(word) << at }
        })
    })
}

/// One operation on a part of each operand, and an optional second one with a third operand.
fn scalar(d: &mut Decoder<'_>, operation: Operation, [ty, left, right]: [Type; 3]) -> Decoded {
    let saturates = d.flag("sat");
    let second: Option<Operation> = d.one_of("add min max").map(|name| match name {
        "add" => (|a, b| a + b) as Operation,
        "min" => i128::min,
        _ => i128::max,
    });
    let (result, a, b) = (d.result(ty)?, part(d, left)?, part(d, right)?);
    let second = second.map(|second| Ok((second, d.source(ty)?))).transpose()?;
    Ok(Action::compute(move |registers, active| {
        for lane in lanes::each(active) {
            let get = |(slot, shift, ty): (Slot, u32, Type)| {
                ty.integer(registers.get(slot, lane) >> shift)
            };
            let value = operation(get(a), get(b));
            let value = if saturates { ty.integer(ty.saturate(value)) } else { value };
            let value = second.map_or(value, |(second, c)| second(value, get((c, 0, ty))));
            registers.set(result, lane, value as u64);
        }
    }))
}

/// Consumes an operand such as `%r1.b2`, and returns its slot, its shift and its type.
fn part(d: &mut Decoder<'_>, ty: Type) -> Decoded<(Slot, u32, Type)> {
    let operand = d.operand()?;
    let &Operand::Part(register, selector) = operand else {
        return Ok((d.exact_source(operand, ty)?, 0, ty));
    };
    let (bits, position) = match selector.as_bytes() {
        [b'b', digit @ b'0'..=b'3'] => (8, digit - b'0'),
        [b'h', digit @ b'0'..=b'1'] => (16, digit - b'0'),
        _ => return Err(UNKNOWN),
    };
    Ok((
        d.exact_source(&Operand::Register(register), ty)?,
        bits * u32::from(position),
        resized(ty, bits),
    ))
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn parts_of_registers_are_computed_separately() {
        examples(
            "
            vsub4.s32.s32.s32.sat r, 0x807f0102, 0x01ff0201, 0 => 0x807fff01
            vadd2.u32.u32.u32 r, 0xffff0001, 0x00010001, 0 => 2
            vabsdiff4.u32.u32.u32.add r, 0x01020304, 0x04030201, 10 => 18
            vavrg2.s32.s32.s32 r, 0xfffd0003, 0, 0 => 0xfffe0002
            vset4.u32.u32.ne r, 0x01020304, 0x01000300, 0 => 0x00010001
            vshl.u32.u32.u32.clamp.add r, 1, 4, 3 => 19
            mov.b32 a, 0xff00; vmin.s32.s32.s32 r, a.b1, 5 => -1
        ",
        );
    }
}
