//! Joins the tiles of a tensor, which several threads write at once.

use crate::host::pages;
use crate::tensor::shape;
use std::ops::Range;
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

    /// The number of runs of consecutive elements that a tile has, and the first of those runs.
    fn runs(&self, tile: usize) -> (usize, Range<usize>) {
        let (outer, size, inner) = shape::around(&self.shape, self.axis);
        (outer, tile * self.len * inner..size.min((tile + 1) * self.len) * inner)
    }
}

/// The row-major elements of a tensor, written one tile at a time. Memory is allocated when the
/// first tile is written, and a tile that is never written holds zeros.
pub(crate) struct Joined<T> {
    tiling: Tiling,
    /// An empty vector, whose capacity holds the elements until `finish`.
    elements: Mutex<Vec<T>>,
    /// The start of that capacity, through which it is written without the lock.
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
        let (outer, run) = self.tiling.runs(tile);
        assert_eq!(part.len(), outer * run.len());
        let start = self.start.get_or_init(|| {
            let mut elements = self.elements.lock().unwrap_or_else(PoisonError::into_inner);
            *elements = pages::with_capacity(shape::count(&self.tiling.shape));
            AtomicPtr::new(elements.as_mut_ptr())
        });
        let stride = shape::count(&self.tiling.shape[self.tiling.axis..]);
        for (block, from) in part.chunks(run.len()).enumerate() {
            // SAFETY: the run lies in `elements`, which is not moved or read before `finish`. It
            // belongs to this tile alone, and the first assertion lets only one call write it.
            unsafe {
                let to = start.load(Relaxed).add(block * stride + run.start);
                to.copy_from_nonoverlapping(from.as_ptr(), run.len());
            }
        }
    }

    /// All elements, or none if no tile was written.
    pub fn finish(self) -> Vec<T> {
        if self.start.get().is_none() {
            return vec![];
        }
        for tile in (0..self.tiling.tiles()).filter(|&tile| !self.is_written[tile].load(Relaxed)) {
            let (outer, run) = self.tiling.runs(tile);
            self.write(tile, &vec![T::default(); outer * run.len()]);
        }
        let mut elements = self.elements.into_inner().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the tiles cover the tensor, and each has been written.
        unsafe { elements.set_len(shape::count(&self.tiling.shape)) };
        elements
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tile_that_is_not_written_holds_zeros() {
        let joined = Joined::new(Tiling { shape: vec![2, 5], axis: 1, len: 2 });
        joined.write(2, &[5, 10]);
        joined.write(0, &[1, 2, 6, 7]);
        assert_eq!(joined.finish(), [1, 2, 0, 0, 5, 6, 7, 0, 0, 10]);
    }
}
