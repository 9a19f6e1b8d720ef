//! Reading a broadcast array a block at a time, so that it is never expanded as a whole.

use crate::shape;

/// The elements that are worked on at once. A dozen such arrays fit the first-level cache.
pub(super) const BLOCK: usize = 256;

/// The elements that a thread takes at once.
pub(super) const PIECE: usize = 32 * BLOCK;

pub(super) type Block = [f64; BLOCK];

pub(super) struct Blocks<'a> {
    data: &'a [f64],
    /// The size and the stride of each axis before those of a run, the innermost first.
    outer: Vec<(usize, usize)>,
    /// The number of consecutive elements that are consecutive in `data` too, or are all one.
    run: usize,
    is_repeated: bool,
}

impl<'a> Blocks<'a> {
    /// `data` has shape `from`. If it is empty, it stands for zeros.
    pub fn new(data: &'a [f64], from: &[usize], to: &[usize]) -> Self {
        let (data, from) = if data.is_empty() { (&[0.0][..], &[][..]) } else { (data, from) };
        let axes = to.iter().copied().zip(shape::broadcast_strides(from, to)).rev();
        let mut outer: Vec<(usize, usize)> = axes.filter(|&(size, _)| size > 1).collect();
        let is_repeated = outer.first().is_some_and(|&(_, stride)| stride == 0);
        let in_run = outer.iter().take_while(|&&(_, stride)| (stride == 0) == is_repeated).count();
        let run = outer.drain(..in_run).map(|(size, _)| size).product();
        Self { data, outer, run, is_repeated }
    }

    /// Fills `into` with the elements from `start` on.
    pub fn read(&self, mut start: usize, mut into: &mut [f64]) {
        while !into.is_empty() {
            let (mut rest, within) = (start / self.run, start % self.run);
            let mut at = 0;
            for &(size, stride) in &self.outer {
                at += rest % size * stride;
                rest /= size;
            }
            let len = into.len().min(self.run - within);
            let part = into.split_off_mut(..len).expect("it is that long");
            match self.is_repeated {
                true => part.fill(self.data[at]),
                false => part.copy_from_slice(&self.data[at + within..][..len]),
            }
            start += len;
        }
    }

    pub fn at(&self, flat: usize) -> f64 {
        let mut element = [0.0];
        self.read(flat, &mut element);
        element[0]
    }
}
