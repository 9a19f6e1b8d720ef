//! Logic, shifts, and operations on fields of bits.

use super::integer::{with_integer, with_unsigned};
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes;
use crate::ptx::Type;

const U32: Type = Type::Unsigned(32);

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let ty = d.ty()?;
    if ty == Type::Predicate {
        return on_predicates(d);
    }
    let (bits, is_untyped) = (ty.bits(), matches!(ty, Type::Bits(_)));
    require(ty.is_integer() && (16..=64).contains(&bits))?;
    match d.opcode {
        "and" if is_untyped => with_unsigned!(ty, T => d.map2(|a: T, b: T| a & b)),
        "or" if is_untyped => with_unsigned!(ty, T => d.map2(|a: T, b: T| a | b)),
        "xor" if is_untyped => with_unsigned!(ty, T => d.map2(|a: T, b: T| a ^ b)),
        "not" if is_untyped => with_unsigned!(ty, T => d.map1(|a: T| !a)),
        "cnot" if is_untyped => d.each_lane(ty, &[ty], |[a, ..]| (a == 0).into()),
        // A count beyond the width shifts every bit out.
        "shl" if is_untyped => with_unsigned!(ty, T => d.map2(T::unbounded_shl)),
        "shr" => with_integer!(ty, T => d.map2(T::unbounded_shr)),
        _ if bits < 32 => Err(UNKNOWN),
        "popc" if is_untyped => d.each_lane(U32, &[ty], |[a, ..]| a.count_ones().into()),
        "clz" if is_untyped => {
            d.each_lane(U32, &[ty], move |[a, ..]| (a.leading_zeros() + bits - 64).into())
        }
        "brev" if is_untyped => {
            d.each_lane(ty, &[ty], move |[a, ..]| a.reverse_bits() >> (64 - bits))
        }
        "bfind" if !is_untyped => {
            let gives_shift = d.flag("shiftamt");
            d.each_lane(U32, &[ty], move |[a, ..]| {
                let highest = (if ty.integer(a) < 0 { !a } else { a }).checked_ilog2();
                highest.map_or(u32::MAX, |at| if gives_shift { bits - 1 - at } else { at }).into()
            })
        }
        "bfe" if ty == U32 => d.map3(|a: u32, at: u32, count: u32| {
            a.unbounded_shr(at & 0xff) & !u32::MAX.unbounded_shl(count & 0xff)
        }),
        "bfe" if !is_untyped => d.each_lane(ty, &[ty, U32, U32], move |[a, at, count, _]| {
            low_bits(ty.integer(a).unbounded_shr(at as u8 as u32) as u64, count as u8 as u32, ty)
        }),
        "bfi" if is_untyped => d.each_lane(ty, &[ty, ty, U32, U32], |[a, b, at, count]| {
            let (at, count) = (at as u8 as u32, count as u8 as u32);
            let field = (!u64::MAX.unbounded_shl(count)).unbounded_shl(at);
            b & !field | a.unbounded_shl(at) & field
        }),
        _ if bits > 32 => Err(UNKNOWN),
        "szext" if !is_untyped => {
            let limit = count_limit(d)?;
            d.each_lane(ty, &[ty, U32], move |[a, count, ..]| low_bits(a, limit(count as u32), ty))
        }
        _ if !is_untyped => Err(UNKNOWN),
        "bmsk" => {
            let limit = count_limit(d)?;
            d.map2(move |at, count| {
                (!u32::MAX.unbounded_shl(limit(count))).unbounded_shl(limit(at))
            })
        }
        "shf" => {
            let (is_left, limit) = (d.one_of("l r").ok_or(UNKNOWN)? == "l", count_limit(d)?);
            d.map3(move |low: u32, high: u32, count| {
                let both = u64::from(high) << 32 | u64::from(low);
                (both >> if is_left { 32 - limit(count) } else { limit(count) }) as u32
            })
        }
        "fns" => d.each_lane(ty, &[ty, U32, Type::Signed(32)], |[mask, base, offset, _]| {
            nth_set_bit(mask, base, offset as i64)
        }),
        "lop3" => look_up(d),
        "prmt" => permute(d),
        _ => Err(UNKNOWN),
    }
}

fn on_predicates(d: &mut Decoder<'_>) -> Decoded {
    let operation: fn(u32, u32) -> u32 = match d.opcode {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "not" => return d.map1(|a: bool| !a),
        _ => return Err(UNKNOWN),
    };
    let (result, a, b) = (d.result(Type::Predicate)?, d.operand()?, d.operand()?);
    let (a, b) = (d.condition(a)?, d.condition(b)?);
    Ok(Action::compute(move |registers, active| {
        registers.set_predicate(result, operation(registers.test(a), registers.test(b)), active);
    }))
}

/// The lowest `count` bits of `word`, extended by the sign of `ty`.
fn low_bits(word: u64, count: u32, ty: Type) -> u64 {
    match count {
        0 => 0,
        _ if ty.is_signed() => Type::Signed(count).extend(word),
        _ => Type::Unsigned(count).extend(word),
    }
}

/// Consumes `.clamp` or `.wrap`, and returns what that does to a count of bits.
fn count_limit(d: &mut Decoder<'_>) -> Decoded<impl Fn(u32) -> u32 + Copy + use<>> {
    let kept = if d.one_of("clamp wrap").ok_or(UNKNOWN)? == "wrap" { 31 } else { u32::MAX };
    Ok(move |count: u32| (count & kept).min(32))
}

/// The position of set bit number `offset`, counted from `base` and downward if it is negative.
fn nth_set_bit(mask: u64, base: u64, offset: i64) -> u64 {
    let mut set = (0..32).filter(|at| mask >> at & 1 != 0);
    let found = match offset {
        0 => set.find(|&at| at == base),
        1.. => set.filter(|&at| at >= base).nth(offset as usize - 1),
        _ => set.rev().filter(|&at| at <= base).nth(-offset as usize - 1),
    };
    found.unwrap_or(u64::MAX)
}

/// `lop3`: any function of three bits, given as its truth table.
fn look_up(d: &mut Decoder<'_>) -> Decoded {
    let (result, a, b, c) =
        (d.result(Type::B32)?, d.source(Type::B32)?, d.source(Type::B32)?, d.source(Type::B32)?);
    let table = d.immediate()?;
    let entries: [u32; 8] = std::array::from_fn(|at| (table as u32 >> at & 1).wrapping_neg());
    Ok(Action::compute(move |registers, active| {
        let [a, b, c] = [a, b, c].map(|slot| registers.row::<u32>(slot.index));
        let choose = |bits: u32, zero: u32, one: u32| bits & one | !bits & zero;
        let values = lanes::row(|lane| {
            let by_c = |at: usize| choose(c[lane], entries[at], entries[at + 1]);
            let by_b = |at: usize| choose(b[lane], by_c(at), by_c(at + 2));
            choose(a[lane], by_b(0), by_b(4))
        });
        registers.set_row(result.index, &values, active);
    }))
}

/// `prmt`: each of four digits of the selector picks one of eight bytes, or repeats its sign.
fn permute(d: &mut Decoder<'_>) -> Decoded {
    let pick = |a: u32, b: u32, selector: u32| {
        let byte = |at: u32| {
            let digit = selector >> (4 * at);
            let byte = (if digit & 4 == 0 { a } else { b }) >> (digit % 4 * 8) & 0xff;
            (if digit & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * at)
        };
        byte(0) | byte(1) | byte(2) | byte(3)
    };
    let selectors = match d.one_of("f4e b4e rc8 ecl ecr rc16") {
        None => return d.map3(pick),
        Some("f4e") => [0x3210, 0x4321, 0x5432, 0x6543],
        Some("b4e") => [0x5670, 0x6701, 0x7012, 0x0123],
        Some("rc8") => [0x0000, 0x1111, 0x2222, 0x3333],
        Some("ecl") => [0x3210, 0x3211, 0x3222, 0x3333],
        Some("ecr") => [0x0000, 0x1110, 0x2210, 0x3210],
        Some(_) => [0x1010, 0x3232, 0x1010, 0x3232],
    };
    d.each_lane(U32, &[U32; 3], move |[a, b, c, _]| {
        pick(a as u32, b as u32, selectors[c as usize % 4]).into()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn logic_works_on_words_and_predicates() {
        examples(
            "
            and.b32 r, 12, 10 => 8
            or.b64 d, 12, 10 => 14
            xor.b16 h, 12, 10 => 6
            not.b16 h, 1 => 0xfffe
            cnot.b32 r, 7 => 0
            and.pred p, 1, 0 => 0
            mov.pred q, 0; or.pred p, !q, 0 => 1
            xor.pred p, 1, 1 => 0
            not.pred p, 0 => 1
            lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x6a => 0x6a
            lop3.b32 r, 0xff, 0x0f, 0x100, (0xf0 & 0xcc) | 0xaa => 0x10f
        ",
        );
    }

    #[test]
    fn shifts_clamp_their_counts() {
        examples(
            "
            shl.b32 r, 1, 32 => 0
            shl.b64 d, 1, 32 => 0x100000000
            shl.b16 h, 1, 16 => 0
            shr.u32 r, -1, 32 => 0
            shr.s32 r, -8, 40 => -1
            shr.s16 h, 0x8000, 1 => 0xc000
            shr.b16 h, 0x8000, 1 => 0x4000
            shf.l.wrap.b32 r, 0x80000000, 1, 33 => 3
            shf.l.clamp.b32 r, 5, 1, 33 => 5
            shf.r.clamp.b32 r, 5, 1, 33 => 1
            shf.r.wrap.b32 r, 4, 1, 1 => 0x80000002
        ",
        );
    }

    #[test]
    fn bits_are_counted_and_found() {
        examples(
            "
            popc.b64 r, -1 => 64
            clz.b32 r, 0 => 32
            clz.b64 r, 1 => 63
            brev.b32 r, 1 => 0x80000000
            bfind.u32 r, 0 => -1
            bfind.s32 r, -5 => 2
            bfind.s64 r, -1 => -1
            bfind.shiftamt.u32 r, 1 => 31
            fns.b32 r, 0xaaaaaaaa, 3, 1 => 3
            fns.b32 r, 0xaaaaaaaa, 2, -1 => 1
            fns.b32 r, 0xaaaaaaaa, 2, 2 => 5
            fns.b32 r, 0xaaaaaaaa, 2, 0 => -1
        ",
        );
    }

    #[test]
    fn fields_are_extracted_inserted_and_permuted() {
        examples(
            "
            bfe.u32 r, 0xabcd, 4, 8 => 0xbc
            bfe.s32 r, 0xabcd, 4, 8 => -68
            bfe.s32 r, 0x80000000, 28, 8 => -8
            bfe.s32 r, -1, 4, 0 => 0
            bfe.u64 d, -1, 60, 8 => 15
            bfi.b32 r, 0xff, 0, 28, 8 => 0xf0000000
            bfi.b64 d, 1, 2, 32, 32 => 0x100000002
            szext.wrap.s32 r, 0x80, 8 => -128
            szext.wrap.u32 r, -1, 32 => 0
            szext.clamp.u32 r, -1, 32 => -1
            bmsk.clamp.b32 r, 4, 8 => 0xff0
            bmsk.clamp.b32 r, 4, 40 => 0xfffffff0
            bmsk.wrap.b32 r, 33, 2 => 6
            prmt.b32 r, 0x33221100, 0x77665544, 0x7531 => 0x77553311
            prmt.b32 r, 0x80, 0, 0x8810 => 0xffff0080
            prmt.b32.f4e r, 0x33221100, 0x77665544, 1 => 0x44332211
            prmt.b32.b4e r, 0x33221100, 0x77665544, 0 => 0x55667700
        ",
        );
    }
}
