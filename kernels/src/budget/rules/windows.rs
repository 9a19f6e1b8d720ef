//! Convolution and pooling, as a product and a reduction of unfolded windows.

use super::moves::Move;
use super::{arithmetic, product, reduce};
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::eager::ConvShapes;
use crate::graph::{Binary, Reduction, Window};
use crate::shape;
use std::sync::Arc;

/// The result may be stored narrow before the bias is added, as cuDNN's is.
pub(super) fn conv(
    mut operands: Vec<Arc<Estimate>>,
    window: &Window,
    groups: usize,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let reshaped = |x: Arc<Estimate>, to: &[usize]| Arc::new(Arc::unwrap_or_clone(x).reshaped(to));
    let bias = operands.split_off(2).pop();
    let [x, weight] = super::array(operands);
    let shapes = ConvShapes::new(&x.shape, &weight.shape, window, groups);
    let patches = Estimate::rearranged(&[&x], &Move::Unfold(window), &shapes.patches, 0.0);
    let factors = [reshaped(weight, &shapes.filters), Arc::new(patches)];
    let Some(bias) = bias else { return product::matmul(factors, precision).reshaped(to) };
    let sums = product::matmul(factors, &precision.earlier()).reshaped(to);
    arithmetic::binary(Binary::Add, [Arc::new(sums), reshaped(bias, &[to[1], 1, 1])], precision)
}

pub(super) fn pool(
    kind: Reduction,
    x: &Estimate,
    window: &Window,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let fill = if kind == Reduction::Max { f64::NEG_INFINITY } else { 0.0 };
    let (stack, rows, columns) = shape::matrices(to);
    let unfolded = [shape::count(stack), window.taps(), rows * columns];
    let windows = Estimate::rearranged(&[x], &Move::Unfold(window), &unfolded, fill);
    reduce::reduce(kind, Arc::new(windows), 1, precision).reshaped(to)
}
