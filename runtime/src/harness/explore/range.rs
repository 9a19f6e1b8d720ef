//! Detects generated inputs that are so large or so small that a correct kernel may overflow or
//! underflow although the eager reference does not.
//!
//! A kernel may sum before it divides, as tiled attention and most means do. It may also multiply
//! two scales before it applies them, as a product of quantised blocks does.

use crate::{Case, DType, HostTensor};
use tensor_parity_kernels::graph::{self, Node, Program};
use tensor_parity_kernels::ops::{Composite, Op, Sums};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::tensor::float::FloatFormat;

/// True if some operation may overflow or underflow when its steps are done in another order.
pub(super) fn may_be_exceeded(case: &Case, contract: Contract) -> bool {
    let Ok(values) = eager::trace(case.program(), case.inputs().tensors()) else { return false };
    let sizes: Vec<f64> = values.iter().map(largest).collect();
    let nodes = case.program().nodes();
    // Each quantised block has its own scale, so one element of a result may underflow even though
    // others are far larger.
    let has_blocks = nodes.iter().any(|node| {
        matches!(node.op(), Op::Composite(Composite::Quantized(_) | Composite::Dequantize))
    });
    let is_at_risk = |(id, node): (usize, &Node)| {
        let size = sizes[id];
        let least_size = || if has_blocks { smallest(&values[id]) } else { size };
        let working = dtype::working(node.dtype());
        let is_atomic = matches!(node.op(), Op::Scatter { .. });
        let accumulator =
            contract.accumulate.unwrap_or(if is_atomic { node.dtype() } else { working });
        let sum = largest_sum(case.program(), node, &sizes);
        // Below this magnitude, multiplying by a factor as small as the unit roundoff gives a
        // subnormal in the working type (f32, or f64 in f64 tests).
        let least = FloatFormat::of(working).min_normal / FloatFormat::of(working).unit;
        sum.is_some_and(|sum| sum > limit(accumulator) || size > 0.0 && least_size() < least)
            || size > limit(DType::F64)
    };
    let is_computed =
        |(_, node): &(_, &Node)| node.dtype().is_float() && !node.operands().is_empty();
    nodes.iter().enumerate().filter(is_computed).any(is_at_risk)
}

/// An upper bound on the magnitude of a node's sum, or `None` if the node sums nothing. `sizes`
/// holds the largest magnitude in each node's result. Magnitudes below 1 count as 1, because a
/// kernel may apply a small factor only after summing.
fn largest_sum(program: &Program, node: &Node, sizes: &[f64]) -> Option<f64> {
    let size = |slot: usize| sizes[node.operands()[slot]].max(1.0);
    let is_float = |&slot: &usize| program.nodes()[node.operands()[slot]].dtype().is_float();
    let largest = (0..node.operands().len()).filter(is_float).map(size).fold(1.0, f64::max);
    let (terms, term) = match graph::sums(program, node)? {
        Sums::OfElements(terms) => (terms, largest),
        Sums::OfSquares(terms) => (terms, size(0) * size(0)),
        Sums::OfProducts(terms) => (terms, size(0) * size(1)),
    };
    Some(terms as f64 * term)
}

/// The largest finite magnitude in a tensor.
fn largest(tensor: &HostTensor) -> f64 {
    tensor.to_f64_vec().into_iter().filter(|x| x.is_finite()).map(f64::abs).fold(0.0, f64::max)
}

/// The smallest non-zero magnitude in a tensor.
fn smallest(tensor: &HostTensor) -> f64 {
    let nonzero = tensor.to_f64_vec().into_iter().filter(|&x| x != 0.0);
    nonzero.map(f64::abs).fold(f64::INFINITY, f64::min)
}

/// The largest sum that is safe in `accumulator`. Half of its largest value leaves room for a
/// factor such as log2(e). The limit is at most `sqrt(f64::MAX)`, because the f64 reference needs
/// the squares of its values.
fn limit(accumulator: DType) -> f64 {
    (FloatFormat::of(accumulator).max / 2.0).min(f64::MAX.sqrt())
}
