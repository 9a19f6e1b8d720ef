//! Matrix products and sliding windows in primitives.

use crate::fuse::index::{Guard, Index};
use crate::fuse::ir::{Factors, Function as F};
use crate::fuse::primitive::{Graph, Kind};
use crate::graph::Window;
use crate::shape;

pub(super) fn matmul(g: &mut Graph, a: usize, b: usize, to: &[usize], factors: Factors) -> usize {
    let (batch, m, n) = shape::matrices(to);
    let (a_shape, b_shape, working) = (g.shape(a), g.shape(b), g.working(a));
    let (_, _, k) = shape::matrices(&a_shape);
    if a_shape.contains(&0) || b_shape.contains(&0) {
        return g.push(Kind::Constant(0.0), &[], to, working);
    }
    let kind = Kind::Matmul(factors);
    if shape::count(&b_shape) == k * n {
        // One right operand for the whole batch: its matrices are just more rows.
        let rows = shape::count(batch) * m;
        let operands = [g.reshape(a, &[rows, k]), g.reshape(b, &[k, n])];
        let product = g.push(kind, &operands, &[rows, n], working);
        return g.reshape(product, to);
    }
    let operands =
        [g.broadcast(a, &[batch, &[m, k]].concat()), g.broadcast(b, &[batch, &[k, n]].concat())];
    g.push(kind, &operands, to, working)
}

/// The pixel that a tap of the window at `position` reads, and the guards for padding.
fn tap(
    window: &Window,
    plane: &[usize],
    tap: &[Index],
    position: &[Index],
) -> (Vec<Index>, Vec<Guard>) {
    let along = |side: usize| {
        let pixel = position[side].clone() * window.stride[side] as i64
            + tap[side].clone() * window.dilation[side] as i64
            + -(window.padding[side] as i64);
        (pixel.clone(), Guard::new(pixel, plane[side]))
    };
    (0..2).map(along).unzip()
}

/// A matrix product whose right operand is a view of the image's patches.
pub(super) fn conv(
    g: &mut Graph,
    operands: &[usize],
    window: &Window,
    groups: usize,
    to: &[usize],
    factors: Factors,
) -> usize {
    let (x, weight) = (operands[0], operands[1]);
    let (image, filter) = (g.shape(x), g.shape(weight));
    let (depth, positions) = (shape::count(&filter[1..]), to[2] * to[3]);
    let y = if image.contains(&0) {
        g.push(Kind::Constant(0.0), &[], to, g.working(x))
    } else {
        let patches_shape = [to[0], groups, depth, positions];
        let i = Index::axes(&patches_shape);
        let within = i[2].unravel(&filter[1..]);
        let (pixel, guards) = tap(window, &image[2..], &within[1..], &i[3].unravel(&to[2..]));
        let channel = i[1].clone() * filter[1] as i64 + within[0].clone();
        let patches =
            g.view(x, &patches_shape, [vec![i[0].clone(), channel], pixel].concat(), guards);
        let filters = g.reshape(weight, &[groups, to[1] / groups, depth]);
        let product =
            matmul(g, filters, patches, &[to[0], groups, to[1] / groups, positions], factors);
        g.reshape(product, to)
    };
    let Some(&bias) = operands.get(2) else { return y };
    let bias = g.reshape(bias, &[to[1], 1, 1]);
    g.map(F::Add, &[y, bias])
}

/// A reduction over a view whose first axis holds the taps.
pub(super) fn pool(g: &mut Graph, x: usize, window: &Window, function: F, to: &[usize]) -> usize {
    let (windows_shape, stack) = ([&[window.taps()], to].concat(), to.len() - 2);
    let i = Index::axes(&windows_shape);
    let (pixel, guards) =
        tap(window, &g.shape(x)[stack..], &i[0].unravel(&window.size), &i[stack + 1..]);
    let fill = g.push(Kind::Constant(function.identity()), &[], &windows_shape, g.working(x));
    let windows = g.padded(x, &windows_shape, [&i[1..=stack], &pixel].concat(), guards, fill);
    let reduced = g.reduce(function, windows, 0);
    g.reshape(reduced, to)
}
