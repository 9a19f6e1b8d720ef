//! `cp.async`, and the groups in which asynchronous operations are waited for.
//!
//! Data moves at once, but the access is recorded as that of an agent other than the thread. Only a
//! wait gives the thread a fact about that agent, so any earlier use of the data is a race.

use super::load_store::{cache_hints, cache_policy};
use super::mbarrier::for_each_mbarrier;
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, ALL, Mask};
use crate::memory::{Payload, Request, little_endian};
use crate::ptx::{Space, Type};
use crate::races::{Agent, Engine, Fact};
use crate::run::Context;

impl Context<'_, '_> {
    /// The block and the agent of an engine that works for this warp.
    pub(super) fn engine(&self, engine: Engine) -> Option<(u32, Agent)> {
        Some((self.block_number(), Agent::engine(engine, self.warp.index)))
    }

    /// Closes a group of the operations that these lanes have started.
    pub(super) fn commit(&mut self, engine: Engine, lanes: Mask) {
        let time = self.tick();
        self.warp.groups.push((engine, lanes, time));
    }

    /// Completes all but the latest `pending` groups of each of these lanes, and returns the facts.
    pub(super) fn complete(&mut self, engine: Engine, lanes: Mask, pending: i64) -> Vec<Fact> {
        let (mut newer, mut done) = ([0; lanes::WARP], vec![]);
        for (_, members, time) in
            self.warp.groups.iter_mut().rev().filter(|group| group.0 == engine)
        {
            let complete = *members & lanes & lanes::select(|lane| newer[lane] >= pending);
            newer = lanes::row(|lane| newer[lane] + i64::from(lanes::has(*members, lane)));
            *members &= !complete;
            done.extend((complete != 0).then_some((complete, *time)));
        }
        self.warp.groups.retain(|group| group.1 != 0);
        done.into_iter().map(|(lanes, time)| self.completed(engine, lanes, time)).collect()
    }
}

/// Decodes `commit_group`, `wait_group` or `wait_all`. Returns `None` for any other instruction.
pub fn groups(d: &mut Decoder<'_>, engine: Engine) -> Decoded<Option<Action>> {
    let Some(name) = d.one_of("commit_group wait_group wait_all") else { return Ok(None) };
    let pending = if name == "wait_group" { d.immediate()? } else { 0 };
    let (commits, waits) = (name != "wait_group", name != "commit_group");
    Ok(Some(Action::effect(move |context, active| {
        if commits {
            context.commit(engine, active);
        }
        for fact in if waits { context.complete(engine, active, pending) } else { vec![] } {
            context.warp.order.known.add(fact, fact.lanes);
        }
        Ok(())
    })))
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    require(d.flag("async"))?;
    if let Some(action) = groups(d, Engine::Copy)? {
        Ok(action)
    } else if d.flag("mbarrier") {
        arrive(d)
    } else {
        copy(d)
    }
}

fn copy(d: &mut Decoder<'_>) -> Decoded {
    let (cache, has_policy) = (d.one_of("ca cg").ok_or(UNKNOWN)?, cache_hints(d));
    require((d.space(), d.space()) == (Some(Space::Shared), Some(Space::Global)))?;
    let (target, source, size) =
        (d.address(Some(Space::Shared))?, d.address(Some(Space::Global))?, d.immediate()? as usize);
    require(size == 16 || cache == "ca" && (size == 4 || size == 8))?;
    // An operand may say how many bytes to read, or to read none. The others are filled with zeros.
    let (mut length, mut is_skipped) = (d.constants.slot(size as u64, false), None);
    if d.operands().len() > usize::from(has_policy) {
        let operand = d.operand()?;
        match d.exact_source(operand, Type::B32) {
            Ok(slot) => length = slot,
            Err(_) => is_skipped = Some(d.condition(operand)?),
        }
    }
    cache_policy(d, has_policy)?;
    Ok(Action::effect(move |context, active| {
        let registers = &context.warp.registers;
        let (targets, sources, lengths) =
            (target.generic(registers), source.generic(registers), registers.read(length));
        let reading = active & !is_skipped.map_or(0, |condition| registers.test(condition));
        let (whole, mut payload) =
            (lanes::select(|lane| lengths[lane] == size as u64), Payload::default());
        let agent = context.engine(Engine::Copy);
        context.load(
            Request { agent, ..Request::new(source.space, &sources, reading & whole, size) },
            &mut payload,
        )?;
        for lane in lanes::each(reading & !whole) {
            if lengths[lane] > size as u64 {
                return Err(
                    context.memory_fault(lane, "`cp.async` reads more bytes than it copies")
                );
            }
            let bytes =
                context.read_bytes(lane, source.space, sources[lane], lengths[lane] as usize)?;
            payload.set(lane, little_endian(&bytes));
        }
        context.store(
            Request { agent, ..Request::new(target.space, &targets, active, size) },
            &payload,
        )
    }))
}

/// Makes an `mbarrier` wait for a thread's copies. With `.noinc`, that counts as one of its arrivals.
fn arrive(d: &mut Decoder<'_>) -> Decoded {
    d.all_of("arrive b64")?;
    let (arrivals, space) = (i64::from(d.flag("noinc")), d.space());
    Ok(for_each_mbarrier(d.address(space)?, move |context, address, lanes| {
        context.warp.has_progressed = true;
        context.with_mbarrier(address, lanes, |context, mbarrier| {
            let now = context.tick();
            mbarrier.arriving.add(context.completed(Engine::Copy, lanes, now), ALL);
            lanes::each(lanes).try_for_each(|_| mbarrier.count(arrivals, 0))
        })
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::{assert_fault, examples};

    const START: &str = ".shared .align 16 .b8 s[32]; st.v2.u64 [memory], {-1, -1}";

    #[test]
    fn a_short_copy_is_filled_with_zeros() {
        let copy = |extra: &str, wanted: &str| {
            examples(&format!(
                "{START}; mov.pred p, 1; cp.async.ca.shared.global [s], [memory], 8{extra}; cp.async.wait_all; ld.shared.b64 d, [s] => {wanted}"
            ));
        };
        copy("", "-1");
        copy(", 3", "0xffffff");
        copy(", p", "0");
    }

    #[test]
    fn only_a_wait_makes_the_data_safe_to_read() {
        let copies = format!(
            "{START}; cp.async.cg.shared.global [s], [memory], 16; cp.async.commit_group; \
            cp.async.cg.shared.global [s+16], [memory], 16; cp.async.commit_group; cp.async.wait_group 1; bar.sync 0"
        );
        examples(&format!("{copies}; ld.shared.u32 r, [s] => -1"));
        assert_fault(
            &format!("{copies}; ld.shared.u32 r, [s+16]"),
            "a race, such as a missing wait, on byte 16 of shared `s`",
        );
    }
}
