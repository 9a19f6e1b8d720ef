//! Overflow and underflow inside a graph.

use crate::{assert_says, case};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};
use tensor_parity_kernels::budget::measure::gross_errors;

#[test]
fn an_overflow_inside_the_graph_fails_eager_and_is_named() {
    let case = case(DType::F16, |g| {
        let x = g.sample("x", [4, 64], Fill::normal(0.0, 300.0));
        x / x.sqr().mean_keepdim(-1).sqrt()
    });
    assert_says(
        &case.run(&Eager, &rule!()),
        Verdict::Overflow,
        &["`sqr` (tests/judge/range.rs:", "overflows"],
    );
    assert_says(
        &case.judge(case.eager()),
        Verdict::Wrong,
        &["a kernel that rounds as eager does", "`sqr`"],
    );
    assert_says(&case.run(&Fused::cpu(), &rule!()), Verdict::Pass, &[]);
}

#[test]
fn an_underflow_fails_eager_only_if_it_matters() {
    let lost = case(DType::F16, |g| g.sample("x", [64], Fill::normal(0.0, 1e-4)).sqr().sqrt());
    assert_says(&lost.run(&Eager, &rule!()), Verdict::Overflow, &["`sqr`", "underflows"]);
    let harmless = case(DType::F16, |g| {
        g.sample("x", [8, 64], Fill::normal(0.0, 8.0)).softmax(-1).matmul(g.randn("v", [64, 8]))
    });
    assert_says(&harmless.run(&Eager, &rule!()), Verdict::Pass, &[]);
}

#[test]
fn an_error_is_gross_beyond_a_quarter_of_the_value_or_of_the_typical_one() {
    // The finite values within f16's range add up to 64, so the typical magnitude of the eight
    // elements is 8.
    let exact = [28.0, 28.0, 4.0, 4.0, 0.0, 1e9, f64::NAN, f64::INFINITY];
    let values = vec![35.0, 36.0, 6.0, 1.5, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(gross_errors(&HostTensor::from_f64(values, [8], DType::F16), &exact), [1, 3]);
}
