//! Reductions, norms and softmax in primitives.

use super::elementwise::unary;
use crate::DType;
use crate::fuse::ir::Function as F;
use crate::fuse::primitive::{Graph, Kind};
use crate::fuse::{Pass, Passes};
use crate::graph::{Reduction, Unary};

pub(super) fn reduce(
    g: &mut Graph,
    kind: Reduction,
    x: usize,
    axis: usize,
    passes: Passes,
) -> usize {
    let len = g.nodes[x].shape[axis];
    match kind {
        Reduction::Sum => g.reduce(F::Add, x, axis),
        Reduction::Mean => g.mean(x, axis),
        Reduction::Max => g.reduce(F::Max, x, axis),
        Reduction::Min => g.reduce(F::Min, x, axis),
        Reduction::Var { correction } => {
            let (_, variance) = moments(g, x, axis, passes);
            g.map_with(F::Mul, variance, len as f64 / len.saturating_sub(correction) as f64)
        }
        Reduction::Argmax => {
            let max = g.reduce(F::Max, x, axis);
            let (is_max, is_nan) = (g.map(F::Eq, &[x, max]), g.map(F::Ne, &[x, x]));
            let mut wins = g.map(F::Add, &[is_max, is_nan]);
            if len > 1 << f32::MANTISSA_DIGITS {
                wins = g.convert(wins, DType::F64);
            }
            let (position, last) =
                (g.leaf(Kind::Position(axis), wins), g.constant((len - 1) as f64, wins));
            let candidates = g.map(F::Select, &[wins, position, last]);
            let first = g.reduce(F::Min, candidates, axis);
            g.convert(first, DType::I64)
        }
    }
}

/// `x` less its mean, and its population variance.
fn moments(g: &mut Graph, x: usize, axis: usize, passes: Passes) -> (usize, usize) {
    let mean = g.mean(x, axis);
    let centered = g.map(F::Sub, &[x, mean]);
    if passes.has(Pass::OnePassVariance) {
        let (mean_square, square) = (mean_square(g, x, axis), g.map(F::Mul, &[mean, mean]));
        return (centered, g.map(F::Sub, &[mean_square, square]));
    }
    (centered, mean_square(g, centered, axis))
}

fn mean_square(g: &mut Graph, x: usize, axis: usize) -> usize {
    let square = g.map(F::Mul, &[x, x]);
    g.mean(square, axis)
}

pub(super) fn normalize(
    g: &mut Graph,
    x: usize,
    centered: bool,
    eps: f64,
    passes: Passes,
) -> usize {
    let axis = g.nodes[x].shape.len() - 1;
    let (x, variance) =
        if centered { moments(g, x, axis, passes) } else { (x, mean_square(g, x, axis)) };
    let padded = g.map_with(F::Add, variance, eps);
    let scale = unary(g, Unary::Rsqrt, padded);
    g.map(F::Mul, &[x, scale])
}

pub(super) fn softmax(g: &mut Graph, x: usize, axis: usize, log: bool) -> usize {
    let max = g.reduce(F::Max, x, axis);
    let shifted = g.map(F::Sub, &[x, max]);
    let exp = g.map(F::Exp, &[shifted]);
    if log {
        let log_sum = log_of_sum(g, shifted, exp, axis);
        return g.map(F::Sub, &[shifted, log_sum]);
    }
    let sum = g.reduce(F::Add, exp, axis);
    let scale = g.reciprocal(sum);
    g.map(F::Mul, &[exp, scale])
}

/// The largest term is 1. It is kept apart, so that a rest below its rounding still counts.
fn log_of_sum(g: &mut Graph, shifted: usize, terms: usize, axis: usize) -> usize {
    let is_largest = g.map_with(F::Eq, shifted, 0.0);
    let (zero, one) = (g.constant(0.0, terms), g.constant(1.0, terms));
    let [others, ties] = [[zero, terms], [one, zero]].map(|[largest, other]| {
        let part = g.map(F::Select, &[is_largest, largest, other]);
        g.reduce(F::Add, part, axis)
    });
    let further_ties = g.map_with(F::Sub, ties, 1.0);
    let rest = g.map(F::Add, &[others, further_ties]);
    // log(1 + rest), with what the addition lost put back to first order.
    let sum = g.map_with(F::Add, rest, 1.0);
    let kept = g.map_with(F::Sub, sum, 1.0);
    let lost = g.map(F::Sub, &[rest, kept]);
    let (log, correction) = (g.map(F::Log, &[sum]), g.map(F::Div, &[lost, sum]));
    g.map(F::Add, &[log, correction])
}
