//! Executes the steps of one warp.
//!
//! The lanes that are at the same step form a *path*, and execute together. A branch can split a
//! path. The path with the lowest rank runs first, and paths that reach the same step merge. A path
//! that polls memory in a loop lets the others run, as on Volta and later.

use super::barrier::BarrierWait;
use super::{Context, Grid, Stop};
use crate::isa::Action;
use crate::job::Fault;
use crate::lanes::{self, ALL, Mask, WARP};
use crate::memory::LocalMemory;
use crate::races::{Access, Engine, Order};
use crate::registers::Registers;
use std::hash::{DefaultHasher, Hash, Hasher};

/// How many backward branches a warp takes before it lets other warps run.
const TIME_SLICE: u32 = 1 << 12;

/// After this many turns in a row with no effect on others, a warp is checked for being stuck.
const IDLE_TURNS: u32 = 8;

pub struct Warp<'a> {
    /// The rank of its block in the cluster.
    pub rank: usize,
    /// Its position in the block.
    pub index: usize,
    /// The lanes that have not exited.
    pub alive: Mask,
    pub registers: Registers<'a>,
    pub order: Order,
    /// The groups of asynchronous operations that have been committed and not waited for, each with
    /// its lanes and the time of its commit.
    pub groups: Vec<(Engine, Mask, u32)>,
    /// The value of `%clock64`.
    pub clock: u64,
    /// Set when the warp does something that another warp could notice.
    pub has_progressed: bool,
    /// Set when the warp reads memory that another thread may change.
    pub has_polled: bool,
    pub(super) paths: Vec<Path>,
    pub(super) barrier: Option<BarrierWait>,
    /// The phase of the cluster's barrier at which the warp has arrived and not yet waited.
    pub(super) cluster_phase: Option<super::barrier::Phase>,
    /// One for each lane, once any of them needs it.
    stacks: Vec<LocalMemory>,
    idle_turns: u32,
    /// A hash of the warp's state after its last idle turn.
    digest: u64,
}

#[derive(Clone, Copy, Hash)]
pub struct Path {
    /// The position of the next step.
    pub site: u32,
    pub lanes: Mask,
    pub state: PathState,
}

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum PathState {
    Ready,
    /// It has let the others run, and is ready again in the warp's next turn.
    Yielded {
        is_polling: bool,
    },
    /// It waits at a collective instruction for other lanes.
    Gathering,
}

impl<'a> Warp<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, rank: usize, index: usize) -> Self {
        let alive = ALL >> (WARP - (grid.launch.threads() - index * WARP).min(WARP));
        Self {
            rank,
            index,
            alive,
            registers: Registers::new(grid.kernel.slot_counts, &grid.kernel.constants),
            order: Order::default(),
            groups: vec![],
            clock: 0,
            has_progressed: false,
            has_polled: false,
            paths: vec![Path {
                site: grid.kernel.entry().start,
                lanes: alive,
                state: PathState::Ready,
            }],
            barrier: None,
            cluster_phase: None,
            stacks: vec![],
            idle_turns: 0,
            digest: 0,
        }
    }

    pub fn stack(&mut self, lane: usize) -> &mut LocalMemory {
        if self.stacks.is_empty() {
            self.stacks = vec![LocalMemory::default(); WARP];
        }
        &mut self.stacks[lane]
    }

    /// The positions of the calls that a lane is in, from the innermost.
    pub(super) fn call_sites(&self, lane: usize) -> impl Iterator<Item = u32> {
        self.stacks
            .get(lane)
            .into_iter()
            .flat_map(|stack| stack.calls.iter().rev().map(|call| call.site))
    }

    pub(super) fn is_polling(&self) -> bool {
        self.paths.iter().any(|path| path.state == PathState::Yielded { is_polling: true })
    }

    /// Adds lanes to the path at `site` that has this state.
    pub(super) fn add_path(&mut self, site: u32, lanes: Mask, state: PathState) {
        match self.paths.iter_mut().find(|path| path.site == site && path.state == state) {
            Some(path) => path.lanes |= lanes,
            None if lanes == 0 => {}
            None => self.paths.push(Path { site, lanes, state }),
        }
    }

    /// True if the warp's last turn has left it exactly as it was, so that the next will too unless
    /// memory changes.
    fn is_stuck(&mut self) -> bool {
        self.idle_turns = if self.has_progressed { 0 } else { self.idle_turns.saturating_add(1) };
        if self.idle_turns < IDLE_TURNS {
            return false;
        }
        let mut hasher = DefaultHasher::new();
        (&self.registers.banks, &self.paths).hash(&mut hasher);
        std::mem::replace(&mut self.digest, hasher.finish()) == hasher.finish()
    }
}

impl Context<'_, '_> {
    /// Gives the warp a turn. Returns false if that changed nothing.
    pub(super) fn run(&mut self) -> Result<bool, Stop> {
        self.warp.has_progressed = false;
        if !self.leave_barrier() {
            return Ok(false);
        }
        while let Some(at) =
            self.warp.paths.iter().position(|path| matches!(path.state, PathState::Yielded { .. }))
        {
            let path = self.warp.paths.swap_remove(at);
            self.warp.add_path(path.site, path.lanes, PathState::Ready);
        }
        let (steps, mut budget) = (&self.grid.kernel.steps, TIME_SLICE);
        loop {
            let ready = self
                .warp
                .paths
                .iter()
                .enumerate()
                .filter(|(_, path)| path.state == PathState::Ready);
            let Some((at, _)) = ready.min_by_key(|(_, path)| steps[path.site as usize].rank) else {
                return Ok(!self.warp.is_stuck());
            };
            let path = self.warp.paths.swap_remove(at);
            match self.follow(path, &mut budget) {
                Err(Stop::NeedsTurn) => {
                    self.cluster.wants_turn = true;
                    return Ok(self.warp.has_progressed);
                }
                result => result?,
            }
            // Even the last warp to arrive waits for its next turn, so that warps keep their order.
            if self.warp.barrier.is_some() {
                return Ok(true);
            }
        }
    }

    /// Executes a path until it has to wait, or until another path may deserve to run first. Its
    /// lanes are then back in the warp's list of paths, unless they have exited.
    fn follow(&mut self, Path { mut site, lanes, .. }: Path, budget: &mut u32) -> Result<(), Stop> {
        let (steps, is_alone) = (&self.grid.kernel.steps, self.warp.paths.is_empty());
        loop {
            let step = &steps[site as usize];
            let active = step.guard.map_or(lanes, |guard| lanes & self.warp.registers.test(guard));
            let mut next = site + 1;
            self.site = site;
            match &step.action {
                _ if active == 0 => {}
                Action::Compute(compute) => compute(&mut self.warp.registers, active),
                Action::Effect(effect) => {
                    effect(self, active)
                        .inspect_err(|_| self.warp.add_path(site, lanes, PathState::Ready))?;
                }
                Action::Collective(collective) => {
                    if !self.run_collective(collective, active)? {
                        self.warp.add_path(next, lanes & !active, PathState::Ready);
                        self.warp.add_path(site, active, PathState::Gathering);
                        return self.gather();
                    } else if self.warp.barrier.is_some() {
                        self.warp.add_path(next, lanes, PathState::Ready);
                        return Ok(());
                    }
                }
                &Action::Branch(target) => {
                    let state = self.state_after_jump(target, budget);
                    if active != lanes || state != PathState::Ready {
                        self.warp.add_path(next, lanes & !active, PathState::Ready);
                        self.warp.add_path(target, active, state);
                        return Ok(());
                    }
                    next = target;
                }
                Action::Jump(jump) => {
                    *budget = budget.saturating_sub(1);
                    let state = if *budget > 0 {
                        PathState::Ready
                    } else {
                        PathState::Yielded { is_polling: false }
                    };
                    for lane in lanes::each(active) {
                        let target = jump(self, lane)?;
                        self.warp.add_path(target, 1 << lane, state);
                    }
                    self.warp.add_path(next, lanes & !active, PathState::Ready);
                    return Ok(());
                }
                Action::Exit => {
                    self.warp.add_path(next, lanes & !active, PathState::Ready);
                    return self.exit(active);
                }
                Action::Unknown(reason) => {
                    return Err(Stop::Fault(
                        Fault::lacking(self.locate(lanes::first(active), reason)).into(),
                    ));
                }
            }
            site = next;
            if !is_alone && steps[site as usize].is_join {
                self.warp.add_path(site, lanes, PathState::Ready);
                return Ok(());
            }
        }
    }

    /// Decides whether lanes that branch to `target` let others run first.
    #[inline]
    fn state_after_jump(&mut self, target: u32, budget: &mut u32) -> PathState {
        if target > self.site {
            return PathState::Ready;
        }
        *budget = budget.saturating_sub(1);
        match std::mem::take(&mut self.warp.has_polled) {
            false if *budget > 0 => PathState::Ready,
            is_polling => PathState::Yielded { is_polling },
        }
    }

    fn exit(&mut self, lanes: Mask) -> Result<(), Stop> {
        self.warp.alive &= !lanes;
        self.warp.has_progressed = true;
        if self.warp.alive == 0 {
            let block = &mut self.cluster.blocks[self.warp.rank];
            block.running_warps -= 1;
            block.exited.join(&self.warp.order.known, ALL, ALL);
            if block.running_warps == 0 {
                self.check_visitors()?;
            }
            self.complete_barriers();
        }
        self.gather()
    }

    /// A block's shared memory is gone when it exits, so it has to wait for every other block's access.
    fn check_visitors(&self) -> Result<(), Stop> {
        let block = self.block();
        for &(access, lanes) in &block.visitors {
            let unknown = lanes
                & !block.order.known.covered(&access, ALL)
                & !block.exited.covered(&access, ALL);
            if unknown != 0 {
                return Err(
                    self.early_exit(&Access { lane: lanes::first(unknown) as u8, ..access })
                );
            }
        }
        Ok(())
    }
}
