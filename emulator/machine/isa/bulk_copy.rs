//! Hopper's bulk and tensor copies, and its asynchronous stores to another block.
//!
//! As in `copy`, the data moves at once, and the accesses are recorded as those of another agent.

use super::atomic::{Update, read_modify_write};
use super::load_store::{Elements, cache_hints, cache_policy};
use super::operands::Address;
use super::tensor_map::TensorMap;
use super::{Action, Decoded, Decoder, UNKNOWN, copy, require};
use crate::lanes::{self, ALL, Mask, WARP};
use crate::memory::{Payload, RANK_SHIFT, Request, SHARED};
use crate::numbers::{Format, Rounding};
use crate::ptx::{Operand, Space, Type};
use crate::races::{Agent, Engine, Fact, Scope, Strength};
use crate::registers::Slot;
use crate::run::{Context, Stop};

/// The most bytes that one copy can move, which is more than any shared memory holds.
const MAX_BYTES: u64 = 1 << 18;

/// One side of a copy.
enum Side {
    Linear(Address),
    /// The address of a tensor map, and the coordinates of a tile.
    Tile(Address, Vec<Slot>),
}

struct BulkCopy {
    target: Side,
    source: Side,
    /// The number of bytes, unless one side is a tile.
    bytes: Option<Slot>,
    /// The `mbarrier` that counts the bytes. Without one, the copy is waited for in a group.
    mbarrier: Option<Address>,
    /// The mask of the blocks of the cluster that each get the data.
    receivers: Option<Slot>,
    /// The reduction for each type of element that has one.
    updates: Option<Vec<(Type, Update)>>,
}

/// The generic addresses of the pieces of one thread's copy. A piece that is outside a tensor has none.
struct Transfer {
    sources: Vec<Option<u64>>,
    targets: Vec<Option<u64>>,
    piece_bytes: usize,
    /// What a piece with no source is filled with.
    filler: u128,
    rounds_to_tf32: bool,
    update: Option<Update>,
}

pub fn decode(d: &mut Decoder<'_>) -> Decoded {
    require(d.flag("async"))?;
    if d.opcode != "cp" {
        return remote_store(d);
    }
    d.all_of("bulk")?;
    // Waiting only for the reads of a group is taken to wait for its writes too.
    _ = d.has("wait_group") && d.flag("read");
    if let Some(action) = copy::groups(d, Engine::BulkCopy)? {
        return Ok(action);
    }
    let rank = if d.flag("tensor") {
        Some(d.one_of("1d 2d 3d 4d 5d").ok_or(UNKNOWN)?.as_bytes()[0] - b'0')
    } else {
        None
    };
    let (has_policy, _) = (cache_hints(d), rank.is_some() && d.flag("tile"));
    if d.flag("prefetch") {
        d.all_of("L2 global")?;
        while d.operand().is_ok() {}
        return Ok(Action::nothing());
    }
    let (to, from) = (d.space().ok_or(UNKNOWN)?, d.space().ok_or(UNKNOWN)?);
    require(matches!(
        (to, from),
        (Space::Shared, Space::Global | Space::Shared) | (Space::Global, Space::Shared)
    ))?;
    d.all_of(if to == Space::Shared { "mbarrier::complete_tx::bytes" } else { "bulk_group" })?;
    let copy = BulkCopy {
        updates: d.flag("reduce").then(|| updates(d, rank.is_some())).transpose()?,
        target: side(d, to, rank)?,
        source: side(d, from, rank)?,
        bytes: rank.is_none().then(|| d.source(Type::B32)).transpose()?,
        mbarrier: (to == Space::Shared).then(|| d.address(Some(Space::Shared))).transpose()?,
        receivers: d.flag("multicast::cluster").then(|| d.source(Type::Bits(16))).transpose()?,
    };
    cache_policy(d, has_policy)?;
    Ok(Action::effect(move |context, active| {
        if copy.updates.is_some() && copy.mbarrier.is_none() && !context.cluster.has_turn {
            return Err(Stop::NeedsTurn);
        }
        lanes::each(active).try_for_each(|lane| copy.run(context, lane))
    }))
}

/// A tensor's type is known only from its map, so its reduction is prepared for every type.
fn updates(d: &mut Decoder<'_>, is_tensor: bool) -> Decoded<Vec<(Type, Update)>> {
    let name = d.one_of(Update::NAMES).ok_or(UNKNOWN)?;
    d.flag("noftz");
    let types = match is_tensor {
        true => "u32 s32 u64 s64 f16 bf16 f32 f64".split(' ').filter_map(Type::named).collect(),
        false => vec![d.ty()?],
    };
    Ok(types.into_iter().filter_map(|ty| Some((ty, Update::new(name, ty).ok()?))).collect())
}

fn side(d: &mut Decoder<'_>, space: Space, rank: Option<u8>) -> Decoded<Side> {
    let Some(rank) = rank.filter(|_| space == Space::Global) else {
        return d.address(Some(space)).map(Side::Linear);
    };
    let Operand::Memory(parts) = d.operand()? else { return Err(UNKNOWN) };
    let [map, Operand::Vector(corner)] = &parts[..] else { return Err(UNKNOWN) };
    require(corner.len() == rank.into())?;
    Ok(Side::Tile(
        d.pointer(map, None)?,
        corner.iter().map(|x| d.exact_source(x, Type::B32)).collect::<Decoded<_>>()?,
    ))
}

impl BulkCopy {
    fn run(&self, context: &mut Context<'_, '_>, lane: usize) -> Result<(), Stop> {
        let transfer = self.transfer(context, lane)?;
        let Some(mbarrier) =
            self.mbarrier.map(|address| address.generic(&context.warp.registers)[lane])
        else {
            let agent = context.engine(Engine::BulkCopy);
            return transfer.run(context, lane, agent, |address| address);
        };
        let receivers =
            self.receivers.map(|slot| context.warp.registers.get(slot, lane) as u16 as Mask);
        let ranks = receivers.map_or(vec![None], |mask| lanes::each(mask).map(Some).collect());
        for rank in ranks {
            let moved = |address: u64| match rank {
                Some(rank) => SHARED.address(
                    (rank as u32 + 1) << RANK_SHIFT | (address as u32 % (1 << RANK_SHIFT)),
                ),
                None => address,
            };
            transfer.run(context, lane, Some(context.signaller(moved(mbarrier))), moved)?;
            context.signal(moved(mbarrier), lane, transfer.targets.len() * transfer.piece_bytes)?;
        }
        Ok(())
    }

    fn transfer(&self, context: &mut Context<'_, '_>, lane: usize) -> Result<Transfer, Stop> {
        let at = |context: &Context<'_, '_>, address: &Address| {
            address.generic(&context.warp.registers)[lane]
        };
        let (map, corner, shared) = match (&self.target, &self.source) {
            (Side::Tile(map, corner), Side::Linear(shared))
            | (Side::Linear(shared), Side::Tile(map, corner)) => (map, corner, shared),
            (Side::Linear(target), Side::Linear(source))
            | (Side::Tile(target, _), Side::Tile(source, _)) => {
                let bytes = self.bytes.map_or(0, |slot| context.warp.registers.get(slot, lane));
                if !bytes.is_multiple_of(16) || bytes > MAX_BYTES {
                    let rule = "it needs a multiple of 16 that fits shared memory";
                    let text = format!("a bulk copy of {bytes} bytes: {rule}");
                    return Err(context.memory_fault(lane, &text));
                }
                let pieces = |start: u64| {
                    (0..bytes).step_by(16).map(|offset| Some(start.wrapping_add(offset))).collect()
                };
                let (sources, targets) = (pieces(at(context, source)), pieces(at(context, target)));
                return Ok(Transfer {
                    sources,
                    targets,
                    piece_bytes: 16,
                    filler: 0,
                    rounds_to_tf32: false,
                    update: self.update(context, lane, None)?,
                });
            }
        };
        let (bytes, start) = (
            context.read_bytes(lane, None, at(context, map), TensorMap::BYTES)?,
            at(context, shared) as u32,
        );
        let fits = |map: &TensorMap| {
            let elements: u64 =
                map.tile[..corner.len()].iter().map(|&size| u64::from(size)).product();
            usize::from(map.rank) == corner.len() && elements <= 8 * MAX_BYTES
        };
        let Some(map) = TensorMap::decode(&bytes).filter(fits) else {
            return Err(context.memory_fault(
                lane,
                "a tensor copy needs a map of its rank from `cuTensorMapEncodeTiled`",
            ));
        };
        if !start.is_multiple_of(128) {
            return Err(context.memory_fault(
                lane,
                "a tensor copy needs shared memory that is aligned to 128 bytes",
            ));
        }
        let corner = Vec::from_iter(
            corner.iter().map(|&slot| i64::from(context.warp.registers.get(slot, lane) as i32)),
        );
        if corner[0] * map.strides[0] as i64 % 16 != 0
            || self.mbarrier.is_none() && corner.iter().any(|&at| at < 0)
        {
            let text = format!(
                "a tensor copy at {corner:?}: a tile must start at a multiple of 16 bytes, \
                 and a store not below 0"
            );
            return Err(context.memory_fault(lane, &text));
        }
        let (pieces, piece_bytes) = map.pieces(&corner, start);
        let (global, shared) = pieces
            .into_iter()
            .map(|(global, shared)| (global, Some(SHARED.address(shared))))
            .unzip();
        let (sources, targets) =
            if self.mbarrier.is_some() { (global, shared) } else { (shared, global) };
        let filler = if map.fills_with_nan { u128::MAX } else { 0 };
        let rounds_to_tf32 = map.is_tf32() && self.mbarrier.is_some();
        Ok(Transfer {
            sources,
            targets,
            piece_bytes,
            filler,
            rounds_to_tf32,
            update: self.update(context, lane, map.element())?,
        })
    }

    fn update(
        &self,
        context: &Context<'_, '_>,
        lane: usize,
        element: Option<Type>,
    ) -> Result<Option<Update>, Stop> {
        let Some(updates) = &self.updates else { return Ok(None) };
        let found = updates.iter().find(|(ty, _)| element.is_none_or(|element| element == *ty));
        found.map(|found| Some(found.1)).ok_or_else(|| {
            context.error(lane, "a bulk reduction lacks this operation for its type")
        })
    }
}

impl Transfer {
    /// Moves the pieces, 32 at a time. `moved` changes each target.
    fn run(
        &self,
        context: &mut Context<'_, '_>,
        lane: usize,
        agent: Option<(u32, Agent)>,
        moved: impl Fn(u64) -> u64,
    ) -> Result<(), Stop> {
        for (sources, targets) in self.sources.chunks(WARP).zip(self.targets.chunks(WARP)) {
            let present = |pieces: &[Option<u64>]| {
                lanes::select(|at| pieces.get(at).is_some_and(Option::is_some))
            };
            let address =
                |pieces: &[Option<u64>], at: usize| pieces.get(at).copied().flatten().unwrap_or(0);
            let (from, to) = (
                lanes::row(|at| address(sources, at)),
                lanes::row(|at| moved(address(targets, at))),
            );
            let request = |addresses, lanes| Request {
                agent,
                issuer: Some(lane as u8),
                ..Request::new(None, addresses, lanes, self.piece_bytes)
            };
            let mut payload = Payload::default();
            (0..WARP).for_each(|at| payload.set(at, self.filler));
            context.load(request(&from, present(sources) & present(targets)), &mut payload)?;
            if self.rounds_to_tf32 {
                let round = |word: u32| {
                    (Format::TF32.encode(f32::from_bits(word).into(), Rounding::Nearest) << 13)
                        as u32
                };
                payload.0 = payload.0.map(|words| words.map(round));
            }
            let write = request(&to, present(targets));
            match self.update {
                Some(update) => {
                    let atomic = Request { strength: Strength::Atomic(Scope::Device), ..write };
                    read_modify_write(context, atomic, |at, old| {
                        update.apply(old, payload.get(at), self.piece_bytes, to[at])
                    })?;
                }
                None => context.store(write, &payload)?,
            }
        }
        Ok(())
    }
}

impl Context<'_, '_> {
    /// The block and the agent of the copies that signal the `mbarrier` at this address.
    fn signaller(&self, mbarrier: u64) -> (u32, Agent) {
        let (rank, offset) = self.shared_target(mbarrier as u32);
        (self.cluster.first_block.wrapping_add(rank as u32), Agent::mbarrier(offset % (1 << 18)))
    }

    /// Tells an `mbarrier` that one lane's copy of this many bytes is complete.
    fn signal(&mut self, address: u64, lane: usize, bytes: usize) -> Result<(), Stop> {
        let ((block, agent), time) = (self.signaller(address), self.tick());
        self.warp.has_progressed = true;
        self.with_mbarrier(address, 1 << lane, |context, mbarrier| {
            mbarrier.arriving.add(Fact { block, agent, lanes: ALL, time, fence: None }, ALL);
            context.release(1 << lane, &mut mbarrier.arriving);
            mbarrier.count(0, -(bytes as i64))
        })
    }
}

/// `st.async` and `red.async` write to another block, and signal an `mbarrier` there.
fn remote_store(d: &mut Decoder<'_>) -> Decoded {
    let (space, ..) =
        (d.space(), d.one_of("weak relaxed"), d.scope(), d.all_of("mbarrier::complete_tx::bytes")?);
    let shape = Elements::shape(d)?;
    let update = (d.opcode == "red")
        .then(|| Update::new(d.one_of(Update::NAMES).ok_or(UNKNOWN)?, shape.0))
        .transpose()?;
    let (target, elements, mbarrier) =
        (d.address(space)?, Elements::sources(d, shape)?, d.address(space)?);
    Ok(Action::effect(move |context, active| {
        let registers = &context.warp.registers;
        let (targets, mbarriers, payload) =
            (target.generic(registers), mbarrier.generic(registers), elements.read(registers));
        for lane in lanes::each(active) {
            let agent = Some(context.signaller(mbarriers[lane]));
            let request = Request {
                agent,
                ..Request::new(Some(Space::Shared), &targets, 1 << lane, elements.bytes())
            };
            match update {
                Some(update) => {
                    let atomic = Request { strength: Strength::Atomic(Scope::Device), ..request };
                    read_modify_write(context, atomic, |_, old| {
                        update.apply(old, payload.get(lane), elements.bytes(), targets[lane])
                    })?;
                }
                None => context.store(request, &payload)?,
            }
            context.signal(mbarriers[lane], lane, elements.bytes())?;
        }
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::{Program, examples};

    const START: &str = ".shared .align 16 .b8 s[32]; .shared .b64 m; st.u32 [memory+16], 7; mbarrier.init.b64 [m], 1; \
        mbarrier.arrive.expect_tx.b64 _, [m], 32; \
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [memory], 32, [m]";
    const WAIT: &str = "mbarrier.try_wait.parity.b64 p, [m], 0";

    #[test]
    fn a_load_is_complete_when_its_mbarrier_is() {
        examples(&format!("{START}; {WAIT}; ld.shared.u32 r, [s+16] => 7"));
        Program::new(&format!("{START}; bar.sync 0; ld.shared.u32 r, [s+16]"))
            .assert_fault("an asynchronous write that signals an `mbarrier`");
    }

    #[test]
    fn a_store_sees_a_threads_write_only_after_a_proxy_fence() {
        let store = |before: &str, between: &str| {
            format!(
                ".shared .align 16 .b8 s[16]; {before} st.shared.v2.u64 [s], {{5, 6}}; {between} bar.sync 0; \
                 cp.async.bulk.global.shared::cta.bulk_group [memory], [s], 16; \
                 cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; ld.u32 r, [memory+8]"
            )
        };
        let fence = "fence.proxy.async.shared::cta;";
        examples(&format!("{} => 6", store("", fence)));
        Program::new(&store(fence, ""))
            .assert_fault("no `fence.proxy.async` follows a write by thread (0, 0, 0)");
    }

    #[test]
    fn a_store_is_complete_when_its_group_is() {
        let store = format!(
            "{START}; {WAIT}; cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [memory], [s], 32; cp.async.bulk.commit_group"
        );
        examples(&format!("{store}; cp.async.bulk.wait_group 0; ld.u32 r, [memory+16] => 14"));
        Program::new(&format!("{store}; st.shared.u32 [s], 1"))
            .assert_fault("an asynchronous read by thread (0, 0, 0)");
    }
}
