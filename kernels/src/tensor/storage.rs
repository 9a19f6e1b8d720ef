//! The bytes behind a tensor.

use super::Element;
use std::alloc::{self, Layout};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

/// A cache line. Vector loads from memory that starts on one never straddle two.
const LINE: usize = 64;

/// Memory that starts on a cache line and has yet to be written. It has no slack at its end, where a
/// sanitizer would miss a stray access.
pub(crate) struct Uninit {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its memory, as a `Box` does, and gives access only through `&mut self`.
unsafe impl Send for Uninit {}
// SAFETY: as above.
unsafe impl Sync for Uninit {}

impl Uninit {
    pub(crate) fn new(bytes: usize) -> Self {
        let layout = Self::layout(bytes);
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        Self { start: start.unwrap_or_else(|| alloc::handle_alloc_error(layout)), bytes }
    }

    fn layout(bytes: usize) -> Layout {
        Layout::from_size_align(bytes.max(1), LINE).expect("shapes are limited")
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// # Safety
    /// Every byte must have been written.
    pub(crate) unsafe fn assume_init(self) -> Storage {
        Storage { start: self.start.as_ptr(), bytes: self.bytes, _owner: Box::new(self) }
    }
}

impl Drop for Uninit {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.bytes)) }
    }
}

/// Immutable bytes, aligned for the element type that they were made for.
pub(crate) struct Storage {
    start: *const u8,
    bytes: usize,
    _owner: Box<dyn Send + Sync + UnwindSafe + RefUnwindSafe>,
}

// SAFETY: `start` points into the heap memory of `_owner`, which is `Send` and never changes.
unsafe impl Send for Storage {}
// SAFETY: as above, and `_owner` is `Sync`.
unsafe impl Sync for Storage {}

impl Storage {
    /// Takes over a vector without copying it.
    pub(crate) fn adopt<T: Element>(values: Vec<T>) -> Self {
        Self {
            start: values.as_ptr().cast(),
            bytes: size_of_val(&*values),
            _owner: Box::new(values),
        }
    }

    /// Copies bytes to the start of a cache line.
    pub(crate) fn copy(bytes: &[u8]) -> Self {
        let mut memory = Uninit::new(bytes.len());
        // SAFETY: the fresh memory is as long as `bytes`, and the copy writes all of it.
        unsafe {
            memory.as_mut_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            memory.assume_init()
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: both constructors give `bytes` written bytes, and no element type has padding.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }

    /// # Safety
    /// The storage must have been made for `T`, and hold valid values of it.
    pub(crate) unsafe fn elements<T: Element>(&self) -> &[T] {
        // SAFETY: by the caller's promise the memory is aligned for `T` and holds `T`s.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes / size_of::<T>()) }
    }
}
