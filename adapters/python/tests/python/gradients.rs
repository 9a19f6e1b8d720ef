//! Our gradients against PyTorch's autograd.

use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::catalogue::{self, OPERATIONS};
use tensor_parity_conformance::__graphs::chain;
use tensor_parity_python::Torch;

/// The operations whose backward pass PyTorch accumulates in the test's dtype on the CPU. For a
/// convolution it does so if oneDNN does not support that dtype on the processor.
const NARROW_SUMS: [&str; 5] = ["layer_norm", "max_pool2d", "conv1d", "conv2d", "grouped_conv2d"];

#[test]
#[ignore = "needs Python with torch"]
fn every_rule_agrees_with_autograd_and_its_budget_admits_pytorchs_kernels() {
    let mut failures = vec![];
    for operation in OPERATIONS.iter().filter(|operation| catalogue::has_gradient(operation)) {
        for dtype in catalogue::FLOATS {
            let case = catalogue::gradients(operation, dtype);
            let is_through_f32 = operation.0.starts_with("to_") || operation.0 == "fake_quant";
            let close =
                (dtype == DType::F64 && !is_through_f32).then(|| rule!(rtol = 1e-12, atol = 1e-12));
            let is_narrow = NARROW_SUMS.contains(&operation.0);
            let declared = match dtype {
                DType::F16 if is_narrow => rule!(accumulate = f16),
                DType::BF16 if is_narrow => rule!(accumulate = bf16),
                _ => rule!(),
            };
            for rule in [declared].into_iter().chain(close) {
                let report = case.run(&Torch::eager(), &rule);
                failures.extend(
                    (!report.passed()).then(|| format!("{}, {dtype}: {report}", operation.0)),
                );
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(eager = Torch::eager()))]
fn abs_passes_on_a_nan_where_it_has_no_slope(g: &Graph) -> Expr {
    let x = g.sample("x", [5], Fill::values([0.0, f64::NAN, 0.0, -2.0, 3.0]));
    x.abs().grad(x, g.sample("dy", [5], Fill::values([f64::NAN, f64::NAN, 1.0, 0.7, 0.3])))
}

#[ignore = "needs Python with torch"]
#[parity_test(dtypes(bf16, f32), variants(), backends(eager = Torch::eager(), inductor = Torch::inductor()))]
fn a_block_backward(g: &Graph) -> Vec<Expr> {
    let (x, norm, w) = (g.randn("x", [2, 40, 64]), g.randn("norm", [64]), g.randn("w", [64, 64]));
    let normed = x.layer_norm(norm, None, 1e-5);
    let heads = (normed.matmul(w) * 0.125).reshape([2, 40, 4, 16]).transpose(1, 2);
    let attended =
        heads.attention(heads, heads, Attention::new().causal()).transpose(1, 2).flatten(2);
    (x + attended.gelu()).grads(&[x, normed, w], g.randn("dy", [2, 40, 64]))
}

#[ignore = "needs Python with torch"]
#[parity_test(dtypes(f64), variants(), backends(torch = Torch::eager()))]
fn a_gradient_of_a_gradient(g: &Graph) -> Expr {
    let (x, w) = (g.randn("x", [5, 8]), g.randn("w", [8, 8]));
    x.matmul(w).tanh().softmax(-1).grad(x, g.randn("dy", [5, 8])).sqr().grad(w, 1.0)
}

#[test]
#[ignore = "needs Python with torch"]
fn clamp_has_pytorchs_gradient_at_its_bounds_and_at_nan() {
    let case = Case::new(DType::F32, |g| {
        // Each operand varies along its own axis, so broadcasting gives every ordering of the
        // three.
        let [x, low, high] = [("x", [4, 1, 1]), ("low", [1, 4, 1]), ("high", [1, 1, 4])]
            .map(|(name, shape)| g.sample(name, shape, Fill::values([1.0, 2.0, 3.0, f64::NAN])));
        let dy = g.sample("dy", [4, 4, 4], Fill::indices(1000).dtype(DType::F32));
        let mixed = [x.clamp(low, 2.0).grad(x, 1.0), x.clamp(2.0, high).grad(high, 1.0)];
        let scalar = [x.clamp(1.0, 2.0), x.clamp(2.0, 1.0), x.maximum(2.0), x.minimum(2.0)];
        [
            &x.clamp(low, high).grads(&[x, low, high], dy)[..],
            &mixed,
            &scalar.map(|y| y.grad(x, 1.0)),
        ]
        .concat()
    });
    assert_eq!(case.outputs_of(&Torch::eager()).unwrap(), case.eager());
}

#[test]
#[ignore = "needs Python with torch"]
fn random_chains_agree_with_autograd() {
    let mut failures = vec![];
    for seed in 0..300 {
        let case = Case::with_seed(DType::F64, seed, |g| {
            let x = g.randn("x", [2, 3, 4, 5]);
            let y = chain(g, seed, x);
            y.grad(x, g.randn("dy", y.shape()))
        });
        let report = case.run(&Torch::eager(), &rule!(allow_inconclusive));
        failures.extend((!report.passed()).then(|| format!("chain {seed}: {report}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
