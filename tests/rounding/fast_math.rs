//! The option `fast_math` allows the errors that CUDA documents for its intrinsics, and little
//! more.

use crate::algorithms::*;
use crate::*;
use std::f64::consts::{LN_2, PI};
use tensor_parity::prelude::*;

const LEN: usize = 1024;

/// Gives the signed error at an argument as a fraction of the error bound, from -1 to 1.
type Lean = fn(f32) -> f64;

const LEANS: [Lean; 3] = [|_| 1.0, |_| -1.0, scattered];

/// An error at the bound, with a pseudo-random sign.
fn scattered(x: f32) -> f64 {
    if x.to_bits().count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// The spacing of `f32` values at `y`.
fn ulp(y: f64) -> f64 {
    let size = y.abs() as f32;
    f64::from(size.next_up() - size)
}

/// A CUDA intrinsic: the exact function, and its error bound given the argument and the exact
/// result.
#[derive(Clone, Copy)]
struct Intrinsic(fn(f64) -> f64, fn(f64, f64) -> f64);

const EXPONENT: f64 = 7.5;

const EXP: Intrinsic = Intrinsic(f64::exp, |x, y| (2.0 + (1.173 * x).abs().floor()) * ulp(y));
const LOG: Intrinsic =
    Intrinsic(
        f64::ln,
        |x, y| {
            if (0.5..=2.0).contains(&x) { 2f64.powf(-21.41) } else { 3.0 * ulp(y) }
        },
    );
const SIN: Intrinsic = Intrinsic(f64::sin, |_, _| 2f64.powf(-21.41));
const COS: Intrinsic = Intrinsic(f64::cos, |_, _| 2f64.powf(-21.19));
const TANH: Intrinsic = Intrinsic(f64::tanh, |_, y| y.abs() * 2f64.powi(-11));
/// `exp2f(EXPONENT * __log2f(x))` on `[0.5, 2]`.
const POW: Intrinsic =
    Intrinsic(|x| x.powf(EXPONENT), |_, y| y * LN_2 * EXPONENT * 2f64.powi(-22) + 2.0 * ulp(y));
const RECIP: Intrinsic = Intrinsic(f64::recip, |_, y| 2.0 * ulp(y));

impl Intrinsic {
    /// The intrinsic's result at `x`: the `f32` that is furthest in the direction of `lean` and
    /// still within the error bound.
    fn at(self, x: f32, lean: Lean) -> f32 {
        let exact = self.0(x.into());
        let bound = self.1(x.into(), exact);
        let y = (exact + lean(x) * bound) as f32;
        match f64::from(y) - exact {
            error if error > bound => y.next_down(),
            error if error < -bound => y.next_up(),
            _ => y,
        }
    }
}

/// Asserts that a kernel is wrong without `fast_math`, whatever the signs of its intrinsics'
/// errors, and that the budget is tight with that option.
#[track_caller]
fn assert_needs_fast_math(case: &Case, kernel: impl Fn(&[f32], Lean) -> Vec<f32>) {
    let correct = LEANS.map(|lean| output(case, kernel(&input(case, "x"), lean)));
    assert_tight_by(case, correct.clone(), &rule!(fast_math), LARGE_FAULT);
    correct.iter().for_each(|outputs| assert_verdict(case, outputs, Verdict::Wrong));
}

fn alone(operation: fn(Expr) -> Expr, intrinsic: Intrinsic, [low, high]: [f64; 2]) {
    let case = case(DType::F32, |g| operation(g.sample("x", [LEN], Fill::uniform(low, high))));
    assert_needs_fast_math(&case, |x, lean| each(x, |x| intrinsic.at(x, lean)));
}

table! {
    exp_is_admitted: alone(Expr::exp, EXP, [-20.0, 20.0]);
    log_near_one_is_admitted: alone(Expr::log, LOG, [0.5, 2.0]);
    log_far_from_one_is_admitted: alone(Expr::log, LOG, [2.0, 1000.0]);
    sin_is_admitted: alone(Expr::sin, SIN, [-PI, PI]);
    cos_is_admitted: alone(Expr::cos, COS, [-PI, PI]);
    tanh_is_admitted: alone(Expr::tanh, TANH, [-4.0, 4.0]);
    pow_is_admitted: alone(|x| x.powf(EXPONENT), POW, [0.5, 2.0]);
    division_is_admitted: alone(|x| 1.0 / x, RECIP, [0.1, 9.0]);
}

#[test]
fn silu_through_the_fast_tanh_is_admitted() {
    let case = case(DType::F32, |g| g.randn("x", [LEN]).silu());
    let silu = |x: f32, lean| 0.5 * x * (1.0 + TANH.at(0.5 * x, lean));
    assert_needs_fast_math(&case, |x, lean| each(x, |x| silu(x, lean)));
}

/// Checks sums of an intrinsic's results whose errors are all positive, whatever the results'
/// signs.
fn summed(operation: fn(Expr) -> Expr, intrinsic: Intrinsic, [low, high]: [f64; 2]) {
    const WIDTH: usize = 256;
    let fill = Fill::uniform(low, high);
    let case = case(DType::F32, |g| operation(g.sample("x", [32, WIDTH], fill)).sum(-1));
    let terms = each(&input(&case, "x"), |x| intrinsic.at(x, |_| 1.0));
    let sums = output(&case, terms.chunks(WIDTH).map(pairwise));
    assert_tight_by(&case, [sums], &rule!(fast_math), LARGE_FAULT);
}

table! {
    errors_may_add_up_in_a_sum_of_one_sign: summed(Expr::tanh, TANH, [0.0, 2.0]);
    errors_may_add_up_in_a_sum_of_logarithms_of_both_signs: summed(Expr::log, LOG, [0.9, 1.1]);
}

#[test]
fn softmax_through_the_fast_exp_and_division_is_tight() {
    const WIDTH: usize = 64;
    let case = case(DType::F32, |g| g.sample("x", [32, WIDTH], Fill::normal(0.0, 4.0)).softmax(-1));
    let softmax = |row: &[f32], lean| {
        let max = largest(row);
        let terms = each(row, |x| EXP.at(x - max, lean));
        let scale = RECIP.at(forward(&terms), lean);
        each(&terms, |term| term * scale)
    };
    let x = input(&case, "x");
    let correct =
        LEANS.map(|lean| output(&case, x.chunks(WIDTH).flat_map(|row| softmax(row, lean))));
    assert_tight_by(&case, correct, &rule!(fast_math), LARGE_FAULT);
}

#[test]
fn faults_that_no_intrinsic_explains_are_still_wrong() {
    let is_wrong = |operation: fn(Expr) -> Expr, kernel: fn(f32) -> f32| {
        let case = case(DType::F32, |g| operation(g.randn("x", [LEN])));
        let faulty = output(&case, each(&input(&case, "x"), kernel));
        assert_says(&case.judge_by(&faulty, &rule!(fast_math)), Verdict::Wrong, &[]);
    };
    is_wrong(Expr::exp, |x| stored(x.exp(), DType::F16));
    is_wrong(Expr::tanh, |x| stored(x.tanh(), DType::BF16));
    is_wrong(Expr::gelu_tanh, |x| x * sigmoid(1.702 * x));
    is_wrong(|x| x * x, |x| (x * x).next_up().next_up());
}
