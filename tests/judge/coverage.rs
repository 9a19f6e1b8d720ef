//! What a passing report lists as not checked, and when a test checks so little that its verdict is
//! `inconclusive`.

use crate::cases::*;
use crate::endings::says;
use std::ops::Div;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Rule};

/// Asserts that the eager variant passes, and returns the reason and the count of each entry that
/// its report lists as not checked.
#[track_caller]
fn not_checked(case: &Case, rule: &Rule) -> Vec<(&'static str, usize)> {
    let report = case.run(&Eager, rule);
    assert_says(&report, Verdict::Pass, &[]);
    assert_eq!(report.headline().contains("Not checked: "), !report.not_checked().is_empty());
    report.not_checked().iter().map(|entry| (entry.reason, entry.count)).collect()
}

#[test]
fn an_ordinary_pass_leaves_nothing_unchecked() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let case = case(dtype, |g| {
            g.randn("x", [8, 64]).matmul(g.randn("w", [64, 32]) * 0.125).gelu().softmax(-1)
        });
        assert_eq!(not_checked(&case, &rule!()), []);
    }
}

#[test]
fn the_resolution_is_the_smallest_scale_that_fails() {
    for (dtype, rule) in
        [(DType::F32, rule!()), (DType::BF16, rule!()), (DType::F32, rule!(rtol = 0.25))]
    {
        let case = case(dtype, |g| g.randn("x", [4, 100]).softmax(-1));
        let report = case.judge_by(case.eager(), &rule);
        let scaled = |e: f64| {
            case.judge_by(&spoiled(&case, |y| y.iter_mut().for_each(|y| *y *= 1.0 + e)), &rule)
        };
        let resolution = report.resolution().unwrap();
        assert!(!scaled(resolution).passed() && scaled(0.98 * resolution).passed(), "{report}");
        assert!(report.headline().contains(", resolution "), "{report}");
        let of_failure = scaled(0.5).resolution().unwrap();
        assert!(
            (0.5..2.0).contains(&(of_failure / resolution)),
            "{of_failure} against {resolution}"
        );
    }
}

#[test]
fn the_resolution_is_that_of_the_coarsest_float_output() {
    let resolution = |case: Case| case.judge(case.eager()).resolution();
    let mixed = case(DType::F32, |g| {
        let x = g.randn("x", [64]).exp();
        (x, x.to_dtype(DType::BF16), x.argmax(0))
    });
    assert!(resolution(mixed).is_some_and(|e| (1e-3..1e-2).contains(&e)));
    assert_eq!(resolution(case(DType::F32, |g| g.randn("x", [4, 9]).argmax(-1))), None);
}

/// A graph that adds and then subtracts `offset`. In f32 its result keeps about 24 - log2(offset)
/// bits.
fn cancelling(dtype: DType, offset: f64) -> Case {
    case(dtype, |g| g.sample("x", [64], Fill::uniform(1.0, 1.5)) * 1.1 + offset - offset)
}

#[test]
fn a_test_that_a_scaled_output_would_pass_is_inconclusive() {
    let verdict = |dtype, offset| cancelling(dtype, offset).run(&Eager, &rule!());
    assert_says(&verdict(DType::F32, 1e4), Verdict::Pass, &[]);
    assert_says(
        &verdict(DType::F32, 5e5),
        Verdict::Inconclusive,
        &["1.01 times the result", "`sub`", "`add`"],
    );
    assert_says(&verdict(DType::F16, 64.0), Verdict::Pass, &[]);
    let single = case(DType::F16, |g| given(g, "x", &[1.2]) * 1.1 + 200.0 - 200.0);
    assert_says(&single.run(&Eager, &rule!()), Verdict::Inconclusive, &["1.125 times the result"]);
    assert_eq!(
        not_checked(&cancelling(DType::F32, 5e5), &rule!(allow_inconclusive)),
        [("scale", 1)]
    );
    let coarse = cancelling(DType::F32, 5e5);
    assert_says(
        &coarse.judge_by(coarse.eager(), &rule!(rtol = 0.1)),
        Verdict::Pass,
        &["resolution 0.11"],
    );
}

#[test]
fn a_mean_of_millions_of_equal_values_does_not_pass_with_some_dropped() {
    let case = case(DType::F32, |g| g.sample("x", [1 << 22], Fill::constant(0.7)).mean(0));
    assert!(!case.judge(&spoiled(&case, |y| y[0] *= 0.97)).passed());
}

#[test]
fn eight_fp8_layers_do_not_pass_with_a_wrong_scale() {
    let case = case(DType::BF16, |g| {
        (0..8).fold(g.randn("x", [8, 64]), |x, layer| {
            let w = g.randn(&format!("w{layer}"), [64, 64]) * 0.125;
            x.to_dtype(DType::F8E4M3).to_dtype(DType::BF16).matmul(w)
        })
    });
    assert!(!case.judge(&spoiled(&case, |y| y.iter_mut().for_each(|y| *y *= 1.25))).passed());
}

#[test]
fn rows_that_cannot_be_told_apart_are_listed() {
    let case = case(DType::BF16, |g| g.sample("x", [8, 16], Fill::normal(0.0, 0.01)) + 100.0);
    assert_eq!(not_checked(&case, &rule!()), [("shifted_rows", 1)]);
}

#[test]
fn each_kind_of_element_that_is_not_judged_is_listed() {
    let pole = case(DType::F32, |g| (given(g, "x", &[0.7, 2.0, 3.0]) / 0.7 - 1.0).recip());
    assert_eq!(not_checked(&pole, &rule!()), [("pole", 1)]);
    let infinite = case(DType::F32, |g| given(g, "x", &[0.0, 0.0, 2.0, 3.0]).log());
    assert_eq!(not_checked(&infinite, &rule!(nonfinite = ignore)), [("ignored_nonfinite", 2)]);
    let padded = case(DType::F32, |g| g.randn("x", [8]).only_where(g.arange(8).lt(5.0)));
    assert_eq!(not_checked(&padded, &rule!()), [("padding", 3)]);
    let tiny = case(DType::F64, |g| given(g, "x", &[1e-200, 1.0, 2.0]) * 0.7);
    assert_eq!(not_checked(&tiny, &rule!()), [("too_small", 1)]);
    let tail = case(DType::F32, |g| given(g, "x", &[-20.0, 0.5, 1.0]).sigmoid());
    assert_eq!(not_checked(&tail, &rule!()), [("tail", 1)]);
}

#[test]
fn a_check_that_is_not_made_is_listed() {
    let case = case(DType::F32, |g| g.randn("x", [4, 8]).exp());
    assert_eq!(not_checked(&case, &rule!(nondeterministic)), [("repeat", 1)]);
    let report = case.judge_by(case.eager(), &rule!(batch_invariant("x")));
    assert_says(&report, Verdict::Pass, &["Not checked: 1 run without `batch_invariant`"]);
}

#[test]
fn ties_that_are_too_many_to_follow_are_listed() {
    let case =
        case(DType::BF16, |g| (g.randn("x", [4, 512]).log_softmax(-1) * 4.0).round().sum(-1));
    let report = case.judge(case.eager());
    assert_says(&report, Verdict::Pass, &["ties in `round`", "too many to follow"]);
}

#[test]
fn an_output_that_only_ties_decide_is_inconclusive() {
    fn quotient(g: &Graph) -> Expr {
        let x = g.randn("x", [4, 2]) * 0.7;
        x / x
    }
    for decide in
        [|x: Expr| x.ge(1.0), |x: Expr| x.argmax(-1), |x: Expr| x.floor().to_dtype(DType::I64)]
    {
        let report = case(DType::F32, |g| decide(quotient(g))).run(&Eager, &rule!());
        assert_says(&report, Verdict::Inconclusive, &["is decided by a tie"]);
    }
    let order = case(DType::F32, |g| quotient(g).topk(1, -1).1);
    assert!(not_checked(&order, &rule!()).contains(&("all_ties", 1)));
    let one_tie =
        case(DType::F32, |g| Expr::cat(&[quotient(g), g.randn("y", [4, 2])], 0).argmax(-1));
    assert_eq!(not_checked(&one_tie, &rule!()), []);
}

#[test]
fn an_output_that_ignores_the_inputs_is_listed() {
    let zero = case(DType::F32, |g| {
        let x = g.randn("x", [8, 1]);
        x.max(1) - x.mean(1)
    });
    let one = case(DType::F32, |g| g.randn("x", [8, 1]).softmax(1));
    for case in [zero, one] {
        assert_eq!(not_checked(&case, &rule!()), [("constant", 1)]);
    }
    let uniform = case(DType::F32, |g| g.sample("x", [8], Fill::constant(0.7)).exp());
    assert_eq!(not_checked(&uniform, &rule!()), []);
}

mod sweeps {
    use super::*;

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn constant_at_one_size(g: &Graph, #[dim(1..=3)] n: usize) -> Expr {
        g.randn("x", [8, n]).softmax(1)
    }

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn coarse_at_one_size(g: &Graph, #[dim(1..=2)] n: usize) -> Expr {
        let offset = if n == 2 { 5e5 } else { 3.0 };
        g.sample("x", [64], Fill::uniform(1.0, 1.5)) * 1.1 + offset - offset
    }

    #[parity_test(variants(eager))]
    fn each_output_is_sharp_at_some_size(g: &Graph, #[dim(1..=2)] n: usize) -> [Expr; 2] {
        let x = g.sample("x", [64], Fill::uniform(1.0, 1.5)) * 1.1;
        [1, 2].map(|coarse| if n == coarse { 5e5 } else { 3.0 }).map(|offset| x + offset - offset)
    }

    #[parity_test(variants(eager), should_fail = inconclusive)]
    fn coarse_at_every_size(g: &Graph, #[dim(32..=33)] n: usize) -> Expr {
        g.sample("x", [n], Fill::uniform(1.0, 1.5)) * 1.1 + 5e5 - 5e5
    }
}

#[test]
fn a_sweep_lists_only_what_no_other_run_has_shown() {
    let text = says(
        "coverage::sweeps",
        &["2 passed", "Not checked: 1 run left out (inconclusive)", "left out n=2"],
    );
    assert!(!text.contains("nothing about the inputs"), "{text}");
}

#[ignore = "run by the test below"]
#[parity_test(variants(eager))]
fn constant(g: &Graph) -> Expr {
    g.randn("x", [8, 1]).log_softmax(1)
}

#[test]
fn a_pass_that_shows_nothing_says_so_unasked_and_in_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["coverage::constant::", "--ignored"]).env("PARITY_OUTPUT", folder.path());
    let words = "shows nothing about the inputs";
    assert!(String::from_utf8(again.output().unwrap().stdout).unwrap().contains(words));
    let read = |path: &str| std::fs::read_to_string(folder.path().join(path)).unwrap();
    assert!(read("index.html").contains(words));
    let json = read("tensor-parity-suite/judge/coverage.constant.eager/report.json");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        (&json["verdict"], &json["not_checked"][0]["reason"]),
        (&"pass".into(), &"constant".into())
    );
    assert_eq!(json["not_checked"][0]["count"], 1);
}

/// Sums of six comparisons that are all ties: rounding may turn each either way. They have more
/// combinations of branches than the search tries.
fn counts_of_ties(g: &Graph) -> Expr {
    let x = g.randn("tied", [1, 8, 6]) * 0.7;
    x.div(x).ge(1.0).sum(-1)
}

#[test]
fn a_last_tile_that_could_be_zeros_is_inconclusive() {
    let judge = |is_tied_last: bool| {
        let case = case(DType::F32, |g| {
            let (plain, tied) =
                (g.randn("x", [7, 8]) * 1.1, counts_of_ties(g).to_dtype(DType::F32) - 4.0);
            Expr::cat(&if is_tied_last { [plain, tied] } else { [tied, plain] }, 0)
        });
        case.judge(&spoiled(&case, |y| y.iter_mut().filter(|y| **y == 2.0).for_each(|y| *y = 1.0)))
    };
    assert_says(&judge(true), Verdict::Inconclusive, &["zeros in the last eighth of the rows"]);
    assert_says(&judge(false), Verdict::Pass, &[]);
}

#[test]
fn integers_that_could_be_off_by_one_are_inconclusive_unless_they_are_large() {
    let judge = |start: f64| {
        let case = case(DType::F32, |g| counts_of_ties(g) + start);
        case.judge(&spoiled(&case, |y| y.iter_mut().for_each(|y| *y -= 4.0)))
    };
    assert_says(&case(DType::F32, counts_of_ties).run(&Eager, &rule!()), Verdict::Pass, &[]);
    assert_says(&judge(12.0), Verdict::Inconclusive, &["integers that are all off by one"]);
    assert_says(&judge(1000.0), Verdict::Pass, &["could all be off by one"]);
}

#[test]
fn a_scattered_element_that_loses_its_digits_is_listed() {
    let case = case(DType::F32, |g| {
        let offset = g.sample("offset", [256], Fill::constant(0.0).set([100], 1e8));
        g.sample("x", [256], Fill::uniform(1.0, 1.5)) * 1.1 + offset - offset
    });
    assert_eq!(not_checked(&case, &rule!()), [("lost_digits", 1)]);
}

#[test]
fn the_resolution_of_a_large_output_is_that_of_its_sharpest_element_if_a_sample_is_coarse() {
    let case = case(DType::F32, |g| {
        let offset = g.sample("offset", [1 << 14], Fill::constant(1e6).set([300], 0.0));
        g.sample("x", [1 << 14], Fill::uniform(1.0, 1.5)) * 1.1 + offset - offset
    });
    let resolution = case.judge(case.eager()).resolution().unwrap();
    assert!(resolution < 1e-5, "{resolution}");
}
