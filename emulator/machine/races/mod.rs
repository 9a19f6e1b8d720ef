//! Finds data races by the happens-before relation of PTX's memory model.
//!
//! Every access is stamped with the *agent* that made it and with its cluster's logical time, which
//! advances at each synchronisation. A [`Fact`] says that an agent's accesses up to some time have
//! happened before. Barriers and fences pass facts from thread to thread (`knowledge`), and each
//! page of memory remembers its latest accesses (`history`). Two accesses race if one of them
//! changes the memory, and the later thread has no fact that covers the earlier access.

mod history;
mod knowledge;
mod published;
#[cfg(test)]
mod tests;
mod transfer;

pub use history::{Conflict, History, PAGE};
pub use knowledge::{Fact, Knowledge};
use published::Published;
pub use transfer::Signals;

use crate::lanes::{ALL, Mask};

/// Who makes an access: the threads of a warp, or hardware that works for them asynchronously.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Agent(u16);

/// The kinds of asynchronous operations that a thread waits for in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// `cp.async`
    Copy = 1,
    /// `cp.async.bulk` to global memory
    BulkCopy,
    /// `wgmma`
    Matrix,
}

impl Agent {
    /// The most warps in a block.
    const WARPS: u16 = 32;
    const FIRST_MBARRIER: u16 = 4 * Self::WARPS;

    /// In a fact, this stands for the threads of every warp of the block.
    const EVERY_WARP: Self = Self(u16::MAX);

    pub fn threads(warp: usize) -> Self {
        Self(warp as u16)
    }

    pub fn engine(engine: Engine, warp: usize) -> Self {
        Self(engine as u16 * Self::WARPS + warp as u16)
    }

    /// The copies that signal the `mbarrier` at this offset in shared memory.
    pub fn mbarrier(offset: u32) -> Self {
        Self(Self::FIRST_MBARRIER + (offset / 8) as u16)
    }

    pub fn is_thread(self) -> bool {
        self.0 < Self::WARPS
    }

    /// The warp that the agent is, or works for.
    pub fn warp(self) -> Option<usize> {
        (self.0 < Self::FIRST_MBARRIER).then_some((self.0 % Self::WARPS).into())
    }
}

/// The threads that an atomic operation or a fence synchronises with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
}

/// Which other accesses an access may be concurrent with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strength {
    /// None that write.
    #[default]
    Plain,
    /// A volatile load whose value decides no branch. It fetches data, and does not poll a flag. So
    /// the volatile store of that data has to be ordered before it, although PTX does not call
    /// this a race.
    VolatileData,
    Volatile,
    Atomic(Scope),
}

/// A record of one thread's access.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// The block's number. The blocks of a cluster have consecutive numbers.
    pub block: u32,
    /// The logical time, which starts at 1. It is 0 in a record of no access.
    pub time: u32,
    /// The position of the instruction in the kernel.
    pub site: u32,
    pub agent: Agent,
    pub lane: u8,
    pub strength: Strength,
}

/// What has happened before the present in a whole block, or in one warp.
#[derive(Default)]
pub struct Order {
    /// The time at which all of its threads last met. This covers nearly every access, so that
    /// `known` is seldom searched.
    pub met: u32,
    pub known: Knowledge,
}

/// A warp at the moment of an access, which can tell what has happened before.
pub struct Observer<'a> {
    /// The record of the access that is being made, apart from its lane.
    pub access: Access,
    /// The warp's block and threads. For an asynchronous copy, they differ from those in `access`.
    pub block: u32,
    pub threads: Agent,
    pub cluster_size: u32,
    pub block_order: &'a Order,
    pub warp_order: &'a Order,
}

impl Observer<'_> {
    /// Those of the `lanes` that made the `earlier` access which are not ordered before `lane`.
    #[inline(always)]
    fn unordered(&self, earlier: &Access, mut lanes: Mask, lane: usize) -> Mask {
        if earlier.block == self.block && earlier.agent.is_thread() {
            if earlier.time <= self.block_order.met {
                return 0;
            } else if earlier.agent == self.threads {
                lanes &= if earlier.time <= self.warp_order.met { 0 } else { !(1 << lane) };
            }
        }
        if lanes == 0 { 0 } else { self.unknown(earlier, lanes, lane) }
    }

    /// True if the block's last barrier has ordered an access before all of its threads.
    fn is_before_barrier(&self, earlier: &Access) -> bool {
        earlier.block == self.block
            && earlier.agent.is_thread()
            && earlier.time <= self.block_order.met
    }

    #[inline(never)]
    fn unknown(&self, earlier: &Access, lanes: Mask, lane: usize) -> Mask {
        match lanes & !self.block_order.known.covered(earlier, ALL) {
            0 => 0,
            lanes => lanes & !self.warp_order.known.covered(earlier, 1 << lane),
        }
    }

    /// True if this access and the `earlier` one are both atomic for each other's threads.
    fn may_be_concurrent(&self, earlier: &Access) -> bool {
        let cluster = |block| block / self.cluster_size;
        let reaches = |strength| match strength {
            Strength::Plain => false,
            Strength::Atomic(Scope::Block) => earlier.block == self.block,
            Strength::Atomic(Scope::Cluster) => cluster(earlier.block) == cluster(self.block),
            _ => true,
        };
        match (earlier.strength, self.access.strength) {
            (Strength::Volatile, Strength::VolatileData)
            | (Strength::VolatileData, Strength::Volatile) => false,
            (a, b) => reaches(a) && reaches(b),
        }
    }
}
