//! Attention: tiled forward passes, decoding from a long cache, and the backward pass.

use crate::buffers::{load, round, row, store, store_all, transposed};
use crate::elementary::{fast_exp, horner, onednn_exp, power_of_two};
use crate::lanes::{WARP, add_scaled, fma_dot, lane_dot, lane_sum, maximum, mma_dot, scaled};
use std::f32::consts::LOG2_E;
use tensor_parity::prelude::*;

const WIDTH: usize = 48;
const PREFILL: usize = 96;
const CACHE: usize = 600;
const TILE: usize = 32;
const WINDOW: usize = 40;
const SOFTCAP: f32 = 30.0;

fn scale() -> f32 {
    (WIDTH as f64).sqrt().recip() as f32
}

/// Queries, keys and values. All query heads share one key and value head.
fn operands(g: &Graph, heads: usize, queries: usize, keys: usize) -> [Expr; 3] {
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, 1, keys, WIDTH]));
    [g.sample("q", [1, heads, queries, WIDTH], Fill::normal(0.0, 2.0)), k, v]
}

fn causal_prefill(g: &Graph, options: Attention) -> Expr {
    let [q, k, v] = operands(g, 1, PREFILL, PREFILL);
    q.attention(k, v, options.causal())
}

fn decode(g: &Graph) -> Expr {
    let [q, k, v] = operands(g, 8, 1, CACHE);
    q.attention(k, v, Attention::new())
}

/// Applies `attend` to each query with the keys and values that the query may see: all of them when
/// decoding, and the causal prefix in a prefill.
fn map_queries<T: Float>(
    inputs: &Inputs,
    attend: impl Fn(&[f32], &[f32], &[f32]) -> Vec<f32>,
) -> Output<T> {
    let ([q, k, v], is_decode) = (load(inputs, ["q", "k", "v"]), inputs["q"].shape()[2] == 1);
    let y = q.chunks(WIDTH).enumerate().flat_map(|(position, q)| {
        let end = if is_decode { k.len() } else { (position + 1) * WIDTH };
        attend(q, &k[..end], &v[..end])
    });
    store(inputs, 0, y)
}

/// The keys and values in tiles of `len` positions.
fn tiles<'a>(
    len: usize,
    k: &'a [f32],
    v: &'a [f32],
) -> impl DoubleEndedIterator<Item = (&'a [f32], &'a [f32])> {
    k.chunks(len * WIDTH).zip(v.chunks(len * WIDTH))
}

fn mma_scores(q: &[f32], k: &[f32]) -> Vec<f32> {
    k.chunks(WIDTH).map(|k| mma_dot(16, 0.0, q, k)).collect()
}

/// The state of an online softmax: the score that is subtracted before the exponential, the sum of
/// the weights, and the unnormalised output.
struct Accumulator {
    max: f32,
    total: f32,
    y: Vec<f32>,
}

impl Accumulator {
    fn new() -> Self {
        Self { max: f32::NEG_INFINITY, total: 0.0, y: vec![0.0; WIDTH] }
    }

    /// Rescales the state by `shrink` and adds a tile. The weights are rounded to `T` for the
    /// product with `v`, but not for their sum.
    fn add<T: Float>(&mut self, max: f32, shrink: f32, weights: &[f32], v: &[f32]) {
        (self.max, self.total) = (max, self.total.mul_add(shrink, lane_sum(4, weights)));
        self.y = scaled(&self.y, shrink);
        for (&weight, v) in weights.iter().zip(v.chunks(WIDTH)) {
            add_scaled(&mut self.y, round::<T>(weight), v);
        }
    }

    /// Adds a tile of scores, whose weights are `exp(score - max)`.
    fn add_scores<T: Float>(&mut self, scores: &[f32], v: &[f32], exp: fn(f32) -> f32) {
        let max = maximum(scores).max(self.max);
        let shrink = if self.total == 0.0 { 0.0 } else { exp(self.max - max) };
        self.add::<T>(max, shrink, &scores.iter().map(|s| exp(s - max)).collect::<Vec<_>>(), v);
    }

    fn normalised(&self) -> Vec<f32> {
        scaled(&self.y, self.total.recip())
    }

    fn logsumexp(&self) -> f32 {
        self.max + self.total.ln()
    }
}

#[parity_test(
    dtypes(f16, bf16),
    variants(),
    kernels(flash_attention_2<T>, flash_attention_4<T>, ring_attention<T>)
)]
fn gpu_prefill(g: &Graph) -> Expr {
    causal_prefill(g, Attention::new())
}

/// FlashAttention-2: tiles from last to first, with the scale and the maximum in one FMA before
/// `exp2`.
fn flash_attention_2<T: Float>(inputs: &Inputs) -> Output<T> {
    map_queries(inputs, |q, k, v| {
        let (mut sums, factor) = (Accumulator::new(), scale() * LOG2_E);
        for (k, v) in tiles(TILE, k, v).rev() {
            let scores = mma_scores(q, k);
            let max = maximum(&scores).max(sums.max);
            let weights: Vec<_> =
                scores.iter().map(|s| s.mul_add(factor, -max * factor).exp2()).collect();
            sums.add::<T>(max, ((sums.max - max) * factor).exp2(), &weights, v);
        }
        sums.normalised()
    })
}

/// FlashAttention-4: the running maximum is updated only when it rises by a lot, and a cubic
/// polynomial replaces some of the calls of `exp2`.
fn flash_attention_4<T: Float>(inputs: &Inputs) -> Output<T> {
    const RESCALE_THRESHOLD: f32 = 8.0;
    const CUBIC: [f32; 4] = [0.077_119_09, 0.227_564_4, 0.695_146_14, 1.0];
    let exp2 = |(key, x): (usize, f32)| match key % 16 {
        12.. => horner(x - x.floor(), &CUBIC) * power_of_two(x.floor()),
        _ => x.exp2(),
    };
    map_queries(inputs, |q, k, v| {
        let (mut sums, factor) = (Accumulator::new(), scale() * LOG2_E);
        for (k, v) in tiles(TILE, k, v).rev() {
            let scores = mma_scores(q, k);
            let has_risen = (maximum(&scores) - sums.max) * factor > RESCALE_THRESHOLD;
            let max = if has_risen { maximum(&scores) } else { sums.max };
            let exponents = scores.iter().map(|s| s.mul_add(factor, -max * factor));
            let weights: Vec<f32> = exponents.enumerate().map(exp2).collect();
            sums.add::<T>(max, ((sums.max - max) * factor).exp2(), &weights, v);
        }
        sums.normalised()
    })
}

/// Ring attention: each device's output is rounded to the dtype, and the outputs are blended by a
/// sigmoid of the difference of their log-sum-exps.
fn ring_attention<T: Float>(inputs: &Inputs) -> Output<T> {
    map_queries(inputs, |q, k, v| {
        let devices = tiles(PREFILL / 4, k, v).rev().map(|(k, v)| {
            let mut sums = Accumulator::new();
            sums.add_scores::<T>(&scaled(&mma_scores(q, k), scale()), v, fast_exp);
            (sums.normalised().into_iter().map(round::<T>).collect::<Vec<_>>(), sums.logsumexp())
        });
        let merged = devices.reduce(|(y, lse), (other, other_lse)| {
            let share = (1.0 + (lse - other_lse).exp()).recip();
            let blended = y.iter().zip(other).map(|(y, other)| y - share * (y - other));
            (blended.collect(), lse.max(other_lse) + (-(lse - other_lse).abs()).exp().ln_1p())
        });
        merged.unwrap().0
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_cpu_flash_attention<T>))]
fn cpu_prefill(g: &Graph) -> Expr {
    causal_prefill(g, Attention::new())
}

/// PyTorch's CPU flash attention: FMA products, and a polynomial exponential in an online softmax.
fn torch_cpu_flash_attention<T: Float>(inputs: &Inputs) -> Output<T> {
    map_queries(inputs, |q, k, v| {
        let mut sums = Accumulator::new();
        for (k, v) in tiles(TILE, k, v) {
            let scores: Vec<f32> = k.chunks(WIDTH).map(|k| fma_dot(0.0, q, k) * scale()).collect();
            sums.add_scores::<T>(&scores, v, onednn_exp);
        }
        sums.normalised()
    })
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(triton_softcapped_window<T>(fast_math)))]
fn softcapped_window(g: &Graph) -> Expr {
    causal_prefill(g, Attention::new().window(WINDOW).softcap(SOFTCAP.into()))
}

/// vLLM's Triton attention: a sliding window, and a soft cap whose tanh is made of two
/// exponentials.
fn triton_softcapped_window<T: Float>(inputs: &Inputs) -> Output<T> {
    let capped = |score: f32| {
        let [up, down] = [1.0, -1.0].map(|sign| fast_exp(sign * score * scale() / SOFTCAP));
        SOFTCAP * (up - down) / (up + down)
    };
    map_queries(inputs, |q, k, v| {
        let (mut sums, start) = (Accumulator::new(), k.len().saturating_sub(WINDOW * WIDTH));
        for (k, v) in tiles(16, &k[start..], &v[start..]) {
            let scores: Vec<f32> = mma_scores(q, k).into_iter().map(capped).collect();
            sums.add_scores::<T>(&scores, v, fast_exp);
        }
        sums.normalised()
    })
}

#[parity_test(
    dtypes(f32, f16, bf16),
    variants(),
    kernels(flash_decoding<T>, vllm_paged_attention<T>(fast_math))
)]
fn gpu_decode(g: &Graph) -> Expr {
    decode(g)
}

/// Flash-Decoding: each split of the keys gives an f32 output, and those are combined by their
/// log-sum-exps.
fn flash_decoding<T: Float>(inputs: &Inputs) -> Output<T> {
    map_queries(inputs, |q, k, v| {
        let split = |(k, v): (&[f32], &[f32])| {
            let scores: Vec<f32> = k.chunks(WIDTH).map(|k| lane_dot(8, q, k) * scale()).collect();
            let mut sums = Accumulator::new();
            sums.add_scores::<T>(&scores, v, fast_exp);
            (sums.normalised(), sums.logsumexp())
        };
        let (outputs, lses): (Vec<_>, Vec<_>) = tiles(128, k, v).map(split).unzip();
        let (max, mut y) = (maximum(&lses), vec![0.0; WIDTH]);
        let lse = max + lses.iter().map(|lse| (lse - max).exp()).sum::<f32>().ln();
        outputs
            .iter()
            .zip(lses)
            .for_each(|(part, own)| add_scaled(&mut y, (own - lse).exp(), part));
        y
    })
}

/// vLLM's paged attention: 1e-6 is added to the softmax's sum, and the normalised weights are
/// multiplied by the values in the dtype.
fn vllm_paged_attention<T: Float>(inputs: &Inputs) -> Output<T> {
    const GUARD: f32 = 1e-6;
    map_queries(inputs, |q, k, v| {
        let scores: Vec<f32> = k.chunks(WIDTH).map(|k| lane_dot(4, q, k) * scale()).collect();
        let max = maximum(&scores);
        let exps: Vec<f32> = scores.iter().map(|score| fast_exp(score - max)).collect();
        let weights = scaled(&exps, (lane_sum(128, &exps) + GUARD).recip());
        let of_column = |values: &[f32]| {
            let products = weights.iter().zip(values).map(|(&p, v)| round::<T>(round::<T>(p) * v));
            lane_sum(8, &products.collect::<Vec<_>>())
        };
        transposed(v, WIDTH).chunks(CACHE).map(of_column).collect()
    })
}

#[parity_test(dtypes(f16), variants(), kernels(flashinfer_prescaled_decode<T>))]
fn half_decode(g: &Graph) -> Expr {
    decode(g)
}

/// FlashInfer's early tensor core decode: the queries are multiplied by the scale and by `log2(e)`
/// and rounded to the dtype, and the softmax sums rounded weights.
fn flashinfer_prescaled_decode<T: Float>(inputs: &Inputs) -> Output<T> {
    map_queries(inputs, |q, k, v| {
        let q: Vec<f32> = scaled(q, scale() * LOG2_E).into_iter().map(round::<T>).collect();
        let mut sums = Accumulator::new();
        for (k, v) in tiles(64, k, v) {
            let scores = mma_scores(&q, k);
            let max = maximum(&scores).max(sums.max);
            let weights: Vec<f32> = scores.iter().map(|s| round::<T>((s - max).exp2())).collect();
            sums.add::<T>(max, (sums.max - max).exp2(), &weights, v);
        }
        sums.normalised()
    })
}

#[parity_test(dtypes(f16, bf16), variants(), kernels(flash_attention_backward<T>))]
fn backward(g: &Graph) -> Vec<Expr> {
    let [q, k, v] = operands(g, 1, PREFILL, PREFILL);
    let y = q.attention(k, v, Attention::new().causal());
    y.save_as("y");
    let scores = q.to_dtype(DType::F32).matmul(k.transpose(2, 3)) / (WIDTH as f64).sqrt();
    let is_seen = g.arange(PREFILL).le(g.arange(PREFILL).unsqueeze(1));
    is_seen.where_cond(scores, f64::NEG_INFINITY).logsumexp(-1).save_as("lse");
    y.grads(&[q, k, v], g.randn("dy", y.shape()))
}

/// FlashAttention-2's backward pass: the weights are recomputed with `exp2`, the operands of the
/// products are rounded, and the scale is applied last.
fn flash_attention_backward<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let [q, k, v, y, dy, lse] = load(inputs, ["q", "k", "v", "y", "dy", "lse"]);
    let [mut dq, mut dk, mut dv] = [(); 3].map(|()| vec![0.0; q.len()]);
    for (i, (q, dy)) in q.chunks(WIDTH).zip(dy.chunks(WIDTH)).enumerate() {
        let delta = lane_dot(WARP, dy, row(&y, i, WIDTH));
        for (j, (k, v)) in tiles(1, &k, &v).enumerate().take(i + 1) {
            let weight = mma_dot(16, 0.0, q, k).mul_add(scale() * LOG2_E, -lse[i] * LOG2_E).exp2();
            let of_score = round::<T>(weight * (mma_dot(16, 0.0, dy, v) - delta));
            add_scaled(&mut dq[i * WIDTH..], of_score, k);
            add_scaled(&mut dk[j * WIDTH..], of_score, q);
            add_scaled(&mut dv[j * WIDTH..], round::<T>(weight), dy);
        }
    }
    store_all(inputs, [scaled(&dq, scale()), scaled(&dk, scale()), dv])
}
