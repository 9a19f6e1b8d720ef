//! What an instruction can see and change while it executes.

use super::doubts::RacyRead;
use super::{Block, Cluster, Grid, Warp};
use crate::job::{Fault, Filler, UndefinedValue};
use crate::memory::Allocation;

pub struct Context<'a, 'b> {
    pub grid: &'a Grid<'a>,
    pub cluster: &'b mut Cluster,
    pub warp: &'b mut Warp<'a>,
    /// The position of the executing step in the kernel.
    pub site: u32,
}

/// Why an instruction did not complete.
pub enum Stop {
    Fault(Box<Fault>),
    /// A race that is a fault only if the value that was read matters.
    RacyRead(Box<RacyRead>),
    /// A deadlock or a timeout. Unlike a fault, it is not found again on a single thread.
    Hang(Box<Fault>),
    /// The instruction has done nothing, and runs again when its cluster has the turn.
    NeedsTurn,
    /// The launch has to start again, with a history for the buffer at this address.
    NeedsHistory(u64),
}

impl Stop {
    pub(super) fn into_fault(self) -> Fault {
        match self {
            Self::Fault(fault) | Self::Hang(fault) => *fault,
            Self::RacyRead(read) => read.fault,
            Self::NeedsTurn | Self::NeedsHistory(_) => {
                unreachable!("a run deals with these itself")
            }
        }
    }
}

impl Context<'_, '_> {
    #[inline]
    pub fn block(&self) -> &Block {
        &self.cluster.blocks[self.warp.rank]
    }

    #[inline]
    pub fn block_number(&self) -> u32 {
        self.cluster.first_block + self.warp.rank as u32
    }

    /// A misuse of memory or of a barrier by one lane.
    #[cold]
    pub fn memory_fault(&self, lane: usize, text: &str) -> Stop {
        Stop::Fault(Fault::memory(self.locate(lane, text)).into())
    }

    /// Any other failure in one lane.
    #[cold]
    pub fn error(&self, lane: usize, text: &str) -> Stop {
        Stop::Fault(Fault::error(self.locate(lane, text)).into())
    }

    /// The bits that the executing instruction gives in place of an undefined value.
    #[inline]
    pub fn filler(&self) -> u16 {
        match self.grid.filler.only_line {
            Some(line) if line != self.line() => Filler::NAN.pattern,
            _ => self.grid.filler.pattern,
        }
    }

    fn line(&self) -> u32 {
        self.grid.kernel.sites[self.site as usize].line
    }

    /// Records that the executing instruction has given one lane an undefined value.
    pub fn note_undefined(&mut self, lane: usize, describe: impl FnOnce(&Self) -> String) {
        let line = self.line();
        if self.cluster.findings.undefined.iter().all(|known| known.line != line) {
            let description = self.locate(lane, &describe(self));
            self.cluster.findings.undefined.push(UndefinedValue { line, description });
        }
    }

    pub fn note_read_after_write(&mut self, lane: usize, buffer: &Allocation, address: u64) {
        if self.cluster.findings.read_after_write.is_none() {
            let text =
                format!("{} was read after it had been overwritten", buffer.describe(address));
            self.cluster.findings.read_after_write = Some(self.locate(lane, &text));
        }
    }
}
