//! Situations that the rounding budget must handle: correct results that it must pass, and faults
//! that it must catch.

use crate::{assert_says, case, given, spoiled};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};

/// The verdict on a kernel that applies `reduce` to each row of the input `x`.
fn of_rows(case: &Case, reduce: impl Fn(&[f32]) -> f32) -> Verdict {
    let (x, output) = (&case.inputs()["x"], &case.eager()[0]);
    let values = x.to_f32_vec().chunks(x.shape()[1]).map(reduce).collect();
    case.judge(&[HostTensor::from_f32(values, output.shape(), output.dtype())]).verdict()
}

#[test]
fn a_plain_loop_may_sum_equal_and_nearly_equal_terms() {
    for fill in [
        Fill::constant(0.1),
        Fill::constant(0.7),
        Fill::normal(0.3, 1e-6),
        Fill::values([0.1, 0.3]),
    ] {
        for n in [10, 4096, 100_000] {
            let sum = case(DType::F32, |g| g.sample("x", [2, n], fill.clone()).sum(-1));
            assert_eq!(of_rows(&sum, |row| row.iter().sum()), Verdict::Pass, "{fill:?} {n}");
            let product = case(DType::F32, |g| {
                g.sample("x", [2, n], fill.clone()).matmul(g.sample("w", [n], Fill::constant(0.9)))
            });
            assert_eq!(
                of_rows(&product, |row| row.iter().map(|x| x * 0.9).sum()),
                Verdict::Pass,
                "{fill:?} {n}"
            );
        }
    }
}

#[test]
fn a_plain_loop_may_absorb_small_terms_after_a_large_one() {
    let case = case(DType::F32, |g| {
        g.sample("x", [1, 50_000], Fill::uniform(0.0, 0.03).set([0, 0], 1e6)).sum(-1)
    });
    assert_eq!(of_rows(&case, |row| row.iter().sum()), Verdict::Pass);
}

#[test]
fn a_plain_loop_may_sum_sorted_signs() {
    let ramp: Vec<f64> = (0..20_000).map(|i| (f64::from(i) / 6000.0).cos()).collect();
    assert_eq!(
        of_rows(
            &case(DType::F32, |g| g.sample("x", [1, 20_000], Fill::values(ramp)).sum(-1)),
            |row| row.iter().sum()
        ),
        Verdict::Pass
    );
}

#[test]
fn a_sum_that_no_order_can_round_must_be_exact() {
    let ones = case(DType::F32, |g| g.sample("x", [1, 100_000], Fill::constant(1.0)).sum(-1));
    assert_eq!(of_rows(&ones, |row| row[1..].iter().sum()), Verdict::Wrong);
}

#[parity_test(dtypes(f16, bf16, f32), seeds = 10, allow_inconclusive, variants(eager, fused_cpu))]
fn errors_with_a_common_cause_add_up(g: &Graph) -> Vec<Expr> {
    let (x, same) = (
        g.sample("x", [4, 2000], Fill::normal(3.0, 1.0)),
        g.sample("same", [4, 2000], Fill::constant(0.3)),
    );
    let positive = g.sample("w", [2000, 300], Fill::uniform(0.0, 0.01));
    vec![
        (x - x.mean_keepdim(-1)).sum(-1),
        (x * 0.1 - 0.3).sum(-1),
        (same + 20.0 - 20.0).mean(-1),
        (x + 50.0 - 53.0).sqr().mean(-1),
        (x + 50.0 - 53.0).matmul(positive).mean(-1),
        (0..8).fold(x.tanh(), |y, _| y + y),
    ]
}

#[test]
fn eager_being_exactly_right_does_not_narrow_the_budget() {
    let case = case(DType::F32, |g| {
        let (a, b) = (g.randn("a", [64]), g.randn("b", [64]));
        a * b - a * b
    });
    let (a, b) = (case.inputs().slice::<f32>("a"), case.inputs().slice::<f32>("b"));
    let fused = a.iter().zip(b).map(|(a, &b)| a.mul_add(b, -(a * b))).collect();
    assert_says(&case.judge(&[HostTensor::from_vec(fused, [64])]), Verdict::Pass, &[]);
}

#[test]
fn near_a_jump_either_side_is_right_and_nothing_else() {
    // The first product, 0.832 * 3, is within its rounding error of 2.5, where `round`, the
    // comparison and the `argmax` below all change their result.
    let accepted = |graph: fn(Expr) -> Expr, value: f64| {
        let case =
            case(DType::BF16, |g| graph(given(g, "x", &[0.832, 2.0]) * given(g, "y", &[3.0, 3.0])));
        case.judge_by(&spoiled(&case, |output| output[0] = value), &rule!(allow_inconclusive))
            .passed()
    };
    assert_eq!(
        [1.0, 2.0, 2.5, 3.0, 4.0].map(|value| accepted(Expr::round, value)),
        [false, true, false, true, false]
    );
    assert_eq!(
        [-7.0, 1.0, 9.0].map(|value| accepted(|x| x.gt(2.5).where_cond(9.0, -7.0), value)),
        [true, false, true]
    );
    let argmax = |x: Expr| x.narrow(0, 0, 1).pad(0, 0, 1, 0.0).pad(0, 0, 1, 2.5).argmax(0);
    assert_eq!([0.0, 1.0, 2.0].map(|value| accepted(argmax, value)), [true, false, true]);
}

#[test]
fn on_a_jump_operands_without_error_have_one_right_side() {
    let case = case(DType::BF16, |g| (given(g, "x", &[1.25, 2.0]) * 2.0).round());
    assert_eq!(case.judge(&spoiled(&case, |output| output[0] = 3.0)).verdict(), Verdict::Wrong);
}

#[test]
fn within_rounding_of_overflow_either_side_is_right() {
    let case = case(DType::F16, |g| given(g, "x", &[21824.0, 20000.0]) * 0.3 * 10.0);
    assert!(case.judge(&spoiled(&case, |output| output[0] = f64::INFINITY)).passed());
    assert!(!case.judge(&spoiled(&case, |output| output[1] = f64::INFINITY)).passed());
}

#[test]
fn a_slight_fault_everywhere_is_found_by_the_rms() {
    let case = case(DType::BF16, |g| g.randn("x", [4096]).tanh());
    let scaled = case.exact()[0].to_f64_vec().iter().map(|x| x * 1.005).collect();
    assert_says(
        &case.judge(&[HostTensor::from_f64(scaled, [4096], DType::BF16)]),
        Verdict::Wrong,
        &["0 of 4096 elements outside tolerance, but the RMS"],
    );
}

#[test]
fn one_stale_element_in_a_million_is_found() {
    let case = case(DType::BF16, |g| g.randn("x", [1000, 1000]).layer_norm(None, None, 1e-5));
    assert_says(
        &case.judge(&spoiled(&case, |output| output[1234] *= 1.05)),
        Verdict::Wrong,
        &["one element, [1, 234]"],
    );
}

#[test]
fn rounding_once_refuses_what_per_op_allows() {
    let case =
        case(DType::BF16, |g| g.randn("a", [256]) * g.randn("b", [256]) + g.randn("c", [256]));
    assert_says(&case.judge(case.eager()), Verdict::Pass, &[]);
    assert_says(
        &case.judge_by(case.eager(), &rule!(rounding = once)),
        Verdict::Wrong,
        &["would pass with `rounding = per_op`"],
    );
    assert_says(&case.run(&Fused::cpu(), &rule!(rounding = once)), Verdict::Pass, &[]);
}

#[test]
fn a_narrow_accumulator_passes_once_it_is_declared() {
    let case = case(DType::F16, |g| g.sample("x", [32, 500], Fill::uniform(0.0, 1.0)).sum(-1));
    let sums = [HostTensor::from_vec(
        case.inputs()
            .slice::<tensor_parity::half::f16>("x")
            .chunks(500)
            .map(|row| row[1..].iter().fold(row[0], |sum, &x| sum + x))
            .collect(),
        [32],
    )];
    assert_says(&case.judge(&sums), Verdict::Wrong, &["would pass with `accumulate = f16`"]);
    assert_says(&case.judge_by(&sums, &rule!(accumulate = f16)), Verdict::Pass, &[]);
}

#[test]
fn an_infinite_result_of_a_function_is_judged_like_any_other() {
    let functions: [fn(Expr) -> Expr; 6] =
        [Expr::exp, Expr::silu, Expr::gelu, Expr::log, Expr::sqrt, |x| x.powf(3.0)];
    for function in functions {
        let case = case(DType::F32, |g| function(given(g, "x", &[f64::INFINITY, 1.5, 2.0])));
        for wrong in [0.0, f64::NAN] {
            assert_eq!(case.judge(&spoiled(&case, |y| y[0] = wrong)).verdict(), Verdict::NonFinite);
        }
    }
}

#[test]
fn an_element_that_may_be_anything_stays_so_through_later_functions() {
    let case = case(DType::F32, |g| {
        let variance = g.sample("x", [7, 70], Fill::constant(0.3)).var(-1, 1);
        (variance / variance).tanh().cos()
    });
    assert_says(&case.run(&Eager, &rule!()), Verdict::Inconclusive, &[]);
}

#[test]
fn one_operation_on_special_values_leaves_no_element_unjudged() {
    let operations: [fn(Expr) -> Expr; 24] = [
        Expr::exp,
        Expr::log,
        Expr::sqrt,
        Expr::rsqrt,
        Expr::recip,
        Expr::sqr,
        Expr::sin,
        Expr::tanh,
        Expr::erf,
        Expr::sigmoid,
        Expr::silu,
        Expr::gelu,
        Expr::gelu_tanh,
        Expr::round,
        |x| x.powf(x.transpose(0, 1)),
        |x| x / x.transpose(0, 1),
        |x| x * x.transpose(0, 1),
        |x| x.softmax(-1),
        |x| x.log_softmax(-1),
        |x| x.rms_norm(None, 1e-5),
        |x| x.layer_norm(None, None, 1e-5),
        |x| x.var(-1, 0),
        |x| x.cumsum(-1),
        |x| x.matmul(x),
    ];
    let inf = f64::INFINITY;
    let rows = [
        [1.0, inf, 2.0, 0.0],
        [-inf, 0.5, -0.0, 3.0],
        [f64::NAN, -1.0, 1e-42, 1e4],
        [0.0, 0.0, 0.0, 0.0],
    ];
    for operation in operations {
        let case =
            case(DType::F32, |g| operation(given(g, "x", rows.as_flattened()).reshape([4, 4])));
        let report = case.judge_by(case.eager(), &rule!(allow_inconclusive));
        assert!(
            report.passed() && !report.to_string().contains("pole"),
            "{:?}: {report}",
            case.program().nodes().last()
        );
    }
}

#[test]
fn the_budget_does_not_depend_on_the_number_of_threads() {
    let case = Case::new(DType::F16, |g| {
        let x = (g.randn("x", [3, 70, 130]) * 0.3 + g.randn("row", [70, 1]).exp())
            .layer_norm(None, None, 1e-5);
        x.matmul(g.randn("w", [130, 90]).tanh()).softmax(1).sum(-1)
    });
    let inputs: Vec<HostTensor> = case.inputs().iter().map(|(_, input)| input.clone()).collect();
    let [one, many] = [1, 5].map(|threads| {
        let exact = tensor_parity_kernels::budget::run(
            case.program(),
            &inputs,
            Default::default(),
            threads,
        )
        .unwrap();
        let exact = &exact.outputs()[0];
        (
            exact.values().to_vec(),
            Vec::from_iter((0..210).map(|flat| exact.deviation(flat))),
            exact.rms_limits(),
        )
    });
    assert_eq!(one, many);
}

#[test]
fn a_sum_whose_squares_underflow_is_not_taken_for_exact() {
    let case = case(DType::F64, |g| g.sample("x", [8, 45], Fill::normal(0.0, 1e-162)).sum(-1));
    assert!(case.judge(case.eager()).verdict() <= Verdict::Inconclusive);
}
