//! Finds the axes along which an operation's operands are split when its result is.

use crate::ops::reads::{BatchedOperands, MixedAxes};
use crate::ops::{Composite, Op, TensorType};

/// For each operand, the axis along which a part of the result needs only its own range of that operand, or
/// `None` if it needs the whole operand.
pub(crate) type OperandAxes = Vec<Option<usize>>;

/// How to split the operands of `op`, which have the shapes `from`, in order to compute a range of
/// its result `to` along `axis`. Returns `None` if such a range cannot be computed alone.
///
/// An operand's axis may have another size than the result's, as in a reshape. A range then covers
/// the same fraction of both.
pub(crate) fn operand_axes(
    op: &Op,
    from: &[&[usize]],
    to: &TensorType,
    axis: usize,
) -> Option<OperandAxes> {
    if to.shape.contains(&0) || from.iter().any(|shape| shape.contains(&0)) {
        return None;
    }
    let aligned = |shape: &[usize]| {
        (axis + shape.len()).checked_sub(to.shape.len()).filter(|&at| shape[at] > 1)
    };
    let all_aligned = || Some(from.iter().map(|shape| aligned(shape)).collect());
    match (op, axis) {
        (Op::Broadcast | Op::Composite(Composite::Rounded), _) => return all_aligned(),
        (Op::Composite(_), _) if from.len() == 1 => return all_aligned(),
        // Batch items and heads are independent. So are the queries and the keys of the logits.
        (Op::Composite(Composite::Attention(_) | Composite::Logits(_)), 0 | 1) => {
            return all_aligned();
        }
        (Op::Composite(Composite::Logits(_)), 2) => return Some(vec![Some(2), Some(2), None]),
        (Op::Composite(Composite::Logits(_)), 3) => return Some(vec![Some(3), None, Some(2)]),
        (Op::Composite(_) | Op::Custom(_), _) => return None,
        _ => {}
    }

    // The parts are independent in the same way as the items of a batch.
    let operation = op.operation();
    let dependencies = operation.dependencies(to);
    let are_independent = |axes: &OperandAxes| {
        let operands = Vec::from_iter(from.iter().copied().zip(axes.iter().copied()));
        let sizes = operands.iter().filter_map(|&(shape, at)| Some(shape[at?]));
        let size = sizes.fold(to.shape[axis], gcd);
        let batch = BatchedOperands { size, out_shape: &to.shape, operands };
        axes.iter().any(Option::is_some)
            && size > 1
            && dependencies.batch_axis(&batch) == Some(axis)
    };
    let mut axes = vec![];
    for (slot, shape) in from.iter().enumerate() {
        axes.push(match dependencies.mixed_axes(slot, shape.len()) {
            MixedAxes::Axes(mixed) => aligned(shape).filter(|at| !mixed.contains(at)),
            MixedAxes::Slices(along) => (along == axis).then_some(0),
            MixedAxes::Unread => None,
            MixedAxes::Moved(_) => {
                let each = (0..shape.len()).map(|at| vec![Some(at); from.len()]);
                return each.into_iter().find(are_independent);
            }
        });
    }
    Some(axes).filter(are_independent)
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
