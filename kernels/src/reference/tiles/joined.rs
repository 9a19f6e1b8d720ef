//! Joins the tiles of a tensor, which several threads write at once.

use crate::host::pages;
use crate::tensor::shape;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

/// How a tensor is split into tiles.
#[derive(Clone)]
pub(crate) struct Tiling {
    pub shape: Vec<usize>,
    pub axis: usize,
    /// The size of a tile along `axis`. The last tile may be shorter.
    pub len: usize,
}

impl Tiling {
    pub fn tiles(&self) -> usize {
        self.shape[self.axis].div_ceil(self.len)
    }
}

/// The row-major elements of a tensor, written one tile at a time. Memory is allocated when the
/// first tile is written, and a tile that is never written holds zeros.
pub(crate) struct Joined<T> {
    tiling: Tiling,
    elements: Mutex<Vec<T>>,
    /// The start of `elements`, through which they are written without the lock.
    start: OnceLock<AtomicPtr<T>>,
    is_written: Vec<AtomicBool>,
}

impl<T: Copy + Default> Joined<T> {
    pub fn new(tiling: Tiling) -> Self {
        let is_written = (0..tiling.tiles()).map(|_| AtomicBool::new(false)).collect();
        Self { tiling, elements: Mutex::default(), start: OnceLock::new(), is_written }
    }

    /// Writes the row-major elements of a tile. An empty `part` stands for zeros.
    pub fn write(&self, tile: usize, part: &[T]) {
        if part.is_empty() {
            return;
        }
        assert!(!self.is_written[tile].swap(true, Relaxed), "a tile is written once");
        let (outer, size, inner) = shape::around(&self.tiling.shape, self.tiling.axis);
        let first = tile * self.tiling.len;
        let run = self.tiling.len.min(size - first) * inner;
        assert_eq!(part.len(), outer * run);
        let start = self.start.get_or_init(|| {
            let mut elements = self.elements.lock().unwrap_or_else(PoisonError::into_inner);
            *elements = pages::zeros(outer * size * inner);
            AtomicPtr::new(elements.as_mut_ptr())
        });
        for (block, from) in part.chunks(run).enumerate() {
            // SAFETY: the run lies in `elements`, which is not moved or read before `finish`. It
            // belongs to this tile alone, and the first assertion lets only one call write it.
            unsafe {
                let to = start.load(Relaxed).add((block * size + first) * inner);
                to.copy_from_nonoverlapping(from.as_ptr(), run);
            }
        }
    }

    /// All elements, or none if no tile was written.
    pub fn finish(self) -> Vec<T> {
        self.elements.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
