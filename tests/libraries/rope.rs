//! Rotary position embeddings.

use crate::buffers::{load, load_indices, round, store};
use tensor_parity::prelude::*;

const TOKENS: usize = 48;
const WIDTH: usize = 128;
const PAIRS: usize = WIDTH / 2;
const BASE: f64 = 10_000.0;

/// Rotates each element of the first half of a row with its partner in the second half.
fn rotated(g: &Graph, cos: Expr, sin: Expr) -> Expr {
    let x = g.randn("x", [TOKENS, WIDTH]);
    let (a, b) = (x.narrow(1, 0, PAIRS), x.narrow(1, PAIRS, PAIRS));
    Expr::cat(&[a * cos - b * sin, b * cos + a * sin], 1)
}

fn angles(g: &Graph) -> Expr {
    let frequencies = (g.arange(PAIRS) / PAIRS as f64 * -BASE.ln()).exp();
    g.sample("positions", [TOKENS, 1], Fill::indices(4096)) * frequencies
}

/// Applies `rotate(token, pair, a, b)` to each pair of the input `x`.
fn map_pairs<T: Float>(
    inputs: &Inputs,
    rotate: impl Fn(usize, usize, f32, f32) -> (f32, f32),
) -> Output<T> {
    let [mut x] = load(inputs, ["x"]);
    for (token, x) in x.chunks_mut(WIDTH).enumerate() {
        for pair in 0..PAIRS {
            (x[pair], x[PAIRS + pair]) = rotate(token, pair, x[pair], x[PAIRS + pair]);
        }
    }
    store(inputs, 0, x)
}

/// Rotates in f32 by `angle(position, pair)`.
fn rotate_by<T: Float>(inputs: &Inputs, angle: impl Fn(f32, usize) -> f32) -> Output<T> {
    let positions = load_indices(inputs, "positions");
    map_pairs(inputs, |token, pair, a, b| {
        let (sin, cos) = angle(positions[token] as f32, pair).sin_cos();
        (a.mul_add(cos, -b * sin), b.mul_add(cos, a * sin))
    })
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(vllm_cached_rope<T>))]
fn from_tables(g: &Graph) -> Expr {
    let angles = angles(g);
    let [cos, sin] = [angles.cos(), angles.sin()].map(|table| table.to_dtype(g.dtype()));
    cos.save_as("cos");
    sin.save_as("sin");
    rotated(g, cos, sin)
}

/// vLLM's rotary kernel: cached tables, and every product and sum in the dtype.
fn vllm_cached_rope<T: Float>(inputs: &Inputs) -> Output<T> {
    let [cos, sin] = load(inputs, ["cos", "sin"]);
    map_pairs(inputs, |token, pair, a, b| {
        let (cos, sin) = (cos[token * PAIRS + pair], sin[token * PAIRS + pair]);
        (round::<T>(a * cos) - round::<T>(b * sin), round::<T>(b * cos) + round::<T>(a * sin))
    })
}

#[parity_test(dtypes(f32, f16), variants(), kernels(mlx_exp2_rope<T>))]
fn from_positions(g: &Graph) -> Expr {
    let angles = angles(g);
    rotated(g, angles.cos(), angles.sin()).to_dtype(g.dtype())
}

#[parity_test(dtypes(f16), variants(), kernels(ggml_iterated_rope<T>, ggml_cuda_power_rope<T>))]
fn from_a_ratio(g: &Graph) -> Expr {
    from_positions(g)
}

/// A known false alarm. Raising the rounded ratio to a power magnifies its error to four times that
/// of the eager reference, which is enough to fail in `f32`.
#[parity_test(variants(), should_fail = wrong, kernels(ggml_iterated_rope<T>, ggml_cuda_power_rope<T>))]
fn from_a_ratio_in_f32(g: &Graph) -> Expr {
    from_positions(g)
}

/// The same kernels pass against a graph that uses their formula for the angles.
#[parity_test(variants(), kernels(ggml_iterated_rope<T>, ggml_cuda_power_rope<T>))]
fn from_a_ratio_in_the_graph(g: &Graph) -> Expr {
    let ratio = (g.arange(1) + BASE).powf(-2.0 / WIDTH as f64);
    let angles =
        g.sample("positions", [TOKENS, 1], Fill::indices(4096)) * ratio.powf(g.arange(PAIRS));
    rotated(g, angles.cos(), angles.sin())
}

/// ggml's CPU RoPE: each pair's angle is the one before it times a constant ratio.
fn ggml_iterated_rope<T: Float>(inputs: &Inputs) -> Output<T> {
    let ratio = (BASE as f32).powf(-2.0 / WIDTH as f32);
    rotate_by(inputs, |position, pair| (0..pair).fold(position, |angle, _| angle * ratio))
}

/// ggml's CUDA RoPE: the rounded ratio between frequencies, raised to the pair's index.
fn ggml_cuda_power_rope<T: Float>(inputs: &Inputs) -> Output<T> {
    let ratio = (BASE as f32).powf(-2.0 / WIDTH as f32);
    rotate_by(inputs, |position, pair| position * ratio.powf(pair as f32))
}

/// MLX's RoPE: frequencies from `exp2` and the base's binary logarithm.
fn mlx_exp2_rope<T: Float>(inputs: &Inputs) -> Output<T> {
    let log_base = (BASE as f32).log2();
    rotate_by(inputs, |position, pair| position * (-(pair as f32 / PAIRS as f32) * log_base).exp2())
}
