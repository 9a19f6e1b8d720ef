//! The 17 graphs of the short corpus, a set of labelled outputs that docs/reference/budget.md describes.

use tensor_parity::prelude::*;
use tensor_parity_kernels::tensor::random::RandomStream;

/// Supplies an input, given its name and the shape and distribution that it has in the corpus.
pub type Source<'a> = &'a dyn Fn(&str, &[usize], Fill) -> Expr;

pub const NAMES: [&str; 17] = [
    "rope",
    "addmm",
    "matmul_uneven",
    "mlp",
    "conv_gelu_pool",
    "layer_norm",
    "layer_norm_large_mean",
    "layer_norm_inf",
    "rms_norm_residual",
    "softmax",
    "log_softmax_large",
    "causal_attention",
    "swiglu",
    "bias_gelu",
    "long_sum",
    "constant_sum",
    "relu_max_nan",
];

/// Builds the graph called `name`, with a first axis that is `scale` times as long as in the
/// corpus.
pub fn graph(name: &str, input: Source<'_>, scale: usize, seed: u64) -> Option<Expr> {
    let normal =
        |name, shape: &[usize], deviation| input(name, shape, Fill::normal(0.0, deviation));
    let gain = |n| input("w", &[n], Fill::normal(1.0, 0.1));
    let layer_norm = |x: Expr| x.layer_norm(gain(x.dim(1)), normal("b", &[x.dim(1)], 0.1), 1e-5);
    // Rows whose scales span four orders of magnitude.
    let uneven = |rows: usize, n| {
        let scaled = |(at, x): (usize, f64)| {
            x * 10f64.powf(4.0 * (at / n % rows) as f64 / (rows - 1) as f64 - 2.0)
        };
        let values = RandomStream::new(seed, "x").normal(rows * scale * n, 0.0, 1.0);
        input(
            "x",
            &[rows * scale, n],
            Fill::values(values.into_iter().enumerate().map(scaled).collect::<Vec<_>>()),
        )
    };
    let linear = |x: Expr, w, b, n| x.matmul(normal(w, &[x.dim(1), n], 1.0)) + normal(b, &[n], 1.0);
    Some(match name {
        "rope" => {
            let q = normal("q", &[2 * scale, 3, 5, 64], 1.0);
            let [cos, sin] = ["cos", "sin"].map(|name| normal(name, &[2 * scale, 1, 5, 64], 1.0));
            q * cos + Expr::cat(&[-q.narrow(-1, 32, 32), q.narrow(-1, 0, 32)], -1) * sin
        }
        "addmm" => linear(normal("x", &[8 * scale, 257], 1.0), "w", "b", 65),
        "matmul_uneven" => uneven(8, 129).matmul(normal("w", &[129, 65], 0.1)),
        "mlp" => {
            let x = linear(normal("x", &[16 * scale, 128], 1.0), "w1", "b1", 96).relu();
            linear(linear(x, "w2", "b2", 64).relu(), "w3", "b3", 10)
        }
        "conv_gelu_pool" => {
            let x = normal("x", &[2 * scale, 3, 12, 12], 1.0);
            x.conv2d(
                normal("w", &[16, 3, 3, 3], 0.2),
                normal("b", &[16], 0.2),
                Conv::new().padding(1),
            )
            .gelu()
            .max_pool2d(2)
        }
        "layer_norm" => layer_norm(normal("x", &[3 * scale, 768], 1.0)),
        "layer_norm_large_mean" => {
            layer_norm(input("x", &[4 * scale, 512], Fill::normal(100.0, 1.0)))
        }
        "layer_norm_inf" => layer_norm(input(
            "x",
            &[4 * scale, 256],
            Fill::normal(0.0, 1.0).set([1, 5], f64::INFINITY),
        )),
        "rms_norm_residual" => {
            let x = uneven(4, 513);
            x + x.rms_norm(gain(513), 1e-5)
        }
        "softmax" => normal("x", &[2 * scale, 1025], 3.0).softmax(-1),
        "log_softmax_large" => {
            input("x", &[8 * scale, 129], Fill::normal(90.0, 4.0)).log_softmax(-1)
        }
        "causal_attention" => {
            let [q, k, v] = ["q", "k", "v"].map(|name| normal(name, &[2 * scale, 33, 32], 1.0));
            let causal: Vec<f64> = (0..33 * 33)
                .map(|at| if at % 33 > at / 33 { f64::NEG_INFINITY } else { 0.0 })
                .collect();
            let mask = input("mask", &[33, 33], Fill::values(causal));
            (q.matmul(k.transpose(-1, -2)) * 0.17677669529663687 + mask).softmax(-1).matmul(v)
        }
        "swiglu" => {
            let x = normal("x", &[8 * scale, 64], 1.0);
            let [gate, up] = ["gate", "up"].map(|name| x.matmul(normal(name, &[64, 96], 0.125)));
            (gate.silu() * up).matmul(normal("down", &[96, 64], 0.1))
        }
        "bias_gelu" => (normal("x", &[8 * scale, 257], 2.0) + normal("b", &[257], 1.0)).gelu(),
        "long_sum" => input("x", &[12 * scale, 4099], Fill::uniform(0.0, 1.0)).sum_keepdim(-1),
        "constant_sum" => {
            let rows: Vec<f64> =
                (0..7).flat_map(|row| [0.1 + 0.8 * f64::from(row) / 6.0; 4096]).collect();
            input("x", &[7 * scale, 4096], Fill::values(rows)).sum_keepdim(-1)
        }
        "relu_max_nan" => {
            (input("x", &[32 * scale, 65], Fill::normal(0.0, 1.0).set([3, 17], f64::NAN)) * 2.0)
                .relu()
                .max_keepdim(-1)
        }
        _ => return None,
    })
}
