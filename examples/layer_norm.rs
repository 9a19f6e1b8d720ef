//! A reported NaN that comes from an overflow: layer norm over 768 features, on values that fit f32
//! but not f16 (pytorch#173885).
//!
//! Reported: the compiled f16 kernel turns Inf into NaN, and eager does not.
//!
//! Verdict: eager gives the same row of NaN. The input overflows to Inf when it is converted to
//! f16, and the norm then computes `Inf - Inf`. The compiled and eager results differ only if the
//! compiler drops that conversion.

use tensor_parity::prelude::*;

/// Normal values, with one element above 65504, the largest finite f16.
fn input(g: &Graph) -> Expr {
    g.sample("x", [4, 768], Fill::normal(0.0, 100.0).set([1, 5], 7e4))
}

fn normalize(g: &Graph, x: Expr) -> Expr {
    let weight = g.sample("weight", [768], Fill::normal(1.0, 0.1).dtype(x.dtype()));
    let bias = g.sample("bias", [768], Fill::normal(0.0, 0.1).dtype(x.dtype()));
    x.layer_norm(weight, bias, 1e-5)
}

/// In f32 nothing overflows, so the test can forbid Inf and NaN altogether.
#[parity_test(nonfinite = forbid)]
pub fn in_f32(g: &Graph) -> Expr {
    normalize(g, input(g))
}

/// In f16 every variant has the same row of NaN. `must_match` requires NaN in exactly the places
/// where the reference has it.
#[parity_test(dtypes(f16), nonfinite = must_match)]
fn nans_match(g: &Graph) -> Expr {
    in_f32(g)
}

/// `no_new_nan` allows NaN only where it comes from a NaN input. No input is NaN, so every variant
/// fails, including eager. The report says where the NaN arose.
#[parity_test(dtypes(f16), nonfinite = no_new_nan, should_fail = nonfinite)]
fn no_new_nan(g: &Graph) -> Expr {
    in_f32(g)
}

/// With an f32 input and the conversion to f16 inside the graph, the variants still agree.
#[parity_test]
pub fn cast_inside(g: &Graph) -> Expr {
    normalize(g, input(g).to_dtype(DType::F16))
}

/// The fusion pass `drop_casts` removes that conversion, so the fused variants give finite values
/// where eager gives NaN.
#[parity_test(fusion(drop_casts = true), should_fail = nonfinite, variants(fused_cpu, fused_gpu, fused_gpu_emulated))]
fn cast_dropped(g: &Graph) -> Expr {
    cast_inside(g)
}

/// Rows with a large mean pass with the default, numerically stable variance.
#[parity_test]
pub fn large_mean(g: &Graph) -> Expr {
    normalize(g, g.sample("x", [4, 768], Fill::normal(1000.0, 1.0)))
}

/// Rows with a large mean fail if the variance is computed as `mean(x^2) - mean(x)^2`, which
/// cancels most of its digits.
#[parity_test(fusion(one_pass_variance = true), should_fail = wrong, variants(fused_cpu, fused_gpu, fused_gpu_emulated))]
fn large_mean_in_one_pass(g: &Graph) -> Expr {
    large_mean(g)
}

#[test]
fn the_reports_name_the_causes() {
    use tensor_parity::{Fused, Pass};
    let says = |report: Report, words: &[&str]| {
        let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.iter().all(|words| text.contains(words)), "{report}");
    };
    let run = |dtype, graph: fn(&Graph) -> Expr, fused, rule| {
        Case::with_seed(dtype, 0, graph).run(&fused as &Fused, &rule)
    };
    says(
        run(DType::F16, in_f32, Fused::cpu(), rule!(nonfinite = no_new_nan)),
        &[
            "input `x` [1, 5] is 70000, and overflows to Inf as f16",
            "`layer_norm`",
            "turns Inf into NaN",
        ],
    );
    says(
        run(DType::F32, cast_inside, Fused::cpu().with(Pass::DropCasts, true), rule!()),
        &["pass `drop_casts`"],
    );
    says(
        run(DType::F32, large_mean, Fused::cpu().with(Pass::OnePassVariance, true), rule!()),
        &["pass `one_pass_variance`"],
    );
}

fn main() {
    println!("Run this example's tests: cargo test --example layer_norm -- --show-output");
}
