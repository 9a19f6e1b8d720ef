//! Deep networks, and tensors whose elements differ widely in magnitude.

use crate::*;
use tensor_parity::prelude::*;

const TOKENS: usize = 12;
const WIDTH: usize = 32;
/// The channel that is far larger than the rest, as a few are in language models.
const OUTLIER: usize = 5;

fn feed_forward(g: &Graph, layer: usize, x: Expr) -> Expr {
    let up = x.layer_norm(None, None, 1e-5).matmul(weights(g, "up", layer, &[WIDTH, 2 * WIDTH]));
    up.gelu().matmul(weights(g, "down", layer, &[2 * WIDTH, WIDTH]))
}

fn transformer(g: &Graph, x: Expr, layers: usize) -> Expr {
    (0..layers).fold(x, |x, layer| {
        let x = x + self_attention(g, layer, x);
        x + feed_forward(g, layer, x)
    })
}

fn tokens(g: &Graph) -> Expr {
    g.randn("x", [TOKENS, WIDTH])
}

fn outlier_channel(g: &Graph) -> Expr {
    g.sample("outliers", [WIDTH], Fill::constant(0.0).set([OUTLIER], 300.0))
}

/// A residual network of 24 layers. `gain` multiplies the residual branch of the middle layer.
fn residual_network(g: &Graph, gain: Option<f64>) -> Expr {
    (0..24).fold(tokens(g), |x, layer| match gain.filter(|_| layer == 12) {
        Some(gain) => x + feed_forward(g, layer, x) * gain,
        None => x + feed_forward(g, layer, x),
    })
}

fn post_norm_network(g: &Graph) -> Expr {
    (0..12).fold(tokens(g), |x, layer| (x + feed_forward(g, layer, x)).layer_norm(None, None, 1e-5))
}

fn convolutional_network(g: &Graph) -> Expr {
    let block = |x: Expr, layer| {
        let weight = g.sample(&format!("w{layer}"), [6, 6, 3, 3], Fill::normal(0.0, 0.1));
        (x + x.conv2d(weight, None, Conv::new().padding(1))).relu()
    };
    (0..8).fold(g.randn("x", [2, 6, 8, 8]), block).max_pool2d(2)
}

/// A weight's gradient through a ReLU. Where a pre-activation is within rounding error of zero, a
/// correct kernel's mask may go either way.
fn gradient_behind_a_relu(g: &Graph) -> Expr {
    let hidden = tokens(g).matmul(weights(g, "w", 0, &[WIDTH, WIDTH])).relu();
    let is_active = hidden.matmul(weights(g, "w", 1, &[WIDTH, WIDTH])).gt(0.0);
    hidden.transpose(0, 1).matmul(is_active.where_cond(g.randn("dy", [TOKENS, WIDTH]), 0.0))
}

/// A product with activations that are quantised to 255 levels for each token.
fn quantised_product(g: &Graph) -> Expr {
    let x = g.randn("x", [TOKENS, 256]);
    let step = x.abs().max_keepdim(-1) / 127.0;
    ((x / step).round() * step).matmul(weights(g, "w", 0, &[256, WIDTH]))
}

table! {
    a_residual_network_of_24_layers_is_tight:
        assert_graph_is_snug(|g| residual_network(g, None));
    a_network_with_a_norm_after_each_layer_is_tight: assert_graph_is_snug(post_norm_network);
    a_transformer_is_tight: assert_graph_is_snug(|g| transformer(g, tokens(g), 6));
    a_transformer_with_an_outlier_channel_is_tight:
        assert_graph_is_snug(|g| transformer(g, tokens(g) + outlier_channel(g), 3));
    a_convolutional_network_is_tight: assert_graph_is_snug(convolutional_network);
    a_gradient_behind_a_relu_is_tight: assert_graph_is_snug(gradient_behind_a_relu);
    a_product_of_quantised_activations_is_tight: assert_graph_is_snug(quantised_product);
}

#[test]
fn one_layer_of_24_that_is_slightly_off_is_wrong() {
    // The branch has a quarter of the residual stream's magnitude, and each layer rounds the whole
    // stream, so the gain has to be many times the dtype's epsilon to be detected.
    for (dtype, gain) in [(DType::F32, 1.000_02), (DType::F16, 1.04), (DType::BF16, 1.3)] {
        let faulty = case(dtype, |g| residual_network(g, Some(gain)));
        assert_verdict(&case(dtype, |g| residual_network(g, None)), faulty.eager(), Verdict::Wrong);
    }
}

/// Asserts that the first element, which is small, fails if its relative error is more than
/// rounding explains. The larger elements must not widen its budget.
fn small_element_is_watched(graph: fn(&Graph) -> Expr) {
    // The relative error, in epsilons. In f32 it is twice the error bound of a sum of `WIDTH`
    // terms. In 16 bits the only errors that matter are those of a few stores.
    let faults = [(DType::F32, WIDTH as f64), (DType::F16, 8.0), (DType::BF16, 8.0)];
    for (dtype, steps) in faults {
        let case = case(dtype, graph);
        let faulty = spoiled(&case, |y| y[0] *= 1.0 + steps * epsilon(dtype));
        assert_verdict(&case, case.eager(), Verdict::Pass);
        assert_verdict(&case, &faulty, Verdict::Wrong);
    }
}

fn positive(g: &Graph) -> Expr {
    g.sample("x", [WIDTH, WIDTH], Fill::uniform(1.0, 2.0))
}

/// Positive values, with a first column that is a thousandth of the others.
fn with_a_small_column(g: &Graph) -> Expr {
    let scales = g.sample("scales", [WIDTH], Fill::constant(1.0).set([0], 1e-3));
    positive(g) * scales
}

fn mixed(g: &Graph, x: Expr) -> Expr {
    g.sample("mix", [TOKENS, WIDTH], Fill::uniform(0.0, 1.0)).softmax(-1).matmul(x)
}

table! {
    a_small_element_of_a_norm_is_watched:
        small_element_is_watched(|g| with_a_small_column(g).rms_norm(None, 1e-5));
    a_small_column_of_a_product_is_watched:
        small_element_is_watched(|g| mixed(g, with_a_small_column(g)));
    a_small_probability_is_watched:
        small_element_is_watched(|g| with_a_small_column(g).softmax(-1));
    a_channel_beside_an_outlier_is_watched: small_element_is_watched(|g| {
        mixed(g, positive(g) + outlier_channel(g)).rms_norm(None, 1e-5)
    });
}
