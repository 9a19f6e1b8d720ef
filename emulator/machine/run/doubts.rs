//! Decides whether a launch's doubtful reads matter, by running it again with other values in their place.
//!
//! A read is doubtful if its value is undefined, or if it races with a write from its own block. Triton
//! makes the second kind: if a tile has fewer elements than the block has threads, the spare threads
//! load copies and drop them, while the owners may already be storing their results in place.

use super::launch::Prepared;
use super::{Device, Findings, Stop};
use crate::job::{Fault, Filler};
use crate::lanes::Mask;
use crate::undefined;

/// Reads of global memory that race with a write, by some lanes of one warp at one instruction.
pub struct RacyRead {
    pub site: u32,
    pub warp: usize,
    pub lanes: Mask,
    pub fault: Fault,
}

/// The reads that are left out of the check for races, in every block.
#[derive(Default)]
pub struct RacyReads {
    reads: Vec<RacyRead>,
    /// If set, the reads at this site get these bits in place of those in memory.
    replaced: Option<(u32, u16)>,
}

impl RacyReads {
    #[inline]
    pub fn lanes(&self, site: u32, warp: usize) -> Mask {
        let matching = self.reads.iter().filter(|read| (read.site, read.warp) == (site, warp));
        matching.fold(0, |lanes, read| lanes | read.lanes)
    }

    pub fn pattern(&self, site: u32) -> Option<u16> {
        self.replaced.filter(|replaced| replaced.0 == site).map(|replaced| replaced.1)
    }
}

impl Device {
    /// Runs a launch, and fails if a doubtful read changes what it writes.
    pub(super) fn run_with_doubts(&mut self, launch: &Prepared<'_>) -> Result<Findings, Fault> {
        self.racy_reads = RacyReads::default();
        let findings = loop {
            match self.run(launch) {
                Err(Stop::RacyRead(read)) => self.racy_reads.reads.push(*read),
                result => break result.map_err(Stop::into_fault)?,
            }
        };
        if findings.undefined.is_empty() && self.racy_reads.reads.is_empty() {
            return Ok(findings);
        }
        let (filler, changes) = (self.filler, self.memory.digest_of_changes());
        let differs = |this: &mut Self| {
            this.run(launch).is_err() || this.memory.digest_of_changes() != changes
        };
        let checked = undefined::check(&findings.undefined, |other| {
            self.filler = other;
            differs(self)
        });
        self.filler = filler;
        checked?;
        self.check_racy_reads(findings.depends_on_order, differs)?;
        self.run(launch).map_err(Stop::into_fault)
    }

    fn check_racy_reads(
        &mut self,
        depends_on_order: bool,
        differs: impl Fn(&mut Self) -> bool,
    ) -> Result<(), Fault> {
        let mut firsts = Vec::from_iter(
            self.racy_reads.reads.iter().map(|read| (read.site, read.fault.clone())),
        );
        firsts.sort_by_key(|(site, _)| *site);
        firsts.dedup_by_key(|(site, _)| *site);
        for (site, fault) in &firsts {
            let matters =
                [Filler::NAN.pattern].into_iter().chain(undefined::OTHER_PATTERNS).any(|pattern| {
                    self.racy_reads.replaced = Some((*site, pattern));
                    differs(self)
                });
            self.racy_reads.replaced = None;
            if matters {
                return Err(fault.clone());
            }
        }
        // A thread may react to just one value, which the other order gives it.
        let Some((_, fault)) = firsts.into_iter().next().filter(|_| !depends_on_order) else {
            return Ok(());
        };
        self.settings.is_reversed ^= true;
        let matters = differs(self);
        self.settings.is_reversed ^= true;
        if matters { Err(fault) } else { Ok(()) }
    }
}
