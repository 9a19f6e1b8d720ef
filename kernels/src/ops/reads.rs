//! Describes which elements of its operands an operation reads.
//!
//! Reports use this to trace a wrong value back through the graph. It also tells which ties (values
//! that rounding may send either way) affect the same outputs, and whether the items of a batch are
//! computed independently.

use crate::HostTensor;
use crate::tensor::movement::Shaped;
use crate::tensor::{raw, shape};
use std::ops::Range;

/// How the elements of an operation's result depend on the elements of its operands.
pub(crate) trait Dependencies {
    /// The operand elements that one element of the result is computed from, given the actual
    /// values of any masks and indices.
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement>;

    /// Which elements of operand number `slot`, which has `rank` axes, may contribute to the same
    /// element of the result, whatever values the masks and indices have.
    fn mixed_axes(&self, slot: usize, rank: usize) -> MixedAxes<'_>;

    /// The axis of the result along which the batch items lie, or `None` if the operation mixes
    /// them.
    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize>;
}

/// An operand's index, and a row-major position in that operand.
pub(crate) type OperandElement = (usize, usize);

/// One element of an operation's result, for which [`Dependencies::sources`] is to find the operand
/// elements that it was computed from.
pub(crate) struct OutputElement<'a> {
    /// The element's coordinates.
    pub index: Vec<usize>,
    /// The shape of the result.
    pub shape: &'a [usize],
    /// The operands with their values, since masks and indices decide what is read.
    pub operands: Vec<&'a HostTensor>,
}

impl OutputElement<'_> {
    /// The element of operand number `slot` that broadcasts to the coordinates `index`.
    pub fn at(&self, slot: usize, index: &[usize]) -> OperandElement {
        let strides = shape::broadcast_strides(self.operands[slot].shape(), index);
        (slot, shape::ravel(index, &strides))
    }

    /// For each operand from index `first` on, the element that broadcasts to this result element.
    pub fn aligned(&self, first: usize) -> impl Iterator<Item = OperandElement> {
        (first..self.operands.len()).map(|slot| self.at(slot, &self.index))
    }

    /// The first `len` elements along `axis` of operand number `slot`, at this element's
    /// coordinates on the other axes.
    pub fn line(
        &self,
        slot: usize,
        axis: usize,
        len: usize,
    ) -> impl Iterator<Item = OperandElement> {
        (0..len).map(move |at| self.at(slot, &shape::with_size(&self.index, axis, at)))
    }

    /// The value of an operand element.
    pub fn value(&self, (slot, flat): OperandElement) -> f64 {
        raw::element(self.operands[slot], flat)
    }
}

/// Takes one number for each operand element, and rearranges the numbers as the operation
/// rearranges the elements. The arguments are the numbers, the result's shape and the number to use
/// for padding.
type MoveLabels<'a> = dyn Fn(&[Shaped<'_, u32>], &[usize], u32) -> Vec<u32> + 'a;

/// Which elements of one operand may contribute to the same element of the result.
pub(crate) enum MixedAxes<'a> {
    /// A result element may read all elements along these axes of the operand. On the other axes,
    /// the operand broadcasts.
    Axes(Range<usize>),
    /// The operand has one element for each position along this axis of the result, which the whole
    /// slice at that position reads. The indices of `index_select` are an example.
    Slices(usize),
    /// The result does not depend on the operand.
    Unread,
    /// The operation only rearranges its operands, as this function does.
    Moved(Box<MoveLabels<'a>>),
}

impl MixedAxes<'_> {
    /// Each result element reads a single element of the operand.
    pub const NONE: Self = Self::Axes(0..0);
}

/// What is needed to find the axis of a node's result along which the batch items lie. At least one
/// of the node's operands has such an axis.
pub(crate) struct BatchedOperands<'a> {
    /// The number of batch items.
    pub size: usize,
    /// The shape of the result.
    pub out_shape: &'a [usize],
    /// Each operand's shape, and its batch axis if it has one.
    pub operands: Vec<(&'a [usize], Option<usize>)>,
}

impl BatchedOperands<'_> {
    /// The first operand's batch axis, provided that no other operand has one.
    pub fn only_first(&self) -> Option<usize> {
        let others_unbatched = self.operands[1..].iter().all(|(_, axis)| axis.is_none());
        self.operands[0].1.filter(|_| others_unbatched)
    }

    /// The result's batch axis for operands that broadcast. All batched operands must agree on it,
    /// and the others must be constant along it.
    pub fn aligned(&self) -> Option<usize> {
        let rank = self.out_shape.len();
        let in_result = |&(shape, at): &(&[usize], Option<usize>)| Some(at? + rank - shape.len());
        let axis = self.operands.iter().find_map(in_result)?;
        let agrees = |&(shape, actual): &(&[usize], Option<usize>)| {
            let expected = (axis + shape.len()).checked_sub(rank);
            actual == expected || actual.is_none() && expected.is_some_and(|at| shape[at] == 1)
        };
        self.operands.iter().all(agrees).then_some(axis)
    }
}

/// The dependencies of an elementwise operation: each result element reads the operand elements
/// that broadcast to it.
pub(crate) struct ReadsAligned;

impl Dependencies for ReadsAligned {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        element.aligned(0).collect()
    }

    fn mixed_axes(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::NONE
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }
}

/// The dependencies of an operation on rows: each result element reads the whole slice of the first
/// operand along this axis. Any further operands are read elementwise.
pub(crate) struct ReadsAlongAxis(pub usize);

impl Dependencies for ReadsAlongAxis {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let len = element.operands[0].shape()[self.0];
        element.line(0, self.0, len).chain(element.aligned(1)).collect()
    }

    fn mixed_axes(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        if slot == 0 { MixedAxes::Axes(self.0..self.0 + 1) } else { MixedAxes::NONE }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.only_first().filter(|&axis| axis != self.0)
    }
}
