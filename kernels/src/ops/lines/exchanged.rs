//! The error of a sum over a matrix product, where a kernel may exchange the two summations.
//!
//! By the distributive law, `sum(w * (l @ r))` along the last axis equals `sum(l * (w @ r^T))`.
//! Attention's backward pass uses the second form, since `w @ r^T` is the output that the forward
//! pass has stored.

use super::sum::sum_errors;
use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::rounding::samples::pointwise::map;
use crate::rounding::summation;
use crate::tensor::movement;

/// The exact row sums of `terms`, which are `weights * (left @ right)`, and their rounding errors.
/// The errors also cover a kernel that exchanges the two summations, and computes
/// `sum(left * (weights @ right^T))`.
///
/// The difference matters in a softmax gradient, which subtracts the sum from `left @ right`. When
/// one weight is nearly 1, the direct form's error cancels there, and the exchanged form's does
/// not.
pub(super) fn exchanged_sum(
    [terms, weights, left, right]: [Arc<Estimate>; 4],
    precision: &NodePrecision,
) -> Estimate {
    let rank = right.shape.len();
    let mut order: Vec<usize> = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    let (batch, width, keys) = shape::matrices(&right.shape);
    let transposed = movement::permute(&right.value, &right.shape, &order);
    let transposed_shape = [batch, &[keys, width]].concat();
    let out = dense::matmul((&weights.value, &weights.shape), (&transposed, &transposed_shape));

    let last = terms.shape.len() - 1;
    let left =
        movement::expand(&left.value, &left.shape, &shape::with_size(&terms.shape, last, width));
    // `out` is rounded when it is stored, and its products with `left` may be too. The direct and
    // the exchanged form each have one sum over `width`, and `out` is a sum over `keys`.
    let summing = 2.0 * summation::term_weight(width as f64) + summation::term_weight(keys as f64);
    let relative = 2.0 * precision.store.relative + summing * precision.accumulator.relative;
    let row_variance = |row: usize| {
        let squares = (row * width..(row + 1) * width).map(|at| (left[at] * out[at]).powi(2));
        Some(relative * squares.sum::<f64>()).filter(|variance| variance.is_finite()).unwrap_or(0.0)
    };
    let sums = sum_errors(terms, last, &precision.earlier());
    let variances = Estimate::exact(&sums.shape, (0..sums.value.len()).map(row_variance).collect());
    map([sums, variances].map(Arc::new), precision, |[sum, variance], _| {
        LocalError::new(sum.value, [1.0, 0.0]).plus(variance.value)
    })
}
