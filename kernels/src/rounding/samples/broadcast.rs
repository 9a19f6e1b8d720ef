//! Reads a broadcast operand one block at a time, so that it is never expanded in memory.

use crate::tensor::shape;

/// Maps positions in a result to positions in an operand that is broadcast to it.
pub(crate) struct BroadcastMap {
    /// The size and the operand's stride of each axis that `run` does not cover, innermost first.
    outer: Vec<(usize, usize)>,
    /// The length of a run: consecutive result elements that map either to consecutive operand
    /// elements, or all to the same one.
    run: usize,
    /// Whether `run` consecutive result elements all read the same operand element.
    is_repeated: bool,
}

/// The positions in an operand of a block of result elements.
pub(super) enum BlockPositions {
    /// Consecutive positions, from this one on.
    From(usize),
    /// This one position for the whole block.
    AllAt(usize),
    /// One position for each element.
    Each(Vec<usize>),
}

impl BroadcastMap {
    pub fn new(from: &[usize], to: &[usize]) -> Self {
        let axes = to.iter().copied().zip(shape::broadcast_strides(from, to)).rev();
        let mut outer: Vec<(usize, usize)> = axes.filter(|&(size, _)| size > 1).collect();
        let is_repeated = outer.first().is_some_and(|&(_, stride)| stride == 0);
        let in_run = outer.iter().take_while(|&&(_, stride)| (stride == 0) == is_repeated).count();
        let run = outer.drain(..in_run).map(|(size, _)| size).product();
        Self { outer, run, is_repeated }
    }

    /// The position in the operand of the result's element `flat`.
    pub fn at(&self, flat: usize) -> usize {
        let mut rest = flat / self.run;
        let mut at = if self.is_repeated { 0 } else { flat % self.run };
        for &(size, stride) in &self.outer {
            at += rest % size * stride;
            rest /= size;
        }
        at
    }

    /// The positions in the operand of the result's `len` elements from `start` on.
    pub(super) fn block(&self, start: usize, len: usize) -> BlockPositions {
        let left_in_run = |flat: usize| self.run - flat % self.run;
        match (len <= left_in_run(start), self.is_repeated) {
            (true, false) => BlockPositions::From(self.at(start)),
            (true, true) => BlockPositions::AllAt(self.at(start)),
            (false, _) => {
                let mut each = Vec::with_capacity(len);
                while each.len() < len {
                    let (flat, step) = (start + each.len(), usize::from(!self.is_repeated));
                    let (at, count) = (self.at(flat), left_in_run(flat).min(len - each.len()));
                    each.extend((0..count).map(|i| at + i * step));
                }
                BlockPositions::Each(each)
            }
        }
    }
}

impl BlockPositions {
    /// Calls `visit` with each of `results` and the matching element of the operand `data`.
    #[inline(always)]
    pub fn for_each<T: Copy, R>(
        &self,
        data: &[T],
        results: impl Iterator<Item = R>,
        visit: impl Fn(R, T),
    ) {
        match *self {
            Self::From(first) => results.zip(&data[first..]).for_each(|(to, &x)| visit(to, x)),
            Self::AllAt(only) => {
                let element = data[only];
                results.for_each(|to| visit(to, element));
            }
            Self::Each(ref each) => results.zip(each).for_each(|(to, &at)| visit(to, data[at])),
        }
    }
}
