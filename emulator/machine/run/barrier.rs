//! The barriers of a block and of a cluster. They count whole warps, as a device does.

use super::{Context, Stop};
use crate::lanes::{self, ALL, Mask, WARP};
use crate::races::Knowledge;
use crate::registers::Slot;
use std::sync::{Arc, OnceLock};

/// One use of a barrier. It gets its value when the last warp arrives.
pub type Phase = Arc<OnceLock<Arrivals>>;

#[derive(Default)]
pub struct Barrier {
    phase: Phase,
    arrivals: Arrivals,
    /// The number of warps to wait for, or `None` for all that have not exited.
    expected: Option<usize>,
    /// The first warp to arrive, and the instruction that it arrived at.
    first: Option<(usize, u32)>,
}

#[derive(Default)]
pub struct Arrivals {
    warps: usize,
    threads: u32,
    /// The number of threads whose predicate was true.
    votes: u32,
    known: Knowledge,
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Count,
    All,
    Any,
}

/// How a warp uses one of its block's barriers.
#[derive(Clone, Copy)]
pub struct BarrierKind {
    pub waits: bool,
    /// True for the form that all threads must reach at the same instruction.
    pub is_aligned: bool,
    /// The operation of `bar.red`, and its result.
    pub reduction: Option<(Reduction, Slot)>,
}

/// A warp's wait at a barrier.
pub struct BarrierWait {
    phase: Phase,
    pub site: u32,
    results: Vec<(Mask, Reduction, Slot)>,
}

/// The number of barriers that a kernel can name.
const NAMED: usize = 16;

impl Context<'_, '_> {
    /// Lets the `lanes` of one path arrive at a block's barrier. All other lanes of the warp do the
    /// same in turn. `threads` is the number of threads that the instruction expects, and `votes`
    /// has the lanes of the warp whose predicate is true.
    pub fn arrive(
        &mut self,
        kind: BarrierKind,
        number: usize,
        threads: Option<usize>,
        lanes: Mask,
        votes: Mask,
    ) -> Result<(), Stop> {
        let lane = lanes::first(lanes);
        if number >= NAMED
            || threads.is_some_and(|threads| threads == 0 || !threads.is_multiple_of(WARP))
        {
            return Err(self.memory_fault(
                lane,
                "a barrier needs a number below 16, and a multiple of 32 threads",
            ));
        }
        let (expected, own) = (threads.map(|threads| threads / WARP), (self.warp.index, self.site));
        let is_first_path = lane == lanes::first(self.warp.alive);
        let earlier = match &self.warp.barrier {
            Some(wait) => Some((own.0, wait.site)),
            None => self.barrier(number).first.filter(|_| expected.is_none()),
        };
        if let Some(earlier) =
            earlier.filter(|earlier| kind.is_aligned && self.grid.are_apart(earlier.1, own.1))
        {
            let text = format!(
                "not all threads reach the same barrier: {}, and another waits",
                self.grid.describe_wait(earlier)
            );
            return Err(self.memory_fault(lane, &text));
        }
        if is_first_path {
            let running = self.block().running_warps;
            let barrier = self.barrier(number);
            if barrier.first.is_some()
                && barrier.expected.unwrap_or(running) != expected.unwrap_or(running)
            {
                return Err(self.memory_fault(
                    lane,
                    &format!("warps expect different numbers of threads at barrier {number}"),
                ));
            }
            (barrier.expected, barrier.first) = (expected, barrier.first.or(Some(own)));
            let mut known = std::mem::take(&mut barrier.arrivals.known);
            match expected {
                // All that the block itself has done is covered by the time of the barrier.
                None => known.join(&std::mem::take(&mut self.warp.order.known), ALL, ALL),
                Some(_) => self.release(self.warp.alive, &mut known),
            }
            self.add_arrival(number, known, votes, kind.waits);
        }
        if let (Some(wait), Some((reduction, slot))) = (&mut self.warp.barrier, kind.reduction) {
            wait.results.push((lanes, reduction, slot));
        }
        Ok(())
    }

    /// Waits for the other three warps of the warpgroup, and tells them `facts`.
    pub fn meet_warpgroup(&mut self, facts: &Knowledge) {
        let (number, own) = (NAMED + self.warp.index / 4, (self.warp.index, self.site));
        let barrier = self.barrier(number);
        (barrier.expected, barrier.first) = (Some(4), Some(own));
        let mut known = std::mem::take(&mut barrier.arrivals.known);
        known.join(facts, ALL, ALL);
        self.add_arrival(number, known, 0, true);
    }

    fn barrier(&mut self, number: usize) -> &mut Barrier {
        let barriers = &mut self.cluster.blocks[self.warp.rank].barriers;
        barriers.resize_with(barriers.len().max(number + 1), Barrier::default);
        &mut barriers[number]
    }

    fn add_arrival(&mut self, number: usize, known: Knowledge, votes: Mask, waits: bool) {
        let (alive, site) = (self.warp.alive, self.site);
        let Barrier { phase, arrivals, .. } = self.barrier(number);
        arrivals.known = known;
        arrivals.warps += 1;
        arrivals.threads += alive.count_ones();
        arrivals.votes += (votes & alive).count_ones();
        self.warp.barrier =
            waits.then(|| BarrierWait { phase: phase.clone(), site, results: vec![] });
        self.warp.has_progressed = true;
        self.complete_barrier(number);
    }

    fn complete_barrier(&mut self, number: usize) {
        let (rank, is_alone) = (self.warp.rank, self.grid.cluster_size == 1);
        let block = &mut self.cluster.blocks[rank];
        let barrier = &mut block.barriers[number];
        if barrier.arrivals.warps == 0
            || barrier.arrivals.warps < barrier.expected.unwrap_or(block.running_warps)
        {
            return;
        }
        let Barrier { phase, mut arrivals, expected, .. } = std::mem::take(barrier);
        if expected.is_none() {
            block.order.known.join(&std::mem::take(&mut arrivals.known), ALL, ALL);
            block.order.known.join(&std::mem::take(&mut block.exited), ALL, ALL);
            block.order.met = self.cluster.now;
            self.cluster.now += 1;
            self.cluster.shared[rank].settle(&block.order, is_alone);
        }
        _ = phase.set(arrivals);
    }

    /// Completes the barriers that were waiting only for this warp, which has exited.
    pub(super) fn complete_barriers(&mut self) {
        (0..self.block().barriers.len()).for_each(|number| self.complete_barrier(number));
        if self.warp.cluster_phase.as_ref().is_some_and(|phase| phase.get().is_none()) {
            self.cluster.barrier.arrivals.warps -= 1;
        }
        self.complete_cluster_barrier();
    }

    pub fn arrive_in_cluster(&mut self) {
        let mut known = std::mem::take(&mut self.cluster.barrier.arrivals.known);
        self.release(self.warp.alive, &mut known);
        let barrier = &mut self.cluster.barrier;
        barrier.arrivals.known = known;
        barrier.arrivals.warps += 1;
        self.warp.cluster_phase = Some(barrier.phase.clone());
        self.warp.has_progressed = true;
        self.complete_cluster_barrier();
    }

    pub fn wait_for_cluster(&mut self) {
        let phase =
            self.warp.cluster_phase.take().unwrap_or_else(|| self.cluster.barrier.phase.clone());
        self.warp.barrier = Some(BarrierWait { phase, site: self.site, results: vec![] });
    }

    fn complete_cluster_barrier(&mut self) {
        let arrived = self.cluster.barrier.arrivals.warps;
        if arrived > 0
            && arrived >= self.cluster.blocks.iter().map(|block| block.running_warps).sum()
        {
            let Barrier { phase, arrivals, .. } = std::mem::take(&mut self.cluster.barrier);
            _ = phase.set(arrivals);
        }
    }

    /// Ends the warp's wait at a barrier, if that is complete. Returns false if it still waits.
    pub(super) fn leave_barrier(&mut self) -> bool {
        let Some(wait) = &self.warp.barrier else { return true };
        let Some(arrivals) = wait.phase.get() else { return false };
        self.warp.order.known.join(&arrivals.known, ALL, ALL);
        for &(lanes, reduction, slot) in &wait.results {
            let value = match reduction {
                Reduction::Count => arrivals.votes,
                Reduction::All => u32::from(arrivals.votes == arrivals.threads).wrapping_neg(),
                Reduction::Any => u32::from(arrivals.votes > 0).wrapping_neg(),
            };
            self.warp.registers.set_row(slot.index, &[value; WARP], lanes);
        }
        (self.warp.barrier, self.warp.has_progressed) = (None, true);
        true
    }
}
