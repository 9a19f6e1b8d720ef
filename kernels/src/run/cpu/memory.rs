//! The buffers and scratch memory of CPU kernels. All of it is initialised when it is allocated, so
//! it is safe to read even if a kernel fails to write it.

use crate::compile::MemorySlot;
use crate::tensor::{AlignedBytes, marker};
use std::sync::{Arc, Mutex, PoisonError};

/// A pool of allocations that are kept from one run for the next.
pub(super) struct Spares<T>(Mutex<Vec<T>>);

impl<T> Spares<T> {
    pub fn new() -> Self {
        Self(Mutex::new(vec![]))
    }

    pub fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    pub fn keep(&self, spare: T) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(spare);
    }
}

/// Returns an unshared block of memory for each slot.
///
/// A new block is filled with the marker, a special NaN, so the first run reveals elements that
/// no kernel writes. Later runs reuse the blocks in `spare` that no result tensor still refers to. A tap
/// (an intermediate result kept for diagnosis) always gets a new block.
pub(super) fn blocks(
    slots: &[MemorySlot],
    spare: Vec<Arc<AlignedBytes>>,
    threads: usize,
) -> Vec<Arc<AlignedBytes>> {
    let mut spare = spare.into_iter();
    let block = |slot: &MemorySlot| {
        let is_free = |block: &Arc<AlignedBytes>| Arc::strong_count(block) == 1;
        let is_tap = matches!(slot, MemorySlot::Tap(..));
        spare.next().filter(|block| is_free(block) && !is_tap).unwrap_or_else(|| {
            let (count, dtype) = slot.allocation();
            Arc::new(AlignedBytes::repeating(&marker::unwritten(dtype), count, threads))
        })
    };
    slots.iter().map(block).collect()
}

/// One thread's scratch memory for one run. It returns to the pool when it is dropped.
pub(super) struct Scratch<'a> {
    block: Option<AlignedBytes>,
    spares: &'a Spares<AlignedBytes>,
}

impl<'a> Scratch<'a> {
    /// The size of the word at the start in which a kernel may note what the rest holds.
    const STATE_BYTES: usize = 8;

    /// Takes a block from `spares` or allocates one. Every block in `spares` must have `bytes`
    /// bytes.
    pub fn new(bytes: usize, spares: &'a Spares<AlignedBytes>) -> Self {
        let bytes = bytes.max(Self::STATE_BYTES);
        let block = spares.take().unwrap_or_else(|| AlignedBytes::repeating(&[0], bytes, 1));
        Self { block: Some(block), spares }
    }

    /// Clears the first word, which tells the next kernel that the memory holds nothing of its own.
    pub fn reset(&mut self) {
        // SAFETY: `new` makes every block at least this long.
        unsafe { self.as_mut_ptr().write_bytes(0, Self::STATE_BYTES) }
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.block.as_mut().expect("it is only taken on drop").as_mut_ptr()
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.spares.keep(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::tensor::raw;

    const SLOTS: [MemorySlot; 1] = [MemorySlot::Output(3, DType::F32)];

    #[test]
    fn what_no_kernel_writes_holds_the_marker() {
        let output = raw::from_block(&blocks(&SLOTS, vec![], 1)[0], &[3], DType::F32);
        assert_eq!(marker::positions(&output), [0, 1, 2]);
    }

    #[test]
    fn a_block_is_reused_only_once_its_result_is_gone() {
        let first = blocks(&SLOTS, vec![], 1);
        let result = raw::from_block(&first[0], &[3], DType::F32);
        let second = blocks(&SLOTS, first, 1);
        let address = second[0].bytes().as_ptr();
        assert_ne!(address, raw::bytes(&result).as_ptr());
        assert_eq!(blocks(&SLOTS, second, 1)[0].bytes().as_ptr(), address);
    }
}
