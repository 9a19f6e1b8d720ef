//! If overflow or rounding leaves no digits to compare, the verdict must not be a plain pass.

use crate::*;
use tensor_parity::prelude::*;

/// A graph whose intermediate squares overflow f16, although its results are near 120.
fn overflowing_squares() -> Case {
    case(DType::F16, |g| {
        let x = g.sample("x", [64], Fill::uniform(300.0, 400.0));
        x * x / 1000.0
    })
}

#[test]
fn overflowing_everywhere_as_eager_does_is_inconclusive() {
    let case = overflowing_squares();
    let infinite = output(&case, [f32::INFINITY; 64]);
    assert_says(&case.judge(&infinite), Verdict::Inconclusive, &["overflows"]);
}

#[test]
fn overflowing_as_eager_does_fails_under_rounding_once() {
    let case = overflowing_squares();
    let infinite = output(&case, [f32::INFINITY; 64]);
    assert_says(&case.judge_by(&infinite, &rule!(rounding = once)), Verdict::NonFinite, &[]);
}

#[test]
fn a_kernel_that_avoids_the_overflow_is_judged_as_usual() {
    let case = overflowing_squares();
    let divided_by =
        |divisor: f32| output(&case, input(&case, "x").iter().map(|x| x * x / divisor));
    for rule in [rule!(), rule!(rounding = once)] {
        assert_says(&case.judge_by(&divided_by(1000.0), &rule), Verdict::Pass, &[]);
        assert_says(&case.judge_by(&divided_by(1005.0), &rule), Verdict::Wrong, &[]);
    }
}

#[test]
fn ignoring_nan_does_not_pass_an_output_that_is_mostly_nan() {
    let case = case(DType::F32, |g| g.randn("x", [1000]).exp());
    let with_nan = |count: usize| spoiled(&case, |y| y[..count].fill(f64::NAN));
    for rule in [rule!(nonfinite = ignore), rule!(nonfinite = ignore, rtol = 1e-5)] {
        assert_says(&case.judge_by(&with_nan(999), &rule), Verdict::Inconclusive, &["left out"]);
        assert_says(&case.judge_by(&with_nan(1), &rule), Verdict::Pass, &[]);
    }
}

const FAR_POSITION: f64 = 15962.0;
const FREQUENCIES: usize = 32;

/// Half of a rotary embedding in bf16, whose angles are computed in the dtype `angles`.
fn rope(positions: &[f64], angles: DType) -> Case {
    let frequency = |at: usize| 10_000f64.powf(-(at as f64) / FREQUENCIES as f64);
    let frequencies = Fill::values(Vec::from_iter((0..FREQUENCIES).map(frequency)));
    case(DType::BF16, |g| {
        let rows = positions.len();
        let positions = g.sample("position", [rows, 1], Fill::values(positions).dtype(angles));
        let angle = positions * g.sample("frequency", [FREQUENCIES], frequencies.dtype(angles));
        let [cos, sin] = [angle.cos(), angle.sin()].map(|x| x.to_dtype(g.dtype()));
        g.randn("a", [rows, FREQUENCIES]) * cos - g.randn("b", [rows, FREQUENCIES]) * sin
    })
}

#[test]
fn rope_with_bf16_angles_is_inconclusive_at_a_far_position() {
    let near = (0..15).map(f64::from);
    for positions in [vec![FAR_POSITION], near.chain([FAR_POSITION]).collect()] {
        let case = rope(&positions, DType::BF16);
        for rule in [rule!(), rule!(atol = 1e-2, reference = exact)] {
            let report = case.judge_by(case.eager(), &rule);
            assert_says(&report, Verdict::Inconclusive, &["loses the digits", "mul", "to_dtype"]);
            assert_advises_no_tolerance(&report);
        }
    }
}

#[test]
fn a_precise_rope_that_differs_from_eager_gets_no_advice_to_loosen_the_rule() {
    let case = rope(&[FAR_POSITION], DType::BF16);
    let report = case.judge_by(&fused(&case), &rule!(atol = 1e-2));
    assert_says(&report, Verdict::Inconclusive, &["loses the digits"]);
    assert_advises_no_tolerance(&report);
}

#[track_caller]
fn assert_advises_no_tolerance(report: &Report) {
    let text = report.to_string();
    let mut advice = text.lines().filter(|line| !line.trim_start().starts_with("rule "));
    assert!(!advice.any(|line| line.contains("atol") || line.contains("rtol")), "{report}");
}

#[test]
fn rope_with_f32_angles_is_tight_at_a_far_position() {
    let case = rope(&[FAR_POSITION - 2.0, FAR_POSITION - 1.0, FAR_POSITION], DType::F32);
    assert_tight(&case, [fused(&case)]);
}

#[test]
fn a_far_position_does_not_excuse_a_fault_at_a_near_one() {
    let case = rope(&[1.0, FAR_POSITION], DType::BF16);
    assert_verdict(&case, &spoiled(&case, |y| y[5] += 0.2), Verdict::Wrong);
}
