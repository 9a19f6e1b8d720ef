//! Buffers that lie against pages which cannot be touched, so that an access just past one is a fault.
//!
//! They are for a process that runs one kernel and ends, and are never freed.

use super::{Element, HostTensor, TensorStorage, raw};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fmt, slice};

/// How far from a buffer an access is still caught.
const GUARD: usize = 1 << 20;

/// The end of each buffer that touches a guard. Pages are too coarse for both to.
#[derive(Clone, Copy, PartialEq)]
pub enum GuardedEnd {
    /// Before the first element.
    Start,
    /// After the last.
    End,
}

static SIDE: OnceLock<GuardedEnd> = OnceLock::new();
static FENCES: Mutex<Vec<GuardedBuffer>> = Mutex::new(vec![]);

struct GuardedBuffer {
    name: String,
    start: usize,
    len: usize,
    element: usize,
}

/// Has this process fence its buffers from now on.
pub(crate) fn begin(side: GuardedEnd) {
    _ = SIDE.set(side);
}

/// What an access to this address was, if it is in or near a buffer.
pub(crate) fn explain(address: usize) -> Option<String> {
    let fences = FENCES.try_lock().ok()?;
    let is_near = |fence: &&GuardedBuffer| {
        (fence.start - GUARD..fence.start + fence.len * fence.element + GUARD).contains(&address)
    };
    let GuardedBuffer { name, start, len, element } = fences.iter().find(is_near)?;
    let at = (address as isize - *start as isize).div_euclid(*element as isize);
    Some(match (0..*len as isize).contains(&at) {
        true => format!("a write to element {at} of {name}"),
        false => format!("an access out of bounds: element {at} of {name}, which has {len}"),
    })
}

/// A copy that cannot be written, if this process fences its buffers.
pub fn input(tensor: &HostTensor, name: &str) -> HostTensor {
    let (bytes, element) = (raw::bytes(tensor), tensor.dtype.size());
    let Some(start) = copy(bytes, element, format!("input `{name}`"), false) else {
        return tensor.clone();
    };
    // SAFETY: the copy has this length, is aligned for its elements, and is never changed or freed.
    let fenced = unsafe { slice::from_raw_parts(start as *const u8, bytes.len()) };
    HostTensor { storage: Arc::new(TensorStorage::borrow(fenced)), ..tensor.clone() }
}

/// The elements of an output, which are fenced if this process does that.
pub struct OutputBuffer<T> {
    values: Vec<T>,
    /// The address of a copy that stands for `values`.
    fenced: Option<usize>,
}

impl<T: Element> OutputBuffer<T> {
    /// Those of the output at this position, which start as a dense tensor's.
    #[track_caller]
    pub fn new(start: &HostTensor, position: usize) -> Self {
        let values = start.as_slice().to_vec();
        Self {
            values,
            fenced: copy(raw::bytes(start), size_of::<T>(), format!("output {position}"), true),
        }
    }

    /// The same in a vector.
    pub fn into_vec(self) -> Vec<T> {
        if self.fenced.is_some() { self.to_vec() } else { self.values }
    }
}

impl<T> Deref for OutputBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let start = self.fenced.map_or(self.values.as_ptr(), |start| start as *const T);
        // SAFETY: both places hold this many elements, and belong to `self` alone.
        unsafe { slice::from_raw_parts(start, self.values.len()) }
    }
}

impl<T> DerefMut for OutputBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = self.fenced.map_or(self.values.as_mut_ptr(), |start| start as *mut T);
        // SAFETY: as above.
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

/// The address of a fenced copy, if this process makes such.
fn copy(bytes: &[u8], element: usize, name: String, is_writable: bool) -> Option<usize> {
    let start = between_guards(bytes, *SIDE.get()?, is_writable);
    let fence = GuardedBuffer { name, start, len: bytes.len() / element, element };
    FENCES.lock().unwrap_or_else(PoisonError::into_inner).push(fence);
    Some(start)
}

#[cfg(unix)]
fn between_guards(bytes: &[u8], side: GuardedEnd, is_writable: bool) -> usize {
    use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
    // SAFETY: all of this happens within one fresh mapping, and the bytes go to the part that was made writable.
    unsafe {
        let pages = bytes.len().next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let all = libc::mmap(
            std::ptr::null_mut(),
            pages + 2 * GUARD,
            PROT_NONE,
            MAP_PRIVATE | MAP_ANONYMOUS,
            -1,
            0,
        );
        let inside = all.wrapping_byte_add(GUARD);
        let is_ready =
            all != MAP_FAILED && libc::mprotect(inside, pages, PROT_READ | PROT_WRITE) == 0;
        assert!(
            is_ready,
            "no memory for a buffer between guard pages: {}",
            std::io::Error::last_os_error()
        );
        let start =
            inside.cast::<u8>().add(if side == GuardedEnd::End { pages - bytes.len() } else { 0 });
        start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        if !is_writable {
            libc::mprotect(inside, pages, PROT_READ);
        }
        start as usize
    }
}

#[cfg(not(unix))]
fn between_guards(_: &[u8], _: GuardedEnd, _: bool) -> usize {
    unreachable!("only a forked process fences its buffers")
}
