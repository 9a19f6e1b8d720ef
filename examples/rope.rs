//! A reported drift that is only rounding: rotary position embedding in bf16.
//!
//! Reported: the compiled result differs from the eager result by 0.015625, which is over the limit
//! of 1.5/256.
//!
//! Verdict: rounding, and the fused result is the more accurate one. A fused kernel rounds to bf16
//! once, and eager does so three times.

use tensor_parity::prelude::*;

/// Every variant is within its rounding budget. `rounding = once` holds the fused variants to a
/// stricter one: they must compute in f32 and round only the final result.
#[parity_test(dtypes(bf16), rounding = once)]
pub fn rope(g: &Graph) -> Expr {
    let q = g.randn("q", [2, 3, 5, 8]);
    let cos = g.randn("cos", [2, 5, 8]);
    let sin = g.randn("sin", [2, 5, 8]);
    let rotated = Expr::cat(&[-q.narrow(-1, 4, 4), q.narrow(-1, 0, 4)], -1);
    q * cos.unsqueeze(1) + rotated * sin.unsqueeze(1)
}

/// With the tolerance from the bug report, the fused variants fail against the eager result.
/// `should_fail` expects the verdict `rounding`: outside that tolerance, but within the budget.
#[parity_test(dtypes(bf16), atol = 1.5 / 256.0, should_fail = rounding, variants(fused_cpu, fused_gpu, fused_gpu_emulated))]
fn reporters_rule(g: &Graph) -> Expr {
    rope(g)
}

#[test]
fn the_report_says_that_fused_is_closer_to_exact() {
    let report = Case::with_seed(DType::BF16, 0, rope)
        .run(&tensor_parity::Fused::cpu(), &rule!(atol = 1.5 / 256.0));
    assert!(report.to_string().contains("fused_cpu is closer to exact than eager"), "{report}");
    assert_eq!(report.kernels(), Some(1));
}

fn main() {
    println!("Run this example's tests: cargo test --example rope -- --show-output");
}
