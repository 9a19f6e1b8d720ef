//! The emulated device, and the checks that a launch has to pass before it starts.

use super::doubts::RacyReads;
use super::{Card, Findings, Grid, Stop};
use crate::job::{Buffer, Fault, Filler, Role, Settings};
use crate::link::{Kernel, LoadedModule};
use crate::memory::{GlobalMemory, PARAMETERS};

pub struct Device {
    pub card: Card,
    pub settings: Settings,
    pub filler: Filler,
    pub memory: GlobalMemory,
    /// What the launches so far have noticed.
    pub findings: Findings,
    /// True if each launch is judged alone, by whether its doubtful reads change what it writes. In a
    /// job, the client checks that undefined values do not change the results, and every race is a fault.
    pub checks_each_launch: bool,
    pub racy_reads: RacyReads,
}

/// The sizes of a launch.
#[derive(Clone, Copy)]
pub struct Dimensions {
    pub grid: [usize; 3],
    pub block: [usize; 3],
    /// The number of blocks in a cluster, if the launch gives one.
    pub cluster: Option<[usize; 3]>,
    /// The size of dynamic shared memory.
    pub shared_bytes: usize,
}

pub struct KernelLaunch<'a> {
    pub module: &'a LoadedModule,
    pub kernel: &'a Kernel,
    /// The kernel's name in reports.
    pub name: &'a str,
    pub dimensions: Dimensions,
    pub arguments: &'a [Vec<u8>],
    /// True if the blocks may wait for each other at a barrier for the whole grid.
    pub is_cooperative: bool,
}

/// A launch that has passed its checks.
pub(super) struct Prepared<'a> {
    launch: KernelLaunch<'a>,
    arguments: Vec<u8>,
    workspace: u64,
}

impl Device {
    pub fn new(settings: Settings, filler: Filler) -> Result<Self, Fault> {
        let card = Card::new(&settings)?;
        Ok(Self {
            card,
            settings,
            filler,
            memory: GlobalMemory::default(),
            findings: Findings::default(),
            checks_each_launch: false,
            racy_reads: RacyReads::default(),
        })
    }

    pub fn launch(&mut self, mut launch: KernelLaunch<'_>) -> Result<(), Fault> {
        let function = &launch.module.ptx.functions[launch.kernel.entry().function];
        launch.dimensions.cluster = launch.dimensions.cluster.or(function.required_cluster);
        if let Some(cluster) = launch.dimensions.cluster.filter(|_| function.counts_clusters) {
            launch.dimensions.grid =
                [0, 1, 2].map(|axis| launch.dimensions.grid[axis].saturating_mul(cluster[axis]));
        }
        let refused =
            |reason| Fault::error(format!("a device refuses to launch `{}` {reason}", launch.name));
        launch.check(&self.card).map_err(refused)?;
        let buffer =
            |name, contents, role| Buffer { name, contents, element_bytes: 1, start: 0, role };
        let arguments = launch.packed_arguments()?;
        self.memory.insert(
            PARAMETERS.address(0),
            buffer("the kernel's arguments".into(), arguments.clone(), Role::Input),
        )?;
        // Cooperative groups expect the size of this workspace, and then the counter of the barrier.
        let workspace =
            buffer("the grid's barrier".into(), vec![8, 0, 0, 0, 0, 0, 0, 0], Role::Scratch);
        let workspace =
            launch.is_cooperative.then(|| self.memory.allocate(workspace)).transpose()?;

        let prepared = Prepared { launch, arguments, workspace: workspace.unwrap_or(0) };
        let findings = match self.checks_each_launch {
            true => self.run_with_doubts(&prepared),
            false => self.run(&prepared).map_err(Stop::into_fault),
        };
        self.memory.end_launch(findings.is_err());
        workspace.and_then(|address| self.memory.remove(address));
        self.findings.append(findings?);
        Ok(())
    }

    /// Takes back any earlier run of the launch, and runs it. Its history stays until `end_launch`.
    pub(super) fn run(
        &mut self,
        Prepared { launch, arguments, workspace }: &Prepared<'_>,
    ) -> Result<Findings, Stop> {
        let (mut written, mut threads, mut first_fault) = (vec![], self.settings.threads, None);
        loop {
            self.memory.end_launch(true);
            let buffers = written.iter().filter_map(|&address| self.memory.nearest(address));
            buffers.for_each(|buffer| _ = buffer.settle_history(true));
            match Grid::new(self, launch, arguments, *workspace).run(threads) {
                Ok(findings) => return first_fault.map_or(Ok(findings), Err),
                Err(Stop::NeedsHistory(address)) => written.push(address),
                // Which fault is met first depends on the host's threads, unless there is only one.
                Err(fault @ (Stop::Fault(_) | Stop::RacyRead(_))) if threads > 1 => {
                    (threads, first_fault) = (1, Some(fault))
                }
                Err(stop) => return Err(stop),
            }
        }
    }
}

impl KernelLaunch<'_> {
    pub fn threads(&self) -> usize {
        self.dimensions.block.iter().product()
    }

    /// The most blocks of this launch that the card runs at a time.
    pub fn resident_blocks(&self, card: &Card) -> usize {
        let shared_bytes = self.kernel.shared.static_bytes + self.dimensions.shared_bytes;
        card.multiprocessors * card.occupancy(self.threads(), shared_bytes)
    }

    /// True if all blocks fit on the card at once, as a cooperative launch needs.
    pub fn can_cooperate(&self, card: &Card) -> bool {
        let Dimensions { grid, block, shared_bytes, .. } = self.dimensions;
        let count = |sizes: [usize; 3]| sizes.into_iter().fold(1, usize::saturating_mul);
        count(block) <= Card::MAX_THREADS
            && shared_bytes <= card.shared_bytes
            && count(grid) <= self.resident_blocks(card)
    }

    /// If a device would refuse the launch, returns the reason as a phrase that follows its name.
    fn check(&self, card: &Card) -> Result<(), String> {
        let Dimensions { grid, block, cluster, shared_bytes } = self.dimensions;
        let (ptx, static_bytes) = (&self.module.ptx, self.kernel.shared.static_bytes);
        let function = &ptx.functions[self.kernel.entry().function];
        for (what, sizes, limits) in
            [("grid", grid, Card::MAX_GRID), ("block", block, Card::MAX_BLOCK)]
        {
            if !sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size)) {
                return Err(format!(
                    "with a {what} of {sizes:?}: each size must be from 1 to {limits:?}"
                ));
            }
        }
        let (threads, blocks) = (self.threads(), grid.iter().product::<usize>());
        let is_tiled = |cluster: [usize; 3]| {
            (0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis]))
                && cluster.iter().product::<usize>()
                    <= if card.architecture >= 90 { Card::MAX_CLUSTER } else { 1 }
        };
        Err(if ptx.target > card.architecture {
            format!("on sm_{}, since its PTX is for sm_{}", card.architecture, ptx.target)
        } else if threads > Card::MAX_THREADS {
            format!("with {threads} threads in a block: the limit is {}", Card::MAX_THREADS)
        } else if let Some(most) = function.max_threads.filter(|&most| threads > most) {
            format!("with {threads} threads in a block: its `__launch_bounds__` allow {most}")
        } else if let Some(required) = function.required_block.filter(|&required| required != block)
        {
            format!("with a block of {block:?}: it requires {required:?}")
        } else if static_bytes.saturating_add(shared_bytes) > card.shared_bytes {
            let limit = card.shared_bytes;
            format!(
                "with {static_bytes} bytes of static and {shared_bytes} of dynamic shared memory: \
                 the limit is {limit}"
            )
        } else if let Some(cluster) = cluster.filter(|&cluster| !is_tiled(cluster)) {
            format!(
                "with clusters of {cluster:?} in a grid of {grid:?} on sm_{}",
                card.architecture
            )
        } else if function.required_cluster.is_some_and(|required| Some(required) != cluster) {
            "with other clusters than its `__cluster_dims__`".into()
        } else if self.is_cooperative && !self.can_cooperate(card) {
            format!(
                "cooperatively with {blocks} blocks: only {} fit on the card",
                self.resident_blocks(card)
            )
        } else if u32::try_from(blocks).is_err() {
            format!("with {blocks} blocks: the emulator's limit is 2^32")
        } else {
            return Ok(());
        })
    }

    fn packed_arguments(&self) -> Result<Vec<u8>, Fault> {
        let (name, parameters) = (self.name, &self.kernel.parameters);
        let (wanted, given) = (parameters.len(), self.arguments.len());
        if wanted != given {
            return Err(Fault::error(format!(
                "`{name}` has {wanted} parameters, but the launch gives {given} arguments"
            )));
        }
        let mut packed = vec![];
        for (at, (bytes, argument)) in parameters.iter().zip(self.arguments).enumerate() {
            let (wanted, given) = (bytes.len(), argument.len());
            if wanted != given {
                return Err(Fault::error(format!(
                    "parameter {at} of `{name}` has {wanted} bytes, but its argument has {given}"
                )));
            }
            packed.resize(bytes.start, 0);
            packed.extend(argument);
        }
        Ok(packed)
    }
}
