//! Decides whether a launch's doubtful reads matter, by running it again with other values in their place.
//!
//! A read is doubtful if its value is undefined, or if it races with a write from its own block. Triton
//! makes the second kind: if a tile has fewer elements than the block has threads, the spare threads
//! load copies and drop them, while the owners may already be storing their results in place. Or all threads
//! load a flag, and one of them goes on to set it.

use super::launch::Prepared;
use super::{Device, Findings, Stop};
use crate::job::{Fault, Filler};
use crate::lanes::Mask;
use crate::undefined;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

/// Reads of global memory that race with a write, by some lanes of one warp at one instruction.
pub struct RacyRead {
    pub site: u32,
    pub warp: usize,
    pub lanes: Mask,
    /// The address, if the write is atomic.
    pub flag: Option<u64>,
    pub fault: Fault,
}

/// What racy reads get in place of the bits in memory.
#[derive(Clone)]
pub enum Substitute {
    Pattern(u16),
    /// What the buffer at `address` holds after the launch. If `is_initial`, it is what the buffer has
    /// held before, and it is only for reads that come after the write that they race with.
    Contents {
        address: u64,
        bytes: Arc<[u8]>,
        is_initial: bool,
    },
}

/// The contents of buffers after and before a launch, by their addresses.
type Snapshots = BTreeMap<u64, [Substitute; 2]>;

/// The reads that are left out of the check for races, in every block.
#[derive(Default)]
pub struct RacyReads {
    reads: Vec<RacyRead>,
    /// The site whose reads get other bits, if there is one.
    replaced: Option<(u32, Substitute)>,
}

impl RacyReads {
    #[inline]
    pub fn lanes(&self, site: u32, warp: usize) -> Mask {
        let matching = self.reads.iter().filter(|read| (read.site, read.warp) == (site, warp));
        matching.fold(0, |lanes, read| lanes | read.lanes)
    }

    pub fn substitute(&self, site: u32) -> Option<&Substitute> {
        self.replaced.as_ref().filter(|replaced| replaced.0 == site).map(|replaced| &replaced.1)
    }
}

impl Device {
    /// Runs a launch, and fails if a doubtful read changes what it writes.
    pub(super) fn run_with_doubts(&mut self, launch: &Prepared<'_>) -> Result<Findings, Fault> {
        self.racy_reads = RacyReads::default();
        let findings = self.run_past_racy_reads(launch)?;
        if findings.undefined.is_empty() && self.racy_reads.reads.is_empty() {
            return Ok(findings);
        }
        let (filler, changes) = (self.filler, self.memory.digest_of_changes());
        let differs = |this: &mut Self| {
            this.run_past_racy_reads(launch).is_err() || this.memory.digest_of_changes() != changes
        };
        let checked = undefined::check(&findings.undefined, |other| {
            self.filler = other;
            differs(self)
        });
        self.filler = filler;
        checked?;
        self.check_racy_reads(launch, findings.depends_on_order, differs)?;
        self.run(launch).map_err(Stop::into_fault)
    }

    /// Runs a launch again for each racy read that it meets, which is then left out of the check.
    fn run_past_racy_reads(&mut self, launch: &Prepared<'_>) -> Result<Findings, Fault> {
        loop {
            match self.run(launch) {
                Err(Stop::RacyRead(read)) => self.racy_reads.reads.push(*read),
                result => return result.map_err(Stop::into_fault),
            }
        }
    }

    /// The values that the racy reads at a site are tried with. If they race only with atomic writes to one
    /// buffer, they can get just the old value or the new one.
    fn substitutes(
        &mut self,
        launch: &Prepared<'_>,
        site: u32,
        snapshots: &mut Snapshots,
    ) -> Result<Vec<Substitute>, Fault> {
        let reads = self.racy_reads.reads.iter().filter(|read| read.site == site);
        let buffers = reads.map(|read| {
            self.memory.nearest(read.flag?).map(|buffer| (buffer.address, buffer.len()))
        });
        let mut buffers = Vec::from_iter(buffers);
        buffers.dedup();
        let [Some((address, length))] = buffers[..] else {
            let patterns = [Filler::NAN.pattern].into_iter().chain(undefined::OTHER_PATTERNS);
            return Ok(patterns.map(Substitute::Pattern).collect());
        };
        Ok(match snapshots.entry(address) {
            Entry::Occupied(snapshot) => snapshot.get().to_vec(),
            Entry::Vacant(place) => place.insert(self.snapshot(launch, address, length)?).to_vec(),
        })
    }

    /// Runs a launch to learn what a buffer holds after it and before it.
    fn snapshot(
        &mut self,
        launch: &Prepared<'_>,
        address: u64,
        length: usize,
    ) -> Result<[Substitute; 2], Fault> {
        let contents = |this: &mut Self, is_initial| {
            let bytes = Arc::from(&*this.memory.bytes(address, length).map_err(Fault::error)?);
            Ok::<_, Fault>(Substitute::Contents { address, bytes, is_initial })
        };
        self.run(launch).map_err(Stop::into_fault)?;
        let last = contents(self, false)?;
        self.memory.end_launch(true);
        Ok([last, contents(self, true)?])
    }

    fn check_racy_reads(
        &mut self,
        launch: &Prepared<'_>,
        depends_on_order: bool,
        differs: impl Fn(&mut Self) -> bool,
    ) -> Result<(), Fault> {
        // Another value may lead a thread to further racy reads, which are then tried too.
        let (mut tried, mut snapshots) = (vec![], Snapshots::new());
        while let Some(read) = self.racy_reads.reads.iter().find(|read| !tried.contains(&read.site))
        {
            let (site, fault) = (read.site, read.fault.clone());
            tried.push(site);
            let substitutes = self.substitutes(launch, site, &mut snapshots)?;
            let matters = substitutes.into_iter().any(|substitute| {
                self.racy_reads.replaced = Some((site, substitute));
                differs(self)
            });
            self.racy_reads.replaced = None;
            if matters {
                return Err(fault);
            }
        }
        // A thread may react to just one value, which the other order gives it.
        let first = self.racy_reads.reads.first().filter(|_| !depends_on_order);
        let Some(fault) = first.map(|read| read.fault.clone()) else {
            return Ok(());
        };
        self.settings.is_reversed ^= true;
        let matters = differs(self);
        self.settings.is_reversed ^= true;
        if matters { Err(fault) } else { Ok(()) }
    }
}
