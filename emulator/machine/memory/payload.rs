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
        with_size!($size, $N => $body, 1 2 4 8)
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

impl Part {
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

    /// The range of the chunks of `chunk` bytes that includes every access.
    #[inline]
    pub fn chunks(&self, chunk: usize) -> Range<usize> {
        let low = self.offsets.iter().fold(u32::MAX, |low, &offset| low.min(offset));
        let high = self.offsets.iter().fold(0, |high, &offset| high.max(offset));
        low as usize / chunk..high as usize / chunk + 1
    }

    /// The bitwise or of the bytes that all lanes reach in `memory`.
    #[inline]
    pub fn union(&self, memory: &[u8]) -> u128 {
        with_size!(self.size, N => {
            let items = memory.as_chunks::<N>().0;
            self.offsets.iter().fold(0, |all, &offset| all | number(&items[offset as usize / N]))
        })
    }
}

#[inline(always)]
fn number<const N: usize>(bytes: &[u8; N]) -> u128 {
    let mut padded = [0; 16];
    padded[..N].copy_from_slice(bytes);
    u128::from_le_bytes(padded)
}

/// Up to 16 bytes for each lane, as four rows of words.
#[derive(Clone, Default)]
#[repr(align(32))]
pub struct Payload(pub [Row<u32>; 4]);

/// The bits in which a lane's new bytes differ from those in memory.
#[derive(Clone, Copy)]
pub struct Differences(u128);

impl Differences {
    #[inline]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    #[inline]
    pub fn none_in(self, start: usize, length: usize) -> bool {
        self.0 >> (8 * start) << (128 - 8 * length) == 0
    }
}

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

    #[inline]
    pub(super) fn gather(&mut self, memory: &[u8], part: &Part) {
        with_size!(part.size, N => {
            let items = memory.as_chunks::<N>().0;
            let mut read = |lane: usize| {
                let number = number(&items[part.offset(lane) / N]);
                (0..N.div_ceil(4)).for_each(|at| self.0[at][lane] = (number >> (32 * at)) as u32);
            };
            if part.lanes == ALL { (0..WARP).for_each(&mut read) } else { lanes::each(part.lanes).for_each(read) }
        })
    }

    #[inline]
    pub(super) fn set_bytes(&mut self, lane: usize, bytes: &[u8]) {
        self.set(lane, with_size!(bytes.len(), N => number(&bytes.as_chunks::<N>().0[0])));
    }

    /// Replaces those of a lane's bytes that `is_undefined` by the repeated `pattern`.
    pub(super) fn fill(&mut self, lane: usize, pattern: u16, is_undefined: impl Fn(usize) -> bool) {
        let (bytes, pattern) = (self.bytes(lane), pattern.to_le_bytes());
        let byte = |at| if is_undefined(at) { pattern[at % 2] } else { bytes[at] };
        self.set(lane, u128::from_le_bytes(std::array::from_fn(byte)));
    }

    #[inline]
    pub(super) fn differences(&self, lane: usize, old: &[u8]) -> Differences {
        let kept = u128::MAX >> (128 - 8 * old.len());
        Differences(
            self.get(lane) & kept ^ with_size!(old.len(), N => number(&old.as_chunks::<N>().0[0])),
        )
    }

    #[inline]
    pub(super) fn copy_to(&self, lane: usize, memory: &mut [u8]) {
        with_size!(memory.len(), N => memory[..N].copy_from_slice(&self.bytes(lane)[..N]));
    }

    /// Sets the bytes of one access to `byte`.
    #[inline]
    pub(super) fn repeat(byte: u8, memory: &mut [u8]) {
        with_size!(memory.len(), N => memory[..N].copy_from_slice(&[byte; N]));
    }
}
