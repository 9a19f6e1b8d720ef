//! The budget of each elementwise operation is tight: correct kernels pass, and a few times their
//! error fails.

use crate::algorithms::*;
use crate::*;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2};
use tensor_parity::prelude::*;

/// Enough elements for a stable RMS error.
const LEN: usize = 2048;

fn signed() -> Fill {
    Fill::normal(0.0, 2.0)
}

fn positive() -> Fill {
    Fill::uniform(0.05, 9.0)
}

/// A check that the budget of `operation` is tight around `kernels`. The check takes a dtype and
/// the factor on the error that must fail.
fn unary(
    fill: Fill,
    operation: fn(Expr) -> Expr,
    kernels: &[fn(f32) -> f32],
) -> impl Fn(DType, f64) {
    move |dtype, fault| {
        let case = case(dtype, |g| operation(g.sample("x", [LEN], fill.clone())));
        let run = |kernel| output(&case, each(&input(&case, "x"), kernel));
        assert_tight_by(&case, kernels.iter().map(run), &rule!(), fault);
    }
}

fn binary(
    operation: fn(Expr, Expr) -> Expr,
    kernels: &[fn(f32, f32) -> f32],
) -> impl Fn(DType, f64) {
    move |dtype, fault| {
        let case =
            case(dtype, |g| operation(g.sample("a", [LEN], positive()), g.randn("b", [LEN])));
        let pairs = || input(&case, "a").into_iter().zip(input(&case, "b"));
        let run = |kernel: &fn(f32, f32) -> f32| output(&case, pairs().map(|(a, b)| kernel(a, b)));
        assert_tight_by(&case, kernels.iter().map(run), &rule!(), fault);
    }
}

fn gelu_argument(x: f32) -> f32 {
    const SQRT_2_OVER_PI: f32 = 0.797_884_6;
    const CUBIC: f32 = 0.044_715;
    SQRT_2_OVER_PI * (x + CUBIC * x * x * x)
}

/// Models a library function that uses all of the error that CUDA documents for it. Returns a
/// pseudo-random `f32` within `ulps` of the exact result.
fn at_worst(function: fn(f64) -> f64, ulps: f64, x: f32) -> f32 {
    let exact = function(x.into());
    let step = f64::from((exact as f32).abs().next_up() - (exact as f32).abs());
    let neighbours = (-3..=3).map(|steps| (exact + f64::from(steps) * step) as f32);
    let allowed: Vec<f32> =
        neighbours.filter(|&y| (f64::from(y) - exact).abs() <= ulps * step).collect();
    allowed[(x.to_bits().wrapping_mul(0x9e37_79b9) >> 16) as usize % allowed.len()]
}

fn sigmoid_at_worst(x: f32) -> f32 {
    0.5 + 0.5 * at_worst(f64::tanh, 2.0, 0.5 * x)
}

/// The less accurate of two correct ways to compute a sigmoid: through `tanh` for a negative
/// argument, and as a quotient otherwise.
fn sigmoid_by_either(x: f32) -> f32 {
    let quotient = at_worst(f64::recip, 2.0, 1.0 + at_worst(f64::exp, 2.0, -x));
    if x < 0.0 { sigmoid_at_worst(x) } else { quotient }
}

fn softplus(x: Expr) -> Expr {
    x.map("softplus", |x| x.exp().ln_1p())
}

operations! {
    sqr: unary(signed(), Expr::sqr, &[|x| x * x]);
    sqrt: unary(positive(), Expr::sqrt, &[f32::sqrt, |x| x * rsqrt_by_newton(x)]);
    rsqrt:
        unary(positive(), Expr::rsqrt, &[|x| x.sqrt().recip(), |x| x.recip().sqrt(), rsqrt_by_newton]);
    recip: unary(positive(), Expr::recip, &[f32::recip, recip_by_newton]);
    exp: unary(signed(), Expr::exp, &[f32::exp, exp_by_exp2, exp_by_polynomial]);
    log: unary(positive(), Expr::log, &[f32::ln, |x| at_worst(f64::ln, 1.0, x), |x| at_worst(f64::log2, 1.0, x) * LN_2]);
    sin: unary(signed(), Expr::sin, &[f32::sin, sin_by_polynomial, |x| at_worst(f64::sin, 2.0, x)]);
    cos: unary(signed(), Expr::cos, &[f32::cos, cos_by_polynomial, |x| at_worst(f64::cos, 2.0, x)]);
    tanh: unary(signed(), Expr::tanh, &[
        f32::tanh,
        |x| at_worst(f64::tanh, 2.0, x),
        tanh_by_quotient,
    ]);
    erf: unary(signed(), Expr::erf, &[erf_by_polynomial]);
    sigmoid: unary(signed(), Expr::sigmoid, &[
        sigmoid,
        sigmoid_by_tanh,
        sigmoid_at_worst,
        sigmoid_by_either,
        |x| recip_by_newton(1.0 + exp_by_polynomial(-x)),
    ]);
    silu: unary(signed(), Expr::silu, &[
        |x| x / (1.0 + exp_by_polynomial(-x)),
        |x| x * sigmoid_by_tanh(x),
        |x| x * sigmoid_by_either(x),
        |x| x * recip_by_newton(1.0 + exp_by_exp2(-x)),
    ]);
    gelu:
        unary(signed(), Expr::gelu, &[|x| 0.5 * x * (1.0 + erf_by_polynomial(x * FRAC_1_SQRT_2))]);
    gelu_tanh: unary(signed(), Expr::gelu_tanh, &[
        |x| 0.5 * x * (1.0 + tanh_by_quotient(gelu_argument(x))),
        |x| 0.5 * x * (1.0 + tanh_by_exp(gelu_argument(x))),
        |x| x * sigmoid_at_worst(2.0 * gelu_argument(x)),
        |x| x * sigmoid(2.0 * gelu_argument(x)),
    ]);
    a_closure: unary(signed(), softplus, &[
        |x| exp_by_polynomial(x).ln_1p(),
        |x| at_worst(f64::ln_1p, 1.0, at_worst(f64::exp, 2.0, x)),
        |x| x.max(0.0) + exp_by_exp2(-x.abs()).ln_1p(),
    ]);

    add: binary(|a, b| a + b, &[|a, b| a + b]);
    sub: binary(|a, b| a - b, &[|a, b| a - b]);
    mul: binary(|a, b| a * b, &[|a, b| a * b]);
    div: binary(|a, b| b / a, &[|a, b| b / a, |a, b| b * a.recip()]);
    pow:
        binary(Expr::powf, &[f32::powf, |a, b| (b * a.log2()).exp2(), |a, b| exp_by_polynomial(b * a.ln())]);
    a_multiply_add: binary(|a, b| a * b + a, &[|a, b| a.mul_add(b, a)]);

    a_scalar_factor: unary(signed(), |x| x * 0.3, &[|x| x * 0.3]);
    a_scalar_addend: unary(signed(), |x| x + 0.3, &[|x| x + 0.3]);
    a_scalar_divisor: unary(signed(), |x| x / 7.0, &[|x| x / 7.0, |x| x * (1.0 / 7.0)]);
    a_scalar_exponent:
        unary(positive(), |x| x.powf(3.0), &[|x| x * x * x, |x| (3.0 * x.log2()).exp2()]);
}

#[test]
fn a_scalar_may_be_stored_in_the_dtype_first() {
    for dtype in DTYPES {
        for scalar in [0.1, 0.3, 0.7, 0.088_388] {
            let case = case(dtype, |g| g.randn("x", [LEN]) * scalar);
            let factor = stored(scalar as f32, dtype);
            assert_tight(&case, [output(&case, input(&case, "x").iter().map(|x| x * factor))]);
        }
    }
}

#[test]
fn a_narrowing_cast_is_tight() {
    use DType::{BF16, F16, F32, F64};
    for (from, to) in [(F64, F32), (F64, F16), (F32, F16), (F32, BF16), (F16, BF16)] {
        let case = case(from, |g| g.randn("x", [LEN]).to_dtype(to));
        assert_tight(&case, [output(&case, input(&case, "x"))]);
    }
}

#[test]
fn a_cast_that_cuts_instead_of_rounding_is_wrong() {
    let case = case(DType::F32, |g| g.randn("x", [LEN]).to_dtype(DType::BF16));
    let cut = |x: f32| f32::from_bits(x.to_bits() >> 16 << 16);
    assert_verdict(&case, &output(&case, input(&case, "x").into_iter().map(cut)), Verdict::Wrong);
}

#[test]
fn an_operation_that_cannot_round_may_not_miss_by_one_step() {
    let operations: [fn(Expr) -> Expr; 12] = [
        |x| -x,
        Expr::abs,
        Expr::relu,
        Expr::floor,
        Expr::ceil,
        Expr::round,
        |x| x.maximum(x.transpose(2, 3)),
        |x| x.minimum(x.transpose(2, 3)),
        |x| x.max(-1),
        |x| x.min(-1),
        |x| x.max_pool2d(2),
        |x| x.to_dtype(DType::F64).to_dtype(x.dtype()),
    ];
    for dtype in DTYPES.into_iter().chain([DType::F64]) {
        for operation in operations {
            let case =
                case(dtype, |g| operation(g.sample("x", [1, 2, 8, 8], Fill::uniform(1.0, 9.0))));
            let nudged = spoiled(&case, |y| y[3] *= 1.0 + epsilon(dtype));
            assert_verdict(&case, case.eager(), Verdict::Pass);
            assert_verdict(&case, &nudged, Verdict::Wrong);
        }
    }
}

fn in_f64(operation: fn(Expr) -> Expr, kernel: fn(f64) -> f64) {
    let case = case(DType::F64, |g| operation(g.sample("x", [LEN], positive())));
    let x = case.inputs()["x"].to_f64_vec();
    assert_tight(&case, [output(&case, x.into_iter().map(kernel))]);
}

/// Moves an `f64` result by up to 1 ulp in either direction, which is the error that CUDA
/// documents.
fn off_by_one(y: f64) -> f64 {
    [y.next_down(), y, y.next_up()][(y.to_bits() % 3) as usize]
}

table! {
    exp_is_tight_in_f64: in_f64(Expr::exp, |x| off_by_one((x * std::f64::consts::LOG2_E).exp2()));
    pow_is_tight_in_f64: in_f64(|x| x.powf(x), |x| off_by_one((x * off_by_one(x.log2())).exp2()));
    a_scalar_divisor_is_tight_in_f64: in_f64(|x| x / 7.0, |x| x * (1.0 / 7.0));
}

#[test]
fn a_tanh_that_cancels_near_zero_is_wrong() {
    let case = case(DType::F32, |g| g.randn("x", [2048]).tanh());
    for tanh in [tanh_by_exp, |x| 2.0 * sigmoid(2.0 * x) - 1.0] {
        assert_verdict(&case, &output(&case, each(&input(&case, "x"), tanh)), Verdict::Wrong);
    }
}

#[test]
fn an_exponential_may_flush_its_subnormal_results() {
    let case = case(DType::F32, |g| given(g, "x", &[0.0, -1.0, -80.0, -90.0]).softmax(0));
    assert_verdict(&case, &spoiled(&case, |y| y[3] = 0.0), Verdict::Pass);
    assert_verdict(&case, &spoiled(&case, |y| y[2] = 0.0), Verdict::Wrong);
}

fn from_log_sum_exp(row: &[f32]) -> Vec<f32> {
    let max = largest(row);
    let log_sum_exp = max + row.iter().map(|x| (x - max).exp()).sum::<f32>().ln();
    each(row, |x| (x - log_sum_exp).exp())
}

#[test]
fn a_scalar_beside_its_complement_has_two_right_values_and_no_others() {
    let case = case(DType::F32, |g| (g.randn("a", [256]) * 0.999, g.randn("b", [256]) * 0.001));
    let with = |factor: f32| {
        outputs(
            &case,
            [("a", 0.999), ("b", factor)].map(|(name, by)| each(&input(&case, name), |x| x * by)),
        )
    };
    assert_verdict(&case, &with(0.001), Verdict::Pass);
    assert_says(&case.judge(&with(1.0 - 0.999)), Verdict::Pass, &["assumed to be computed in f32"]);
    for factor in [0.001_000_01, 0.000_999_995, 0.000_999_98] {
        assert_verdict(&case, &with(factor), Verdict::Wrong);
    }
}

#[test]
fn a_softmax_may_come_from_its_log_sum_exp() {
    for (len, deviation) in [(8, 30.0), (64, 3.0), (1000, 1.0), (1000, 4.0), (4096, 10.0)] {
        let case = case(DType::F32, |g| {
            g.sample("x", [64, len], Fill::normal(0.0, deviation)).softmax(-1)
        });
        let rows = input(&case, "x");
        assert_verdict(
            &case,
            &output(&case, rows.chunks(len).flat_map(from_log_sum_exp)),
            Verdict::Pass,
        );
    }
}
