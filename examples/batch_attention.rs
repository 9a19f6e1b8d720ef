//! A reported mismatch that is a real bug: key and value projections and attention in f16, on a
//! batch of two identical items.
//!
//! Reported for TensorRT: the outputs for the two batch items differ, by 3.98 in `v`.
//!
//! Verdict: a real bug, since rounding does not explain different outputs for identical items. The
//! cause was not published, so the kernel here has a deliberate bug with the same effect: a wrong
//! batch stride.

use tensor_parity::prelude::*;

const TOKENS: usize = 128;
const WIDTH: usize = 1024;
const HEADS: usize = 16;

/// Returns the outputs `v` and `attention`. `input` looks up each input by name.
fn attend(input: impl Fn(&str) -> Expr) -> (Expr, Expr) {
    let x = input("x");
    let [k, v] = ["k", "v"].map(|name| {
        let y = x.matmul(input(&format!("{name}.weight")).transpose(0, 1))
            + input(&format!("{name}.bias"));
        y.reshape([2, TOKENS, HEADS, WIDTH / HEADS]).named(name)
    });
    let weights = (input("q").transpose(1, 2).matmul(k.permute([0, 2, 3, 1])) / 8.0).softmax(-1);
    (v, weights.matmul(v.transpose(1, 2)).transpose(1, 2).reshape([2, WIDTH]).named("attention"))
}

/// `batch_invariant` checks that a batch item's output does not depend on its place in the batch.
/// The built-in variants give both items the same bits. The faulty kernel fails with the verdict
/// `batch`, and the report names `v` as the first output affected.
#[parity_test(dtypes(f16), batch_invariant(x, q), kernels(wrong_batch_stride(should_fail = batch)))]
pub fn batch_attention(g: &Graph) -> (Expr, Expr) {
    attend(|name| match name {
        "x" => g.sample(name, [2, TOKENS, WIDTH], Fill::normal(0.0, 1.0).same_samples()),
        "q" => g.sample(name, [2, 1, HEADS, WIDTH / HEADS], Fill::constant(0.0)),
        "k.weight" | "v.weight" => g.sample(name, [WIDTH, WIDTH], Fill::normal(0.0, 0.02)),
        _ => g.sample(name, [WIDTH], Fill::constant(0.0)),
    })
}

/// A kernel that is correct except for its batch stride in `x`, which is one head too short.
fn wrong_batch_stride(inputs: &Inputs) -> Vec<HostTensor> {
    let (x, stride) = (inputs["x"].to_f32_vec(), TOKENS * WIDTH - WIDTH / HEADS);
    let misread =
        (0..2).flat_map(|sample| &x[sample * stride..][..TOKENS * WIDTH]).copied().collect();
    let misread = HostTensor::from_f32(misread, inputs["x"].shape(), DType::F16);
    let read = |name: &str| if name == "x" { misread.clone() } else { inputs[name].clone() };
    Case::new(DType::F16, |g| attend(|name| g.input(name, read(name)))).eager().to_vec()
}

#[test]
fn the_two_projections_are_one_kernel() {
    use tensor_parity::{Fused, Pass};
    let case = Case::with_seed(DType::F16, 0, batch_attention);
    let kernels = |fused: Fused| case.run(&fused, &rule!()).kernels();
    // One kernel each for both projections, the scores, the softmax, and the weighted sum.
    assert_eq!(kernels(Fused::cpu()), Some(4));
    assert_eq!(kernels(Fused::cpu().with(Pass::Horizontal, false)), Some(5));
}

fn main() {
    println!("Run this example's tests: cargo test --example batch_attention -- --show-output");
}
