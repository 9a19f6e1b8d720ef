//! The wording of faults: which thread, at which source line, reached which element.

use super::cluster::Resident;
use super::doubts::RacyRead;
use super::grid::unravel;
use super::warp::{Path, PathState};
use super::{Context, Grid, Stop, Warp};
use crate::isa::Action;
use crate::job::Fault;
use crate::lanes::{self, WARP};
use crate::memory::{GlobalMemory, LOCAL, SHARED};
use crate::ptx::Position;
use crate::races::{Access, Conflict, Strength};
use std::path::Path as FilePath;

/// A longer chain of calls is shortened in its middle.
const MAX_CALLS: usize = 5;

/// The most places that the report of a deadlock lists.
const MAX_WAITS: usize = 12;

fn triple([x, y, z]: [usize; 3]) -> String {
    format!("({x}, {y}, {z})")
}

/// A source file's path from the working folder if it is there, and otherwise its name.
fn short(path: &FilePath) -> &FilePath {
    let relative = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    relative.filter(|_| path.exists()).or(path.file_name().map(FilePath::new)).unwrap_or(path)
}

impl Grid<'_> {
    /// The source positions of a step, from the innermost inlined function.
    fn positions(&self, site: u32) -> impl Iterator<Item = Position> {
        let locations = &self.kernel.locations;
        let chain = std::iter::successors(self.kernel.sites[site as usize].location, |&at| {
            locations[at].caller
        });
        chain.map(|at| locations[at].position)
    }

    /// True if two steps are known to come from different places in the source. A compiler may
    /// make several steps of one place.
    pub(super) fn are_apart(&self, a: u32, b: u32) -> bool {
        a != b && self.positions(a).ne(self.positions(b))
    }

    /// Says where a step is, as in "a.cuh:3, called from b.cu:9". `calls` are the
    /// positions of the calls that led there and were not inlined.
    fn describe_site(&self, site: u32, calls: impl Iterator<Item = u32>) -> String {
        let path = |position: &Position| {
            FilePath::new(self.launch.module.ptx.files.get(&position.file).map_or("", |path| path))
        };
        let all = std::iter::once(site).chain(calls).flat_map(|site| self.positions(site));
        // CUDA's own wrappers, such as `__syncwarp`, say nothing that the caller's line does not.
        let is_wrapper =
            |position: &Position| path(position).with_file_name("cuda_runtime.h").exists();
        let shown = all.skip_while(is_wrapper).filter(|position| position.line != 0);
        let mut lines = Vec::from_iter(
            shown.map(|position| format!("{}:{}", short(path(&position)).display(), position.line)),
        );
        if lines.len() > MAX_CALLS {
            lines.splice(2..lines.len() - 2, ["...".into()]);
        }
        match lines.is_empty() {
            true => format!("line {} of the PTX", self.kernel.sites[site as usize].line),
            false => lines.join(", called from "),
        }
    }

    fn describe_thread(&self, block: u32, warp: usize, lane: usize) -> String {
        let thread = unravel(warp * WARP + lane, self.launch.dimensions.block);
        format!("thread {} of block {}", triple(thread), triple(self.block_index(block)))
    }

    pub(super) fn describe_wait(&self, (warp, site): (usize, u32)) -> String {
        format!("warp {warp} waits at {}", self.describe_site(site, std::iter::empty()))
    }

    fn describe_access(&self, access: &Access, is_write: bool) -> String {
        let kind = match access.strength {
            _ if !access.agent.is_thread() => "an asynchronous",
            Strength::Plain => "a",
            Strength::Volatile | Strength::VolatileData => "a volatile",
            Strength::Atomic(_) => "an atomic",
        };
        let who = match access.agent.warp() {
            Some(warp) => {
                format!("by {}", self.describe_thread(access.block, warp, access.lane.into()))
            }
            None => format!(
                "that signals an `mbarrier` of block {}",
                triple(self.block_index(access.block))
            ),
        };
        let verb = if is_write { "write" } else { "read" };
        format!("{kind} {verb} {who}, at {}", self.describe_site(access.site, std::iter::empty()))
    }

    pub(super) fn describe_deadlock(&self, waiting: &[Box<Resident<'_>>]) -> String {
        let others = match waiting.len() {
            1 => String::new(),
            count => format!("\n{} more blocks wait too", (count - 1) * self.cluster_size as usize),
        };
        format!(
            "a deadlock in `{}`:\n{}{others}",
            self.launch.name,
            self.describe_warps(&waiting[0])
        )
    }

    pub(super) fn hang(&self, resident: &Resident<'_>) -> Fault {
        let (name, seconds) = (self.launch.name, self.settings.timeout_ms as f64 / 1e3);
        Fault::error(format!(
            "the kernel hangs: a block of `{name}` has not ended within {seconds} s:\n{}",
            self.describe_warps(resident)
        ))
    }

    /// Lists where the warps of a cluster are, with one line for all that are at the same place.
    fn describe_warps(&self, resident: &Resident<'_>) -> String {
        let mut places: Vec<(usize, String, Vec<String>)> = vec![];
        for warp in &resident.warps {
            let barrier = warp.barrier.iter().map(|wait| {
                format!("at the barrier at {}", self.describe_site(wait.site, std::iter::empty()))
            });
            let paths = warp
                .paths
                .iter()
                .filter(|_| warp.barrier.is_none())
                .map(|path| self.describe_path(warp, path));
            for place in barrier.chain(paths) {
                match places
                    .iter_mut()
                    .find(|(rank, known, _)| *rank == warp.rank && *known == place)
                {
                    Some((.., warps)) => warps.push(warp.index.to_string()),
                    None => places.push((warp.rank, place, vec![warp.index.to_string()])),
                }
            }
        }
        let line = |(rank, place, warps): &(usize, String, Vec<String>)| {
            let (noun, block) = (
                if warps.len() == 1 { "warp" } else { "warps" },
                resident.cluster.blocks[*rank].index,
            );
            format!("{noun} {} of block {}: {place}", warps.join(", "), triple(block))
        };
        Vec::from_iter(places.iter().take(MAX_WAITS).map(line)).join("\n")
    }

    fn describe_path(&self, warp: &Warp<'_>, path: &Path) -> String {
        let lane = lanes::first(path.lanes);
        let place = self.describe_site(path.site, warp.call_sites(lane));
        let who = if path.lanes == warp.alive {
            String::new()
        } else {
            format!("lanes {:#x} ", path.lanes)
        };
        match (&self.kernel.steps[path.site as usize].action, path.state) {
            (Action::Collective(collective), PathState::Gathering) => {
                let members = warp.registers.get(collective.members, lane);
                format!("{who}at {place}, which not all lanes of the mask {members:#x} reach")
            }
            _ => format!("{who}in the loop at {place}"),
        }
    }
}

impl Context<'_, '_> {
    /// Adds the thread and the source line to the description of an event.
    pub(super) fn locate(&self, lane: usize, text: &str) -> String {
        let thread = self.grid.describe_thread(self.block_number(), self.warp.index, lane);
        let place = self.grid.describe_site(self.site, self.warp.call_sites(lane));
        format!("{text}, in {thread} of `{}`, at {place}", self.grid.launch.name)
    }

    pub fn race(&self, address: u64, conflict: &Conflict, later: &Access, is_write: bool) -> Stop {
        let earlier = &conflict.earlier;
        let cause = match (earlier.agent.is_thread(), earlier.block == self.block_number()) {
            (false, _) => "a missing wait",
            (true, true) => "a missing barrier",
            (true, false) => "a missing fence",
        };
        let message = format!(
            "a race, such as {cause}, on {} in `{}`\n{}\nis not ordered before {}",
            self.describe_address(address),
            self.grid.launch.name,
            self.grid.describe_access(earlier, conflict.was_write),
            self.grid.describe_access(later, is_write),
        );
        let (fault, read, write) = match is_write {
            true => (Fault::memory(message), earlier, later),
            false => (Fault::memory(message), later, earlier),
        };
        let is_plain_read = is_write != conflict.was_write
            && read.agent.is_thread()
            && read.strength == Strength::Plain;
        let is_doubtful =
            is_plain_read && read.block == write.block && SHARED.offset(address).is_none();
        let Some(warp) = read.agent.warp().filter(|_| is_doubtful) else {
            return Stop::Fault(fault.into());
        };
        // Spare threads come in whole warps, except in the warp of the thread that writes.
        let lanes = if read.agent == write.agent { 1 << read.lane } else { lanes::ALL };
        match self.grid.racy_reads.lanes(read.site, warp) & lanes == lanes {
            true => Stop::Fault(fault.into()),
            false => {
                let flag = (write.strength != Strength::Plain).then_some(address);
                Stop::RacyRead(RacyRead { site: read.site, warp, lanes, flag, fault }.into())
            }
        }
    }

    pub fn missing_proxy_fence(&self, lane: usize, address: u64, write: &Access) -> Stop {
        let read =
            format!("an asynchronous read of {} that may be stale", self.describe_address(address));
        let write = self.grid.describe_access(write, true);
        let message =
            format!("{}\nno `fence.proxy.async` follows {write}", self.locate(lane, &read));
        Stop::Fault(Fault::memory(message).into())
    }

    pub(super) fn early_exit(&self, visitor: &Access) -> Stop {
        let who = self.grid.describe_thread(
            visitor.block,
            visitor.agent.warp().unwrap_or(0),
            visitor.lane.into(),
        );
        let message = format!(
            "block {} of `{}` may exit before its shared memory is accessed by {who}, at {}",
            triple(self.block().index),
            self.grid.launch.name,
            self.grid.describe_site(visitor.site, std::iter::empty())
        );
        Stop::Fault(Fault::memory(message).into())
    }

    /// Names the byte or the element at a generic address.
    pub fn describe_address(&self, address: u64) -> String {
        if let Some((name, offset, _)) = self.shared_variable(address) {
            format!("byte {offset} of shared `{name}`")
        } else if let Some(offset) = LOCAL.offset(address) {
            let start = self.grid.kernel.entry().variables.first().map_or(0, |bytes| bytes.start);
            format!("byte {} of the thread's local memory", i64::from(offset as i32) - start as i64)
        } else if let Some(buffer) = self.grid.memory.nearest(address) {
            buffer.describe(address)
        } else {
            GlobalMemory::describe_stray(address)
        }
    }

    /// Names the first byte or element out of bounds that an access at this address reaches.
    pub fn describe_overrun(&self, address: u64) -> String {
        match (self.shared_variable(address), self.grid.memory.nearest(address)) {
            (Some((name, offset, length)), _) => {
                let outside = if (0..length).contains(&offset) { length } else { offset };
                format!("byte {outside} of shared `{name}`, which has {length}")
            }
            (_, Some(buffer)) => buffer.describe_overrun(address),
            _ => self.describe_address(address),
        }
    }

    /// The name and the length of the shared variable nearest to an address, and the offset in it.
    pub fn shared_variable(&self, address: u64) -> Option<(&str, i64, i64)> {
        let address = SHARED.offset(address)?;
        let (rank, offset) = self.shared_target(address);
        let offset = if rank < self.cluster.blocks.len() {
            offset.into()
        } else {
            i64::from(address as i32)
        };
        let variables =
            self.grid.kernel.shared.with_dynamic(self.grid.launch.dimensions.shared_bytes);
        let relative =
            variables.map(|(name, bytes)| (name, offset - bytes.start as i64, bytes.len() as i64));
        relative.min_by_key(|(_, offset, length)| (-offset).max(offset - length))
    }
}
