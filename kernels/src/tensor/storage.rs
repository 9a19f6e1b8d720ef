//! The bytes behind a tensor.

use super::Element;
use std::mem::MaybeUninit;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// A cache line. Vector loads from memory that starts on one never straddle two.
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Memory that starts on a cache line and has yet to be written.
pub(crate) struct Uninit {
    lines: Vec<MaybeUninit<Line>>,
    bytes: usize,
}

impl Uninit {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { lines: Box::new_uninit_slice(bytes.div_ceil(size_of::<Line>())).into_vec(), bytes }
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().cast()
    }

    /// # Safety
    /// Every byte must have been written.
    pub(crate) unsafe fn assume_init(self) -> Storage {
        Storage {
            start: self.lines.as_ptr().cast(),
            bytes: self.bytes,
            _owner: Box::new(self.lines),
        }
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
