//! Convolution and pooling, as a product and a reduction of unfolded windows.

use super::estimate::Estimate;
use super::precision::Precision;
use super::{arithmetic, product, reduce};
use crate::eager::ConvShapes;
use crate::graph::{Binary, Reduction, Window};
use crate::{movement, shape};

/// The windows of `x` as `[.., taps, positions]`.
fn unfold(x: &Estimate, window: &Window, positions: &[usize], fill: f64) -> Estimate {
    let (stack, ..) = shape::matrices(&x.shape);
    let to = [stack, &[window.taps(), shape::count(positions)]].concat();
    let mut windows = Estimate::rearranged(&[x], &to, fill, |arrays, fill| {
        movement::unfold(arrays[0].0, &x.shape, window, fill)
    });
    if x.shared.axes >> stack.len() != 0 {
        windows.shared.axes |= 0b11 << stack.len();
    }
    windows
}

/// The result may be stored narrow before the bias is added, as cuDNN's is.
pub(super) fn conv(
    operands: &[&Estimate],
    window: &Window,
    groups: usize,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let (x, weight) = (operands[0], operands[1]);
    let shapes = ConvShapes::new(&x.shape, &weight.shape, window, groups);
    let patches = unfold(x, window, &to[2..], 0.0).reshaped(&shapes.patches);
    let filters = weight.clone().reshaped(&shapes.filters);
    let y = product::matmul([&filters, &patches], precision).reshaped(to);
    match operands.get(2) {
        Some(&bias) => {
            arithmetic::binary(Binary::Add, [&y, &bias.clone().reshaped(&[to[1], 1, 1])], precision)
        }
        None => y,
    }
}

pub(super) fn pool(
    kind: Reduction,
    x: &Estimate,
    window: &Window,
    to: &[usize],
    precision: &Precision,
) -> Estimate {
    let fill = if kind == Reduction::Max { f64::NEG_INFINITY } else { 0.0 };
    let taps_axis = to.len() - 2;
    reduce::reduce(kind, &unfold(x, window, &to[taps_axis..], fill), taps_axis, precision)
        .reshaped(to)
}
