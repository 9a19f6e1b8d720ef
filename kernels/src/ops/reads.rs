//! Which elements of its operands an operation reads. Reports follow a value back by this, ties are grouped by
//! it, and it tells whether the samples of a batch stay apart.

use crate::HostTensor;
use crate::tensor::movement::Shaped;
use crate::tensor::{raw, shape};
use std::ops::Range;

pub(crate) trait Dependencies {
    /// The elements that one element of the result is computed from.
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement>;

    /// How the elements of the operand in `slot`, which has `rank` axes, reach the result.
    fn mixing(&self, slot: usize, rank: usize) -> MixedAxes<'_>;

    /// The axis of the result that the samples lie along, or `None` if it mixes them.
    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize>;
}

/// An operand's slot, and a row-major position in it.
pub(crate) type OperandElement = (usize, usize);

/// One element of a result.
pub(crate) struct OutputElement<'a> {
    pub index: Vec<usize>,
    pub to: &'a [usize],
    /// Their values matter too, since masks and indices decide what is read.
    pub operands: Vec<&'a HostTensor>,
}

impl OutputElement<'_> {
    /// The element of an operand that broadcasts to `index`.
    pub fn at(&self, slot: usize, index: &[usize]) -> OperandElement {
        let strides = shape::broadcast_strides(self.operands[slot].shape(), index);
        (slot, shape::ravel(index, &strides))
    }

    /// The elements that stand where this one does, in the operands from slot `first` on.
    pub fn aligned(&self, first: usize) -> impl Iterator<Item = OperandElement> {
        (first..self.operands.len()).map(|slot| self.at(slot, &self.index))
    }

    /// The first `len` elements of an operand's line through this one.
    pub fn line(
        &self,
        slot: usize,
        axis: usize,
        len: usize,
    ) -> impl Iterator<Item = OperandElement> {
        (0..len).map(move |at| self.at(slot, &shape::with_size(&self.index, axis, at)))
    }

    pub fn value(&self, (slot, flat): OperandElement) -> f64 {
        raw::element(self.operands[slot], flat)
    }
}

/// Moves a label of each element to a shape, with a label for padding.
type MoveLabels<'a> = dyn Fn(&[Shaped<'_, u32>], &[usize], u32) -> Vec<u32> + 'a;

pub(crate) enum MixedAxes<'a> {
    /// One result may read every element along these axes of the operand, and otherwise the operand broadcasts.
    Axes(Range<usize>),
    /// The operand has one element for each position along this axis of the result.
    Slices(usize),
    /// The operand does not reach it.
    Unread,
    /// All operands are only moved, in this way.
    Moved(Box<MoveLabels<'a>>),
}

impl MixedAxes<'_> {
    /// A result reads one element of the operand.
    pub const NONE: Self = Self::Axes(0..0);
}

/// An operation of which some operand depends on the samples of a batch.
pub(crate) struct BatchedOperands<'a> {
    /// The number of samples.
    pub size: usize,
    pub to: &'a [usize],
    /// The shape of each, and the axis that its samples lie along.
    pub operands: Vec<(&'a [usize], Option<usize>)>,
}

impl BatchedOperands<'_> {
    /// The first operand's axis, if no other operand has one.
    pub fn only_first(&self) -> Option<usize> {
        let others_unbatched = self.operands[1..].iter().all(|(_, axis)| axis.is_none());
        self.operands[0].1.filter(|_| others_unbatched)
    }

    /// The axis of operands that broadcast. They must agree on it, and the others must be constant along it.
    pub fn aligned(&self) -> Option<usize> {
        let rank = self.to.len();
        let in_result = |&(shape, at): &(&[usize], Option<usize>)| Some(at? + rank - shape.len());
        let axis = self.operands.iter().find_map(in_result)?;
        let agrees = |&(shape, actual): &(&[usize], Option<usize>)| {
            let expected = (axis + shape.len()).checked_sub(rank);
            actual == expected || actual.is_none() && expected.is_some_and(|at| shape[at] == 1)
        };
        self.operands.iter().all(agrees).then_some(axis)
    }
}

/// Each result reads the elements that broadcast to it.
pub(crate) struct ReadsAligned;

impl Dependencies for ReadsAligned {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        element.aligned(0).collect()
    }

    fn mixing(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::NONE
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }
}

/// Each result reads its whole line of the first operand along this axis. Further operands are aligned.
pub(crate) struct ReadsAlongAxis(pub usize);

impl Dependencies for ReadsAlongAxis {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let len = element.operands[0].shape()[self.0];
        element.line(0, self.0, len).chain(element.aligned(1)).collect()
    }

    fn mixing(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        if slot == 0 { MixedAxes::Axes(self.0..self.0 + 1) } else { MixedAxes::NONE }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.only_first().filter(|&axis| axis != self.0)
    }
}
