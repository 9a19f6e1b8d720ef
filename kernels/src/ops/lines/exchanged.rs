//! Two sums that a kernel may take in either order.
//!
//! By the distributive law `sum(w * (l @ r))` is `sum(l * (w @ r^T))`. Attention's backward pass uses this to get the
//! sum from its stored output.

use super::sum::sum_errors;
use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::rounding::samples::pointwise::map;
use crate::rounding::summation;
use crate::tensor::movement;

/// The sum, with the errors of its other form too. Those do not cancel against the product's when one
/// weight is nearly 1.
pub(super) fn exchanged_sum(
    [terms, weights, left, right]: [Arc<Estimate>; 4],
    precision: &NodePrecision,
) -> Estimate {
    let rank = right.shape.len();
    let mut order: Vec<usize> = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    let (batch, width, keys) = shape::matrices(&right.shape);
    let values = movement::permute(&right.value, &right.shape, &order);
    let out = dense::matmul(
        (&weights.value, &weights.shape),
        (&values, &[batch, &[keys, width]].concat()),
    );

    let last = terms.shape.len() - 1;
    let left =
        movement::expand(&left.value, &left.shape, &shape::with_size(&terms.shape, last, width));
    // The output is stored, and each product may be. Both forms have a sum of their own, as `out` has.
    let summing = 2.0 * summation::term_weight(width as f64) + summation::term_weight(keys as f64);
    let relative = 2.0 * precision.store.relative + summing * precision.accumulator.relative;
    let of_row = |row: usize| {
        let squares = (row * width..(row + 1) * width).map(|at| (left[at] * out[at]).powi(2));
        Some(relative * squares.sum::<f64>()).filter(|variance| variance.is_finite()).unwrap_or(0.0)
    };
    let sums = sum_errors(terms, last, &precision.earlier());
    let variances = Estimate::exact(&sums.shape, (0..sums.value.len()).map(of_row).collect());
    map([sums, variances].map(Arc::new), precision, |[sum, variance], _| {
        LocalError::new(sum.value, [1.0, 0.0]).plus(variance.value)
    })
}
