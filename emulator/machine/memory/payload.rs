//! The offsets and the data of a warp's access, in a form that is quick to move.

use crate::lanes::{self, ALL, Mask, Row, WARP};
use std::ops::Range;

/// The lanes of an access that go to one buffer, or to the shared memory of one block. All of them
/// are aligned, and within the length of that memory.
#[derive(Clone, Copy)]
pub struct Part {
    pub lanes: Mask,
    /// A lane that is not in `lanes` has the offset of one that is.
    pub offsets: Row<u32>,
    /// The number of bytes for each lane: 1, 2, 4, 8 or 16.
    pub size: usize,
    /// See `Request::issuer`.
    pub issuer: Option<u8>,
}

/// Evaluates `$body` with the constant `$N` set to the size of an access, so that its copies compile
/// to single instructions.
macro_rules! with_size {
    ($size:expr, $N:ident => $body:expr) => {
        $crate::memory::payload::with_size!($size, $N => $body, 1 2 4 8)
    };
    ($size:expr, $N:ident => $body:expr, $($case:literal)*) => {
        match $size {
            $($case => {
                const $N: usize = $case;
                $body
            })*
            _ => {
                const $N: usize = 16;
                $body
            }
        }
    };
}

pub(super) use with_size;

impl Part {
    #[inline(always)]
    pub fn new(mut offsets: Row<u32>, lanes: Mask, size: usize, issuer: Option<u8>) -> Self {
        if lanes != ALL {
            let first = offsets[lanes::first(lanes)];
            offsets =
                lanes::row(|lane| if lanes::has(lanes, lane) { offsets[lane] } else { first });
        }
        Self { lanes, offsets, size, issuer }
    }

    #[inline]
    pub fn offset(&self, lane: usize) -> usize {
        self.offsets[lane] as usize
    }

    #[inline]
    pub fn bytes(&self, lane: usize) -> Range<usize> {
        self.offset(lane)..self.offset(lane) + self.size
    }

    /// The lane of the thread that makes the access of `lane`.
    #[inline]
    pub fn thread(&self, lane: usize) -> usize {
        self.issuer.map_or(lane, usize::from)
    }

    /// The bytes from the lowest access to the highest.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        let (mut low, mut high) = (u32::MAX, 0);
        for offset in self.offsets {
            (low, high) = (low.min(offset), high.max(offset));
        }
        low as usize..high as usize + self.size
    }

    /// True if all bytes that the lanes reach in `memory` are zero.
    #[inline]
    pub fn finds_zeros(&self, memory: &[u8]) -> bool {
        with_size!(self.size, N => {
            let (items, mut all) = (memory.as_chunks::<N>().0, 0);
            self.offsets.iter().for_each(|&offset| all |= little_endian(&items[offset as usize / N]));
            all == 0
        })
    }
}

/// The number that up to 16 bytes of memory hold.
#[inline(always)]
pub fn little_endian(bytes: &[u8]) -> u128 {
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(padded)
}

/// Up to 16 bytes for each lane, as four rows of words.
#[derive(Clone, Default)]
#[repr(align(32))]
pub struct Payload(pub [Row<u32>; 4]);

impl Payload {
    /// A lane's bytes as a little-endian number.
    #[inline]
    pub fn get(&self, lane: usize) -> u128 {
        self.0.iter().rev().fold(0, |number, words| number << 32 | u128::from(words[lane]))
    }

    #[inline]
    pub fn set(&mut self, lane: usize, number: u128) {
        for (at, words) in self.0.iter_mut().enumerate() {
            words[lane] = (number >> (32 * at)) as u32;
        }
    }

    pub fn bytes(&self, lane: usize) -> [u8; 16] {
        self.get(lane).to_le_bytes()
    }

    /// Element number `position` of each lane's vector, if an element has this many bytes. The bits
    /// above the element mean nothing.
    #[inline]
    pub fn element(&self, position: usize, bytes: usize) -> Row<u64> {
        let (word, shift) = (position * bytes / 4, position * bytes % 4 * 8);
        let (low, high) = (&self.0[word], &self.0[(word + 1) % 4]);
        lanes::row(|lane| (u64::from(high[lane]) << 32 | u64::from(low[lane])) >> shift)
    }

    /// Sets an element whose bits are still zero.
    #[inline]
    pub fn set_element(&mut self, position: usize, bytes: usize, values: &Row<u64>) {
        let (word, shift) = (position * bytes / 4, position * bytes % 4 * 8);
        let kept = u32::MAX >> (32 - 8 * bytes.min(4));
        self.0[word] =
            lanes::row(|lane| self.0[word][lane] | (values[lane] as u32 & kept) << shift);
        if bytes == 8 {
            self.0[word + 1] = lanes::row(|lane| (values[lane] >> 32) as u32);
        }
    }

    /// Reads the bytes of each lane of a part, and leaves the other lanes as they are.
    #[inline(always)]
    pub(super) fn gather(&mut self, memory: &[u8], part: &Part) {
        with_size!(part.size, N => {
            let items = memory.as_chunks::<N>().0;
            if part.lanes == ALL {
                (0..WARP).for_each(|lane| self.set_bytes(lane, &items[part.offset(lane) / N]));
            } else {
                lanes::each(part.lanes).for_each(|lane| self.set_bytes(lane, &items[part.offset(lane) / N]));
            }
        })
    }

    /// Gives every lane the same bytes.
    #[inline(always)]
    pub(super) fn broadcast(&mut self, bytes: &[u8]) {
        with_size!(bytes.len(), N => {
            let number = little_endian(&bytes.as_chunks::<N>().0[0]);
            (0..N.div_ceil(4)).for_each(|at| self.0[at] = [(number >> (32 * at)) as u32; WARP]);
        })
    }

    #[inline(always)]
    pub(super) fn set_bytes<const N: usize>(&mut self, lane: usize, bytes: &[u8; N]) {
        (0..N.div_ceil(4))
            .for_each(|at| self.0[at][lane] = (little_endian(bytes) >> (32 * at)) as u32);
    }

    /// The first `N` of a lane's bytes.
    #[inline(always)]
    pub(super) fn first_bytes<const N: usize>(&self, lane: usize) -> [u8; N] {
        std::array::from_fn(|at| self.0[at / 4][lane].to_le_bytes()[at % 4])
    }

    /// Replaces those of a lane's bytes that `is_undefined` by the repeated `pattern`.
    pub(super) fn fill(&mut self, lane: usize, pattern: u16, is_undefined: impl Fn(usize) -> bool) {
        let (bytes, pattern) = (self.bytes(lane), pattern.to_le_bytes());
        let byte = |at| if is_undefined(at) { pattern[at % 2] } else { bytes[at] };
        self.set(lane, u128::from_le_bytes(std::array::from_fn(byte)));
    }
}
