//! Moves between registers, and conversions of addresses.

use super::{Action, Decoded, Decoder, UNKNOWN, require, special};
use crate::lanes::{self, WARP};
use crate::memory::{LOCAL, PARAMETERS, RANK_SHIFT, SHARED};
use crate::ptx::{Operand, Space, Type};
use crate::registers::{Slot, Word};

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    match d.opcode {
        "mov" => mov(d),
        "cvta" => convert_address(d),
        "isspacep" => is_in_space(d),
        _ => in_cluster(d),
    }
}

fn mov(d: &mut Decoder<'_>) -> Decoded {
    let ty = d.ty()?;
    if let Some(count) = d.one_of("v2 v4").map(|name| if name == "v2" { 2 } else { 4 }) {
        let (results, sources) = (d.results(count, ty)?, d.sources(count, ty)?);
        return Ok(Action::compute(move |registers, active| {
            let values = Vec::from_iter(sources.iter().map(|&slot| registers.read(slot)));
            results
                .iter()
                .zip(&values)
                .for_each(|(&slot, values)| registers.write(slot, values, active));
        }));
    } else if let Some(action) = special::decode(d, ty)? {
        return Ok(action);
    }
    let [result, source] = d.operands() else { return Err(UNKNOWN) };
    let count =
        |operand: &Operand<'_>| if let Operand::Vector(parts) = operand { parts.len() } else { 1 };
    match (count(result), count(source), source) {
        (1, 1, Operand::Variable(_) | Operand::Offset(..)) => {
            let (result, source) = (d.result(ty)?, d.operand()?);
            let address = d.pointer(source, None)?;
            Ok(Action::compute(move |registers, active| {
                registers.write(result, &address.values(registers), active)
            }))
        }
        (1, 1, _) => {
            let (result, source) = (d.result(ty)?, d.source(ty)?);
            Ok(if result.is_wide {
                copy::<u64>(result, source)
            } else {
                copy::<u32>(result, source)
            })
        }
        (results, sources, _) => repack(d, ty, results, sources),
    }
}

fn copy<W: Word>(result: Slot, source: Slot) -> Action {
    Action::compute(move |registers, active| {
        let values = *registers.row::<W>(source.index);
        registers.set_row(result.index, &values, active);
    })
}

/// Packs a vector into a register, or unpacks it. A register of 128 bits is a vector of two itself.
fn repack(d: &mut Decoder<'_>, ty: Type, results: usize, sources: usize) -> Decoded {
    let part = |count: usize| match ty.bits().checked_div(count as u32) {
        Some(bits @ 8..=64)
            if count.is_power_of_two() && count <= 4 && matches!(ty, Type::Bits(_)) =>
        {
            Ok(bits)
        }
        _ => Err(UNKNOWN),
    };
    let (result_bits, source_bits) = (part(results)?, part(sources)?);
    let (results, sources) = (
        d.results(results, Type::Bits(result_bits))?,
        d.sources(sources, Type::Bits(source_bits))?,
    );
    Ok(Action::compute(move |registers, active| {
        let mut words = [[0; WARP]; 2];
        for (start, &slot) in (0..).step_by(source_bits as usize).zip(&sources) {
            let values = Type::Bits(source_bits).extend_row(&registers.read(slot));
            words[start / 64] =
                lanes::row(|lane| words[start / 64][lane] | values[lane] << (start % 64));
        }
        for (start, &slot) in (0..).step_by(result_bits as usize).zip(&results) {
            registers.write(
                slot,
                &lanes::row(|lane| words[start / 64][lane] >> (start % 64)),
                active,
            );
        }
    }))
}

/// `cvta` converts an address of a state space to a generic one, and `cvta.to` does the reverse.
fn convert_address(d: &mut Decoder<'_>) -> Decoded {
    let (is_to_space, space) = (d.flag("to"), d.space().ok_or(UNKNOWN)?);
    let (result, source) = (d.ty_in("u32 u64").and_then(|ty| d.result(ty))?, d.operand()?);
    let address = d.pointer(source, Some(space))?;
    let kept = if is_to_space && matches!(space, Space::Shared | Space::Local) {
        u32::MAX.into()
    } else {
        u64::MAX
    };
    Ok(Action::compute(move |registers, active| {
        let generic = address.generic(registers);
        registers.write(result, &lanes::row(|lane| generic[lane] & kept), active);
    }))
}

fn is_in_space(d: &mut Decoder<'_>) -> Decoded {
    let (is_any_block, space) = (d.has("shared::cluster"), d.space().ok_or(UNKNOWN)?);
    // Constant memory is one more buffer here, so its addresses cannot be told from global ones.
    require(space != Space::Constant)?;
    let (result, source) = (d.result(Type::Predicate)?, d.source(Type::B64)?);
    Ok(Action::effect(move |context, active| {
        let addresses = context.warp.registers.read(source);
        let holds = lanes::select(|lane| {
            let (shared, local) = (SHARED.offset(addresses[lane]), LOCAL.offset(addresses[lane]));
            match space {
                Space::Shared => shared.is_some_and(|shared| {
                    is_any_block || context.shared_target(shared).0 == context.warp.rank
                }),
                Space::Local => local.is_some(),
                Space::Parameter => PARAMETERS.offset(addresses[lane]).is_some(),
                _ => shared.is_none() && local.is_none(),
            }
        });
        context.warp.registers.set_predicate(result, holds, active);
        Ok(())
    }))
}

/// `mapa` gives the same shared address in another block of the cluster, and `getctarank` gives the
/// block that an address is in.
fn in_cluster(d: &mut Decoder<'_>) -> Decoded {
    let (space, ty) = (d.flag("shared::cluster").then_some(Space::Shared), d.ty_in("u32 u64")?);
    let is_map = d.opcode == "mapa";
    let (result, source) = (d.result(if is_map { ty } else { Type::B32 })?, d.operand()?);
    let (address, rank) =
        (d.pointer(source, space)?, is_map.then(|| d.source(Type::B32)).transpose()?);
    Ok(Action::effect(move |context, active| {
        let addresses = address.values(&context.warp.registers);
        let values = lanes::row(|lane| {
            let (own, offset) = context.shared_target(addresses[lane] as u32);
            let Some(rank) = rank.map(|rank| context.warp.registers.get(rank, lane)) else {
                return own as u64;
            };
            addresses[lane] >> 32 << 32 | (rank.min(0xfe) + 1) << RANK_SHIFT | u64::from(offset)
        });
        context.warp.registers.write(result, &values, active);
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::examples;

    #[test]
    fn vectors_pack_from_the_low_end() {
        examples(
            "
            mov.b64 d, {1, 2} => 0x200000001
            mov.b32 r, {1, 2, 3, -1} => 0xff030201
            mov.b32 {_, h}, 0x12345678; mov.b16 h, h => 0x1234
            .reg .v2 .b32 u, v; mov.v2.b32 v, {1, 2}; mov.b32 r, v.y => 2
            mov.f64 d, 0f3f800000 => 0x3ff0000000000000
            .reg .b128 x; mov.b128 x, {1, 2}; mov.b128 {_, d}, x; mov.b64 d, d => 2
        ",
        );
    }

    #[test]
    fn addresses_convert_to_generic_ones_and_back() {
        examples("
            .shared .u32 s[2]; st.shared.u32 [s+4], 7; cvta.shared.u64 d, s; ld.u32 r, [d+4] => 7
            .local .u32 l; cvta.local.u64 d, l; st.u32 [d], 7; cvta.to.local.u64 d, d; ld.local.u32 r, [d] => 7
            .shared .u32 s; cvta.shared.u64 d, s; isspacep.shared p, d => 1
            .shared .u32 s; cvta.shared.u64 d, s; isspacep.global p, d => 0
            .shared .u32 s; mapa.shared::cluster.u32 r, s, 3; getctarank.shared::cluster.u32 r, r => 3
        ");
    }
}
