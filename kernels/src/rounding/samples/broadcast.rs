//! Reading a broadcast array a block at a time, so that it is never expanded as a whole.

use crate::tensor::shape;

/// Where the elements of a result lie in an operand that is broadcast to it.
pub(crate) struct BroadcastMap {
    /// The size and the stride of each axis before those of a run, the innermost first.
    outer: Vec<(usize, usize)>,
    /// The number of consecutive elements that are consecutive in the operand too, or are all one.
    run: usize,
    is_repeated: bool,
}

/// Where a block of elements lies.
pub(super) enum BlockPositions {
    From(usize),
    AllAt(usize),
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

    /// The position of the result's element `flat`.
    pub fn at(&self, flat: usize) -> usize {
        let (mut rest, mut at) =
            (flat / self.run, if self.is_repeated { 0 } else { flat % self.run });
        for &(size, stride) in &self.outer {
            at += rest % size * stride;
            rest /= size;
        }
        at
    }

    /// The positions of `len` elements from `start` on.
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
    /// Gives `visit` each of a block's results with its element of `data`.
    #[inline(always)]
    pub fn for_each<T: Copy, R>(
        &self,
        data: &[T],
        results: impl Iterator<Item = R>,
        visit: impl Fn(R, T),
    ) {
        match *self {
            Self::From(first) => {
                results.zip(&data[first..]).for_each(|(result, &x)| visit(result, x))
            }
            Self::AllAt(only) => {
                let element = data[only];
                results.for_each(|result| visit(result, element));
            }
            Self::Each(ref each) => {
                results.zip(each).for_each(|(result, &at)| visit(result, data[at]))
            }
        }
    }
}
