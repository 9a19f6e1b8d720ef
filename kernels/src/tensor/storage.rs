//! The memory that holds a tensor's elements.

use super::Element;
use crate::host::{pages, threads};
use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

/// The size of a cache line. In a buffer aligned to it, aligned vector loads never straddle two
/// lines.
const CACHE_LINE: usize = 64;

/// Fully initialised memory that starts on a cache line. It has no padding at its end, where a
/// sanitizer would miss an out-of-bounds access.
pub(crate) struct AlignedBytes {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: `AlignedBytes` owns its memory, as a `Box` does. Changing it requires `&mut self`.
unsafe impl Send for AlignedBytes {}
// SAFETY: a shared reference gives only read access.
unsafe impl Sync for AlignedBytes {}

impl AlignedBytes {
    /// `count` copies of `pattern`.
    pub(crate) fn repeating(pattern: &[u8], count: usize, threads: usize) -> Self {
        /// A thread writes about this many bytes at a time. They stay in its cache, from where they
        /// are copied.
        const PART: usize = 1 << 18;
        let len = pattern.len().checked_mul(count).expect("shapes are limited");
        let layout = Self::layout(len);
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        pages::advise(start.as_ptr(), len);
        // SAFETY: these are the bytes just allocated, and nothing else refers to them.
        let memory =
            unsafe { slice::from_raw_parts_mut(start.as_ptr().cast::<MaybeUninit<u8>>(), len) };
        let parts = memory.chunks_mut(PART.next_multiple_of(pattern.len().max(1))).collect();
        threads::map_owned(threads, parts, |part| {
            let mut written = pattern.len();
            part[..written].write_copy_of_slice(pattern);
            while written < part.len() {
                let more = written.min(part.len() - written);
                part.copy_within(..more, written);
                written += more;
            }
        });
        Self { start, len }
    }

    fn layout(len: usize) -> Layout {
        Layout::from_size_align(len.max(1), CACHE_LINE).expect("shapes are limited")
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: `repeating` wrote all `len` bytes.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        // SAFETY: `repeating` allocated this pointer with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.len)) }
    }
}

/// Immutable bytes, aligned for the element type that they were made for.
pub(crate) struct TensorStorage {
    start: *const u8,
    bytes: usize,
    _owner: Box<dyn Send + Sync + UnwindSafe + RefUnwindSafe>,
}

// SAFETY: `start` points into static memory or into memory of `_owner`, which is `Send`. Neither
// ever changes.
unsafe impl Send for TensorStorage {}
// SAFETY: the memory never changes, and `_owner` is `Sync`.
unsafe impl Sync for TensorStorage {}

impl TensorStorage {
    /// Takes over a vector without copying it.
    pub(crate) fn adopt<T: Element>(values: Vec<T>) -> Self {
        let (start, bytes) = (values.as_ptr().cast(), size_of_val(&*values));
        Self { start, bytes, _owner: Box::new(values) }
    }

    /// Copies `bytes` into new memory that starts on a cache line.
    pub(crate) fn copy(bytes: &[u8]) -> Self {
        Self::share(Arc::new(AlignedBytes::repeating(bytes, 1, 1)))
    }

    /// Refers to `bytes` without copying them.
    pub(crate) fn borrow(bytes: &'static [u8]) -> Self {
        Self { start: bytes.as_ptr(), bytes: bytes.len(), _owner: Box::new(()) }
    }

    /// Shares `block` without copying it. The `Arc` prevents changes while this storage lives.
    pub(crate) fn share(block: Arc<AlignedBytes>) -> Self {
        Self { start: block.start.as_ptr(), bytes: block.len, _owner: Box::new(block) }
    }

    /// Shares the values that `owner` holds without copying them. The `Arc` prevents changes while
    /// this storage lives.
    pub(crate) fn share_values<T: Send + Sync + RefUnwindSafe + 'static>(
        owner: Arc<T>,
        values: fn(&T) -> &[f64],
    ) -> Self {
        let (start, bytes) = (values(&owner).as_ptr().cast(), size_of_val(values(&owner)));
        Self { start, bytes, _owner: Box::new(owner) }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: every constructor provides `self.bytes` initialised bytes, since no element type
        // has padding.
        unsafe { slice::from_raw_parts(self.start, self.bytes) }
    }

    /// The stored bytes as a slice of `T`.
    ///
    /// # Safety
    /// The storage must have been made for `T`, and hold valid values of it.
    pub(crate) unsafe fn elements<T: Element>(&self) -> &[T] {
        // SAFETY: by the caller's promise the memory is aligned for `T` and holds `T`s.
        unsafe { slice::from_raw_parts(self.start.cast(), self.bytes / size_of::<T>()) }
    }
}
