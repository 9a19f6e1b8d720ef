//! Atomic operations and fences.

use super::float::extreme_of;
use super::load_store::{Elements, cache_hints, cache_policy};
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, Mask, WARP};
use crate::memory::{Payload, Request, SHARED};
use crate::numbers::{Format, Rounding, exact};
use crate::ptx::Type;
use crate::races::{Scope, Strength};
use crate::run::{Context, Stop};

/// An operation that combines the elements of a value in memory with those of an operand.
#[derive(Clone, Copy)]
pub struct Update {
    element: Type,
    combine: fn(Type, u64, u64) -> u64,
}

impl Update {
    pub const NAMES: &str = "add min max and or xor inc dec exch";

    pub fn new(name: &str, ty: Type) -> Decoded<Self> {
        let element = if let Type::Pair(format) = ty { Type::Float(format) } else { ty };
        let combine: fn(Type, u64, u64) -> u64 = match (name, element) {
            ("exch", _) => |_, _, b| b,
            ("add", Type::Float(_)) => |ty, a, b| {
                on_floats(ty, a, b, |a, b, format| {
                    exact::fma([a, 1.0, b], format, Rounding::Nearest)
                })
            },
            ("min", Type::Float(_)) => |ty, a, b| {
                on_floats(ty, a, b, |a, b, format| {
                    format.encode(extreme_of(a, b, false), Rounding::Nearest)
                })
            },
            ("max", Type::Float(_)) => |ty, a, b| {
                on_floats(ty, a, b, |a, b, format| {
                    format.encode(extreme_of(a, b, true), Rounding::Nearest)
                })
            },
            (_, Type::Float(_)) => return Err(UNKNOWN),
            ("add", _) => |_, a, b| a.wrapping_add(b),
            ("min", _) => |ty, a, b| ty.integer(a).min(ty.integer(b)) as u64,
            ("max", _) => |ty, a, b| ty.integer(a).max(ty.integer(b)) as u64,
            ("and", _) => |_, a, b| a & b,
            ("or", _) => |_, a, b| a | b,
            ("xor", _) => |_, a, b| a ^ b,
            ("inc", _) => |_, a, limit| if a >= limit { 0 } else { a + 1 },
            _ => |_, a, limit| if a == 0 || a > limit { limit } else { a - 1 },
        };
        Ok(Self { element, combine })
    }

    /// Combines the low `bytes` bytes. In global memory, an addition in `f32` flushes subnormal numbers.
    pub fn apply(self, old: u128, operand: u128, bytes: usize, address: u64) -> u128 {
        let (bits, flushes) = (
            Type::Bits(self.element.bits()),
            self.element == Type::F32 && SHARED.offset(address).is_none(),
        );
        let clean = |word: u64| {
            if flushes { Format::F32.flush(bits.extend(word)) } else { bits.extend(word) }
        };
        (0..8 * bytes).step_by(bits.bits() as usize).fold(0, |new, at| {
            let word = (self.combine)(
                self.element,
                clean((old >> at) as u64),
                clean((operand >> at) as u64),
            );
            new | u128::from(clean(word)) << at
        })
    }
}

fn on_floats(ty: Type, a: u64, b: u64, f: fn(f64, f64, Format) -> u64) -> u64 {
    let format = if let Type::Float(format) = ty { format } else { Format::F32 };
    f(format.value(a), format.value(b), format)
}

/// Replaces the value at each lane's address by `change(lane, old)`, one lane after another. Returns
/// the old values.
pub fn read_modify_write(
    context: &mut Context<'_, '_>,
    request: Request<'_>,
    change: impl Fn(usize, u128) -> u128,
) -> Result<Payload, Stop> {
    let (mut old, mut new) = (Payload::default(), Payload::default());
    context.load(request, &mut old)?;
    for (_, same) in lanes::groups(request.addresses, request.lanes) {
        let mut value = old.get(lanes::first(same));
        let is_reversed = context.grid.settings.is_reversed;
        for at in lanes::each(if is_reversed { same.reverse_bits() } else { same }) {
            let lane = if is_reversed { WARP - 1 - at } else { at };
            old.set(lane, value);
            value = change(lane, value);
        }
        lanes::each(same).for_each(|lane| new.set(lane, value));
    }
    context.store(request, &new)?;
    context.cluster.findings.depends_on_order = true;
    Ok(old)
}

enum Change {
    Update(Update),
    /// `cas`, with the value that it stores.
    Swap(Elements),
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let releases =
        matches!(d.one_of("relaxed acquire release acq_rel"), Some("release" | "acq_rel"));
    let (scope, space, has_policy) =
        (d.scope().unwrap_or(Scope::Device), d.space(), cache_hints(d));
    let shape = Elements::shape(d)?;
    let result = (d.opcode == "atom").then(|| Elements::results(d, shape)).transpose()?;
    let (address, operand) = (d.address(space)?, Elements::sources(d, shape)?);
    let change = match d.one_of(Update::NAMES) {
        Some(name) => Change::Update(Update::new(name, shape.0)?),
        None => Change::Swap(d.all_of("cas").and_then(|()| Elements::sources(d, shape))?),
    };
    require(
        !matches!(shape.0, Type::Float(format) | Type::Pair(format) if format.bits() == 16)
            || d.flag("noftz"),
    )?;
    cache_policy(d, has_policy)?;
    // Sums of floats are results and not signals. Leaving them out saves an entry for each element.
    let (bytes, may_signal) = (operand.bytes(), shape.0.is_integer() || releases);
    Ok(Action::effect(move |context, active: Mask| {
        let registers = &context.warp.registers;
        let (addresses, operand) = (address.generic(registers), operand.read(registers));
        let swapped =
            if let Change::Swap(new) = &change { new.read(registers) } else { Payload::default() };
        if releases {
            context.fence(active, scope);
        }
        let request = Request {
            strength: Strength::Atomic(scope),
            ..Request::new(address.space, &addresses, active, bytes)
        };
        let progressed = std::mem::take(&mut context.warp.has_progressed);
        let old = read_modify_write(context, request, |lane, old| match &change {
            Change::Update(update) => update.apply(old, operand.get(lane), bytes, addresses[lane]),
            Change::Swap(_) if old == operand.get(lane) => swapped.get(lane),
            Change::Swap(_) => old,
        });
        // An operation that changes nothing, such as a failed attempt to take a lock, is a poll.
        context.warp.has_polled |= old.is_ok() && result.is_some() && !context.warp.has_progressed;
        context.warp.has_progressed |= progressed;
        let old = old?;
        if may_signal {
            context.publish(&addresses, active);
        }
        if let Some(result) = &result {
            result.write(&mut context.warp.registers, &old, active);
            context.acquire(&addresses, active);
        }
        Ok(())
    }))
}

pub fn decode_fence(d: &mut Decoder<'_>) -> Decoded {
    // The emulator has one view of memory, so it only checks that such a fence is there.
    if d.flag("proxy") {
        d.one_of("alias async async::generic tensormap::generic").ok_or(UNKNOWN)?;
        _ = (
            d.one_of("acquire release"),
            d.one_of("sync_restrict::shared::cta sync_restrict::shared::cluster"),
            d.scope(),
            d.space(),
        );
        while d.operand().is_ok() {}
        return Ok(Action::effect(|context, _| {
            let now = context.tick();
            context.cluster.shared.iter_mut().for_each(|shared| shared.proxy_fence = now);
            Ok(())
        }));
    }
    let releases = d.one_of("sc acq_rel release acquire") != Some("acquire");
    d.one_of("mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster");
    let scope = d.scope().or_else(|| d.flag("gl").then_some(Scope::Device)).ok_or(UNKNOWN)?;
    Ok(Action::effect(move |context, active| {
        if releases {
            context.fence(active, scope);
        }
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::{assert_lanes, examples};

    #[test]
    fn each_operation_stores_its_result() {
        let after = |start: &str, operation: &str, wanted: &str| {
            examples(&format!(
                "st.b64 [memory], {start}; {operation}; ld.b64 d, [memory] => {wanted}"
            ));
        };
        after("0xffffffff", "red.add.u32 [memory], 2", "1");
        after("5", "red.min.s32 [memory], -1", "0xffffffff");
        after("5", "red.min.u32 [memory], -1", "5");
        after("5", "red.global.max.s64 [memory], -1", "5");
        after("5", "atom.inc.u32 r, [memory], 5", "0");
        after("0", "atom.dec.u32 r, [memory], 5", "5");
        after("12", "atom.xor.b32 r, [memory], 10", "6");
        after("5", "atom.global.exch.b32 r, [memory], 7", "7");
        after("5", "atom.acq_rel.cta.cas.b64 d, [memory], 5, 9", "9");
        after("5", "atom.cas.b16 h, [memory], 4, 9", "5");
        after("1", "red.global.add.f32 [memory], 0f00000001", "0");
        after("0x3c000001", "red.add.noftz.f16x2 [memory], 0x3c000001", "0x40000002");
        after("0", "red.global.add.v2.f32 [memory], {1.0, 2.0}", "0x400000003f800000");
    }

    #[test]
    fn every_kind_of_fence_is_known() {
        examples(
            "fence.proxy.async.shared::cta; fence.mbarrier_init.release.cluster; membar.sys; mov.b32 r, 1 => 1",
        );
    }

    #[test]
    fn lanes_with_one_address_take_turns() {
        assert_lanes("atom.add.u32 r, [memory], 2", |lane| 2 * lane);
        assert_lanes("atom.cas.b32 r, [memory], 0, 7", |lane| if lane == 0 { 0 } else { 7 });
    }
}
