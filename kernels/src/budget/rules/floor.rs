//! Bounds from below that no rounding crosses.

use crate::budget::estimate::Estimate;
use crate::graph::{Binary, Node, Op, Reduction, Unary, shape_ops};
use std::sync::Arc;

/// A bound from below that holds under any rounding, so that `sqrt(x * x + eps)` is not taken to
/// be near a pole however uncertain `x` is.
pub(super) fn floor(node: &Node, operands: &[Arc<Estimate>]) -> Option<f64> {
    let floors = || operands.iter().map(|x| x.traits.floor);
    let positive = |slot: usize| operands[slot].traits.floor.filter(|&floor| floor >= 0.0);
    match *node.op() {
        Op::Input(_) => None,
        Op::Scalar(value) => Some(crate::float::round(value, node.dtype()).min(value)),
        Op::Unary(Unary::Abs | Unary::Sqr | Unary::Relu | Unary::Exp | Unary::Sigmoid)
        | Op::Softmax { log: false, .. }
        | Op::Reduce { kind: Reduction::Var { .. }, .. } => Some(0.0),
        Op::Unary(Unary::Sqrt) => Some(positive(0).map_or(0.0, f64::sqrt)),
        Op::Binary(Binary::Mul) if node.operands()[0] == node.operands()[1] => Some(0.0),
        Op::Binary(Binary::Pow) if operands[1].value.iter().all(|power| power % 2.0 == 0.0) => {
            Some(0.0)
        }
        Op::Binary(Binary::Mul | Binary::Div) => positive(0).and(positive(1)).and(Some(0.0)),
        Op::Binary(Binary::Add) => floors().sum(),
        Op::Binary(Binary::Maximum) => floors().flatten().reduce(f64::max),
        Op::Cast => positive(0).map(|floor| crate::float::round(floor, node.dtype()).min(floor)),
        Op::Reduce {
            kind: Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min,
            ..
        }
        | Op::Cumsum { .. }
        | Op::MaxPool2d(_) => positive(0),
        Op::AvgPool2d(_) => positive(0).and(Some(0.0)),
        Op::Pad { value, .. } => operands[0].traits.floor.map(|floor| floor.min(value)),
        #[allow(unreachable_patterns, reason = "padding is handled above")]
        Op::Binary(Binary::Minimum) | shape_ops!() => {
            floors().try_fold(f64::INFINITY, |lowest, floor| Some(lowest.min(floor?)))
        }
        _ => None,
    }
}
