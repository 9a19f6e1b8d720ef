//! Whether the search has made values so large that a sound kernel may overflow where eager does not.
//!
//! A kernel may add up before it divides, as a tiled attention and most means do. Eager may divide first, or sum in a
//! luckier order.

use crate::{Case, DType, HostTensor};
use tensor_parity_kernels::graph::Node;
use tensor_parity_kernels::ops::{Op, Reduction};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::float::Format;
use tensor_parity_kernels::tensor::{dtype, shape};

/// Whether the terms of some sum could add up to more than its accumulator holds.
pub(super) fn may_overflow(case: &Case, contract: Contract) -> bool {
    let (nodes, Ok(values)) =
        (case.program().nodes(), eager::trace(case.program(), case.inputs().tensors()))
    else {
        return false;
    };
    let is_too_large = |(id, node): (usize, &Node)| {
        let operand = |slot: usize| &values[node.operands()[slot]];
        let along = |axis: usize| operand(0).shape()[axis] as f64;
        let last = || along(operand(0).shape().len() - 1);
        let size = |slot: usize| size(operand(slot));
        let most = match *node.op() {
            Op::Reduce { kind: Reduction::Sum | Reduction::Mean, axis } | Op::Cumsum { axis } => {
                along(axis) * size(0)
            }
            Op::Reduce { kind: Reduction::Var { .. }, axis } => along(axis) * size(0) * size(0),
            Op::Norm { .. } => last() * size(0) * size(0),
            Op::Matmul => last() * size(0) * size(1),
            Op::Conv2d { .. } => shape::count(&operand(1).shape()[1..]) as f64 * size(0) * size(1),
            Op::AvgPool2d(window) => shape::count(&window.size) as f64 * size(0),
            Op::Scatter { axis, adds: true } => size(0) + operand(2).shape()[axis] as f64 * size(2),
            Op::Input(_) => return false,
            _ => 0.0,
        };
        let is_beyond_the_reference = self::size(&values[id]) > limit(DType::F64);
        let is_atomic = matches!(node.op(), Op::Scatter { .. });
        let accumulator = if is_atomic { node.dtype() } else { dtype::working(node.dtype()) };
        most > limit(contract.accumulate.unwrap_or(accumulator)) || is_beyond_the_reference
    };
    nodes.iter().enumerate().filter(|(_, node)| node.dtype().is_float()).any(is_too_large)
}

/// The largest finite size in a tensor. It is at least 1, since a kernel may apply a smaller factor after the sum.
fn size(tensor: &HostTensor) -> f64 {
    tensor.to_f64_vec().into_iter().filter(|x| x.is_finite()).map(f64::abs).fold(1.0, f64::max)
}

/// Half of the largest value leaves room for a factor such as log2(e). The reference itself has only `f64`, and needs the
/// squares of its values.
fn limit(accumulator: DType) -> f64 {
    (Format::of(accumulator).max / 2.0).min(f64::MAX.sqrt())
}
