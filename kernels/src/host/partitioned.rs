//! New arrays that several threads write at once.

use super::pages;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A vector that threads write in parts. Each zeroes its own part just before it writes there, so
/// the zeros cost neither a serial pass nor a second transfer from memory.
pub(crate) struct Partitioned<T> {
    /// The elements that are already initialised, which are all or none of them.
    elements: Vec<T>,
    len: usize,
    /// How many elements have been handed out by [`Part::open`].
    opened: AtomicUsize,
}

/// Consecutive elements of a [`Partitioned`] vector.
pub(crate) enum Part<'a, T> {
    Written(&'a mut [T]),
    Unwritten(&'a mut [MaybeUninit<T>], &'a AtomicUsize),
}

impl<T: Copy + Default> Partitioned<T> {
    /// The elements of `reused`, or `len` zeros if it is empty.
    pub fn new(reused: Vec<T>, len: usize) -> Self {
        let elements = if reused.is_empty() { pages::with_capacity(len) } else { reused };
        Self { elements, len, opened: AtomicUsize::new(0) }
    }

    /// Splits the vector into parts of `len` elements. The last may be shorter.
    pub fn parts(&mut self, len: usize) -> Box<dyn Iterator<Item = Part<'_, T>> + '_> {
        self.opened = AtomicUsize::new(0);
        if !self.elements.is_empty() {
            return Box::new(self.elements.chunks_mut(len).map(Part::Written));
        }
        let parts = self.elements.spare_capacity_mut()[..self.len].chunks_mut(len);
        Box::new(parts.map(|part| Part::Unwritten(part, &self.opened)))
    }

    /// The whole vector. All of its parts must have been opened.
    pub fn finish(mut self) -> Vec<T> {
        if self.elements.is_empty() {
            assert_eq!(self.opened.into_inner(), self.len, "every part is opened");
            // SAFETY: the parts do not overlap, and `open` has initialised all of them.
            unsafe { self.elements.set_len(self.len) };
        }
        self.elements
    }
}

impl<'a, T: Copy + Default> Part<'a, T> {
    pub fn open(self) -> &'a mut [T] {
        match self {
            Self::Written(elements) => elements,
            Self::Unwritten(elements, opened) => {
                elements.fill(MaybeUninit::new(T::default()));
                opened.fetch_add(elements.len(), Relaxed);
                // SAFETY: every element has just been written.
                unsafe { elements.assume_init_mut() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_parts_are_zeros_and_reused_ones_keep_their_elements() {
        for (reused, expected) in [(vec![], [1, 0, 0, 1, 0]), (vec![7; 5], [8, 7, 7, 8, 7])] {
            let mut vector = Partitioned::new(reused, 5);
            vector.parts(3).for_each(|part| part.open()[0] += 1);
            assert_eq!(vector.finish(), expected);
        }
    }

    #[test]
    #[should_panic = "every part is opened"]
    fn a_part_that_was_left_out_cannot_be_read() {
        let mut vector = Partitioned::<u8>::new(vec![], 4);
        for _ in 0..2 {
            vector.parts(2).next().unwrap().open();
        }
        vector.finish();
    }
}
