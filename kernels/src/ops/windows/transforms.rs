//! The extra errors of a convolution that is computed with Winograd's algorithm or with FFTs.
//!
//! A transform mixes the pixels of a tile, so its rounding errors are relative to all of them, and
//! not only to the pixels in a result's own window.

use super::{Conv2d, Window};
use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::rounding::Convolution;
use crate::tensor::elementary;

/// The factor by which Winograd's F(4, 3) magnifies a rounding's variance along one axis, for the
/// last result of a tile. It is the sum of `A[3][k]^2 |G[k]|^2 |B[k]|^2 / 3` over the rows `k` of
/// the transform matrices for the points 0, ±1, ±2 and infinity.
const WINOGRAD_GAIN: f64 = 31.5;
/// Winograd's F(4, 3) mixes the pixels of a tile. The pixels that share a tile with a convolution
/// window are at most this far from that window.
const TILE_REACH: usize = 3;
/// The number of one-dimensional transforms in a Winograd or FFT convolution, each of which rounds:
/// the image, the filter and the result are each transformed along two axes.
const TRANSFORMS: f64 = 6.0;

/// The error variance that a Winograd or FFT convolution adds to each element of a result of shape
/// `to`. `None` if the kernel is declared to convolve directly, or if the convolution is empty.
pub(super) fn variances(
    conv: Conv2d,
    [x, weight]: [&Estimate; 2],
    to: &[usize],
    precision: &NodePrecision,
) -> Option<Estimate> {
    let (_, height, width) = shape::matrices(&x.shape);
    let (gain, roundings) = match precision.convolution {
        _ if x.value.is_empty() || to.contains(&0) => return None,
        Convolution::Direct => return None,
        Convolution::Winograd => (WINOGRAD_GAIN * WINOGRAD_GAIN, TRANSFORMS),
        // Each stage of butterflies rounds a product and a sum.
        Convolution::Fft => {
            (1.0, TRANSFORMS * 2.0 * elementary::log2(2.0 * height.max(width) as f64))
        }
    };
    let (channels, positions) = (weight.shape[1], to[2] * to[3]);
    let summing = channels as f64 / 2.0 * precision.accumulator.relative;
    let relative = gain * (roundings * precision.store.relative + summing);

    let square = |x: &f64| if x.is_finite() { x * x } else { 0.0 };
    let filters = weight.value.chunks(conv.window.taps());
    let filters: Vec<f64> =
        filters.map(|taps| relative * taps.iter().map(square).sum::<f64>()).collect();
    let Window { size, stride, padding, dilation } = conv.window;
    // The pixels along one axis that may share a tile with the window at `position`.
    let tile = |axis: usize, position: usize, len: usize| {
        let (first, span) = (position * stride[axis], (size[axis] - 1) * dilation[axis] + 1);
        let inside = |padded: usize| padded.saturating_sub(padding[axis] + TILE_REACH).min(len);
        inside(first)..inside(first + span + 2 * TILE_REACH)
    };
    // For each input channel and window position, the mean square of the pixels in the window's
    // tile. An FFT mixes the whole channel, so the channel's mean square is then the minimum.
    let mut energies = Vec::with_capacity(x.value.len() / (height * width) * positions);
    for plane in x.value.chunks(height * width) {
        let overall = plane.iter().map(square).sum::<f64>() / plane.len() as f64;
        let least = if precision.convolution == Convolution::Fft { overall } else { 0.0 };
        for position in 0..positions {
            let rows = tile(0, position / to[3], height);
            let columns = tile(1, position % to[3], width);
            let count = (rows.len() * columns.len()).max(1) as f64;
            let near = rows.flat_map(|row| &plane[row * width..][columns.clone()]);
            energies.push(least.max(near.map(square).sum::<f64>() / count));
        }
    }
    let groups = conv.groups;
    let filters = (&filters[..], &[groups, to[1] / groups, channels][..]);
    let variances = dense::matmul(filters, (&energies, &[to[0], groups, channels, positions]));
    Some(Estimate::exact(to, variances))
}
