//! Softmax, log-softmax, log-sum-exp and cross-entropy.

use crate::buffers::{load, load_indices, map_rows, round, row, store, store_all};
use crate::elementary::{exp_slope, fast_exp, onednn_exp, power_of_two, reduce_by_ln_2};
use crate::lanes::{WARP, block_tree, lane_sum, maximum, scaled, strided};
use tensor_parity::prelude::*;

const ROWS: usize = 16;
const CLASSES: usize = 2000;
const SMOOTHING: f64 = 0.1;

fn logits(g: &Graph) -> Expr {
    g.sample("x", [ROWS, CLASSES], Fill::normal(0.0, 3.0))
}

fn shifted_exps(x: &[f32], max: f32, exp: fn(f32) -> f32) -> Vec<f32> {
    x.iter().map(|x| exp(x - max)).collect()
}

#[parity_test(dtypes(f32), variants(), kernels(onednn_softmax<T>, extended_exponent_softmax<T>))]
fn cpu_softmax(g: &Graph) -> Expr {
    logits(g).softmax(-1)
}

/// oneDNN's softmax: a polynomial exponential, sixteen lanes and a multiply by the reciprocal.
fn onednn_softmax<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let exps = shifted_exps(x, maximum(x), onednn_exp);
        scaled(&exps, lane_sum(16, &exps).recip())
    })
}

/// XNNPACK's two-pass softmax, which subtracts no maximum and keeps mantissas and exponents apart.
fn extended_exponent_softmax<T: Float>(inputs: &Inputs) -> Output<T> {
    let add = |a: (f32, f32), b: (f32, f32)| {
        let exponent = a.1.max(b.1);
        (a.0.mul_add(power_of_two(a.1 - exponent), b.0 * power_of_two(b.1 - exponent)), exponent)
    };
    map_rows(inputs, |x| {
        let reduced = x.iter().map(|&x| reduce_by_ln_2(x));
        let exps: Vec<_> = reduced.map(|(n, r)| (exp_slope(r).mul_add(r, 1.0), n)).collect();
        let lanes = strided(8, x.len(), (0.0, f32::MIN), |sum, i| add(sum, exps[i]));
        let (total, exponent) = block_tree(lanes, add);
        exps.iter().map(|(m, n)| m * total.recip() * power_of_two(n - exponent)).collect()
    })
}

#[parity_test(dtypes(f32, f16), variants(), kernels(online_softmax<T>(fast_math)))]
fn gpu_softmax(g: &Graph) -> Expr {
    logits(g).softmax(-1)
}

/// Milakov and Gimelshein's online normaliser, with pairs of maximum and sum merged over a block.
fn online_softmax<T: Float>(inputs: &Inputs) -> Output<T> {
    let merge = |a: (f32, f32), b: (f32, f32)| {
        let (larger, smaller) = if a.0 > b.0 { (a, b) } else { (b, a) };
        (larger.0, smaller.1.mul_add(fast_exp(smaller.0 - larger.0), larger.1))
    };
    map_rows(inputs, |x| {
        let threads = strided(128, x.len(), (f32::MIN, 0.0), |pair, i| merge(pair, (x[i], 1.0)));
        let (max, total) = block_tree(threads, merge);
        scaled(&shifted_exps(x, max, fast_exp), total.recip())
    })
}

#[parity_test(dtypes(f16, bf16), variants(), kernels(apex_masked_softmax<T>))]
fn masked_softmax(g: &Graph) -> Expr {
    let scores = g.sample("x", [64, 256], Fill::normal(0.0, 12.0)) * g.scalar("scale", 0.0884);
    g.sample("mask", [64, 256], Fill::mask(0.3)).where_cond(f64::NEG_INFINITY, scores).softmax(-1)
}

/// Apex's scaled masked softmax: one warp for a row, and -10000 for a masked score.
fn apex_masked_softmax<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([x, mask], scale) = (load(inputs, ["x", "mask"]), inputs.scalar("scale") as f32);
    let scores: Vec<f32> =
        x.iter().zip(mask).map(|(x, mask)| if mask == 0.0 { x * scale } else { -1e4 }).collect();
    let weights = scores.chunks(inputs["x"].shape()[1]).flat_map(|scores| {
        let exps = shifted_exps(scores, maximum(scores), f32::exp);
        let total = lane_sum(WARP, &exps);
        exps.into_iter().map(move |e| e / total)
    });
    store(inputs, 0, weights)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_block_log_softmax<T>))]
fn log_softmax(g: &Graph) -> Expr {
    logits(g).log_softmax(-1)
}

/// PyTorch's CUDA log-softmax for long rows: a block's sum, and `x - max - log(sum)`.
fn torch_block_log_softmax<T: Float>(inputs: &Inputs) -> Output<T> {
    map_rows(inputs, |x| {
        let max = maximum(x);
        let log_total = lane_sum(512, &shifted_exps(x, max, f32::exp)).ln();
        x.iter().map(|x| x - max - log_total).collect()
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(chunked_logsumexp<T>(fast_math)))]
fn logsumexp(g: &Graph) -> Expr {
    logits(g).logsumexp(-1)
}

/// Unsloth's log-sum-exp for large vocabularies: a log-sum-exp of each chunk, and then another over
/// the chunks' results.
fn chunked_logsumexp<T: Float>(inputs: &Inputs) -> Output<T> {
    let of_chunk = |x: &[f32]| {
        let max = maximum(x);
        max + lane_sum(128, &shifted_exps(x, max, fast_exp)).ln()
    };
    map_rows(inputs, |x| vec![of_chunk(&x.chunks(512).map(of_chunk).collect::<Vec<_>>())])
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(liger_cross_entropy<T>(fast_math)))]
fn cross_entropy_and_gradient(g: &Graph) -> [Expr; 2] {
    let x = logits(g);
    let loss = x.cross_entropy(g.sample("targets", [ROWS], Fill::indices(CLASSES))).mean(0);
    [loss, loss.grad(x, 1.0)]
}

/// Liger's cross-entropy: an online softmax over blocks that also writes the gradient of the mean.
fn liger_cross_entropy<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let ([x], mut losses, mut dx) = (load(inputs, ["x"]), vec![], vec![]);
    for (x, target) in x.chunks(CLASSES).zip(load_indices(inputs, "targets")) {
        let (max, total) = x.chunks(512).fold((f32::NEG_INFINITY, 0.0), |(max, total), block| {
            let next = maximum(block).max(max);
            let sum = lane_sum(128, &shifted_exps(block, next, fast_exp));
            (next, fast_exp(max - next).mul_add(total, sum))
        });
        losses.push(round::<T>((max + total.ln() - x[target]) / ROWS as f32));
        let probability = |class: usize| fast_exp(x[class] - max) / total;
        dx.extend((0..CLASSES).map(|i| (probability(i) - f32::from(i == target)) / ROWS as f32));
    }
    store_all(inputs, [vec![lane_sum(WARP, &losses)], dx])
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(apex_smoothed_cross_entropy<T>))]
fn smoothed_cross_entropy(g: &Graph) -> Expr {
    let x = logits(g);
    let losses = x.cross_entropy(g.sample("targets", [ROWS], Fill::indices(CLASSES)));
    (1.0 - SMOOTHING) * losses - SMOOTHING * x.log_softmax(-1).mean(-1)
}

/// Apex's label smoothing, whose uniform term is the log-sum-exp minus the mean logit.
fn apex_smoothed_cross_entropy<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([x], smoothing) = (load(inputs, ["x"]), SMOOTHING as f32);
    let losses = x.chunks(CLASSES).zip(load_indices(inputs, "targets")).map(|(x, target)| {
        let max = maximum(x);
        let lse = max + lane_sum(256, &shifted_exps(x, max, f32::exp)).ln();
        let uniform = lse - lane_sum(256, x) / CLASSES as f32;
        uniform * smoothing - (x[target] - lse) * (1.0 - smoothing)
    });
    store(inputs, 0, losses)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_bce_with_logits<T>))]
fn binary_cross_entropy(g: &Graph) -> Expr {
    let (x, targets) = (logits(g), g.sample("targets", [ROWS, CLASSES], Fill::uniform(0.0, 1.0)));
    (x.relu() - x * targets + (1.0 + (-x.abs()).exp()).log()).mean(-1)
}

/// PyTorch's binary cross-entropy: `(1 - t) x - log_sigmoid(x)`, with `log1p`, and with each step
/// rounded to the dtype.
fn torch_bce_with_logits<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, targets] = load(inputs, ["x", "targets"]);
    let losses = x.iter().zip(targets).map(|(x, target)| {
        let log_sigmoid = round::<T>(x.min(0.0) - (-x.abs()).exp().ln_1p());
        round::<T>(round::<T>(round::<T>(1.0 - target) * x) - log_sigmoid)
    });
    let losses: Vec<f32> = losses.collect();
    store(inputs, 0, losses.chunks(CLASSES).map(|row| lane_sum(128, row) / CLASSES as f32))
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(torch_warp_softmax_backward<T>))]
fn softmax_backward(g: &Graph) -> Expr {
    let x = g.sample("x", [64, 256], Fill::normal(0.0, 3.0));
    let y = x.softmax(-1);
    y.save_as("y");
    y.grad(x, g.randn("dy", [64, 256]))
}

/// PyTorch's CUDA softmax gradient: it stores `dy * y`, and subtracts `y` times a warp's sum of
/// that.
fn torch_warp_softmax_backward<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([y, dy], width) = (load(inputs, ["y", "dy"]), inputs["x"].shape()[1]);
    let products: Vec<f32> = y.iter().zip(dy).map(|(y, dy)| round::<T>(y * dy)).collect();
    let dx = products.chunks(width).enumerate().flat_map(|(index, products)| {
        let total = lane_sum(WARP, products);
        row(&y, index, width).iter().zip(products).map(move |(y, p)| y.mul_add(-total, *p))
    });
    store(inputs, 0, dx)
}
