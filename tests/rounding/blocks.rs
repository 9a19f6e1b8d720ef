//! Building blocks that several of the test networks share.

use tensor_parity::prelude::*;

/// A layer's weight matrices, scaled so that a product keeps the magnitude of its other operand.
pub fn weights(g: &Graph, name: &str, layer: usize, shape: &[usize]) -> Expr {
    let fan_in = shape[shape.len() - 2] as f64;
    g.sample(&format!("{name}{layer}"), shape, Fill::normal(0.0, fan_in.sqrt().recip()))
}

/// Single-head self-attention over all rows of `x`, after an RMS norm.
pub fn self_attention(g: &Graph, layer: usize, x: Expr) -> Expr {
    let (h, width) = (x.rms_norm(None, 1e-5), x.dim(-1));
    let [q, k, v] = ["q", "k", "v"].map(|name| h.matmul(weights(g, name, layer, &[width, width])));
    (q.matmul(k.transpose(0, 1)) / (width as f64).sqrt()).softmax(-1).matmul(v)
}
