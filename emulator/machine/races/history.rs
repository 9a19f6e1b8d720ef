//! The accesses to one page of memory that a later access could race with.

use super::{Access, Observer, Strength};
use crate::lanes::{self, Mask};
use std::ops::Range;

/// The size of a page in bytes.
pub const PAGE: usize = 1024;

/// The page is divided into *cells*, which are as large as its smallest access so far. No access is
/// larger than this many bytes.
const LARGEST_CELL: usize = 16;

/// The most notes of one kind that a cell keeps about other blocks. A race with an older one is
/// missed only if all of these are ordered before the racing access.
const MAX_FOREIGN_NOTES: usize = 4;

/// An earlier access that is not ordered before the present one.
pub struct Conflict {
    pub earlier: Access,
    pub was_write: bool,
    /// The offset in the page of the first byte that both accesses touch.
    pub offset: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum NoteKind {
    Read,
    /// A read of the bits from before the last write. An equal write would have changed them.
    OldRead,
    /// A write that stored the bits that were there already. That is harmless until they change.
    EqualWrite,
    /// A write that an atomic write has replaced. Another atomic access may still race with it.
    ReplacedWrite,
}

/// An access to a cell other than its last write. Each cell has a linked list of them.
#[derive(Clone, Copy)]
struct Note {
    access: Access,
    /// The lanes that made the access. They take the place of `access.lane`.
    lanes: Mask,
    kind: NoteKind,
    next: Option<u32>,
}

pub struct History {
    cell_bytes_log2: u32,
    /// The last write to each cell. It is empty until there is one.
    writes: Vec<Access>,
    /// The position in `notes` of each cell's newest note. It is empty while there are no notes.
    newest: Vec<Option<u32>>,
    notes: Vec<Note>,
    /// The positions in `notes` that are not in use.
    free: Vec<u32>,
}

impl Default for History {
    fn default() -> Self {
        let cell_bytes_log2 = LARGEST_CELL.ilog2();
        Self { cell_bytes_log2, writes: vec![], newest: vec![], notes: vec![], free: vec![] }
    }
}

impl History {
    /// Checks a read of these bytes by one lane. Returns true if the launch has written them.
    #[inline]
    pub fn check_read(
        &self,
        bytes: Range<usize>,
        by: &Observer<'_>,
        lane: usize,
    ) -> Result<bool, Conflict> {
        let mut is_written = false;
        for cell in self.cells(&bytes) {
            let Some(write) = self.writes.get(cell).filter(|write| write.time != 0) else {
                continue;
            };
            is_written = true;
            let conflict = |earlier| Conflict {
                earlier,
                was_write: true,
                offset: self.start(cell).max(bytes.start),
            };
            let is_unordered = by.unordered(write, 1 << write.lane, lane) != 0;
            if is_unordered
                && !by.may_be_concurrent(write)
                && !self.follows_equal_write(cell, by, lane)
            {
                return Err(conflict(*write));
            }
            if write.strength != Strength::Plain {
                let mut replaced =
                    self.notes_of(cell).filter(|note| note.kind == NoteKind::ReplacedWrite);
                if let Some(earlier) = replaced.find_map(|note| note.racing(by, lane)) {
                    return Err(conflict(earlier));
                }
            }
        }
        Ok(is_written)
    }

    /// True if a reader gets the cell's bits from an equal write, whenever the last write happens.
    /// An atomic operation does not count, since what it stores depends on what it finds.
    fn follows_equal_write(&self, cell: usize, by: &Observer<'_>, lane: usize) -> bool {
        let is_store = |note: &&Note| {
            note.kind == NoteKind::EqualWrite
                && !matches!(note.access.strength, Strength::Atomic(_))
        };
        let stores = || self.notes_of(cell).filter(is_store);
        // If the list is full, the reader's own store may have been dropped from it.
        stores().any(|note| by.unordered(&note.access, note.lanes, lane) != note.lanes)
            || stores().filter(|note| note.access.block != by.block).count() >= MAX_FOREIGN_NOTES
    }

    /// The last write to each cell of these bytes. Its time is 0 if there has been none.
    pub fn last_writes(&self, bytes: Range<usize>) -> impl Iterator<Item = &Access> {
        self.writes.get(self.cells(&bytes)).into_iter().flatten()
    }

    /// Records a read. `met` is the time at which the reader's whole block last met.
    pub fn note_read(&mut self, bytes: Range<usize>, access: Access, met: u32) {
        self.fit_cells_to(bytes.len());
        for cell in self.cells(&bytes) {
            self.add_note(cell, Note::new(access, NoteKind::Read), met);
        }
    }

    /// Checks and records one lane's write of `new` over the `old` bytes at `offset`. `is_defined`
    /// tells whether the old byte at a position in the access has ever been written.
    #[inline(always)]
    pub fn write<const N: usize>(
        &mut self,
        offset: usize,
        by: &Observer<'_>,
        lane: usize,
        (old, new): (&[u8; N], &[u8; N]),
        is_defined: impl Fn(usize) -> bool,
    ) -> Result<(), Conflict> {
        self.fit_cells_to(N);
        let (bytes, cell_bytes) = (offset..offset + N, self.start(1));
        let is_unchanged = |at: usize| {
            let is_equal = if cell_bytes == N {
                old == new
            } else {
                old[at..][..cell_bytes] == new[at..][..cell_bytes]
            };
            is_equal && is_defined(at)
        };
        if self.writes.is_empty() {
            self.writes = vec![Access::default(); PAGE >> self.cell_bytes_log2];
        }
        let access = Access { lane: lane as u8, ..by.access };
        for cell in self.cells(&bytes) {
            let (last, has_notes) = (self.writes[cell], self.notes_of(cell).next().is_some());
            let is_unordered = last.time != 0 && by.unordered(&last, 1 << last.lane, lane) != 0;
            if is_unchanged(self.start(cell) - offset) {
                let mut old_reads = self
                    .notes_of(cell)
                    .filter(|note| is_unordered && note.kind == NoteKind::OldRead);
                if let Some(earlier) = old_reads.find_map(|note| note.racing(by, lane)) {
                    return Err(Conflict { earlier, was_write: false, offset: self.start(cell) });
                }
                drop(old_reads);
                self.add_note(cell, Note::new(access, NoteKind::EqualWrite), by.block_order.met);
                continue;
            }
            if has_notes || is_unordered || access.strength != Strength::Plain {
                self.replace(cell, by, lane)?;
            }
            self.writes[cell] = access;
        }
        Ok(())
    }

    /// Checks a write that changes a cell against all earlier accesses to it, and keeps those that a
    /// later access could race with although it does not race with this write.
    fn replace(&mut self, cell: usize, by: &Observer<'_>, lane: usize) -> Result<(), Conflict> {
        let last = self.writes[cell];
        let last = (last.time != 0).then(|| Note::new(last, NoteKind::ReplacedWrite));
        for note in last.iter().chain(self.notes_of(cell)) {
            if let Some(earlier) = note.racing(by, lane) {
                let was_write = !matches!(note.kind, NoteKind::Read | NoteKind::OldRead);
                return Err(Conflict { earlier, was_write, offset: self.start(cell) });
            }
        }
        let still_matters = |note: &Note| {
            by.access.strength != Strength::Plain
                && (note.access.strength != by.access.strength
                    || by.unordered(&note.access, note.lanes, lane) != 0)
        };
        self.retain_notes(cell, |note| {
            let is_recent_read = note.kind == NoteKind::Read && !by.is_before_barrier(&note.access);
            note.kind = match note.kind {
                NoteKind::Read | NoteKind::OldRead => NoteKind::OldRead,
                NoteKind::EqualWrite | NoteKind::ReplacedWrite => NoteKind::ReplacedWrite,
            };
            is_recent_read || still_matters(note)
        });
        if let Some(last) = last.filter(still_matters) {
            self.add_note(cell, last, 0);
        }
        Ok(())
    }

    /// The bytes of each cell that has a write for which `is_known` is false.
    pub fn unknown_writes(
        &self,
        is_known: impl Fn(&Access, Mask) -> bool,
    ) -> impl Iterator<Item = Range<usize>> {
        let is_unknown = move |&cell: &usize| {
            let write = &self.writes[cell];
            let mut replaced =
                self.notes_of(cell).filter(|note| note.kind == NoteKind::ReplacedWrite);
            write.time != 0
                && (!is_known(write, 1 << write.lane)
                    || replaced.any(|note| !is_known(&note.access, note.lanes)))
        };
        (0..self.writes.len()).filter(is_unknown).map(|cell| self.start(cell)..self.start(cell + 1))
    }

    fn start(&self, cell: usize) -> usize {
        cell << self.cell_bytes_log2
    }

    fn cells(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start >> self.cell_bytes_log2..((bytes.end - 1) >> self.cell_bytes_log2) + 1
    }

    #[inline]
    fn fit_cells_to(&mut self, bytes: usize) {
        if bytes < 1 << self.cell_bytes_log2 {
            self.split_cells(bytes.ilog2());
        }
    }

    #[cold]
    fn split_cells(&mut self, cell_bytes_log2: u32) {
        let old = std::mem::replace(self, Self { cell_bytes_log2, ..Self::default() });
        let parts = 1 << (old.cell_bytes_log2 - cell_bytes_log2);
        self.writes =
            old.writes.iter().flat_map(|&write| std::iter::repeat_n(write, parts)).collect();
        for cell in 0..old.newest.len() * parts {
            let notes = Vec::from_iter(old.notes_of(cell / parts));
            notes.into_iter().rev().for_each(|note| self.push_note(cell, *note));
        }
    }

    fn notes_of(&self, cell: usize) -> impl Iterator<Item = &Note> {
        let note = |position: Option<u32>| position.map(|position| &self.notes[position as usize]);
        std::iter::successors(note(self.newest.get(cell).copied().flatten()), move |last| {
            note(last.next)
        })
    }

    /// Adds a note, and drops the older ones that cannot race with anything unless it does too.
    fn add_note(&mut self, cell: usize, mut new: Note, met: u32) {
        let mut foreign = 0;
        self.retain_notes(cell, |old| {
            let (a, b) = (old.access, new.access);
            if old.kind != new.kind || a.strength != b.strength {
                return true;
            } else if a.block != b.block {
                foreign += 1;
                return foreign <= MAX_FOREIGN_NOTES;
            } else if (a.agent, a.time, a.site) == (b.agent, b.time, b.site) {
                new.lanes |= old.lanes;
            }
            if a.agent == b.agent && a.time <= b.time {
                old.lanes &= !new.lanes;
            }
            old.lanes != 0 && !(a.agent.is_thread() && a.time <= met)
        });
        self.push_note(cell, new);
    }

    fn push_note(&mut self, cell: usize, note: Note) {
        if self.newest.is_empty() {
            self.newest = vec![None; PAGE >> self.cell_bytes_log2];
        }
        let position = self.free.pop().unwrap_or(self.notes.len() as u32);
        let note = Note { next: self.newest[cell].replace(position), ..note };
        match self.notes.get_mut(position as usize) {
            Some(unused) => *unused = note,
            None => self.notes.push(note),
        }
    }

    fn retain_notes(&mut self, cell: usize, mut keep: impl FnMut(&mut Note) -> bool) {
        let (mut previous, mut next) = (None, self.newest.get(cell).copied().flatten());
        while let Some(position) = next {
            next = self.notes[position as usize].next;
            if keep(&mut self.notes[position as usize]) {
                previous = Some(position as usize);
                continue;
            }
            *previous.map_or(&mut self.newest[cell], |at| &mut self.notes[at].next) = next;
            self.free.push(position);
        }
    }

    /// Frees the memory of the notes if none is in use.
    pub fn shrink(&mut self) {
        if self.free.len() == self.notes.len() && !self.notes.is_empty() {
            (self.newest, self.notes, self.free) = Default::default();
        }
    }
}

impl Note {
    fn new(access: Access, kind: NoteKind) -> Self {
        Self { access, lanes: 1 << access.lane, kind, next: None }
    }

    /// The access of a lane in this note that races with the observer's `lane`.
    fn racing(&self, by: &Observer<'_>, lane: usize) -> Option<Access> {
        if by.may_be_concurrent(&self.access) {
            return None;
        }
        let lanes = by.unordered(&self.access, self.lanes, lane);
        (lanes != 0).then(|| Access { lane: lanes::first(lanes) as u8, ..self.access })
    }
}
