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
    let reshaped = |x: Arc<Estimate>, to: &[usize]| Arc::new(Estimate::owned(x).reshaped(to));
    let bias = operands.split_off(2).pop();
    let [x, weight] = super::array(operands);
    let shapes = ConvShapes::new(&x.shape, &weight.shape, window, groups);
    let patches = match (window.size, window.stride, window.padding) {
        ([1, 1], [1, 1], [0, 0]) => reshaped(x, &shapes.patches),
        _ => Arc::new(Estimate::rearranged(&[&x], &Move::Unfold(window), &shapes.patches, 0.0)),
    };
    let factors = [reshaped(weight, &shapes.filters), patches];
    let Some(bias) = bias else { return product::matmul(factors, precision).reshaped(to) };
    let sums = product::matmul(factors, &precision.earlier()).reshaped(to);
    arithmetic::binary(Binary::Add, [Arc::new(sums), reshaped(bias, &[to[1], 1, 1])], precision)
}

pub(super) fn avg_pool(
    x: &Estimate,
    window: &Window,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let (stack, rows, columns) = shape::matrices(to);
    let unfolded = [shape::count(stack), window.taps(), rows * columns];
    let windows = Estimate::rearranged(&[x], &Move::Unfold(window), &unfolded, 0.0);
    reduce::reduce(Reduction::Mean, Arc::new(windows), 1, precision).reshaped(to)
}
