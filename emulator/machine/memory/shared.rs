//! The shared memory of one block.
//!
//! Loads from shared memory are the commonest access, so two things keep them short. Each byte has
//! a state, which says whether reading it needs any check at all. And reads are only logged: they
//! enter the history if a write to the same bytes comes before the next barrier.

use super::payload::with_size;
use super::{Checked, Part, Payload, Violation, race};
use crate::lanes::{self, Mask};
use crate::races::{Access, History, Observer, Order, PAGE, Strength};
use std::ops::Range;

/// The states of a byte. It is `SETTLED` if its last write is ordered before every thread.
const SETTLED: u8 = 0;
const FRESH: u8 = 1;
const UNWRITTEN: u8 = 2;
const OUT_OF_BOUNDS: u8 = 4;

/// The precision in bytes with which the logged reads are located.
const CHUNK: usize = 128;

/// The longest that the log gets before its reads enter the history.
const MAX_LOGGED: usize = 1 << 14;

pub struct SharedMemory {
    /// The number of the block that owns it.
    block: u32,
    bytes: Vec<u8>,
    states: Vec<u8>,
    pages: Vec<Page>,
    log: Vec<(Access, Part)>,
    /// For each chunk, whether a read in the log may have touched it.
    is_logged: Vec<bool>,
    /// The time of the latest `fence.proxy` in the cluster.
    pub proxy_fence: u32,
}

#[derive(Default)]
struct Page {
    history: History,
    has_fresh_bytes: bool,
    /// True if a fresh byte may have been written asynchronously, or by another block. A barrier
    /// alone does not order such a write.
    has_outside_writes: bool,
}

impl SharedMemory {
    /// Memory in which only these ranges are in bounds.
    pub fn new(block: u32, variables: impl Iterator<Item = Range<usize>> + Clone) -> Self {
        let length =
            variables.clone().map(|range| range.end).max().unwrap_or(0).next_multiple_of(PAGE);
        let mut states = vec![OUT_OF_BOUNDS; length];
        variables.for_each(|range| states[range].fill(UNWRITTEN));
        let pages = (0..length / PAGE).map(|_| Page::default()).collect();
        Self {
            block,
            bytes: vec![0; length],
            states,
            pages,
            log: vec![],
            is_logged: vec![false; length / CHUNK],
            proxy_fence: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The eight bytes at an offset that is in bounds, with no check.
    pub fn peek(&self, offset: u32) -> u64 {
        self.bytes[offset as usize..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// Reads for some lanes. Unwritten bytes read as `filler`. Returns the lanes that read any.
    #[inline]
    pub fn load(
        &mut self,
        part: &Part,
        by: &Observer<'_>,
        filler: u16,
        into: &mut Payload,
    ) -> Checked<Mask> {
        let (span, is_own) = (part.span(), by.block == self.block);
        into.gather(&self.bytes, part);
        let mut unwritten = 0;
        if !is_own || !part.finds_zeros(&self.states) {
            unwritten = self.check_reads(part, by)?;
            for lane in lanes::each(unwritten) {
                into.fill(lane, filler, |at| {
                    at < part.size && self.states[part.offset(lane) + at] == UNWRITTEN
                });
            }
        }
        if !by.access.agent.is_thread() {
            self.check_proxy_fence(part)?;
        }
        if !is_own || !by.access.agent.is_thread() {
            self.note_reads(by.access, part, by.block_order.met);
            return Ok(unwritten);
        }
        self.log_read(part, span, by.access, by.block_order.met);
        Ok(unwritten)
    }

    /// Bulk copies and `wgmma` see a thread's write only after a `fence.proxy.async`. Any thread's
    /// fence counts, since kernels put it on either side of their barrier.
    fn check_proxy_fence(&self, part: &Part) -> Checked<()> {
        for lane in lanes::each(part.lanes) {
            let offset = part.offset(lane);
            let mut writes =
                self.pages[offset / PAGE].history.last_writes(in_page(offset, part.size));
            if let Some(write) =
                writes.find(|write| write.time > self.proxy_fence && write.agent.is_thread())
            {
                return Err((lane, Violation::Unfenced(*write)));
            }
        }
        Ok(())
    }

    /// The quick way to load, for a thread of the block itself. Returns false, and does nothing, if
    /// any byte is not settled or the part is not aligned and in bounds.
    #[inline(always)]
    pub fn load_settled(
        &mut self,
        part: &Part,
        access: Access,
        met: u32,
        into: &mut Payload,
    ) -> bool {
        /// Up to this length, it is quicker to look at all states between the accesses too.
        const SHORT: usize = 256;
        let (span, low_bits) =
            (part.span(), part.offsets.iter().fold(0, |all, offset| all | offset));
        let Some(states) =
            self.states.get(span.clone()).filter(|_| low_bits as usize & (part.size - 1) == 0)
        else {
            return false;
        };
        let is_all_settled =
            span.len() <= SHORT && states.iter().fold(SETTLED, |all, state| all | state) == SETTLED;
        if !is_all_settled && !part.finds_zeros(&self.states) {
            return false;
        }
        if span.len() == part.size {
            into.broadcast(&self.bytes[span.clone()])
        } else {
            into.gather(&self.bytes, part)
        }
        self.log_read(part, span, access, met);
        true
    }

    #[inline(always)]
    fn log_read(&mut self, part: &Part, span: Range<usize>, access: Access, met: u32) {
        if self.log.len() == MAX_LOGGED {
            self.flush_log(met);
        }
        match &mut self.is_logged[chunks(span)] {
            [only] => *only = true,
            several => several.fill(true),
        }
        self.log.push((access, *part));
    }

    /// Checks the reads of some lanes without recording them. Returns those that read unwritten bytes.
    pub fn check_reads(&self, part: &Part, by: &Observer<'_>) -> Checked<Mask> {
        let mut unwritten = 0;
        for lane in lanes::each(part.lanes) {
            let (offset, state) = (part.offset(lane), self.state(part.bytes(lane)));
            if state & OUT_OF_BOUNDS != 0 {
                return Err((lane, Violation::OutOfBounds));
            }
            if state & FRESH != 0 || by.block != self.block {
                let history = &self.pages[offset / PAGE].history;
                history
                    .check_read(in_page(offset, part.size), by, part.thread(lane))
                    .map_err(race(lane, offset))?;
            }
            unwritten |= Mask::from(state & UNWRITTEN != 0) << lane;
        }
        Ok(unwritten)
    }

    /// Writes for some lanes. Returns true if that changed anything. `met` is the time at which the
    /// threads of the block that owns the memory last met.
    pub fn store(
        &mut self,
        part: &Part,
        by: &Observer<'_>,
        met: u32,
        values: &Payload,
    ) -> Checked<bool> {
        if self.is_logged[chunks(part.span())].contains(&true) {
            self.flush_log(met);
        }
        with_size!(part.size, N => self.store_each::<N>(part, by, values))
    }

    fn store_each<const N: usize>(
        &mut self,
        part: &Part,
        by: &Observer<'_>,
        values: &Payload,
    ) -> Checked<bool> {
        let is_outside = by.block != self.block
            || !by.access.agent.is_thread()
            || by.access.strength != Strength::Plain;
        let (bytes, states, mut has_changed) =
            (self.bytes.as_chunks_mut::<N>().0, self.states.as_chunks_mut::<N>().0, false);
        for lane in lanes::each(part.lanes) {
            let (offset, new) = (part.offset(lane), values.first_bytes::<N>(lane));
            let (old, states, page) =
                (&mut bytes[offset / N], &mut states[offset / N], &mut self.pages[offset / PAGE]);
            let state = states.iter().fold(SETTLED, |all, state| all | state);
            if state & OUT_OF_BOUNDS != 0 {
                return Err((lane, Violation::OutOfBounds));
            }
            let checked =
                page.history.write(offset % PAGE, by, part.thread(lane), (old, &new), |at| {
                    states[at] != UNWRITTEN
                });
            checked.map_err(race(lane, offset))?;
            if *old != new || state & UNWRITTEN != 0 {
                (*old, *states, has_changed, page.has_fresh_bytes) = (new, [FRESH; N], true, true);
                page.has_outside_writes |= is_outside;
            }
        }
        Ok(has_changed)
    }

    /// Takes note that all threads of the block have met, with this result. `is_alone` is false if
    /// other blocks can reach this memory.
    pub fn settle(&mut self, order: &Order, is_alone: bool) {
        if !is_alone {
            self.flush_log(0);
        }
        self.log.clear();
        self.is_logged.fill(false);
        let is_known = |access: &Access, lanes: Mask| {
            access.block == self.block && access.agent.is_thread()
                || lanes & !order.known.covered(access, lanes::ALL) == 0
        };
        for (page, states) in self.pages.iter_mut().zip(self.states.chunks_mut(PAGE)) {
            if std::mem::take(&mut page.has_fresh_bytes) {
                states.iter_mut().for_each(|state| *state &= !FRESH);
            }
            if std::mem::take(&mut page.has_outside_writes) {
                for bytes in page.history.unknown_writes(is_known) {
                    states[bytes].fill(FRESH);
                    (page.has_fresh_bytes, page.has_outside_writes) = (true, true);
                }
            }
        }
    }

    /// The union of the states of these bytes.
    #[inline]
    fn state(&self, bytes: Range<usize>) -> u8 {
        match self.states[bytes] {
            [a, b] => a | b,
            [a, b, c, d] => a | b | c | d,
            ref states => states.iter().fold(SETTLED, |all, state| all | state),
        }
    }

    fn flush_log(&mut self, met: u32) {
        let mut log = std::mem::take(&mut self.log);
        log.drain(..).for_each(|(access, part)| self.note_reads(access, &part, met));
        self.log = log;
        self.is_logged.fill(false);
    }

    fn note_reads(&mut self, access: Access, part: &Part, met: u32) {
        for lane in lanes::each(part.lanes) {
            let (offset, access) =
                (part.offset(lane), Access { lane: part.thread(lane) as u8, ..access });
            self.pages[offset / PAGE].history.note_read(in_page(offset, part.size), access, met);
        }
    }
}

fn chunks(bytes: Range<usize>) -> Range<usize> {
    bytes.start / CHUNK..bytes.end.div_ceil(CHUNK)
}

fn in_page(offset: usize, size: usize) -> Range<usize> {
    offset % PAGE..offset % PAGE + size
}
