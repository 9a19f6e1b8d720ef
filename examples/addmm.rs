//! A reported mismatch that is only rounding: a small CNN in f32 that ends in three linear layers
//! (pytorch#179567).
//!
//! Reported: fusing `mm + bias` changes the result by more than an rtol of 1.3e-6.
//!
//! Verdict: rounding. Each output is a sum of thousands of terms, and summing them in another order
//! changes it by more than that tolerance.

use std::f64::consts::FRAC_1_SQRT_2;
use tensor_parity::prelude::*;

/// A convolution with bias, GELU by its `erf` formula, and 2x2 max pooling.
fn stage(g: &Graph, name: &str, x: Expr, channels: usize, size: usize) -> Expr {
    let shape = [channels, x.dim(1), size, size];
    let bound = 1.0 / ((x.dim(1) * size * size) as f64).sqrt();
    let weight = g.sample(&format!("{name}.weight"), shape, Fill::uniform(-bound, bound));
    let bias = g.sample(&format!("{name}.bias"), [channels], Fill::uniform(-bound, bound));
    let x = x.conv2d(weight, bias, Conv::new().padding(size / 2));
    (0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())).max_pool2d(2).named(name)
}

/// With no tolerance given, each built-in variant (eager, fused CPU, fused GPU) is compared with
/// the f64 reference within a computed rounding budget. All of them pass.
#[parity_test]
pub fn addmm(g: &Graph) -> Expr {
    let x = g.randn("x", [4, 3, 32, 32]);
    let x = stage(g, "conv1", x, 32, 3);
    let x = stage(g, "conv2", x, 64, 1);
    let x = stage(g, "conv3", x, 128, 1).flatten(1);
    let x = (x.matmul(g.randn("w1", [2048, 512])) + g.randn("b1", [512])).relu().named("fc1");
    let x = (g.randn("b2", [256]) + x.matmul(g.randn("w2", [512, 256]))).relu().named("fc2");
    (x.matmul(g.randn("w3", [256, 10])) + g.randn("b3", [10])).named("fc3")
}

/// With the tolerance from the bug report, the fused variants fail against the eager result.
/// `should_fail` expects the verdict `rounding`: outside that tolerance, but within the budget. The
/// report's growth table shows how the difference grows from layer to layer.
#[parity_test(rtol = 1.3e-6, atol = 1e-5, should_fail = rounding, variants(fused_cpu, fused_gpu, fused_gpu_emulated))]
fn reporters_rule(g: &Graph) -> Expr {
    addmm(g)
}

/// `Case` runs a graph without the macro, and returns the report for inspection.
#[test]
fn each_layer_is_fused_and_listed_in_the_growth_table() {
    let report = Case::with_seed(DType::F32, 0, addmm)
        .run(&tensor_parity::Fused::cpu(), &rule!(rtol = 1.3e-6, atol = 1e-5));
    // The kernels are three convolutions with GELU, three pools, and three linear layers with bias.
    assert_eq!(report.kernels(), Some(9));
    let text = report.to_string();
    let (_, growth) = text.split_once("growth").expect("a growth table");
    for layer in ["conv1", "conv2", "conv3", "fc1", "fc2", "fc3"] {
        assert!(growth.contains(layer), "{text}");
    }
}

fn main() {
    println!("Run this example's tests: cargo test --example addmm -- --show-output");
}
