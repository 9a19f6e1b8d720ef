//! Loads and stores, and hints about caches.

use super::operands::Address;
use super::{Action, Decoded, Decoder, Symbol, UNKNOWN, require};
use crate::lanes::{self, Mask, Row, WARP};
use crate::link::Purpose;
use crate::memory::{PARAMETERS, Payload, Request, little_endian};
use crate::ptx::{Operand, Space, Type};
use crate::races::{Scope, Strength};
use crate::registers::{Registers, Slot};

/// The registers that one access moves: a vector of elements of one type.
pub struct Elements {
    pub ty: Type,
    slots: Vec<Slot>,
}

impl Elements {
    /// Consumes the type of an access and the length of its vector. A `.b128` is two `.b64`.
    pub fn shape(d: &mut Decoder<'_>) -> Decoded<(Type, usize)> {
        let count = d.one_of("v2 v4 v8").map_or(1, |name| usize::from(name.as_bytes()[1] - b'0'));
        let ty = d.ty()?;
        require(ty != Type::Predicate && count * ty.bytes() <= 16)?;
        Ok(if ty.bits() == 128 { (Type::B64, 2) } else { (ty, count) })
    }

    pub fn results(d: &mut Decoder<'_>, (ty, count): (Type, usize)) -> Decoded<Self> {
        Ok(Self { ty, slots: d.results(count, ty)? })
    }

    pub fn sources(d: &mut Decoder<'_>, (ty, count): (Type, usize)) -> Decoded<Self> {
        Ok(Self { ty, slots: d.sources(count, ty)? })
    }

    pub fn bytes(&self) -> usize {
        self.ty.bytes() * self.slots.len()
    }

    #[inline]
    pub fn read(&self, registers: &Registers<'_>) -> Payload {
        let mut payload = Payload::default();
        for (at, &slot) in self.slots.iter().enumerate() {
            match (self.ty.bits(), slot.is_wide) {
                (32, false) => payload.0[at] = *registers.row(slot.index),
                _ => payload.set_element(at, self.ty.bytes(), &registers.read(slot)),
            }
        }
        payload
    }

    #[inline(always)]
    pub fn write(&self, registers: &mut Registers<'_>, payload: &Payload, active: Mask) {
        for (at, &slot) in self.slots.iter().enumerate() {
            match (self.ty.bits(), slot.is_wide) {
                (32, false) => registers.set_row(slot.index, &payload.0[at], active),
                _ => registers.write(
                    slot,
                    &self.ty.extend_row(&payload.element(at, self.ty.bytes())),
                    active,
                ),
            }
        }
    }
}

/// Consumes the modifiers about caches. Returns true if an operand with a cache policy follows.
pub fn cache_hints(d: &mut Decoder<'_>) -> bool {
    d.one_of("L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
    d.one_of("L2::evict_normal L2::evict_first L2::evict_last");
    d.one_of("L2::64B L2::128B L2::256B");
    d.flag("L2::cache_hint")
}

/// Consumes the operand with a cache policy, if the instruction has one.
pub fn cache_policy(d: &mut Decoder<'_>, has_policy: bool) -> Decoded<()> {
    if has_policy && !d.operands().is_empty() { d.source(Type::B64).map(drop) } else { Ok(()) }
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let is_load = d.opcode != "st";
    let order = d.one_of(if is_load {
        "weak volatile relaxed acquire"
    } else {
        "weak volatile relaxed release"
    });
    let cache = d.one_of(if is_load { "ca cg cs lu cv" } else { "wb cg cs wt" });
    let strength = match (order, cache) {
        (Some("volatile"), _) | (_, Some("cv")) => Strength::Volatile,
        (None | Some("weak"), _) => Strength::Plain,
        _ => Strength::Atomic(d.scope().ok_or(UNKNOWN)?),
    };
    let (space, has_policy, shape) = (d.space(), cache_hints(d), Elements::shape(d)?);
    let action = if is_load {
        load(d, space, shape, strength)?
    } else {
        let fence = if let (Some("release"), Strength::Atomic(scope)) = (order, strength) {
            Some(scope)
        } else {
            None
        };
        store(d.address(space)?, Elements::sources(d, shape)?, strength, fence)
    };
    cache_policy(d, has_policy).map(|()| action)
}

fn load(
    d: &mut Decoder<'_>,
    space: Option<Space>,
    shape: (Type, usize),
    mut strength: Strength,
) -> Decoded {
    let registers = d.operands().first().map(Operand::registers).unwrap_or_default();
    let are_all = |purpose| {
        !registers.is_empty()
            && registers.iter().all(|&at| d.symbols.purposes.get(at) == Some(&purpose))
    };
    strength = match strength {
        Strength::Volatile if are_all(Purpose::Data) => Strength::VolatileData,
        Strength::Plain if are_all(Purpose::Guess) => Strength::Atomic(Scope::Device),
        _ => strength,
    };
    let is_read_only = d.flag("nc");
    let elements = Elements::results(d, shape)?;
    if let Some(offset) = kernel_parameter(d, elements.bytes()) {
        d.operand()?;
        return Ok(load_argument(offset, elements));
    }
    let (address, size) = (d.address(space)?, elements.bytes());
    let is_plain_shared = address.space == Some(Space::Shared) && strength == Strength::Plain;
    Ok(Action::effect(move |context, active| {
        let mut payload = Payload::default();
        if is_plain_shared
            && context.load_settled(
                address.short(&context.warp.registers),
                active,
                size,
                &mut payload,
            )
        {
            elements.write(&mut context.warp.registers, &payload, active);
            return Ok(());
        }
        let addresses = address.generic(&context.warp.registers);
        context.load(
            Request {
                strength,
                is_read_only,
                ..Request::new(address.space, &addresses, active, size)
            },
            &mut payload,
        )?;
        elements.write(&mut context.warp.registers, &payload, active);
        if strength != Strength::Plain {
            context.acquire(&addresses, active);
            (context.warp.has_polled, context.cluster.findings.depends_on_order) = (true, true);
        }
        Ok(())
    }))
}

/// If the next operand addresses `bytes` bytes within one of the kernel's parameters by its name,
/// returns their offset among the arguments.
fn kernel_parameter(d: &Decoder<'_>, bytes: usize) -> Option<usize> {
    let Some(Operand::Memory(address)) = d.operands().first() else { return None };
    let (base, offset) = match &address[..] {
        [Operand::Offset(base, offset)] => (&**base, usize::try_from(*offset).ok()?),
        [base] => (base, 0),
        _ => return None,
    };
    let (&Operand::Variable(at), Some(Symbol::At(Space::Parameter, start))) =
        (base, d.symbols.symbol(base))
    else {
        return None;
    };
    (offset + bytes <= d.symbols.body.variables[at].bytes)
        .then_some(PARAMETERS.offset(start)? as usize + offset)
}

/// Every thread reads the same argument, and nothing can write it, so this needs no checks.
fn load_argument(offset: usize, elements: Elements) -> Action {
    Action::effect(move |context, active| {
        for (&slot, bytes) in
            elements.slots.iter().zip(context.grid.arguments[offset..].chunks(elements.ty.bytes()))
        {
            let word = little_endian(bytes) as u64;
            context.warp.registers.write(slot, &[elements.ty.extend(word); WARP], active);
        }
        Ok(())
    })
}

fn store(address: Address, elements: Elements, strength: Strength, fence: Option<Scope>) -> Action {
    Action::effect(move |context, active| {
        let (addresses, payload): (Row<u64>, _) =
            (address.generic(&context.warp.registers), elements.read(&context.warp.registers));
        fence.inspect(|&scope| context.fence(active, scope));
        context.store(
            Request {
                strength,
                ..Request::new(address.space, &addresses, active, elements.bytes())
            },
            &payload,
        )?;
        if strength != Strength::Plain {
            context.publish(&addresses, active);
        }
        Ok(())
    })
}

/// Prefetches and cache policies. A prefetch of an invalid address is no fault.
pub fn decode_hint(d: &mut Decoder<'_>) -> Decoded {
    cache_hints(d);
    if d.opcode == "createpolicy" {
        d.one_of("fractional range cvt").ok_or(UNKNOWN)?;
        _ = (
            d.space(),
            d.one_of("L2 L2::evict_first L2::evict_unchanged"),
            d.flag("L2::evict_unchanged"),
        );
        let result = d.ty_in("b64").and_then(|ty| d.result(ty))?;
        while d.operand().is_ok() {}
        return Ok(Action::compute(move |registers, active| {
            registers.write(result, &lanes::row(|_| 0), active)
        }));
    }
    let space = d.space();
    d.one_of("L1 L2 tensormap");
    d.address(space)?;
    if d.opcode == "applypriority" {
        d.immediate()?;
    }
    Ok(Action::nothing())
}

#[cfg(test)]
mod tests {
    use crate::testing::{assert_fault, examples};

    #[test]
    fn loads_extend_by_their_type_and_vectors_are_in_order() {
        examples("
            st.global.u32 [memory], 0x8001; ld.global.s16 r, [memory] => 0xffff8001
            st.global.u32 [memory], 0x8001; ld.global.u8 d, [memory+1] => 0x80
            st.global.v4.u8 [memory], {1, 2, 3, 0x104}; ld.u32 r, [memory] => 0x04030201
            st.v2.u64 [memory], {1, 0x300000002}; ld.v4.u32 {_, _, a, b}, [memory]; mad.lo.u32 r, a, 10, b => 23
            st.v4.u16 [memory], {1, 2, 3, 4}; ld.relaxed.gpu.b64 d, [memory] => 0x4000300020001
            createpolicy.fractional.L2::evict_last.b64 d, 1.0; ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.u32 r, [memory], d => 0
            prefetch.global.L2 [memory+100000]; ldu.global.u32 r, [memory] => 0
        ");
    }

    #[test]
    fn every_state_space_has_bounds_and_alignment() {
        assert_fault(
            "ld.global.u32 r, [memory+-4]",
            "a read out of bounds: element -1 of memory, which has 1024",
        );
        assert_fault(
            "st.global.v2.u32 [memory+4], {0, 0}",
            "a misaligned access of 8 bytes at element 1",
        );
        assert_fault("ld.u32 r, [64]", "address 0x40, which is in no buffer");
        assert_fault(
            ".shared .u32 s[3], t; st.shared.u32 [s+12], 0",
            "a write out of bounds: byte 12 of shared `s`, which has 12",
        );
        assert_fault(
            ".local .u32 l[3]; st.local.u32 [l+12], 0",
            "a write out of bounds: byte 12 of the thread's local memory",
        );
        assert_fault(
            ".shared .u32 s; cvta.shared.u64 d, s; ld.global.u32 r, [d]",
            "a read out of bounds",
        );
    }
}
