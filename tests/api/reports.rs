//! The text of reports, and how a report describes the pattern of the wrong elements.

use crate::{assert_says, case, given, spoiled};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass};

/// A report's text without line numbers, so that editing this file does not change the snapshots.
fn snapshot(report: &Report) -> String {
    let text = report.to_string();
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    let mut pieces = text.split(".rs:");
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |text, piece| {
        text + ".rs:N" + piece.trim_start_matches(|c: char| c.is_ascii_digit())
    })
}

fn scaled_sum(g: &Graph) -> Expr {
    (g.randn("a", [2, 3, 16]) * g.randn("b", [16]) + g.randn("c", [2, 3, 16])).named("y")
}

#[test]
fn a_pass() {
    insta::assert_snapshot!(snapshot(&case(DType::BF16, scaled_sum).run(&Fused::cpu(), &rule!())));
}

#[test]
fn rounding() {
    insta::assert_snapshot!(snapshot(
        &case(DType::BF16, scaled_sum).run(&Fused::cpu(), &rule!(rtol = 1.6e-2, atol = 1e-5))
    ));
}

#[test]
fn a_wrong_result() {
    let case = case(DType::F16, scaled_sum);
    insta::assert_snapshot!(snapshot(
        &case.judge(&spoiled(&case, |y| y.chunks_mut(16).for_each(|row| row[13..].fill(0.0))))
    ));
}

#[test]
fn a_wide_table() {
    let case = case(DType::F64, scaled_sum);
    insta::assert_snapshot!(snapshot(
        &case.judge(&spoiled(&case, |y| y[95] = -1.2345678901234567e-100))
    ));
}

#[test]
fn a_dropped_cast() {
    let case = case(DType::F32, |g| {
        let x = given(g, "x", &[1.0, 7e4, 2.0]).to_dtype(DType::F16);
        x - x
    });
    insta::assert_snapshot!(snapshot(
        &case.run(&Fused::cpu().with(Pass::DropCasts, true), &rule!())
    ));
}

#[test]
fn an_overflow() {
    let case = case(DType::F16, |g| {
        let x = given(g, "x", &[1.0, 300.0, 2.0]);
        x / (x * x)
    });
    insta::assert_snapshot!(snapshot(&case.run(&Eager, &rule!())));
}

#[test]
fn an_inconclusive_test() {
    let case = case(DType::F16, scaled_sum);
    insta::assert_snapshot!(snapshot(&case.judge_by(case.eager(), &rule!(atol = 100.0))));
}

#[test]
fn the_shape_of_an_error_is_put_in_words() {
    type Spoil = fn(&mut [f64]);
    fn shift(values: &mut [f64]) {
        values.iter_mut().enumerate().for_each(|(at, x)| *x += (at % 7 + 1) as f64);
    }
    let spoils: [(Spoil, &str); 10] = [
        (|y| y.chunks_mut(32).for_each(|row| shift(&mut row[29..])), "the last 3 columns"),
        (|y| y.chunks_mut(32).for_each(|row| shift(&mut row[..2])), "the first 2 columns"),
        (|y| y.chunks_mut(32).for_each(|row| row[9] += 1.0), "one column, 9"),
        (|y| shift(&mut y[64..96]), "one row, [0, 2]"),
        (|y| shift(&mut y[160..320]), "one batch item, 1"),
        (|y| y.iter_mut().for_each(|x| *x *= 1.5), "a constant factor of 1.5"),
        (
            |y| y[32..64].iter_mut().for_each(|x| *x *= 1.25),
            "one row, [0, 1]: a constant factor of 1.25",
        ),
        (|y| y[..64].rotate_left(32), "rows 0 and 1 are swapped"),
        (|y| y.iter_mut().step_by(37).for_each(|x| *x = 50.0), "scattered"),
        (|y| y[639] = 0.0, "one element, the last"),
    ];
    let case = case(DType::F32, |g| g.randn("x", [4, 5, 32]).tanh());
    for (spoil, words) in spoils {
        assert_says(
            &case.judge(&spoiled(&case, spoil)),
            Verdict::Wrong,
            &[&format!("pattern {words}")],
        );
        let has_cause = case.judge(&spoiled(&case, spoil)).to_string().contains("cause");
        assert_eq!(has_cause, words == "a constant factor of 1.5", "{words}");
    }
}

#[test]
fn the_suggested_rules_are_the_smallest_that_pass() {
    let case = case(DType::BF16, scaled_sum);
    let outputs = case.outputs_of(&Fused::cpu()).unwrap();
    let text = case.judge_by(&outputs, &rule!(ulp = 0)).to_string();
    let suggested = |name: &str| {
        text.split(name).nth(1).unwrap().split('`').next().unwrap().parse::<f64>().unwrap()
    };
    let (ulp, atol, passes) = (suggested("`ulp = "), suggested("`atol = "), |rule| {
        case.judge_by(&outputs, &rule).passed()
    });
    assert!(passes(rule!(ulp = ulp)) && !passes(rule!(ulp = ulp - 1.0)));
    assert!(passes(rule!(atol = atol)) && !passes(rule!(atol = atol * 0.9)));
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let case = case(DType::F32, |g| g.randn("x", [4]).exp().named("\x1b[2J"));
    assert!(!case.judge(&spoiled(&case, |y| y[0] = 0.0)).to_string().contains('\x1b'));
}
