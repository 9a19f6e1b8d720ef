//! The gradients of convolution and pooling, which are convolutions too.

use super::flipped;
use crate::{Conv, Expr};
use tensor_parity_kernels::ops::Window;
use tensor_parity_kernels::tensor::shape;

/// `dy` is spread out by the stride, and convolved with the flipped weight.
pub(super) fn of_image(
    mut dy: Expr,
    weight: Expr,
    image: &[usize],
    window: Window,
    groups: usize,
) -> Expr {
    let (out, within) = (weight.dim(0) / groups, weight.dim(1));
    let [height, width] = window.size;
    let filters = weight.reshape([groups, out, within, height, width]).transpose(1, 2).reshape([
        groups * within,
        out,
        height,
        width,
    ]);
    for (side, axis) in [2, 3].into_iter().enumerate() {
        let (stride, padding, len) = (window.stride[side], window.padding[side], dy.dim(axis));
        let reach = (window.size[side] - 1) * window.dilation[side];
        let spread = dy.unsqueeze(axis + 1).pad(axis + 1, 0, stride - 1, 0.0);
        let spread = spread.reshape(shape::with_size(&dy.shape(), side + 2, len * stride));
        dy = spread.pad(axis, reach, reach, 0.0).narrow(axis, padding, image[side + 2] + reach);
    }
    dy.conv2d(
        flipped(flipped(filters, 2), 3),
        None,
        Conv::new().dilation(window.dilation).groups(groups),
    )
}

/// The samples take the place of the channels, and `dy` that of the weight.
pub(super) fn of_weight(dy: Expr, x: Expr, window: Window, groups: usize) -> Expr {
    let (batch, within, height, width) = (x.dim(0), x.dim(1) / groups, x.dim(2), x.dim(3));
    let image = x.reshape([batch, groups, within, height, width]).transpose(0, 2).reshape([
        within,
        groups * batch,
        height,
        width,
    ]);
    let options = Conv::new()
        .stride(window.dilation)
        .dilation(window.stride)
        .padding(window.padding)
        .groups(groups);
    let sums = image.conv2d(dy.transpose(0, 1), None, options);
    sums.narrow(2, 0, window.size[0]).narrow(3, 0, window.size[1]).transpose(0, 1)
}

/// As images of one channel.
fn planes(shape: &[usize]) -> [usize; 4] {
    let (stack, height, width) = shape::matrices(shape);
    [shape::count(stack), 1, height, width]
}

pub(super) fn of_avg_pool(dy: Expr, image: &[usize], window: Window) -> Expr {
    let [height, width] = window.size;
    let shares = (dy / (height * width) as f64).reshape(planes(&dy.shape()));
    of_image(shares, dy.filled(&[1, 1, height, width], 1.0), &planes(image), window, 1)
        .reshape(image)
}

/// Each window's gradient goes to its first largest tap.
pub(super) fn of_max_pool(dy: Expr, x: Expr, window: Window) -> Expr {
    let (image, dy) = (planes(&x.shape()), dy.reshape(planes(&dy.shape())));
    let ([height, width], mut taps) = (window.size, x.reshape(image));
    for side in [1, 0] {
        let (axis, padding) = (side as isize + 2, window.padding[side]);
        let pixels = x.positions(window.size[side], 1)
            + x.positions(dy.dim(axis), 0) * window.stride[side] as f64;
        taps = taps.pad(axis, padding, padding, f64::NEG_INFINITY).index_select(pixels, axis);
    }
    let taps = taps.transpose(3, 4).reshape([image[0], height * width, dy.dim(2), dy.dim(3)]);
    let numbers = x.positions(height * width, 2);
    let is_own_tap = numbers.eq(x.positions(height * width, 0).reshape([height, width]));
    let routed = dy.masked(numbers.eq(taps.argmax_keepdim(1)));
    of_image(routed, is_own_tap.unsqueeze(1).to_dtype(dy.dtype()), &image, window, 1)
        .reshape(x.shape())
}
