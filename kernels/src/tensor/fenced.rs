//! Buffers placed next to guard pages, so that an out-of-bounds access raises a memory fault.
//!
//! They are used in a forked process that runs one kernel and exits, so they are never freed.

use super::{Element, HostTensor, TensorStorage, raw};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fmt, slice};

/// The size of the guard region on each side of a buffer. An access further away is not caught.
const GUARD: usize = 1 << 20;

/// Which end of each buffer lies directly against a guard page. Protection is per page, so in
/// general only one end can.
#[derive(Clone, Copy, PartialEq)]
pub enum GuardedEnd {
    /// Before the first element.
    Start,
    /// After the last element.
    End,
}

static GUARDED_END: OnceLock<GuardedEnd> = OnceLock::new();
static BUFFERS: Mutex<Vec<GuardedBuffer>> = Mutex::new(vec![]);

/// The location of a guarded buffer, kept so that a faulting address can be explained.
struct GuardedBuffer {
    name: String,
    start: usize,
    len: usize,
    /// The size of one element in bytes. `len` counts elements.
    element: usize,
}

/// Makes this process put guard pages around all inputs and outputs that it creates from now on.
pub(crate) fn enable(end: GuardedEnd) {
    _ = GUARDED_END.set(end);
}

/// Describes a faulting access to `address`, if that lies in a guarded buffer or its guard regions.
/// A fault inside a buffer can only be a write to a read-only input.
pub(crate) fn explain(address: usize) -> Option<String> {
    let buffers = BUFFERS.try_lock().ok()?;
    let is_near = |GuardedBuffer { start, len, element, .. }: &&GuardedBuffer| {
        (start - GUARD..start + len * element + GUARD).contains(&address)
    };
    let GuardedBuffer { name, start, len, element } = buffers.iter().find(is_near)?;
    let at = (address as isize - *start as isize).div_euclid(*element as isize);
    Some(match (0..*len as isize).contains(&at) {
        true => format!("a write to element {at} of {name}, which is read-only"),
        false => format!("an access out of bounds: element {at} of {name}, which has {len}"),
    })
}

/// A read-only copy of `tensor` between guard pages. If guard pages are not enabled in this
/// process, returns a plain clone.
pub fn input(tensor: &HostTensor, name: &str) -> HostTensor {
    let (bytes, element) = (raw::bytes(tensor), tensor.dtype.size());
    let Some(start) = copy(bytes, element, format!("input `{name}`"), false) else {
        return tensor.clone();
    };
    // SAFETY: the copy has this length, is aligned for its elements, and is never changed or freed.
    let fenced = unsafe { slice::from_raw_parts(start as *const u8, bytes.len()) };
    HostTensor { storage: Arc::new(TensorStorage::borrow(fenced)), ..tensor.clone() }
}

/// The elements of a kernel's output. In a process that the `isolate` option has forked, they lie
/// between guard pages, so that an out-of-bounds access faults.
pub struct OutputBuffer<T> {
    values: Vec<T>,
    /// The address of the copy between guard pages, if there is one. It is then used in place of
    /// `values`.
    fenced: Option<usize>,
}

impl<T: Element> OutputBuffer<T> {
    /// The buffer for output number `position`, initialised from the dense tensor `start`.
    #[track_caller]
    pub fn new(start: &HostTensor, position: usize) -> Self {
        let values = start.as_slice().to_vec();
        let fenced = copy(raw::bytes(start), size_of::<T>(), format!("output {position}"), true);
        Self { values, fenced }
    }

    /// The buffer's current elements as a `Vec`.
    pub fn into_vec(self) -> Vec<T> {
        if self.fenced.is_some() { self.to_vec() } else { self.values }
    }
}

impl<T> Deref for OutputBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let start = self.fenced.map_or(self.values.as_ptr(), |start| start as *const T);
        // SAFETY: `values` and the guarded copy both have this many elements, and only `self`
        // refers to them.
        unsafe { slice::from_raw_parts(start, self.values.len()) }
    }
}

impl<T> DerefMut for OutputBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = self.fenced.map_or(self.values.as_mut_ptr(), |start| start as *mut T);
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { slice::from_raw_parts_mut(start, self.values.len()) }
    }
}

impl<T: Clone> Clone for OutputBuffer<T> {
    fn clone(&self) -> Self {
        Self { values: self.to_vec(), fenced: None }
    }
}

impl<T: fmt::Debug> fmt::Debug for OutputBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

/// Copies `bytes` between guard pages and returns the copy's address, or `None` if guard pages are
/// not enabled. `element` is the size of one element in bytes.
fn copy(bytes: &[u8], element: usize, name: String, is_writable: bool) -> Option<usize> {
    let start = between_guards(bytes, *GUARDED_END.get()?, is_writable);
    let buffer = GuardedBuffer { name, start, len: bytes.len() / element, element };
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    Some(start)
}

#[cfg(unix)]
fn between_guards(bytes: &[u8], end: GuardedEnd, is_writable: bool) -> usize {
    use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
    // SAFETY: every call and pointer stays within one new mapping, and the bytes are copied to the
    // part of it that was made writable.
    unsafe {
        let pages = bytes.len().next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let (len, flags) = (pages + 2 * GUARD, MAP_PRIVATE | MAP_ANONYMOUS);
        let all = libc::mmap(std::ptr::null_mut(), len, PROT_NONE, flags, -1, 0);
        let inside = all.wrapping_byte_add(GUARD);
        if all == MAP_FAILED || libc::mprotect(inside, pages, PROT_READ | PROT_WRITE) != 0 {
            let error = std::io::Error::last_os_error();
            panic!("no memory for a buffer between guard pages: {error}");
        }
        let start =
            inside.cast::<u8>().add(if end == GuardedEnd::End { pages - bytes.len() } else { 0 });
        start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        if !is_writable {
            libc::mprotect(inside, pages, PROT_READ);
        }
        start as usize
    }
}

#[cfg(not(unix))]
fn between_guards(_: &[u8], _: GuardedEnd, _: bool) -> usize {
    unreachable!("only a forked process has guard pages")
}
