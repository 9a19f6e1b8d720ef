//! One cluster of blocks, whose warps take turns on a host thread.

use super::barrier::Barrier;
use super::{Context, Findings, Grid, Stop, Warp};
use crate::isa::Mbarrier;
use crate::lanes::Mask;
use crate::memory::SharedMemory;
use crate::races::{Access, Knowledge, Order, Signals};
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// A cluster that has started and not ended.
pub struct Resident<'a> {
    pub cluster: Cluster,
    pub warps: Vec<Warp<'a>>,
    /// How long it has run.
    elapsed: Duration,
}

/// What the warps of a cluster share.
pub struct Cluster {
    /// The number of its first block.
    pub first_block: u32,
    /// By rank, as is `shared`.
    pub blocks: Vec<Block>,
    pub shared: Vec<SharedMemory>,
    /// The logical time.
    pub now: u32,
    /// True if no other cluster is running, so that this one may use atomics in global memory.
    pub has_turn: bool,
    /// True if a warp has stopped for that reason.
    pub wants_turn: bool,
    pub barrier: Barrier,
    /// Those of shared memory.
    pub signals: Signals,
    pub findings: Findings,
}

#[derive(Default)]
pub struct Block {
    /// Its x, y and z in the grid.
    pub index: [usize; 3],
    pub order: Order,
    /// The number of warps that have not exited.
    pub running_warps: usize,
    /// What those warps knew that have exited since the last barrier.
    pub exited: Knowledge,
    /// The latest access to its shared memory by each warp of another block, with the lanes.
    pub visitors: Vec<(Access, Mask)>,
    /// By number. The list grows when a barrier is first used.
    pub barriers: Vec<Barrier>,
    /// By their offsets in shared memory.
    pub mbarriers: HashMap<u32, Mbarrier>,
}

/// Why a cluster has stopped running.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ended,
    /// It lets other clusters run.
    Paused,
    /// Nothing in it can change until another cluster does something.
    Stuck,
}

impl<'a> Resident<'a> {
    /// The cluster with this number, before its first instruction.
    pub fn new(grid: &'a Grid<'a>, number: u32) -> Self {
        let (first_block, warps_in_block) = (number * grid.cluster_size, grid.thread_indices.len());
        let numbers = first_block..first_block + grid.cluster_size;
        let variables = grid
            .kernel
            .shared
            .with_dynamic(grid.launch.dimensions.shared_bytes)
            .map(|variable| variable.1);
        let block = |number| Block {
            index: grid.block_index(number),
            running_warps: warps_in_block,
            ..Block::default()
        };
        let cluster = Cluster {
            first_block,
            blocks: numbers.clone().map(block).collect(),
            shared: numbers
                .clone()
                .map(|number| SharedMemory::new(number, variables.clone()))
                .collect(),
            now: 1,
            has_turn: false,
            wants_turn: false,
            barrier: Barrier::default(),
            signals: Signals::default(),
            findings: Findings::default(),
        };
        let count = numbers.len() * warps_in_block;
        let mut warps = Vec::from_iter(
            (0..count).map(|at| Warp::new(grid, at / warps_in_block, at % warps_in_block)),
        );
        if grid.settings.is_reversed {
            warps.reverse();
        }
        Self { cluster, warps, elapsed: Duration::ZERO }
    }

    /// Gives each warp a turn, round after round, for as long as that is of use.
    pub fn run(&mut self, grid: &'a Grid<'a>) -> Result<Status, Stop> {
        /// A cluster that has the turn, or waits for it, stops after this many rounds. One in which a
        /// warp polls counts as `POLLING` rounds.
        const ROUNDS: usize = 1 << 12;
        const POLLING: usize = ROUNDS / 16;
        let (mut status, mut rounds, start) = (Status::Stuck, 0, Instant::now());
        while rounds < ROUNDS && !grid.is_stopped.load(Ordering::Relaxed) {
            let (mut has_progressed, mut has_polled) = (false, false);
            for warp in &mut self.warps {
                let mut context = Context { grid, cluster: &mut self.cluster, warp, site: 0 };
                has_progressed |= context.run()?;
                has_polled |= warp.is_polling();
            }
            self.warps.retain(|warp| warp.alive != 0);
            if self.warps.is_empty() {
                return Ok(Status::Ended);
            } else if !has_progressed {
                break;
            }
            status = Status::Paused;
            if self.cluster.has_turn || self.cluster.wants_turn {
                rounds += if has_polled { POLLING } else { 1 };
            }
            let limit = Duration::from_millis(grid.settings.timeout_ms);
            if self.elapsed + start.elapsed() > limit || self.cluster.now > u32::MAX / 2 {
                return Err(Stop::Hang(grid.hang(self).into()));
            }
        }
        self.elapsed += start.elapsed();
        Ok(status)
    }
}
