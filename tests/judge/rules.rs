//! Explicit rules, the policies on Inf and NaN, and tests that cannot fail.

use crate::{Kernel, assert_says, case, given, spoiled};
use tensor_parity::Eager;
use tensor_parity::approx::{abs_diff_eq, relative_eq, ulps_eq};
use tensor_parity::prelude::*;
use tensor_parity_kernels::tensor::random::RandomStream;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// The verdict on the output `got`, for a graph that returns its input `wanted` unchanged.
fn verdict(dtype: DType, got: &[f64], wanted: &[f64], rule: tensor_parity::Rule) -> Verdict {
    case(dtype, |g| given(g, "x", wanted))
        .judge_by(&[HostTensor::from_f64(got.to_vec(), [got.len()], dtype)], &rule)
        .verdict()
}

#[test]
fn explicit_rules_agree_with_approx() {
    let mut random = RandomStream::new(0, "pairs");
    for _ in 0..500 {
        let wanted =
            (random.normal(1, 0.0, 1.0)[0] * 10f64.powi(random.below(20) as i32 - 10)) as f32;
        // `got` is nearer to zero than `wanted`, because `approx` scales its relative tolerance by
        // the larger value and our rule scales it by the reference.
        let got = f32::from_bits(wanted.to_bits() - random.below(12) as u32);
        let (a, b, ulp) = (f64::from(got), f64::from(wanted), random.below(12) as u32);
        let (rtol, atol) = (random.unit() * 1e-6, random.unit() * 1e-6 * b.abs());
        let passes = |rule| verdict(DType::F32, &[a], &[b], rule) == Verdict::Pass;
        assert_eq!(passes(rule!(ulp = ulp)), ulps_eq!(got, wanted, epsilon = 0.0, max_ulps = ulp));
        assert_eq!(passes(rule!(atol = atol)), abs_diff_eq!(a, b, epsilon = atol));
        assert_eq!(
            passes(rule!(rtol = rtol)),
            relative_eq!(a, b, epsilon = 0.0, max_relative = rtol)
        );
    }
}

#[test]
fn an_element_needs_only_one_of_ulp_and_the_sum_of_atol_and_rtol() {
    let passes = |rule| verdict(DType::BF16, &[130.0, 1.25], &[128.0, 1.0], rule) == Verdict::Pass;
    assert!(passes(rule!(ulp = 2, atol = 0.125, rtol = 0.125)));
    assert!(passes(rule!(ulp = 2, atol = 0.25)));
    assert!(!passes(rule!(ulp = 1, atol = 0.25)));
    assert!(!passes(rule!(ulp = 2, atol = 0.125, rtol = 0.124)));
}

#[test]
fn the_reference_is_eager_unless_exact_is_asked_for() {
    let case = case(DType::BF16, |g| given(g, "x", &[1.0, 4.0]) + 256.0 - 256.0);
    let exact = [HostTensor::from_f32(vec![1.0, 4.0], [2], DType::BF16)];
    assert_eq!(case.judge_by(&exact, &rule!(ulp = 0, reference = exact)).verdict(), Verdict::Pass);
    assert!(!case.judge_by(&exact, &rule!(ulp = 0)).passed());
}

#[test]
fn no_tolerance_lets_one_class_pass_for_another() {
    for (got, wanted) in
        [(NAN, 1.0), (1.0, NAN), (65504.0, INF), (INF, 65504.0), (INF, -INF), (NAN, INF)]
    {
        for rule in [rule!(), rule!(ulp = u64::MAX), rule!(atol = 1e300, rtol = 1e300)] {
            assert_eq!(
                verdict(DType::F16, &[got, 1.0], &[wanted, 1.0], rule.clone()),
                Verdict::NonFinite,
                "{got} for {wanted}"
            );
            assert_eq!(
                verdict(DType::F32, &[got, 1.0], &[wanted, 1.0], rule),
                Verdict::NonFinite,
                "{got} for {wanted}"
            );
        }
    }
}

#[test]
fn forbid_and_ignore_go_beyond_matching() {
    assert_eq!(verdict(DType::F32, &[INF, 1.0], &[INF, 1.0], rule!()), Verdict::Pass);
    assert_eq!(
        verdict(DType::F32, &[INF, 1.0], &[INF, 1.0], rule!(nonfinite = forbid)),
        Verdict::NonFinite
    );
    assert_eq!(
        verdict(DType::F32, &[NAN, 2.0], &[5.0, 1.0], rule!(nonfinite = ignore)),
        Verdict::Wrong
    );
    let case = case(DType::F32, |g| given(g, "x", &[INF, 1.0, 2.0]));
    let report = case.judge_by(
        &spoiled(&case, |x| x[..2].copy_from_slice(&[0.0, NAN])),
        &rule!(nonfinite = ignore),
    );
    assert_says(&report, Verdict::Pass, &["2 elements ignored"]);
}

#[test]
fn a_nan_is_new_unless_it_comes_from_a_nan_input() {
    let of = |values: &[f64]| {
        case(DType::F32, |g| given(g, "x", values).reshape([3, 2]).softmax(-1))
            .run(&Eager, &rule!(nonfinite = no_new_nan))
    };
    assert_says(&of(&[NAN, 0.0, 1.0, 2.0, 3.0, 4.0]), Verdict::Pass, &[]);
    assert_says(
        &of(&[NAN, 0.0, 1.0, 2.0, INF, 4.0]),
        Verdict::NonFinite,
        &["2 elements", "the first at [2, 0]", "turns Inf into NaN"],
    );
}

#[test]
fn the_sign_of_zero_counts_only_when_asked() {
    for (plain, signed) in
        [(rule!(), rule!(signed_zero)), (rule!(ulp = 1), rule!(ulp = 1, signed_zero))]
    {
        assert_eq!(verdict(DType::F32, &[0.0, 1.0], &[-0.0, 1.0], plain), Verdict::Pass);
        assert_eq!(verdict(DType::F32, &[0.0, 1.0], &[-0.0, 1.0], signed), Verdict::Wrong);
    }
}

#[test]
fn subnormals_may_be_flushed_only_when_asked() {
    for (plain, flushing) in
        [(rule!(), rule!(flush_subnormals)), (rule!(ulp = 1), rule!(ulp = 1, flush_subnormals))]
    {
        assert_eq!(verdict(DType::F32, &[0.0, 1.0], &[1e-39, 1.0], plain), Verdict::Wrong);
        assert_eq!(
            verdict(DType::F32, &[0.0, 1.0], &[1e-39, 1.0], flushing.clone()),
            Verdict::Pass
        );
        assert_eq!(verdict(DType::F32, &[0.0, 1.0], &[1e-37, 1.0], flushing), Verdict::Wrong);
    }
}

#[test]
fn a_test_that_cannot_fail_is_inconclusive() {
    let inconclusive = |graph: fn(&Graph) -> Expr, rule, reason| {
        let case = case(DType::BF16, graph);
        assert_says(
            &case.judge_by(case.eager(), &rule),
            Verdict::Inconclusive,
            &[reason, "`allow_inconclusive`"],
        );
    };
    inconclusive(|g| g.randn("x", [64]) * 1e-4, rule!(atol = 1e-2), "tighten the rule");
    inconclusive(|g| g.randn("x", [64]) + 1e4 - 1e4, rule!(), "as large as the values");
    inconclusive(|g| (-g.randn("x", [64]).abs()).sqrt(), rule!(), "NaN throughout");
    inconclusive(|g| g.randn("x", [64]) / 0.0, rule!(nonfinite = ignore), "left out");
    inconclusive(|g| (g.randn("x", [64]) + 1e4 - 1e4).recip(), rule!(), "could be anything");
    assert_eq!(verdict(DType::F32, &[NAN], &[NAN], rule!(allow_inconclusive)), Verdict::Pass);
    assert_eq!(verdict(DType::F32, &[0.0], &[0.0], rule!(atol = 1.0)), Verdict::Pass);
}

#[test]
fn a_kernel_that_breaks_down_gets_a_report() {
    let case = case(DType::F32, |g| g.randn("x", [2, 3]));
    let says = |kernel: fn(&Inputs) -> Vec<HostTensor>, words| {
        assert_says(&case.run(&Kernel(kernel), &rule!()), Verdict::Error, words)
    };
    says(|_| panic!("out of tiles"), &["panicked at tests/judge/rules.rs:", "out of tiles"]);
    says(|_| vec![], &["gave 0 outputs, but the graph has 1"]);
    says(
        |inputs| vec![HostTensor::from_vec(inputs["x"].to_f32_vec(), [6])],
        &["has shape [6], but the graph's has [2, 3]"],
    );
    says(
        |inputs| vec![HostTensor::from_vec(inputs["x"].to_f64_vec(), [2, 3])],
        &["has dtype f64, but the graph's has f32"],
    );
}

#[test]
fn a_graph_that_mixes_samples_is_not_batch_invariant() {
    let case = case(DType::F32, |g| g.randn("x", [4, 8]).softmax(0));
    assert_says(
        &case.run(&Eager, &rule!(batch_invariant(x))),
        Verdict::Batch,
        &["`softmax`", "mixes the items"],
    );
    assert_says(&case.run(&Eager, &rule!(batch_invariant(y))), Verdict::Error, &["no input \"y\""]);
}

#[parity_test(batch_invariant(x), batch_size_invariant(x))]
fn samples_are_followed_through_views(g: &Graph) -> (Expr, Expr) {
    let (x, w) = (g.randn("x", [3, 4, 16]), g.randn("w", [16, 5]));
    (x.reshape([12, 16]).matmul(w).transpose(0, 1), w.tanh())
}

#[parity_test(atol = 0.02, variants(), kernels(zeros_when_long), should_fail = inconclusive)]
fn a_sweep_whose_large_sizes_cannot_fail_is_inconclusive(
    g: &Graph,
    #[dim(1..=257)] n: usize,
) -> Expr {
    g.randn("x", [n]) / n as f64
}

fn zeros_when_long(inputs: &Inputs) -> HostTensor {
    let x = inputs.slice::<f32>("x");
    HostTensor::from_vec(
        x.iter().map(|value| if x.len() > 200 { 0.0 } else { value / x.len() as f32 }).collect(),
        [x.len()],
    )
}

#[test]
fn an_inconclusive_output_does_not_hide_anothers_failure() {
    let case = case(DType::BF16, |g| {
        (g.randn("x", [64]) * 1e-6, g.randn("a", [64]) * g.randn("b", [64]) + 1.0)
    });
    assert_says(
        &case.run(&tensor_parity::Fused::cpu(), &rule!(atol = 1e-4)),
        Verdict::Rounding,
        &["also inconclusive"],
    );
}

#[parity_test(variants(eager), batch_invariant(x))]
fn a_sweep_of_the_batch_may_start_at_one_sample(g: &Graph, #[dim(1..=3)] batch: usize) -> Expr {
    g.randn("x", [batch, 8]).softmax(-1)
}
