//! Tests each limit on an error from both sides: a result just within it passes, and a result just
//! beyond it fails.

use crate::{assert_says, case, given};
use tensor_parity::Rule;
use tensor_parity::prelude::*;
use tensor_parity_kernels::budget;
use tensor_parity_kernels::tensor::random::RandomStream;

const INF: f64 = f64::INFINITY;
/// A length above the number of elements that one thread measures at a time.
const LONG: usize = 17_000;

fn judge(case: &Case, values: &[f64], rule: &Rule) -> Report {
    let like = &case.eager()[0];
    case.judge_by(&[HostTensor::from_f64(values.to_vec(), like.shape(), like.dtype())], rule)
}

#[track_caller]
fn assert_headroom(report: &Report, expected: f64) {
    assert_eq!(report.passed(), expected >= 1.0, "{report}");
    let headroom = report.headroom().filter(|_| report.passed()).unwrap_or(expected);
    assert!((headroom / expected - 1.0).abs() < 2e-3, "{headroom} for {expected}");
}

/// A case whose f64 output has the error of a rounding to f32, so that a test can move it by small
/// fractions of its budget. Also returns each element's exact value and standard deviation, and the
/// limit on the RMS error.
fn rounded(fill: Fill, len: usize) -> (Case, Vec<(f64, f64)>, f64) {
    let case = case(DType::F64, |g| {
        g.sample("x", [len], fill).exp().to_dtype(DType::F32).to_dtype(DType::F64)
    });
    let inputs = [case.inputs()["x"].clone()];
    let exact =
        budget::run(case.program(), &inputs, Default::default(), 1).unwrap().outputs()[0].clone();
    let points = (0..len).map(|flat| (exact.values()[flat], exact.deviation(flat))).collect();
    (case, points, exact.rms_limits().normalised.min(exact.rms_limits().raw))
}

#[test]
fn one_element_may_be_off_by_the_documented_deviations() {
    for (len, limit) in [(100, 6.183), (LONG, 6.964)] {
        let (case, points, _) = rounded(Fill::normal(0.0, 1.0), len);
        for (at, share) in [(0, 0.99), (0, -1.01), (len - 1, -0.5), (len - 1, 1.01)] {
            let mut values = Vec::from_iter(points.iter().map(|point| point.0));
            values[at] += share * limit * points[at].1;
            assert_headroom(&judge(&case, &values, &rule!()), 1.0 / share.abs());
        }
    }
}

#[test]
fn all_elements_may_be_off_by_the_documented_root_mean_square() {
    for (fill, len) in
        [(Fill::normal(0.0, 1.0), 100), (Fill::normal(0.0, 1.0), LONG), (Fill::constant(0.3), 100)]
    {
        let (case, points, limit) = rounded(fill, len);
        for share in [0.99, 1.01] {
            let moved = points.iter().map(|(value, deviation)| value + share * limit * deviation);
            assert_headroom(&judge(&case, &Vec::from_iter(moved), &rule!()), 1.0 / share);
        }
    }
}

#[test]
fn elements_without_error_do_not_dilute_the_root_mean_square() {
    let case = case(DType::F32, |g| g.randn("x", [400]).exp().pad(0, 0, 4000, 1.0));
    let moved = |x: f64| if x == 1.0 { x } else { x * (1.0 + 5e-7) };
    let report = judge(
        &case,
        &Vec::from_iter(case.exact()[0].to_f64_vec().into_iter().map(moved)),
        &rule!(),
    );
    assert_says(&report, Verdict::Wrong, &["RMS"]);
}

#[test]
fn an_explicit_rule_is_its_formula_also_on_the_quick_path_for_f32() {
    let mut random = RandomStream::new(0, "formula");
    let sizes = [1e-44, 1e-38, 1e-31, 1e-3, 1.0, 1e31, 3e38];
    for _ in 0..3000 {
        let mut pick = |choices: &[f64]| choices[random.below(choices.len())];
        let wanted = (pick(&sizes) * pick(&[1.0, -1.0, 0.7, 0.0])) as f32;
        let (ulp, rtol) =
            (pick(&[0.0, 0.0, 1.0, 3.0, 1e9, 4e9]) as u64, pick(&[0.0, 0.0, 1e-7, 0.1, 2.5]));
        let atol = pick(&[0.0, 0.0, 0.25, 3.0]) * pick(&sizes);
        let stepped = f32::from_bits(wanted.to_bits() + pick(&[0.0, 1.0, 2.0, 3.0, 4.0]) as u32);
        let got = (f64::from(stepped) * pick(&[1.0, 1.0, 1.0, -1.0, 0.95, 0.5])
            + atol * pick(&[0.0, 0.0, 0.9, 1.1])) as f32;
        let ordinal = |x: f32| i64::from(x.abs().to_bits()) * x.signum() as i64;
        let (error, steps) =
            ((f64::from(got) - f64::from(wanted)).abs(), ordinal(got).abs_diff(ordinal(wanted)));
        let ratio =
            f64::min(steps as f64 / ulp as f64, error / (atol + rtol * f64::from(wanted).abs()));

        let case = case(DType::F32, |g| given(g, "x", &[wanted.into()]));
        let report = judge(
            &case,
            &[got.into()],
            &rule!(ulp = ulp, rtol = rtol, atol = atol, allow_inconclusive),
        );
        let passes = got.is_finite() && (error == 0.0 || ratio <= 1.0);
        assert_eq!(report.passed(), passes, "{got:e} for {wanted:e}: {report}");
        // The fast path for f32 may understate the headroom, but never overstates it.
        if passes && ratio > 1e-30 {
            let headroom = report.headroom().unwrap() * ratio;
            let is_plain = wanted.abs() > 1e-20 && got * wanted > 0.0 && rtol < 1.0 && atol < 1e20;
            assert!(
                headroom < 1.001 && (!is_plain || headroom > 0.999),
                "{got:e} for {wanted:e}: {report}"
            );
        }
    }
}

#[test]
fn every_kind_of_finding_is_counted_across_a_long_tensor() {
    let case = case(DType::F64, |g| given(g, "x", &[0.0, 1.0, INF, 2.0].repeat(LONG / 4)));
    let with = |changes: &[(usize, f64)], rule| {
        let mut values = case.eager()[0].to_f64_vec();
        changes.iter().for_each(|&(at, value)| values[at] = value);
        judge(&case, &values, &rule)
    };
    let last = LONG - 4;
    assert_says(
        &with(&[(1, 1.5), (last + 1, 1.5)], rule!(ulp = 1)),
        Verdict::Wrong,
        &["2 of 17000"],
    );
    assert_says(&with(&[(2, 0.0), (last + 2, 0.0)], rule!()), Verdict::NonFinite, &["2 of 17000"]);
    assert_says(&with(&[(last, -0.0)], rule!(signed_zero)), Verdict::Wrong, &["wrong sign"]);
    assert_says(
        &with(&[], rule!(nonfinite = forbid)),
        Verdict::NonFinite,
        &["4250 elements", "first at [2]"],
    );
    assert_says(&with(&[], rule!(nonfinite = ignore)), Verdict::Pass, &["4250 elements ignored"]);
}

#[test]
fn rounding_once_allows_the_nearest_value_and_both_at_a_tie() {
    let passes = |exact: f64, got: f64| {
        let sum = |g: &Graph| {
            given(g, "a", &[exact.round()]) * 3.0 / 3.0 + given(g, "b", &[exact - exact.round()])
        };
        judge(&case(DType::BF16, sum), &[got], &rule!(rounding = once)).passed()
    };
    // The spacing of bf16 values is 2 above 256, and 1 below it.
    for (exact, right, wrong) in
        [(256.375, 256.0, 258.0), (255.75, 256.0, 255.0), (255.375, 255.0, 256.0)]
    {
        assert!(passes(exact, right) && passes(-exact, -right), "{exact}");
        assert!(!passes(exact, wrong) && !passes(-exact, -wrong), "{exact}");
    }
    assert!(passes(255.5, 255.0) && passes(255.5, 256.0) && !passes(255.5, 254.0));
}

#[test]
fn at_the_edge_of_overflow_both_sides_are_right_and_beyond_it_one() {
    let passes = |[a, b]: [f64; 2], got: f64| {
        let case = case(DType::F16, |g| given(g, "a", &[a, 1.0]) * 1.5 + given(g, "b", &[b, 1.0]));
        [1.0, -1.0].map(|sign| judge(&case, &[sign * got, 2.5], &rule!()).passed())
    };
    for near in [[40032.0, 5464.0], [40032.0, 5480.0]] {
        assert_eq!(
            [65504.0, INF, 60000.0].map(|got| passes(near, got)),
            [[true, false], [true, false], [false; 2]]
        );
    }
    assert_eq!(
        [65504.0, INF].map(|got| passes([40032.0, 9000.0], got)),
        [[false; 2], [true, false]]
    );
    assert_eq!(passes([40032.0, 4000.0], INF), [false; 2]);
    // The exact and the eager result both overflow f16, but a correct result may still be finite.
    assert_eq!(passes([40032.0, 5500.0], 65504.0), [true, false]);
}

#[test]
fn where_eager_overflows_its_class_is_right_too() {
    // The eager square overflows to Inf, so the eager result is Inf in the first element and 2 in
    // the second. The f64 reference has neither value.
    let case = case(DType::F16, |g| {
        let square = given(g, "x", &[300.0]).sqr();
        Expr::cat(&[square.sqrt(), 2.0 + square.recip() * 6e4 * 6e4 * 2.0], 0)
    });
    let passes = |values: [f64; 2]| judge(&case, &values, &rule!(allow_inconclusive)).passed();
    assert!(passes([INF, 2.0]) && passes([300.0, INF]) && passes([300.0, 2.005]));
    assert!(!passes([f64::NAN, 2.0]) && !passes([300.0, 2.02]) && !passes([300.0, -INF]));
}

#[test]
fn a_zero_may_have_the_sign_of_eagers_or_of_exacts() {
    // The exact difference is just below zero, so its ceiling is -0. The eager reference has
    // rounded the 1e-4 away, and gives +0.
    let case = case(DType::F16, |g| (given(g, "x", &[1.0, 0.5]) - 1e-4 - 1.0).ceil());
    let passes =
        |values: [f64; 2]| judge(&case, &values, &rule!(signed_zero, allow_inconclusive)).passed();
    assert!(passes([0.0, -0.0]) && passes([-0.0, -0.0]) && !passes([0.0, 0.0]));
}

#[test]
fn signs_count_only_between_two_zeros() {
    let plain = crate::case(DType::F32, |g| given(g, "x", &[0.0, 2.0]));
    assert!(!judge(&plain, &[0.0, 0.0], &rule!(signed_zero, ulp = 1)).passed());
    assert!(judge(&plain, &[-1e-45, 2.0], &rule!(signed_zero, ulp = 1)).passed());
    assert!(
        judge(
            &crate::case(DType::F32, |g| given(g, "x", &[1e-45, 2.0])),
            &[-0.0, 2.0],
            &rule!(signed_zero, ulp = 1)
        )
        .passed()
    );
}

#[test]
fn flushing_allows_zero_for_a_subnormal_and_nothing_else() {
    let tiny = 2f64.powi(-14);
    for rule in [rule!(flush_subnormals), rule!(ulp = 0, flush_subnormals)] {
        let passes = |wanted: f64, got: f64| {
            judge(&case(DType::F16, |g| given(g, "x", &[wanted, 1.0])), &[got, 1.0], &rule).passed()
        };
        assert!(passes(0.99 * tiny, 0.0) && !passes(1.01 * tiny, 0.0));
        assert!(!passes(0.01 * tiny, 0.5 * tiny) && !passes(0.5 * tiny, 1.0));
    }
    let case = case(DType::F16, |g| given(g, "x", &[0.0, 1.0]));
    assert!(judge(&case, &[0.5 * tiny, 1.0], &rule!(ulp = 0, flush_subnormals)).passed());
    let all_tiny = crate::case(DType::F16, |g| given(g, "x", &[0.5 * tiny]));
    assert!(judge(&all_tiny, &[0.0], &rule!(flush_subnormals)).passed());
    assert_eq!(judge(&all_tiny, &[0.0], &rule!(atol = 1.0)).verdict(), Verdict::Inconclusive);
}

#[test]
fn near_a_jump_the_nearer_side_counts() {
    let case = case(DType::F16, |g| {
        let x = given(g, "x", &[9.0, 1.0, 1.0, 1.0]) * 0.1;
        x.lt(0.1).where_cond(x + 5.0, -x)
    });
    let passes = |values: [f64; 4]| judge(&case, &values, &rule!()).passed();
    assert!(passes([-0.9, 5.1, -0.1, 5.1]));
    assert!(
        !passes([-0.9, 5.1, 2.0, 5.1])
            && !passes([5.9, 5.1, -0.1, 5.1])
            && !passes([-0.9, 5.1, -0.1, INF])
    );
}

#[test]
fn integers_must_be_equal_under_any_rule() {
    let case = case(DType::F32, |g| given(g, "x", &[3.0, 100.0]).to_dtype(DType::I64));
    assert!(judge(&case, &[3.0, 100.0], &rule!(atol = 5.0)).passed());
    assert!(!judge(&case, &[3.0, 101.0], &rule!(atol = 5.0)).passed());
}

#[test]
fn an_output_is_inconclusive_only_if_over_half_of_what_counts_is_open() {
    let verdict = |open: usize, infinite: usize, sure: usize| {
        let case = case(DType::F16, |g| {
            let near_pole = (g.sample("x", [open], Fill::constant(1.0)) * 0.1 - 0.1).recip();
            Expr::cat(
                &[near_pole, given(g, "y", &[vec![INF; infinite], vec![3.0; sure]].concat())],
                0,
            )
        });
        case.judge_by(case.eager(), &rule!(nonfinite = ignore)).verdict()
    };
    assert_eq!([verdict(5, 3, 5), verdict(6, 3, 5)], [Verdict::Pass, Verdict::Inconclusive]);
    assert_eq!(
        [verdict(LONG / 2, 0, LONG / 2 + 1), verdict(LONG, 1, LONG - 1)],
        [Verdict::Pass, Verdict::Inconclusive]
    );
}

#[test]
fn one_element_that_zeros_would_miss_makes_a_test_conclusive() {
    let verdict = |last: f64, rule| {
        let case = case(DType::F32, |g| given(g, "x", &[vec![1e-3; 599], vec![last]].concat()));
        case.judge_by(case.eager(), &rule).verdict()
    };
    assert_eq!(
        [1.0, INF, 0.0].map(|last| verdict(last, rule!(atol = 0.1))),
        [Verdict::Pass, Verdict::Pass, Verdict::Inconclusive]
    );
    let zeros = case(DType::F32, |g| given(g, "x", &[0.0, INF]));
    assert!(zeros.judge_by(zeros.eager(), &rule!(nonfinite = ignore)).passed());
    // The true sum is zero. The f64 reference's own rounding error must not count as a nonzero
    // value that an output of zeros would hide.
    let cancelled = case(DType::F32, |g| g.randn("x", [50]).layer_norm(None, None, 1e-5).sum(0));
    assert!(cancelled.judge(cancelled.eager()).passed());
}

#[test]
fn integers_that_are_one_f64_still_differ() {
    let case = case(DType::F64, |g| given(g, "x", &[2f64.powi(53), 3.0]).to_dtype(DType::I64));
    for rule in [rule!(), rule!(ulp = 4), rule!(ulp = 4, reference = exact)] {
        let passes =
            |x: i64| case.judge_by(&[HostTensor::from_vec(vec![x, 3], [2])], &rule).passed();
        assert!(passes(1 << 53) && !passes((1 << 53) + 1));
    }
    assert_parity!([i64::MAX - 100, 3], [i64::MAX - 100, 3]);
    assert!(
        crate::panic_of(|| assert_parity!([i64::MAX - 100, 3], [i64::MAX, 3])).contains("1 of 2")
    );
    let [a, b] = [0, 1].map(|more| HostTensor::from_vec(vec![(1i64 << 60) + more], [1]));
    assert!(
        tensor_parity::approx::abs_diff_ne!(a, b)
            && tensor_parity::approx::abs_diff_eq!(a, b, epsilon = 1.0)
    );
}

#[test]
fn what_processors_and_libraries_differ_on_is_not_judged() {
    let cast =
        case(DType::F32, |g| given(g, "x", &[f64::NAN, 1e17, 2.5, -3.5, 7.0]).to_dtype(DType::I64));
    assert!(judge(&cast, &[-9e15, 5.0, 2.0, -3.0, 7.0], &rule!()).passed());
    assert!(!judge(&cast, &[0.0, 0.0, 2.0, -4.0, 7.0], &rule!()).passed());
    let root = case(DType::F32, |g| given(g, "x", &[-INF, -0.0, 0.0, INF, 4.0]).powf(-0.5));
    assert!(judge(&root, &[f64::NAN, -INF, INF, 0.0, 0.5], &rule!()).passed());
    assert!(!judge(&root, &[0.0, INF, -INF, 0.0, 0.5], &rule!()).passed());
}

#[test]
fn each_declaration_widens_the_budget() {
    let product = case(DType::F32, |g| g.randn("a", [8, 64]).matmul(g.randn("b", [64, 8])));
    let rough = Vec::from_iter(product.exact()[0].to_f64_vec().iter().map(|x| x + 1e-3));
    assert!(
        !judge(&product, &rough, &rule!()).passed()
            && !judge(&product, &rough, &rule!(matmul = f32)).passed()
    );
    assert!(judge(&product, &rough, &rule!(matmul = tf32)).passed());
    assert!(judge(&product, &rough, &rule!(accumulate = f16)).passed());

    let scaled = case(DType::F32, |g| given(g, "x", &[1e-39, 1e-20]) * 1e30);
    assert!(judge(&scaled, &[0.0, 1e10], &rule!(flush_subnormals)).passed());
    assert!(!judge(&scaled, &[0.0, 1e10], &rule!()).passed());
}

#[test]
fn a_wrong_sign_of_zero_is_not_offered_a_cause_that_would_not_mend_it() {
    let case = case(DType::F32, |g| given(g, "x", &[0.0, 1.0]));
    let report = judge(&case, &[-0.0, 1.0], &rule!(signed_zero));
    assert_says(&report, Verdict::Wrong, &["1 of 2", "wrong sign"]);
    assert!(!report.to_string().contains("would pass"), "{report}");
}

#[test]
fn an_unwritten_index_is_a_memory_error() {
    let lazy = crate::Kernel(|inputs: &Inputs| vec![inputs.output::<i64>(0).into()]);
    assert_eq!(
        case(DType::F32, |g| g.randn("x", [3, 4]).argmax(1)).run(&lazy, &rule!()).verdict(),
        Verdict::Memory
    );
}

#[test]
fn both_sides_of_a_jump_are_right_all_along_a_long_tensor() {
    let case = case(DType::F16, |g| (given(g, "x", &[5.0, 1.0].repeat(LONG / 2)) * 0.1).round());
    assert!(judge(&case, &[1.0, 0.0].repeat(LONG / 2), &rule!(allow_inconclusive)).passed());
    let everywhere =
        crate::case(DType::F16, |g| (g.sample("x", [LONG], Fill::constant(5.0)) * 0.1).round());
    let mut values = vec![1.0; LONG];
    assert!(judge(&everywhere, &values, &rule!(allow_inconclusive)).passed());
    values[1 << 14] = 2.0;
    assert!(!judge(&everywhere, &values, &rule!(allow_inconclusive)).passed());
}

#[test]
fn an_element_that_may_be_anything_is_not_taken_for_a_zero() {
    let case =
        case(DType::F16, |g| (given(g, "x", &[1.0]) * 0.1 - 0.10001).recip().pad(0, 0, 3, 0.0));
    assert_says(&case.judge(case.eager()), Verdict::Inconclusive, &["zeros would pass"]);
}

#[test]
fn a_result_within_its_error_of_the_subnormals_may_be_flushed() {
    let passes = |share: f64| {
        let case = case(DType::F16, |g| {
            given(g, "x", &[share * 2f64.powi(-4), 10.0]) * 0.1 * (10.0 / 1024.0)
        });
        judge(&case, &[0.0, 10.0 / 1024.0], &rule!(flush_subnormals)).passed()
    };
    assert!(passes(1.001) && !passes(1.02));
}

#[test]
fn a_rounding_on_top_is_allowed_only_under_once_and_in_16_bits() {
    let step = |dtype, got: f64, rule| {
        let case = case(dtype, |g| given(g, "x", &[3.0; 9]) * 0.1);
        judge(&case, &[got; 9], &rule).headroom().unwrap_or(0.0)
    };
    // This value is just above the midpoint of two bf16 values. It may still round down, because it
    // is within f32's rounding error of the midpoint.
    let near_tie = case(DType::BF16, |g| given(g, "x", &[1.0]) * (1.0 + 1.0 / 256.0 + 1e-8));
    assert!(judge(&near_tie, &[1.0], &rule!(rounding = once)).passed());
    // The nearest bf16 value to 0.3 is off by 0.4 ulp. Under `once` that counts as no error at all.
    assert_eq!(step(DType::BF16, 0.3, rule!(rounding = once)), INF);
    assert!(
        step(DType::BF16, 0.3, rule!()) < 20.0
            && step(DType::F32, 0.3, rule!(rounding = once)) < 20.0
    );
}

#[test]
fn near_a_jump_one_side_may_be_infinite() {
    let choices: [fn(Expr) -> Expr; 2] =
        [|x| x.lt(0.1).where_cond(-INF, x), |x| x.ge(0.1).where_cond(x, -INF)];
    for choose in choices {
        let case = case(DType::F16, |g| choose(given(g, "x", &[1.0]) * 0.1));
        let passes = |got: f64| judge(&case, &[got], &rule!(allow_inconclusive)).passed();
        assert_eq!([0.1, -INF, 0.2, INF].map(passes), [true, true, false, false]);
    }
}

#[test]
fn near_a_jump_the_side_that_fits_best_gives_the_headroom() {
    let case = case(DType::F16, |g| {
        let x = given(g, "x", &[1.0]) * 0.1;
        x.lt(0.1).where_cond(x + 0.9, x + 0.901)
    });
    for side in [1.0, 1.001] {
        assert!(judge(&case, &[side], &rule!()).headroom() > Some(20.0), "{side}");
    }
    assert_eq!(judge(&case, &[INF], &rule!()).verdict(), Verdict::NonFinite);
    assert_says(
        &judge(&case, &[INF], &rule!(nonfinite = ignore)),
        Verdict::Inconclusive,
        &["left out"],
    );
}
