//! The sound shortcuts of attention's backward pass.
//!
//! A tiled kernel never holds the weights `p`. It rebuilds them from each row's log-sum-exp, and takes
//! the row term `sum(p * (dy @ v^T))` as `sum(dy * out)`, from the stored output `out = p @ v`.

use super::local::Local;
use super::{reduce, summation};
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::pointwise::map;
use crate::graph::{Binary, Node, Op, Program, Reduction, Unary};
use crate::{movement, real, shape};
use std::sync::Arc;

/// A sum of the form `sum(weights * (left @ right))` along the last axis.
pub(in crate::budget) struct RowTerm {
    pub weights: usize,
    left: usize,
    right: usize,
}

/// The node that `id` is a cast of, or itself.
fn uncast(program: &Program, mut id: usize) -> (usize, &Node) {
    while *program.nodes()[id].op() == Op::Cast {
        id = program.nodes()[id].operands()[0];
    }
    (id, &program.nodes()[id])
}

impl RowTerm {
    pub fn at(program: &Program, id: usize) -> Option<Self> {
        let node = &program.nodes()[id];
        let Op::Reduce { kind: Reduction::Sum, axis } = *node.op() else { return None };
        let (_, terms) = uncast(program, node.operands()[0]);
        if *terms.op() != Op::Binary(Binary::Mul) || axis + 1 != terms.shape().len() {
            return None;
        }
        [[0, 1], [1, 0]].into_iter().find_map(|slots| {
            let [(weights, of_weights), (_, product)] =
                slots.map(|slot| uncast(program, terms.operands()[slot]));
            let are_weights = matches!(
                of_weights.op(),
                Op::Softmax { log: false, .. } | Op::Unary(Unary::Exp) | Op::Binary(Binary::Div)
            );
            let is_whole =
                [of_weights, product].iter().all(|factor| factor.shape() == terms.shape());
            (are_weights && is_whole && *product.op() == Op::Matmul).then(|| Self {
                weights,
                left: product.operands()[0],
                right: product.operands()[1],
            })
        })
    }

    /// What [`row_term`] takes after the sum's own operand.
    pub fn reads(&self) -> [usize; 3] {
        [self.weights, self.left, self.right]
    }
}

/// The softmax whose transpose node `id` multiplies by, as the gradient `p^T @ dy` does.
pub(in crate::budget) fn is_softmax_rebuilt(program: &Program, id: usize) -> Option<usize> {
    let node = Some(&program.nodes()[id]).filter(|node| *node.op() == Op::Matmul)?;
    let (_, left) = uncast(program, node.operands()[0]);
    let Op::Permute { order } = left.op() else { return None };
    let (softmax, weights) = uncast(program, left.operands()[0]);
    matches!(*weights.op(), Op::Softmax { axis, log: false } if order.last() != Some(&axis))
        .then_some(softmax)
}

/// The sum, with the errors of its other form too. Those do not cancel against the product's when one
/// weight is nearly 1.
pub(super) fn row_term(
    [terms, weights, left, right]: [Arc<Estimate>; 4],
    precision: &Precision,
) -> Estimate {
    let rank = right.shape.len();
    let mut order: Vec<usize> = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    let (batch, width, keys) = shape::matrices(&right.shape);
    let values = movement::permute(&right.value, &right.shape, &order);
    let out = real::matmul(
        (&weights.value, &weights.shape),
        (&values, &[batch, &[keys, width]].concat()),
    );

    let last = terms.shape.len() - 1;
    let left =
        movement::expand(&left.value, &left.shape, &shape::with_size(&terms.shape, last, width));
    // The output is stored, and each product may be. Both forms have a sum of their own, as `out` has.
    let summing = 2.0 * summation::scatter(width as f64) + summation::scatter(keys as f64);
    let relative = 2.0 * precision.store.relative + summing * precision.accumulator.relative;
    let of_row = |row: usize| {
        let squares = (row * width..(row + 1) * width).map(|at| (left[at] * out[at]).powi(2));
        Some(relative * squares.sum::<f64>()).filter(|variance| variance.is_finite()).unwrap_or(0.0)
    };
    let sums = reduce::reduce(Reduction::Sum, terms, last, &precision.earlier());
    let variances = Estimate::exact(&sums.shape, (0..sums.value.len()).map(of_row).collect());
    map([sums, variances].map(Arc::new), precision, |[sum, variance], _| {
        Local::new(sum.value, [1.0, 0.0]).plus(variance.value)
    })
}
