//! The gradient rule of each operation: its value, and its rounding budget.

use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};
use tensor_parity_conformance::__graphs::catalogue::{self, CatalogueEntry, OPERATIONS};

fn differentiable() -> impl Iterator<Item = &'static CatalogueEntry> {
    OPERATIONS.iter().filter(|operation| catalogue::has_gradient(operation))
}

/// Conversions and `fake_quant` are skipped: they round, so a finite difference cannot measure
/// their slope.
#[test]
fn every_rule_agrees_with_finite_differences() {
    const STEP: f64 = 1e-6;
    for operation in
        differentiable().filter(|(name, _)| !name.starts_with("to_") && *name != "fake_quant")
    {
        let [below, above] = [-STEP, STEP].map(|shift| {
            let case = Case::with_seed(DType::F64, 0, |g| {
                let (y, operands) = catalogue::moved(operation, g, shift);
                let dy = g.randn("dy", y.shape());
                let slopes = operands
                    .iter()
                    .map(|&[x, direction]| (y.grad(x, dy) * direction).flatten(0).sum(0));
                ((y * dy).flatten(0).sum(0), slopes.reduce(|a, b| a + b).unwrap())
            });
            [0, 1].map(|at| case.eager()[at].to_f64_vec()[0])
        });
        let (difference, slope) =
            ((above[0] - below[0]) / (2.0 * STEP), (above[1] + below[1]) / 2.0);
        assert!(
            (difference - slope).abs() <= 1e-6 * (1.0 + slope.abs()),
            "{}: {slope} for {difference}",
            operation.0
        );
    }
}

fn assert_correct(backend: &dyn Backend, dtypes: &[DType]) {
    let mut failures = vec![];
    for (operation, &dtype) in
        differentiable().flat_map(|operation| dtypes.iter().map(move |dtype| (operation, dtype)))
    {
        let report = catalogue::gradients(operation, dtype).run(backend, &rule!());
        failures
            .extend((!report.passed()).then(|| format!("{} in {dtype}: {report}", operation.0)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_rule_is_within_its_budget_in_eager() {
    assert_correct(&Eager, &[DType::BF16, DType::F32, DType::F64]);
}

#[test]
fn every_rule_is_within_its_budget_when_fused() {
    assert_correct(&Fused::cpu(), &[DType::BF16]);
}

#[parity_test(dtypes(bf16, f32), stress)]
fn a_block_backward(g: &Graph) -> Vec<Expr> {
    let (x, norm, w) = (g.randn("x", [2, 7, 16]), g.randn("norm", [16]), g.randn("w", [16, 16]));
    let heads = (x.rms_norm(norm, 1e-5).matmul(w) * 0.25).reshape([2, 7, 2, 8]).transpose(1, 2);
    let attended =
        heads.attention(heads, heads, Attention::new().causal()).transpose(1, 2).flatten(2);
    let loss = (x + attended.gelu())
        .cross_entropy(g.sample("targets", [2, 7], Fill::indices(16)))
        .flatten(0)
        .mean(0);
    loss.grads(&[x, norm, w], 1.0)
}

#[test]
fn a_gradient_has_a_gradient() {
    let case = Case::with_seed(DType::F64, 0, |g| {
        let x = g.randn("x", [50]);
        (x.sin().grad(x, 1.0).grad(x, 1.0), -x.sin())
    });
    assert_parity!(case.eager()[0], case.eager()[1], ulp = 1);
}
