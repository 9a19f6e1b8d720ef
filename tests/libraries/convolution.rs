//! Convolutions and pooling, all with 3 by 3 windows and a padding of one.

use crate::buffers::{load, round, row, store};
use crate::elementary::rsqrt;
use crate::lanes::{fma_dot, mma_dot, scaled};
use std::array::from_fn;
use tensor_parity::prelude::*;

const CHANNELS: usize = 32;
const FILTERS: usize = 8;
const SIDE: usize = 12;
const PIXELS: usize = SIDE * SIDE;
const TAPS: usize = 9;
const EPS: f64 = 1e-5;

fn image(g: &Graph) -> Expr {
    g.randn("x", [1, CHANNELS, SIDE, SIDE])
}

fn convolved(g: &Graph) -> Expr {
    let w = g.sample("w", [FILTERS, CHANNELS, 3, 3], Fill::normal(0.0, 0.08));
    image(g).conv2d(w, g.sample("b", [FILTERS], Fill::normal(0.0, 0.1)), Conv::new().padding(1))
}

/// The pixel of a channel at row `top` and column `left` of the zero-padded image.
fn padded(x: &[f32], channel: usize, top: usize, left: usize) -> f32 {
    let is_inside = (1..=SIDE).contains(&top) && (1..=SIDE).contains(&left);
    if is_inside { x[channel * PIXELS + (top - 1) * SIDE + left - 1] } else { 0.0 }
}

fn window(x: &[f32], channel: usize, pixel: usize) -> [f32; TAPS] {
    from_fn(|tap| padded(x, channel, pixel / SIDE + tap / 3, pixel % SIDE + tap % 3))
}

/// Stores `value(plane, pixel)` for the whole output.
fn store_planes<T: Float>(
    inputs: &Inputs,
    planes: usize,
    value: impl Fn(usize, usize) -> f32,
) -> Output<T> {
    store(inputs, 0, (0..planes * PIXELS).map(|i| value(i / PIXELS, i % PIXELS)))
}

#[parity_test(dtypes(f16, bf16), variants(), kernels(im2col_convolution<T>))]
fn half_convolution(g: &Graph) -> Expr {
    convolved(g)
}

/// PyTorch with cuDNN: an im2col product on tensor cores, stored before the bias is added.
fn im2col_convolution<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, w, b] = load(inputs, ["x", "w", "b"]);
    let column = |pixel| (0..CHANNELS).flat_map(|channel| window(&x, channel, pixel)).collect();
    let columns: Vec<Vec<f32>> = (0..PIXELS).map(column).collect();
    store_planes(inputs, FILTERS, |filter, pixel| {
        round::<T>(mma_dot(16, 0.0, row(&w, filter, CHANNELS * TAPS), &columns[pixel])) + b[filter]
    })
}

#[parity_test(dtypes(f32), variants(), kernels(winograd_convolution<T>))]
fn convolution(g: &Graph) -> Expr {
    convolved(g)
}

/// Applies a one-dimensional transform to both axes of a square tile.
fn transform<const N: usize, const M: usize>(
    tile: [[f32; N]; N],
    line: impl Fn([f32; N]) -> [f32; M],
) -> [[f32; M]; M] {
    let rows = tile.map(&line);
    let columns: [[f32; M]; M] = from_fn(|j| line(from_fn(|i| rows[i][j])));
    from_fn(|i| from_fn(|j| columns[j][i]))
}

/// Winograd's F(2x2, 3x3) in Lavin and Gray's form, as in cuDNN and oneDNN.
fn winograd_convolution<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, w, b] = load(inputs, ["x", "w", "b"]);
    store_planes(inputs, FILTERS, |filter, pixel| {
        let (top, left, mut sums) = (pixel / SIDE, pixel % SIDE, [[0.0; 4]; 4]);
        for channel in 0..CHANNELS {
            let taps = row(&w, filter * CHANNELS + channel, TAPS);
            let u = transform(from_fn(|i| from_fn(|j| taps[3 * i + j])), |[a, b, c]| {
                [a, 0.5 * (a + b + c), 0.5 * (a - b + c), c]
            });
            let tile =
                from_fn(|i| from_fn(|j| padded(&x, channel, top / 2 * 2 + i, left / 2 * 2 + j)));
            let v = transform(tile, |[a, b, c, d]| [a - c, b + c, c - b, b - d]);
            sums = from_fn(|i| from_fn(|j| u[i][j].mul_add(v[i][j], sums[i][j])));
        }
        transform(sums, |[a, b, c, d]| [a + b + c, b - c - d])[top % 2][left % 2] + b[filter]
    })
}

#[parity_test(dtypes(f32), variants(), kernels(direct_convolution_with_folded_norm<T>))]
fn convolution_batch_norm_relu(g: &Graph) -> Expr {
    let [mean, shift] = ["mean", "shift"].map(|name| g.randn(name, [FILTERS, 1, 1]));
    let [variance, gain] =
        ["variance", "gain"].map(|name| g.sample(name, [FILTERS, 1, 1], Fill::uniform(0.5, 2.0)));
    ((convolved(g) - mean) / (variance + EPS).sqrt() * gain + shift).relu()
}

/// oneDNN's direct convolution: batch norm folded into the weights, and sums that start at the
/// bias.
fn direct_convolution_with_folded_norm<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, w, b, mean, shift, variance, gain] =
        load(inputs, ["x", "w", "b", "mean", "shift", "variance", "gain"]);
    store_planes(inputs, FILTERS, |filter, pixel| {
        let scale = gain[filter] * rsqrt(variance[filter] + EPS as f32);
        let bias = (b[filter] - mean[filter]) * scale + shift[filter];
        let weights = scaled(row(&w, filter, CHANNELS * TAPS), scale);
        let add_channel = |sum, c| fma_dot(sum, row(&weights, c, TAPS), &window(&x, c, pixel));
        (0..CHANNELS).fold(bias, add_channel).max(0.0)
    })
}

#[parity_test(dtypes(f16), variants(), kernels(xnnpack_half_depthwise<T>(accumulate = f16)))]
fn depthwise_relu6(g: &Graph) -> Expr {
    let w = g.sample("w", [CHANNELS, 1, 3, 3], Fill::normal(0.0, 0.4));
    let options = Conv::new().padding(1).groups(CHANNELS);
    image(g).conv2d(w, g.randn("b", [CHANNELS]), options).clamp(0.0, 6.0)
}

/// XNNPACK's f16 depthwise convolution: nine f16 FMAs onto the bias, and a fused clamp.
fn xnnpack_half_depthwise<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, w, b] = load(inputs, ["x", "w", "b"]);
    store_planes(inputs, CHANNELS, |channel, pixel| {
        let taps = window(&x, channel, pixel).into_iter().zip(row(&w, channel, TAPS));
        taps.fold(b[channel], |sum, (x, w)| round::<T>(x.mul_add(*w, sum))).clamp(0.0, 6.0)
    })
}

#[parity_test(dtypes(f32), variants(), kernels(separable_average_pool<T>))]
fn average_pool(g: &Graph) -> Expr {
    image(g).avg_pool2d(Pool::new(3).stride(1).padding(1))
}

/// MLAS's vectorised pooling: it sums down the columns and then along the row, and divides by the
/// window's size.
fn separable_average_pool<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x] = load(inputs, ["x"]);
    store_planes(inputs, CHANNELS, |channel, pixel| {
        let taps = window(&x, channel, pixel);
        (0..3).map(|j| taps[j] + taps[3 + j] + taps[6 + j]).sum::<f32>() / TAPS as f32
    })
}
