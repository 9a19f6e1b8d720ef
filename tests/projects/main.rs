//! Kernels of other projects from their unchanged files, launched by their own host code or as that
//! launches them.
//!
//! Run `scripts/fetch-cuda-projects` first. Each `should_fail` marks a problem that was found in a
//! kernel, and docs/results/findings.md explains it.

mod candle;
mod ggml;
mod launchers;
mod launching;
mod quantised;
mod sources;
mod vllm;

use tensor_parity::prelude::*;

/// Rotates each pair `x[i]`, `x[i + half]` of the last axis by the angle with this cosine and sine.
fn rotate_halves(x: Expr, cos: Expr, sin: Expr) -> Expr {
    let half = x.dim(-1) / 2;
    let (a, b) = (x.narrow(-1, 0, half), x.narrow(-1, half, half));
    Expr::cat(&[a * cos - b * sin, a * sin + b * cos], -1)
}

/// Rotates each pair `x[2 * i]`, `x[2 * i + 1]` of the last axis by the angle with this cosine and
/// sine.
fn rotate_neighbours(x: Expr, cos: Expr, sin: Expr) -> Expr {
    let pairs = x.reshape([&x.shape()[..x.shape().len() - 1], &[x.dim(-1) / 2, 2]].concat());
    rotate_halves(pairs, cos.unsqueeze(-1), sin.unsqueeze(-1)).reshape(x.shape())
}
