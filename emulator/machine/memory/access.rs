//! A warp's loads and stores: which memory each lane reaches, and the report if it may not.

use super::{
    Allocation, Checked, LOCAL, Part, Payload, RANK_SHIFT, SHARED, Violation, little_endian,
};
use crate::job::Role;
use crate::lanes::{self, Mask, Row};
use crate::ptx::Space;
use crate::races::{Access, Agent, Observer, Strength};
use crate::run::{Context, Stop, Substitute};

/// One access by each of some lanes.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The state space that the instruction names, if any.
    pub space: Option<Space>,
    /// Generic addresses.
    pub addresses: &'a Row<u64>,
    pub lanes: Mask,
    /// The number of bytes for each lane: 1, 2, 4, 8 or 16.
    pub size: usize,
    pub strength: Strength,
    /// The block and the agent that make an asynchronous access.
    pub agent: Option<(u32, Agent)>,
    /// If set, all accesses are made for this one lane, as in a bulk copy.
    pub issuer: Option<u8>,
    /// True for a load through the cache for data that the launch does not write.
    pub is_read_only: bool,
}

impl<'a> Request<'a> {
    pub fn new(space: Option<Space>, addresses: &'a Row<u64>, lanes: Mask, size: usize) -> Self {
        Self {
            space,
            addresses,
            lanes,
            size,
            strength: Strength::Plain,
            agent: None,
            issuer: None,
            is_read_only: false,
        }
    }

    fn thread(&self, lane: usize) -> usize {
        self.issuer.map_or(lane, usize::from)
    }
}

#[derive(Clone, Copy)]
enum Region<'a> {
    Global(&'a Allocation),
    /// The shared memory of the block with this rank in the cluster.
    Shared(usize),
    Local,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Read,
    Write,
}

/// Borrows only the fields of a context that an observer needs, so that memory can be changed.
macro_rules! observer {
    ($context:expr, $request:expr) => {{
        let (own, threads) = (
            $context.cluster.first_block + $context.warp.rank as u32,
            Agent::threads($context.warp.index),
        );
        let (block, agent) = $request.agent.unwrap_or((own, threads));
        let (time, site, strength) = ($context.cluster.now, $context.site, $request.strength);
        Observer {
            access: Access { block, time, site, agent, lane: 0, strength },
            block: own,
            threads,
            cluster_size: $context.grid.cluster_size,
            block_order: &$context.cluster.blocks[$context.warp.rank].order,
            warp_order: &$context.warp.order,
        }
    }};
}

impl<'a> Context<'a, '_> {
    pub fn load(&mut self, request: Request<'_>, into: &mut Payload) -> Result<(), Stop> {
        self.for_each_part(&request, Direction::Read, |this, region, part| {
            let address = |lanes| request.addresses[lanes::first(lanes)];
            let unwritten = match region {
                Region::Global(buffer) if this.racy_lanes(part) != 0 => {
                    this.load_with_racy_lanes(buffer, &request, part, into)?;
                    0
                }
                Region::Global(buffer) => {
                    let written = buffer.load(part, &observer!(this, request), into)?;
                    if written != 0 && request.is_read_only {
                        return Err((lanes::first(written), Violation::Stale));
                    } else if written != 0 && buffer.role == Role::InPlace {
                        this.note_read_after_write(lanes::first(written), buffer, address(written));
                    }
                    0
                }
                Region::Shared(rank) => {
                    let filler = this.filler();
                    this.visit(rank, &request, part);
                    this.cluster.shared[rank].load(part, &observer!(this, request), filler, into)?
                }
                Region::Local => this.load_local(part, into)?,
            };
            if unwritten != 0 {
                this.note_undefined(request.thread(lanes::first(unwritten)), |this| {
                    let space = if matches!(region, Region::Local) { "local" } else { "shared" };
                    format!(
                        "a read of unwritten {space} memory: {}",
                        this.describe_address(address(unwritten))
                    )
                });
            }
            Ok(())
        })
    }

    #[inline]
    fn racy_lanes(&self, part: &Part) -> Mask {
        self.grid.racy_reads.lanes(self.site, self.warp.index) & part.lanes
    }

    #[cold]
    fn load_with_racy_lanes(
        &self,
        buffer: &Allocation,
        request: &Request<'_>,
        part: &Part,
        into: &mut Payload,
    ) -> Checked<()> {
        let racy = self.racy_lanes(part);
        if racy != part.lanes {
            buffer.load(
                &Part { lanes: part.lanes & !racy, ..*part },
                &observer!(self, request),
                into,
            )?;
        }
        let part = &Part { lanes: racy, ..*part };
        buffer.load_unrecorded(part, into)?;
        match self.grid.racy_reads.substitute(self.site) {
            Some(&Substitute::Pattern(pattern)) => lanes::each(racy).for_each(|lane| {
                into.set(lane, (u128::MAX / 0xffff * u128::from(pattern)) >> (128 - 8 * part.size))
            }),
            Some(Substitute::Contents { address, bytes, is_initial })
                if *address == buffer.address =>
            {
                let lanes = if *is_initial {
                    buffer.racing(part, &observer!(self, request))?
                } else {
                    racy
                };
                lanes::each(lanes)
                    .for_each(|lane| into.set(lane, little_endian(&bytes[part.bytes(lane)])));
            }
            _ => {}
        }
        Ok(())
    }

    /// Tries the quick way for a plain load from the block's own shared memory. If this returns
    /// false, `load` has to do the work.
    #[inline(always)]
    pub fn load_settled(
        &mut self,
        offsets: Row<u32>,
        lanes: Mask,
        size: usize,
        into: &mut Payload,
    ) -> bool {
        let part = Part::new(offsets, lanes, size, None);
        let (block, agent, rank) =
            (self.block_number(), Agent::threads(self.warp.index), self.warp.rank);
        let access =
            Access { block, time: self.cluster.now, site: self.site, agent, ..Access::default() };
        self.cluster.shared[rank].load_settled(
            &part,
            access,
            self.cluster.blocks[rank].order.met,
            into,
        )
    }

    pub fn store(&mut self, request: Request<'_>, values: &Payload) -> Result<(), Stop> {
        self.for_each_part(&request, Direction::Write, |this, region, part| {
            this.warp.has_progressed |= match region {
                Region::Global(buffer) => buffer.store(part, &observer!(this, request), values)?,
                Region::Shared(rank) => this.store_shared(rank, &request, part, values)?,
                Region::Local => this.store_local(part, values)?,
            };
            Ok(())
        })
    }

    /// Stores to the shared memory of the block with this rank. Where lanes may hold differing copies
    /// of one element, a store that races is tried again with only the first lane of each address.
    #[inline]
    fn store_shared(
        &mut self,
        rank: usize,
        request: &Request<'_>,
        part: &Part,
        values: &Payload,
    ) -> Checked<bool> {
        self.visit(rank, request, part);
        let met = self.cluster.blocks[rank].order.met;
        let store = |this: &mut Self, part: &Part| {
            this.cluster.shared[rank].store(part, &observer!(this, request), met, values)
        };
        match store(self, part) {
            Err((lane, Violation::Race(_))) if self.is_tritons(request.addresses[lane]) => {
                let groups = lanes::groups(&part.offsets, part.lanes);
                let lanes = groups.fold(0, |all, (_, group)| all | 1 << lanes::first(group));
                store(self, &Part { lanes, ..*part })
            }
            result => result,
        }
    }

    /// True for the shared memory that Triton's compiler manages. If several lanes hold copies of one
    /// element, it lets them all store theirs with one instruction. After a reduction with fused
    /// multiply-adds those copies may be rounded differently, and any of them will do.
    #[cold]
    fn is_tritons(&self, address: u64) -> bool {
        self.shared_variable(address).is_some_and(|(name, ..)| name == "global_smem")
    }

    /// Reads any number of bytes for one lane, one at a time.
    pub fn read_bytes(
        &mut self,
        lane: usize,
        space: Option<Space>,
        address: u64,
        length: usize,
    ) -> Result<Vec<u8>, Stop> {
        let (mut bytes, mut payload) = (vec![], Payload::default());
        for start in (0..length).step_by(lanes::WARP) {
            let (addresses, count) = (
                lanes::row(|at| address.wrapping_add((start + at) as u64)),
                (length - start).min(lanes::WARP),
            );
            let request = Request::new(space, &addresses, lanes::ALL >> (lanes::WARP - count), 1);
            self.load(Request { issuer: Some(lane as u8), ..request }, &mut payload)?;
            bytes.extend(payload.0[0][..count].iter().map(|&word| word as u8));
        }
        Ok(bytes)
    }

    /// Checks a read of shared memory, but neither makes nor records it.
    pub fn check_shared_read(&mut self, request: Request<'_>) -> Result<(), Stop> {
        self.for_each_part(&request, Direction::Read, |this, region, part| match region {
            Region::Shared(rank) => {
                this.cluster.shared[rank].check_reads(part, &observer!(this, request)).map(drop)
            }
            _ => Err((lanes::first(part.lanes), Violation::OutOfBounds)),
        })
    }

    /// Tells another block of the cluster that these lanes have accessed its shared memory.
    #[inline]
    fn visit(&mut self, rank: usize, request: &Request<'_>, part: &Part) {
        if rank != self.warp.rank && request.agent.is_none() {
            let (access, visitors) =
                (observer!(self, request).access, &mut self.cluster.blocks[rank].visitors);
            let lanes = part.issuer.map_or(part.lanes, |lane| 1 << lane);
            visitors.retain(|(old, old_lanes)| {
                (old.block, old.agent) != (access.block, access.agent) || old_lanes & !lanes != 0
            });
            visitors.push((access, lanes));
        }
    }

    /// The rank of the block that a shared address refers to, and the offset in its memory.
    #[inline]
    pub fn shared_target(&self, address: u32) -> (usize, u32) {
        let rank = (address as usize >> RANK_SHIFT).checked_sub(1).unwrap_or(self.warp.rank);
        (rank, address % (1 << RANK_SHIFT))
    }

    #[inline(always)]
    fn for_each_part(
        &mut self,
        request: &Request<'_>,
        direction: Direction,
        mut visit: impl FnMut(&mut Self, Region<'a>, &Part) -> Checked<()>,
    ) -> Result<(), Stop> {
        let mut remaining = request.lanes;
        while remaining != 0 {
            let (region, part) = self.next_part(request, remaining, direction)?;
            if let Err((lane, violation)) = visit(self, region, &part) {
                return Err(self.violation(request, lane, direction, violation));
            }
            remaining &= !part.lanes;
        }
        Ok(())
    }

    /// Finds the memory that the first of the `remaining` lanes reaches, and all lanes that reach it.
    #[inline(always)]
    fn next_part(
        &self,
        request: &Request<'_>,
        remaining: Mask,
        direction: Direction,
    ) -> Result<(Region<'a>, Part), Stop> {
        let Request { addresses, size, issuer, .. } = *request;
        let leader = lanes::first(remaining);
        let outside = || self.violation(request, leader, direction, Violation::OutOfBounds);
        let (region, start, length) =
            self.region(request.space, addresses[leader]).ok_or_else(outside)?;
        let last = length.checked_sub(size).ok_or_else(outside)? as u32;
        let relative = lanes::row(|lane| addresses[lane].wrapping_sub(start));
        let (offsets, high) = (
            lanes::row(|lane| relative[lane] as u32),
            lanes::row(|lane| (relative[lane] >> 32) as u32),
        );
        let lanes = remaining & lanes::select(|lane| (high[lane] == 0) & (offsets[lane] <= last));
        if !lanes::has(lanes, leader) {
            return Err(outside());
        }
        let part = Part::new(offsets, lanes, size, issuer);
        if part.offsets.iter().fold(0, |all, offset| all | offset) & (size as u32 - 1) != 0 {
            return Err(self.misaligned(request, lanes));
        }
        match region {
            Region::Global(buffer) => {
                let outside =
                    if direction == Direction::Write { buffer.outside_views(&part) } else { 0 };
                if outside != 0 {
                    return Err(self.violation(
                        request,
                        lanes::first(outside),
                        direction,
                        Violation::OutOfBounds,
                    ));
                }
                self.claim(buffer, request.strength, direction)?
            }
            Region::Shared(rank) if self.cluster.blocks[rank].running_warps == 0 => {
                let text = format!(
                    "an access to the shared memory of block {rank} of the cluster, which has exited"
                );
                return Err(self.memory_fault(request.thread(leader), &text));
            }
            _ => {}
        }
        Ok((region, part))
    }

    /// The memory that an address is in or near, with its first address and its length.
    #[inline(always)]
    fn region(&self, space: Option<Space>, address: u64) -> Option<(Region<'a>, u64, usize)> {
        let is_allowed = |wanted| space.is_none_or(|space| space == wanted);
        if let Some(shared) = SHARED.offset(address).filter(|_| is_allowed(Space::Shared)) {
            let (rank, offset) = self.shared_target(shared);
            Some((
                Region::Shared(rank),
                address - u64::from(offset),
                self.cluster.shared.get(rank)?.len(),
            ))
        } else if LOCAL.offset(address).is_some() && is_allowed(Space::Local) {
            Some((Region::Local, LOCAL.address(0), u32::MAX as usize))
        } else {
            let buffer = self.grid.memory.nearest(address)?;
            Some((Region::Global(buffer), buffer.address, buffer.len()))
        }
    }

    /// Makes sure that the warp may access a buffer now.
    #[inline]
    fn claim(
        &self,
        buffer: &Allocation,
        strength: Strength,
        direction: Direction,
    ) -> Result<(), Stop> {
        let is_strong = strength != Strength::Plain;
        if buffer.role.is_read_only() || !is_strong && direction == Direction::Read {
            Ok(())
        } else if is_strong && !self.cluster.has_turn {
            Err(Stop::NeedsTurn)
        } else if buffer.settle_history(true) {
            Ok(())
        } else {
            Err(Stop::NeedsHistory(buffer.address))
        }
    }

    #[cold]
    fn misaligned(&self, request: &Request<'_>, lanes: Mask) -> Stop {
        let Request { addresses, size, .. } = *request;
        let lane = lanes::first(
            lanes & lanes::select(|lane| !addresses[lane].is_multiple_of(size as u64)),
        );
        let place = self.describe_address(addresses[lane]);
        self.memory_fault(
            request.thread(lane),
            &format!("a misaligned access of {size} bytes at {place}"),
        )
    }

    #[cold]
    fn violation(
        &self,
        request: &Request<'_>,
        lane: usize,
        direction: Direction,
        violation: Violation,
    ) -> Stop {
        let (address, thread) = (request.addresses[lane], request.thread(lane));
        let verb = if direction == Direction::Read { "read" } else { "write" };
        let start = self.region(request.space, address).map_or(0, |region| region.1);
        match violation {
            Violation::OutOfBounds => self.memory_fault(
                thread,
                &format!("a {verb} out of bounds: {}", self.describe_overrun(address)),
            ),
            Violation::ReadOnly(offset) => self.memory_fault(
                thread,
                &format!("a kernel changed {}", self.describe_address(start + offset as u64)),
            ),
            Violation::Stale => {
                let place = self.describe_address(address);
                let text = format!(
                    "a read of {place} that may be stale: the launch has written it, \
                     but `__ldg` or `const __restrict__` says that it does not"
                );
                self.memory_fault(thread, &text)
            }
            Violation::Unfenced(write) => self.missing_proxy_fence(thread, address, &write),
            Violation::Race(conflict) => {
                let later = Access { lane: thread as u8, ..observer!(self, request).access };
                self.race(
                    start + conflict.offset as u64,
                    &conflict,
                    &later,
                    direction == Direction::Write,
                )
            }
        }
    }
}
