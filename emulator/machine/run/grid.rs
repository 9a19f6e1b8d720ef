//! Schedules the clusters of a launch on the host's threads.
//!
//! Clusters start in *waves*. The clusters of a wave run in parallel, each until it ends or needs an
//! atomic access to global memory. Up to then they cannot affect each other without a race. Those
//! that are left then take *turns* on one thread, in a fixed order. So results do not depend on the
//! number of threads, and a block that waits for another block makes progress.

use super::cluster::{Resident, Status};
use super::doubts::RacyReads;
use super::{Card, Device, KernelLaunch, Stop};
use crate::job::{Fault, Filler, Settings, UndefinedValue};
use crate::lanes::{self, Row, WARP};
use crate::link::Kernel;
use crate::memory::GlobalMemory;
use crate::races::Signals;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// The most clusters in a wave. It limits the memory of those that wait for their turns.
const WAVE: u32 = 256;

/// Clusters that take turns, with none of them ending, share this many times the limit of one.
const SHARED_TIMEOUTS: u32 = 6;

/// What all clusters of a running launch share.
pub struct Grid<'a> {
    pub card: Card,
    pub settings: Settings,
    pub filler: Filler,
    pub memory: &'a GlobalMemory,
    pub racy_reads: &'a RacyReads,
    pub launch: &'a KernelLaunch<'a>,
    pub kernel: &'a Kernel,
    /// The number of blocks in a cluster, along each axis and in all.
    pub cluster_shape: [usize; 3],
    pub cluster_size: u32,
    /// For each warp of a block, the x, y and z of its threads.
    pub thread_indices: Vec<[Row<u32>; 3]>,
    /// The bytes of all arguments, as the kernel's parameters lay them out.
    pub arguments: &'a [u8],
    /// The address of the memory for a barrier of the whole grid, or 0.
    pub workspace: u64,
    pub signals: Mutex<Signals>,
    /// Set when a cluster has failed, so that the others stop too.
    pub is_stopped: AtomicBool,
}

/// What a launch has noticed, apart from faults.
#[derive(Default)]
pub struct Findings {
    pub depends_on_order: bool,
    pub read_after_write: Option<String>,
    /// The first from each instruction.
    pub undefined: Vec<UndefinedValue>,
    pub printed: String,
}

impl Findings {
    pub fn append(&mut self, later: Self) {
        self.depends_on_order |= later.depends_on_order;
        self.read_after_write = self.read_after_write.take().or(later.read_after_write);
        self.printed += &later.printed;
        for value in later.undefined {
            if self.undefined.iter().all(|known| known.line != value.line) {
                self.undefined.push(value);
            }
        }
    }
}

/// The x, y and z of the item at `position` in a box of these sizes.
pub fn unravel(position: usize, [x, y, _]: [usize; 3]) -> [usize; 3] {
    [position % x, position / x % y, position / x / y]
}

/// A cluster after its part of a wave: its findings if it has ended, and otherwise itself.
type Started<'a> = Result<Findings, Box<Resident<'a>>>;

impl<'a> Grid<'a> {
    pub fn new(
        device: &'a Device,
        launch: &'a KernelLaunch<'a>,
        arguments: &'a [u8],
        workspace: u64,
    ) -> Self {
        let cluster_shape = launch.dimensions.cluster.unwrap_or([1; 3]);
        let indices = |warp: usize| {
            [0, 1, 2].map(|axis| {
                lanes::row(|lane| unravel(warp * WARP + lane, launch.dimensions.block)[axis] as u32)
            })
        };
        Self {
            card: device.card,
            settings: device.settings,
            filler: device.filler,
            memory: &device.memory,
            racy_reads: &device.racy_reads,
            launch,
            kernel: launch.kernel,
            cluster_shape,
            cluster_size: cluster_shape.iter().product::<usize>() as u32,
            thread_indices: (0..launch.threads().div_ceil(WARP)).map(indices).collect(),
            arguments,
            workspace,
            signals: Mutex::default(),
            is_stopped: false.into(),
        }
    }

    /// The number of clusters along each axis.
    pub fn clusters(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.launch.dimensions.grid[axis] / self.cluster_shape[axis])
    }

    /// The x, y and z in the grid of the block with this number.
    pub fn block_index(&self, block: u32) -> [usize; 3] {
        let cluster = unravel((block / self.cluster_size) as usize, self.clusters());
        let within = unravel((block % self.cluster_size) as usize, self.cluster_shape);
        [0, 1, 2].map(|axis| cluster[axis] * self.cluster_shape[axis] + within[axis])
    }

    pub fn run(&self, threads: usize) -> Result<Findings, Stop> {
        let count = self.clusters().iter().product::<usize>() as u32;
        let capacity = (self.launch.resident_blocks(&self.card) as u32 / self.cluster_size).max(1);
        let (mut findings, mut waiting, mut started) = (Findings::default(), vec![], 0);
        let mut last_change = Instant::now();
        while started < count || !waiting.is_empty() {
            let wave = WAVE.min(count - started).min(capacity - waiting.len() as u32);
            for cluster in self.start(started..started + wave, threads)? {
                match cluster {
                    Ok(found) => findings.append(found),
                    Err(resident) => waiting.push(resident),
                }
            }
            started += wave;
            let (before, mut has_progressed) = (waiting.len(), false);
            for mut resident in std::mem::take(&mut waiting) {
                resident.cluster.has_turn = true;
                match resident.run(self)? {
                    Status::Ended => findings.append(resident.cluster.findings),
                    status => {
                        has_progressed |= status == Status::Paused;
                        waiting.push(resident);
                    }
                }
            }
            if wave > 0 || waiting.len() < before {
                last_change = Instant::now();
            } else if !has_progressed {
                return Err(Stop::Hang(Fault::memory(self.describe_deadlock(&waiting)).into()));
            } else if last_change.elapsed()
                > Duration::from_millis(self.settings.timeout_ms) * SHARED_TIMEOUTS
            {
                return Err(Stop::Hang(self.hang(&waiting[0]).into()));
            }
        }
        Ok(findings)
    }

    /// Runs a wave in parallel. `positions` count the clusters in the order in which they start.
    fn start(&self, positions: Range<u32>, threads: usize) -> Result<Vec<Started<'_>>, Stop> {
        // Kernels rely on blocks starting in rising order, so only each wave is reversed.
        let (next, last) =
            (AtomicU32::new(positions.start), (positions.start + positions.end).wrapping_sub(1));
        let work = || {
            let mut done = vec![];
            while let position = next.fetch_add(1, Ordering::Relaxed)
                && positions.contains(&position)
                && !self.is_stopped.load(Ordering::Relaxed)
            {
                let mut resident = Resident::new(
                    self,
                    if self.settings.is_reversed { last - position } else { position },
                );
                let status = resident
                    .run(self)
                    .inspect_err(|_| self.is_stopped.store(true, Ordering::Relaxed))?;
                done.push((
                    position,
                    if status == Status::Ended {
                        Ok(resident.cluster.findings)
                    } else {
                        Err(resident.into())
                    },
                ));
            }
            Ok(done)
        };
        let parts: Result<Vec<_>, Stop> = std::thread::scope(|scope| {
            let helpers =
                Vec::from_iter((1..threads.min(positions.len())).map(|_| scope.spawn(work)));
            let others = helpers.into_iter().map(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(work()).chain(others).collect()
        });
        let mut all = Vec::from_iter(parts?.into_iter().flatten());
        all.sort_by_key(|(position, _)| *position);
        Ok(all.into_iter().map(|(_, cluster)| cluster).collect())
    }
}
