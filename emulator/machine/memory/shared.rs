//! The shared memory of one block.
//!
//! Loads from shared memory are the commonest access, so two things keep them short. Each byte has
//! a state, which says whether reading it needs any check at all. And reads are only logged: they
//! enter the history if a write to the same bytes comes before the next barrier.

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
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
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
        into.gather(&self.bytes, part);
        let is_own = by.block == self.block;
        let mut unwritten = 0;
        if part.union(&self.states) != 0 || !is_own {
            unwritten = self.check_reads(part, by)?;
            for lane in lanes::each(unwritten) {
                into.fill(lane, filler, |at| {
                    at < part.size && self.states[part.offset(lane) + at] == UNWRITTEN
                });
            }
        }
        if !is_own || !by.access.agent.is_thread() {
            self.note_reads(by.access, part, by.block_order.met);
            return Ok(unwritten);
        }
        if self.log.len() == MAX_LOGGED {
            self.flush_log(by.block_order.met);
        }
        self.is_logged[part.chunks(CHUNK)].fill(true);
        self.log.push((by.access, *part));
        Ok(unwritten)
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
        if self.is_logged[part.chunks(CHUNK)].contains(&true) {
            self.flush_log(met);
        }
        let is_outside = by.block != self.block
            || !by.access.agent.is_thread()
            || by.access.strength != Strength::Plain;
        let mut has_changed = false;
        for lane in lanes::each(part.lanes) {
            let (offset, bytes) = (part.offset(lane), part.bytes(lane));
            let state = self.state(bytes.clone());
            if state & OUT_OF_BOUNDS != 0 {
                return Err((lane, Violation::OutOfBounds));
            }
            let changed = values.differences(lane, &self.bytes[bytes.clone()]);
            let is_unchanged = |cell: Range<usize>| {
                let at = cell.start - offset % PAGE;
                changed.none_in(at, cell.len()) && self.states[offset + at] != UNWRITTEN
            };
            let page = &mut self.pages[offset / PAGE];
            let checked =
                page.history.write(in_page(offset, part.size), by, part.thread(lane), is_unchanged);
            checked.map_err(race(lane, offset))?;
            if changed.any() || state & UNWRITTEN != 0 {
                (has_changed, page.has_fresh_bytes) = (true, true);
                page.has_outside_writes |= is_outside;
                values.copy_to(lane, &mut self.bytes[bytes.clone()]);
                Payload::repeat(FRESH, &mut self.states[bytes]);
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

fn in_page(offset: usize, size: usize) -> Range<usize> {
    offset % PAGE..offset % PAGE + size
}
