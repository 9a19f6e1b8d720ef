//! `mbarrier`: a barrier in shared memory that counts arrivals, and the bytes of asynchronous copies.

use super::operands::Address;
use super::{Action, Decoded, Decoder, UNKNOWN, require};
use crate::lanes::{self, ALL, Mask, Row};
use crate::memory::{Payload, Request, SHARED};
use crate::ptx::{Operand, Space, Type};
use crate::races::Knowledge;
use crate::run::{Context, Stop};

/// The largest count of arrivals or of bytes.
const MAX_COUNT: i64 = (1 << 20) - 1;

/// An `mbarrier`'s state is kept beside shared memory. Its own bytes hold this, unless the kernel
/// has overwritten them.
const MARK: u64 = u64::from_le_bytes(*b"mbarrier");

#[derive(Default)]
pub struct Mbarrier {
    /// The number of phases that have completed.
    phase: u32,
    /// The number of arrivals that a phase starts with.
    expected: i64,
    pending: i64,
    pending_bytes: i64,
    /// What has happened before the arrivals of the present phase, and of the last one.
    pub arriving: Knowledge,
    completed: Knowledge,
}

impl Mbarrier {
    /// Changes the pending counts. The phase completes when both are zero.
    pub fn count(&mut self, arrivals: i64, bytes: i64) -> Result<(), &'static str> {
        self.pending -= arrivals;
        self.pending_bytes += bytes;
        if self.pending < 0 {
            return Err("an `mbarrier` gets more arrivals than it expects");
        } else if self.pending == 0 && self.pending_bytes == 0 {
            (self.phase, self.pending) = (self.phase.wrapping_add(1), self.expected);
            self.completed.join(&std::mem::take(&mut self.arriving), ALL, ALL);
        }
        Ok(())
    }
}

impl Context<'_, '_> {
    /// Calls `change` with the `mbarrier` at a generic address, which `lanes` use together.
    pub(super) fn with_mbarrier<T>(
        &mut self,
        address: u64,
        lanes: Mask,
        change: impl FnOnce(&mut Self, &mut Mbarrier) -> Result<T, &'static str>,
    ) -> Result<T, Stop> {
        // This finds a use that no barrier orders after `mbarrier.init`.
        self.check_shared_read(Request::new(
            Some(Space::Shared),
            &[address; lanes::WARP],
            lanes,
            8,
        ))?;
        let (rank, offset) = self.shared_target(address as u32);
        let is_intact = self.cluster.shared[rank].peek(offset) == MARK;
        let Some(mut mbarrier) =
            self.cluster.blocks[rank].mbarriers.remove(&offset).filter(|_| is_intact)
        else {
            let text = format!(
                "the `mbarrier` at {} is not initialised, or has been overwritten",
                self.describe_address(address)
            );
            return Err(self.memory_fault(lanes::first(lanes), &text));
        };
        let result = change(self, &mut mbarrier);
        self.cluster.blocks[rank].mbarriers.insert(offset, mbarrier);
        result.map_err(|text| self.memory_fault(lanes::first(lanes), text))
    }
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    let name = d
        .one_of(
            "init inval arrive arrive_drop expect_tx complete_tx test_wait try_wait pending_count",
        )
        .ok_or(UNKNOWN)?;
    // Relaxed forms order memory here too, since kernels pair them with fences.
    let (space, ..) = (d.space(), d.one_of("release acquire relaxed"), d.scope(), d.ty_in("b64")?);
    require(space.is_none_or(|space| space == Space::Shared))?;
    match name {
        "init" => initialise(d, space),
        "inval" => {
            let address = d.address(space)?;
            Ok(for_each_mbarrier(address, |context, address, lanes| {
                context.with_mbarrier(address, lanes, |_, _| Ok(()))?;
                let (rank, offset) = context.shared_target(address as u32);
                context.cluster.blocks[rank].mbarriers.remove(&offset);
                Ok(())
            }))
        }
        "arrive" | "arrive_drop" => arrive(d, space, name == "arrive_drop"),
        "test_wait" | "try_wait" => wait(d, space),
        "pending_count" => d.map1(|state: u64| (state >> 32) as u32),
        _ => {
            let (address, bytes, sign) =
                (d.address(space)?, d.source(Type::B32)?, if name == "expect_tx" { 1 } else { -1 });
            Ok(for_each_mbarrier(address, move |context, address, lanes| {
                context.warp.has_progressed = true;
                context.with_mbarrier(address, lanes, |context, mbarrier| {
                    lanes::each(lanes).try_for_each(|lane| {
                        mbarrier.count(0, sign * context.warp.registers.get(bytes, lane) as i64)
                    })
                })
            }))
        }
    }
}

/// Makes an action that calls `visit` with each address that the lanes give, and with those lanes.
pub fn for_each_mbarrier(
    address: Address,
    visit: impl Fn(&mut Context<'_, '_>, u64, Mask) -> Result<(), Stop> + Send + Sync + 'static,
) -> Action {
    Action::effect(move |context, active| {
        let addresses: Row<u64> = address.generic(&context.warp.registers);
        lanes::groups(&addresses, active)
            .try_for_each(|(address, lanes)| visit(context, address, lanes))
    })
}

fn initialise(d: &mut Decoder<'_>, space: Option<Space>) -> Decoded {
    let (address, count) = (d.address(space)?, d.source(Type::B32)?);
    Ok(for_each_mbarrier(address, move |context, address, lanes| {
        let expected = context.warp.registers.get(count, lanes::first(lanes)) as i64;
        if !(1..=MAX_COUNT).contains(&expected) || SHARED.offset(address).is_none() {
            return Err(context.memory_fault(
                lanes::first(lanes),
                "an `mbarrier` must be in shared memory, with a count from 1 to 2^20 - 1",
            ));
        }
        let addresses = [address; lanes::WARP];
        let request = Request::new(Some(Space::Shared), &addresses, lanes, 8);
        let mut payload = Payload::default();
        payload.set_element(0, 8, &[MARK; lanes::WARP]);
        context.store(request, &payload)?;
        let (rank, offset) = context.shared_target(address as u32);
        context.cluster.blocks[rank]
            .mbarriers
            .insert(offset, Mbarrier { expected, pending: expected, ..Mbarrier::default() });
        Ok(())
    }))
}

fn arrive(d: &mut Decoder<'_>, space: Option<Space>, drops: bool) -> Decoded {
    let (expects_bytes, must_not_complete) = (d.flag("expect_tx"), d.flag("noComplete"));
    let (state, address) = (d.result(Type::B64)?, d.address(space)?);
    let count =
        if d.operands().is_empty() { d.constants.slot(1, false) } else { d.source(Type::B32)? };
    Ok(for_each_mbarrier(address, move |context, address, lanes| {
        context.warp.has_progressed = true;
        context.with_mbarrier(address, lanes, |context, mbarrier| {
            context.release(lanes, &mut mbarrier.arriving);
            for lane in lanes::each(lanes) {
                let count = context.warp.registers.get(count, lane) as i64;
                let (arrivals, bytes) = if expects_bytes { (1, count) } else { (count, 0) };
                context.warp.registers.set(
                    state,
                    lane,
                    (mbarrier.pending as u64) << 32 | u64::from(mbarrier.phase),
                );
                mbarrier.expected -= if drops { arrivals } else { 0 };
                if must_not_complete && arrivals >= mbarrier.pending {
                    return Err("an arrival with `.noComplete` completes its `mbarrier`");
                }
                mbarrier.count(arrivals, bytes)?;
            }
            Ok(())
        })
    }))
}

/// Tests whether a phase has completed. It is named by its parity, or by the state from an arrival.
fn wait(d: &mut Decoder<'_>, space: Option<Space>) -> Decoded {
    let ty = if d.flag("parity") { Type::B32 } else { Type::B64 };
    let (result, address, phase) = (d.result(Type::Predicate)?, d.address(space)?, d.source(ty)?);
    if let [Operand::Register(_) | Operand::Number(_)] = d.operands() {
        // How long `try_wait` may suspend the thread.
        d.source(Type::B32)?;
    }
    Ok(for_each_mbarrier(address, move |context, address, lanes| {
        context.with_mbarrier(address, lanes, |context, mbarrier| {
            let phases = context.warp.registers.read(phase);
            let complete =
                lanes & lanes::select(|lane| phases[lane] as u32 % 2 != mbarrier.phase % 2);
            context.warp.order.known.join(&mbarrier.completed, ALL, complete);
            context.warp.registers.set_predicate(result, complete, lanes);
            context.warp.has_polled |= complete != lanes;
            Ok(())
        })
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::{Program, assert_fault, examples};

    #[test]
    fn a_phase_completes_with_its_last_arrival_and_byte() {
        let after = |steps: &str, wanted: u32| {
            examples(&format!(
                ".shared .b64 m; mbarrier.init.shared.b64 [m], 2; {steps}; mbarrier.test_wait.parity.shared.b64 p, [m], 0 => {wanted}"
            ));
        };
        after("mbarrier.arrive.shared.b64 _, [m]", 0);
        after("mbarrier.arrive.shared.b64 _, [m], 2", 1);
        after("mbarrier.arrive.expect_tx.shared.b64 _, [m], 16; mbarrier.arrive.b64 _, [m]", 0);
        after(
            "mbarrier.expect_tx.b64 [m], 16; mbarrier.arrive.b64 _, [m], 2; mbarrier.complete_tx.b64 [m], 16",
            1,
        );
        after(
            "mbarrier.arrive_drop.b64 _, [m]; mbarrier.arrive.b64 _, [m]; mbarrier.arrive.b64 _, [m]",
            0,
        );
        assert_fault(".shared .b64 m; mbarrier.arrive.b64 _, [m]", "is not initialised");
    }

    #[test]
    fn a_wait_orders_what_came_before_the_arrivals() {
        let program = |count: u32, after_init: &str| {
            Program::new(&format!(
                ".shared .b64 m; .shared .u32 s; setp.eq.u32 q, thread, 63;
                setp.eq.u32 p, thread, 0; @p mbarrier.init.b64 [m], {count}; {after_init}
                @q st.shared.u32 [s], 7; mbarrier.arrive.b64 d, [m];
                WAIT: mbarrier.try_wait.b64 p, [m], d; @!p bra WAIT; ld.shared.u32 r, [s]"
            ))
            .threads(64)
        };
        assert_eq!(program(64, "bar.sync 0;").results(), [7; 64]);
        program(32, "bar.sync 0;").assert_fault("a race");
        program(64, "").assert_fault("a race");
        program(65, "bar.sync 0;").assert_fault(
            "a deadlock in `k`:\nwarps 0, 1 of block (0, 0, 0): in the loop at line 4",
        );
    }
}
