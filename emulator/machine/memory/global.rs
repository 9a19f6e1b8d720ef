//! Global memory, which the blocks of a launch share between the host's threads.
//!
//! A launch only reads most buffers, and then they need no history. So a buffer is first taken to
//! be read-only if a read comes first. If a write follows, the launch is undone, and starts again
//! with a history for that buffer.

use super::payload::with_size;
use super::{Checked, Part, Payload, Violation, little_endian, race};
use crate::job::{Buffer, Fault, Role};
use crate::lanes;
use crate::races::{Access, History, Observer, PAGE};
use std::cell::UnsafeCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The range of the addresses of buffers. Linux puts a program's own memory above it.
const FIRST_ADDRESS: u64 = 0x1000 << 32;
const LAST_ADDRESS: u64 = 0x5000 << 32;

/// The unused addresses around a buffer. An index of 32 bits cannot reach from one buffer into the
/// next, unless its elements are larger than 8 bytes.
const GAP: u64 = 1 << 35;

/// The values of `Allocation::usage`.
const UNUSED: u8 = 0;
const ONLY_READ: u8 = 1;
const WITH_HISTORY: u8 = 2;

#[derive(Default)]
pub struct GlobalMemory {
    /// In the order of their addresses.
    allocations: Vec<Allocation>,
    /// The latest slot, and the bytes that are used up of the range for narrow gaps. Addresses are
    /// reused as late as possible, so that a use after `cudaFree` is found.
    slot: u64,
    used: u64,
}

pub struct Allocation {
    pub address: u64,
    pub name: String,
    pub role: Role,
    element_bytes: usize,
    /// The offset of the element that reports call element 0.
    start: usize,
    /// The bytes that kernels may write, if the buffer is given to them as views of a part of it.
    view: Option<Range<usize>>,
    bytes: Box<[UnsafeCell<u8>]>,
    /// What the running launch has done with the buffer. It changes at most once, from `UNUSED`.
    usage: AtomicU8,
    pages: Vec<Mutex<Option<Box<Page>>>>,
}

// SAFETY: while `usage` is `WITH_HISTORY`, a page's bytes are accessed only under its lock.
// Otherwise they are only read. `usage` is reset only through `&mut self`.
unsafe impl Sync for Allocation {}

struct Page {
    history: History,
    /// The page's bytes at the start of the launch.
    original: Vec<u8>,
}

impl GlobalMemory {
    /// True for an address that only the device can use.
    pub fn is_device_address(address: u64) -> bool {
        (FIRST_ADDRESS..LAST_ADDRESS).contains(&address)
    }

    /// Names an address that is near no buffer.
    pub fn describe_stray(address: u64) -> String {
        let guess = if Self::is_device_address(address) { " and may have been freed" } else { "" };
        format!("address {address:#x}, which is in no buffer{guess}")
    }

    /// Adds a buffer at a new address, and returns the address of its first byte.
    pub fn allocate(&mut self, buffer: Buffer) -> Result<u64, Fault> {
        // Half of the range is divided into slots with wide gaps. If they are all taken, a buffer
        // gets a narrow gap in the other half.
        const HALF: u64 = (LAST_ADDRESS - FIRST_ADDRESS) / 2;
        const SLOTS: u64 = HALF / (2 * GAP);
        const NARROW_GAP: u64 = 1 << 20;
        let start = |slot: u64| FIRST_ADDRESS + (2 * slot + 1) * GAP;
        let mut slots = (1..=SLOTS).map(|step| (self.slot + step) % SLOTS);
        let address = if let Some(slot) = slots.find(|&slot| self.nearest(start(slot)).is_none()) {
            self.slot = slot;
            start(slot)
        } else {
            let offset = (self.used + NARROW_GAP).next_multiple_of(NARROW_GAP);
            self.used = offset + buffer.contents.len() as u64;
            FIRST_ADDRESS + HALF + offset
        };
        if !Self::is_device_address(address) {
            return Err(Fault::lacking("the emulator has run out of addresses"));
        }
        self.insert(address, buffer).map(|()| address)
    }

    /// The buffer that holds the byte at `address`, and the offset of that byte.
    fn holder(&mut self, address: u64) -> Option<(&mut Allocation, usize)> {
        let buffer = self.position(address).map(|at| &mut self.allocations[at])?;
        let offset = address.wrapping_sub(buffer.address) as usize;
        (offset < buffer.len()).then_some((buffer, offset))
    }

    /// Makes reports give this name to the buffer at `address`, and count its elements from there.
    pub fn name_buffer(&mut self, address: u64, name: String, element_bytes: usize) {
        if let Some((buffer, start)) = self.holder(address) {
            (buffer.name, buffer.start, buffer.element_bytes) = (name, start, element_bytes.max(1));
        }
    }

    /// Says that kernels get a view of `length` bytes from `address`. Until `forget_views`, a write before
    /// the first view or after the last is out of bounds. Reads are not, since kernels also take a view as the
    /// base for their own indices.
    pub fn add_view(&mut self, address: u64, length: usize) {
        if let Some((buffer, start)) = self.holder(address) {
            let end = start.saturating_add(length).min(buffer.len());
            let earlier = buffer.view.take().unwrap_or(start..end);
            buffer.view = Some(earlier.start.min(start)..earlier.end.max(end));
        }
    }

    pub fn forget_views(&mut self) {
        self.allocations.iter_mut().for_each(|buffer| buffer.view = None);
    }

    /// Adds a buffer at its address in the host's memory, so that host code can access it too.
    pub fn share_with_host(&mut self, buffer: Buffer) -> Result<u64, Fault> {
        self.insert(0, buffer)?;
        let mut allocation = self.allocations.remove(0);
        let address = allocation.pointer(0..0).cast::<u8>().expose_provenance() as u64;
        allocation.address = address;
        self.allocations
            .insert(self.allocations.partition_point(|other| other.address < address), allocation);
        Ok(address)
    }

    /// Adds a buffer, in place of any that has this address.
    pub fn insert(&mut self, address: u64, buffer: Buffer) -> Result<(), Fault> {
        let Buffer { name, contents, element_bytes, start, role } = buffer;
        if u32::try_from(contents.len()).is_err() {
            return Err(Fault::lacking(format!(
                "{name} is too large: the emulator's limit is 4 GiB"
            )));
        }
        let page_count = if role.is_read_only() { 0 } else { contents.len().div_ceil(PAGE) };
        let pages = (0..page_count).map(|_| Mutex::default()).collect();
        let (bytes, usage) = (contents.into_iter().map(UnsafeCell::new).collect(), UNUSED.into());
        let element_bytes = element_bytes.max(1);
        self.remove(address);
        let at = self.allocations.partition_point(|other| other.address < address);
        self.allocations.insert(
            at,
            Allocation {
                address,
                name,
                role,
                element_bytes,
                start,
                view: None,
                bytes,
                usage,
                pages,
            },
        );
        Ok(())
    }

    pub fn remove(&mut self, address: u64) -> Option<Vec<u8>> {
        let at = self.allocations.binary_search_by_key(&address, |other| other.address).ok()?;
        Some(self.allocations.remove(at).bytes.into_iter().map(UnsafeCell::into_inner).collect())
    }

    /// The buffer that `address` is in or near.
    #[inline]
    pub fn nearest(&self, address: u64) -> Option<&Allocation> {
        self.position(address).map(|at| &self.allocations[at])
    }

    #[inline]
    fn position(&self, address: u64) -> Option<usize> {
        let next = self.allocations.partition_point(|other| other.address <= address);
        let distance = |at: usize| {
            let Allocation { address: start, bytes, .. } = self.allocations.get(at)?;
            Some((
                start
                    .saturating_sub(address)
                    .max(address.saturating_sub(start + bytes.len() as u64)),
                at,
            ))
        };
        let nearest = [next.wrapping_sub(1), next].into_iter().filter_map(distance).min();
        nearest.filter(|(distance, _)| *distance < GAP / 2).map(|(_, at)| at)
    }

    /// The `length` bytes at `address`, for the host to read or to write between launches.
    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8], String> {
        let at = self.position(address).ok_or_else(|| Self::describe_stray(address))?;
        let allocation = &mut self.allocations[at];
        let offset = address.wrapping_sub(allocation.address) as usize;
        match offset.checked_add(length).filter(|&end| end <= allocation.len()) {
            Some(end) => Ok(&mut allocation.contents()[offset..end]),
            None => Err(allocation.describe_overrun(address)),
        }
    }

    /// A digest of what the launch that has not been ended yet has changed.
    pub fn digest_of_changes(&mut self) -> u64 {
        let mut digest = DefaultHasher::new();
        for allocation in &mut self.allocations {
            let mut pages = std::mem::take(&mut allocation.pages);
            let address = allocation.address;
            for (at, (page, bytes)) in
                pages.iter_mut().zip(allocation.contents().chunks(PAGE)).enumerate()
            {
                let page = page.get_mut().unwrap_or_else(PoisonError::into_inner);
                if page.as_ref().is_some_and(|page| page.original != bytes) {
                    (address, at, bytes).hash(&mut digest);
                }
            }
            allocation.pages = pages;
        }
        digest.finish()
    }

    /// Forgets the history of a launch that has ended. If `is_undone`, its writes are taken back.
    pub fn end_launch(&mut self, is_undone: bool) {
        for allocation in &mut self.allocations {
            if std::mem::take(allocation.usage.get_mut()) != WITH_HISTORY {
                continue;
            }
            for at in 0..allocation.pages.len() {
                let page =
                    allocation.pages[at].get_mut().unwrap_or_else(PoisonError::into_inner).take();
                if let Some(page) = page.filter(|_| is_undone) {
                    allocation.contents()[at * PAGE..][..page.original.len()]
                        .copy_from_slice(&page.original);
                }
            }
        }
    }
}

impl Allocation {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    fn contents(&mut self) -> &mut [u8] {
        // SAFETY: `&mut self` excludes every other access.
        unsafe { &mut *self.pointer(0..self.len()) }
    }

    fn pointer(&self, range: Range<usize>) -> *mut [u8] {
        let cells = &self.bytes[range];
        std::ptr::slice_from_raw_parts_mut(UnsafeCell::raw_get(cells.as_ptr()), cells.len())
    }

    /// Names the element at `address`, which may lie outside the buffer.
    pub fn describe(&self, address: u64) -> String {
        let offset = address.wrapping_sub(self.address + self.start as u64) as i64;
        let unit = if self.element_bytes == 1 { "byte" } else { "element" };
        format!("{unit} {} of {}", offset.div_euclid(self.element_bytes as i64), self.name)
    }

    /// Names the first element outside the buffer that an access from `address` on reaches.
    pub fn describe_overrun(&self, address: u64) -> String {
        let bounds = self.view.clone().unwrap_or(0..self.len());
        let [first, end] = [bounds.start, bounds.end].map(|offset| self.address + offset as u64);
        let outside = if (first..end).contains(&address) { end } else { address };
        let kind = if bounds.len() < self.len() { "is a view that " } else { "" };
        let count = (bounds.end - self.start) / self.element_bytes;
        format!("{}, which {kind}has {count}", self.describe(outside))
    }

    /// The lanes that access the buffer outside of its views.
    #[inline]
    pub fn outside_views(&self, part: &Part) -> lanes::Mask {
        let is_outside = |view: &Range<usize>, lane| {
            part.offset(lane) < view.start || part.offset(lane) + part.size > view.end
        };
        self.view
            .as_ref()
            .map_or(0, |view| part.lanes & lanes::select(|lane| is_outside(view, lane)))
    }

    /// The lanes whose read would race with an earlier write.
    pub fn racing(&self, part: &Part, by: &Observer<'_>) -> Checked<lanes::Mask> {
        let mut racing = 0;
        if self.read_only().is_none() {
            self.for_each_lane(part, |lane, history, _, range| {
                racing |=
                    u32::from(history.check_read(range, by, part.thread(lane)).is_err()) << lane;
                Ok(())
            })?;
        }
        Ok(racing)
    }

    /// Decides whether the launch keeps a history for this buffer, unless that has been decided.
    /// Returns true if it does.
    #[inline]
    pub fn settle_history(&self, is_wanted: bool) -> bool {
        let proposal =
            if is_wanted && !self.role.is_read_only() { WITH_HISTORY } else { ONLY_READ };
        let usage = match self.usage.load(Ordering::Relaxed) {
            UNUSED => {
                let exchanged = self.usage.compare_exchange(
                    UNUSED,
                    proposal,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
                exchanged.err().unwrap_or(proposal)
            }
            usage => usage,
        };
        usage == WITH_HISTORY
    }

    /// The whole buffer, unless the launch may write to it.
    #[inline]
    pub fn read_only(&self) -> Option<&[u8]> {
        // SAFETY: without a history, nothing writes to the buffer while `self` is borrowed.
        (!self.settle_history(false)).then(|| unsafe { &*self.pointer(0..self.len()) })
    }

    /// Reads for some lanes. Returns those that read what the launch has written.
    #[inline]
    pub fn load(&self, part: &Part, by: &Observer<'_>, into: &mut Payload) -> Checked<lanes::Mask> {
        if let Some(bytes) = self.read_only() {
            into.gather(bytes, part);
            return Ok(0);
        }
        let mut written = 0;
        self.for_each_lane(part, |lane, history, page, range| {
            let is_written = history.check_read(range.clone(), by, part.thread(lane));
            written |= u32::from(is_written.map_err(race(lane, part.offset(lane)))?) << lane;
            let access = Access { lane: part.thread(lane) as u8, ..by.access };
            history.note_read(range.clone(), access, by.block_order.met);
            with_size!(part.size, N => into.set_bytes(lane, &page[range].as_chunks::<N>().0[0]));
            Ok(())
        })?;
        Ok(written)
    }

    /// Reads for some lanes, with no check and no record.
    pub fn load_unrecorded(&self, part: &Part, into: &mut Payload) -> Checked<()> {
        if let Some(bytes) = self.read_only() {
            lanes::each(part.lanes)
                .for_each(|lane| into.set(lane, little_endian(&bytes[part.bytes(lane)])));
            return Ok(());
        }
        self.for_each_lane(part, |lane, _, page, range| {
            into.set(lane, little_endian(&page[range]));
            Ok(())
        })
    }

    /// Writes for some lanes. Returns true if that changed anything. If the buffer has no history,
    /// a change is a violation.
    pub fn store(&self, part: &Part, by: &Observer<'_>, values: &Payload) -> Checked<bool> {
        if let Some(bytes) = self.read_only() {
            for lane in lanes::each(part.lanes) {
                let (old, new) = (&bytes[part.bytes(lane)], values.bytes(lane));
                if let Some(at) = old.iter().zip(new).position(|(old, new)| *old != new) {
                    return Err((lane, Violation::ReadOnly(part.offset(lane) + at)));
                }
            }
            return Ok(false);
        }
        with_size!(part.size, N => self.store_with_history::<N>(part, by, values))
    }

    fn store_with_history<const N: usize>(
        &self,
        part: &Part,
        by: &Observer<'_>,
        values: &Payload,
    ) -> Checked<bool> {
        let mut has_changed = false;
        self.for_each_lane(part, |lane, history, page, range| {
            let (memory, new) =
                (&mut page.as_chunks_mut::<N>().0[range.start / N], values.first_bytes::<N>(lane));
            let checked =
                history.write(range.start, by, part.thread(lane), (memory, &new), |_| true);
            checked.map_err(race(lane, part.offset(lane)))?;
            history.shrink();
            has_changed |= std::mem::replace(memory, new) != new;
            Ok(())
        })?;
        Ok(has_changed)
    }

    /// Calls `visit` with each lane, the history and the bytes of its page, and its range in the
    /// page. The buffer must have a history.
    #[inline]
    fn for_each_lane(
        &self,
        part: &Part,
        mut visit: impl FnMut(usize, &mut History, &mut [u8], Range<usize>) -> Checked<()>,
    ) -> Checked<()> {
        for (at, lanes) in
            lanes::groups(&part.offsets.map(|offset| offset / PAGE as u32), part.lanes)
        {
            let start = at as usize * PAGE;
            let mut page: MutexGuard<'_, _> =
                self.pages[at as usize].lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the buffer has a history, and this thread holds the page's lock.
            let bytes = unsafe { &mut *self.pointer(start..self.len().min(start + PAGE)) };
            let page = page.get_or_insert_with(|| {
                Page { history: History::default(), original: bytes.to_vec() }.into()
            });
            for lane in lanes::each(lanes) {
                let offset = part.offset(lane) - start;
                visit(lane, &mut page.history, bytes, offset..offset + part.size)?;
            }
        }
        Ok(())
    }
}
