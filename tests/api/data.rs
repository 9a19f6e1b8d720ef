//! Rules that are built without a macro, and reports that are read as data instead of text.

use crate::{assert_says, case, given, panic_of, spoiled};
use tensor_parity::options::{NonFinite, Reference, Rounding};
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass, Rule};

fn doubled() -> Case {
    case(DType::F32, |g| (given(g, "x", &[1.0, 2.0, 3.0, 4.0]) * 2.0).reshape([2, 2]))
}

#[test]
fn a_built_rule_judges_as_the_macros_does() {
    let case = case(DType::BF16, |g| g.randn("x", [256]).exp().sin());
    let outputs = case.outputs_of(&Fused::cpu()).unwrap();
    for (built, written) in [
        (Rule::new(), rule!()),
        (Rule::new().ulp(0), rule!(ulp = 0)),
        (Rule::new().rtol(0.01).atol(1e-3), rule!(rtol = 0.01, atol = 1e-3)),
        (rule!(ulp = 1).reference(Reference::Exact), rule!(ulp = 1, reference = exact)),
        (Rule::new().rounding(Rounding::Once), rule!(rounding = once)),
    ] {
        let [built, written] = [built, written].map(|rule| case.judge_by(&outputs, &rule));
        assert_eq!((built.verdict(), built.outputs()), (written.verdict(), written.outputs()));
    }
}

#[test]
fn a_built_rule_takes_names_that_are_known_only_at_run_time() {
    let case = case(DType::F32, |g| g.randn("x0", [4, 8]).softmax(0));
    let report = case.run(&Eager, &Rule::new().batch_invariant([format!("x{}", case.seed())]));
    assert_eq!(report.verdict(), Verdict::Batch);
    assert_eq!(report.causes().next().unwrap().kind, "mixed_samples");
}

#[test]
fn a_report_names_the_line_that_built_its_rule() {
    let (rule, line) = (Rule::new().nonfinite(NonFinite::Forbid), line!());
    let case = case(DType::F32, |g| given(g, "x", &[0.0, 2.0]).log());
    let words = format!("nonfinite = forbid ({}:{line})", file!());
    assert_says(&case.run(&Eager, &rule), Verdict::NonFinite, &[&words]);
}

#[test]
fn a_bad_rule_cannot_be_built() {
    assert_eq!(
        panic_of(|| Rule::new().atol(f64::NAN)),
        "`atol` must be a finite number, 0 or more"
    );
    assert_eq!(
        panic_of(|| Rule::new().batch_invariant([""; 0])),
        "`batch_invariant` must name at least one input"
    );
    assert_eq!(
        panic_of(|| Rule::new().ulp(1).budget()),
        "`budget` selects the rounding budget, and `ulp` belongs to an explicit rule; choose one"
    );
}

#[test]
fn figures_count_the_elements_and_list_the_worst() {
    let case = doubled();
    let outputs = spoiled(&case, |y| (y[0], y[1], y[2]) = (2.5, f64::NAN, 8.0));
    let report = case.judge_by(&outputs, &Rule::new().atol(0.25));
    let [figures] = report.outputs() else { panic!("{report}") };
    assert_eq!((figures.outside, figures.wrong_nonfinite, figures.not_judged), (2, 1, 0));
    assert_eq!((figures.headroom, figures.rms_share), (0.125, None));
    let worst: Vec<_> =
        figures.worst.iter().map(|x| (&x.index[..], x.reference, x.allowed)).collect();
    assert_eq!(
        worst,
        [(&[0, 1][..], 4.0, None), (&[1, 0], 6.0, Some(0.25)), (&[0, 0], 2.0, Some(0.25))]
    );
    assert_eq!(figures.worst[1].value, 8.0);
    assert_eq!(report.headline(), "Inf and NaN are not where the reference has them");
}

#[test]
fn a_pass_has_figures_and_no_cause() {
    let report = case(DType::F16, |g| g.randn("x", [256]).exp()).run(&Eager, &Rule::new());
    let figures = &report.outputs()[0];
    assert_eq!((Some(figures.headroom), figures.outside), (report.headroom(), 0));
    assert!(figures.rms_share.is_some_and(|share| (0.3..1.0).contains(&share)), "{figures:?}");
    assert_eq!(report.causes().count(), 0);
}

#[test]
fn a_cause_has_its_kind_and_its_node() {
    let norm = |eps| case(DType::F32, move |g| g.randn("x", [8, 32]).exp().rms_norm(None, eps));
    let (right, wrong) = (norm(1e-6), norm(1e-2));
    let report = right.judge(wrong.eager());
    let causes: Vec<_> = report.causes().map(|cause| (cause.kind, &cause.nodes[..])).collect();
    assert_eq!(causes, [("epsilon", &[2][..])]);

    let report =
        case(DType::F16, |g| given(g, "x", &[300.0, 1.0]).sqr().sqrt()).run(&Eager, &Rule::new());
    let causes: Vec<_> = report.causes().map(|cause| (cause.kind, &cause.nodes[..])).collect();
    assert_eq!(causes, [("overflow", &[1][..])]);
}

#[test]
fn a_narrow_at_the_output_need_not_be_a_half() {
    let case = case(DType::F32, |g| g.randn("x", [4, 9]).exp().narrow(1, 5, 2));
    let report = case.judge(&spoiled(&case, |y| y[3] += 1.0)).to_string();
    assert!(report.contains("wrong") && !report.contains("stopped"), "{report}");
}

const OPTIONS: &str = tensor_parity::__suite::options_table!();

#[test]
fn the_manual_has_the_table_of_options() {
    assert!(
        include_str!("../../docs/reference/options.md").contains(OPTIONS),
        "docs/reference/options.md should have:\n{OPTIONS}"
    );
}

#[parity_test(
    variants(fused_cpu),
    fusion(elementwise, reduction, addmm, horizontal, fma, drop_casts, one_pass_variance, tf32)
)]
fn every_pass_can_be_named(g: &Graph) -> Expr {
    let row = OPTIONS.lines().find(|row| row.starts_with("| `fusion(")).unwrap();
    let listed: Vec<&str> = row.split('`').skip(3).step_by(2).collect();
    assert_eq!(listed, Vec::from_iter(Pass::ALL.iter().map(|pass| pass.name())));
    g.randn("x", [8]).exp()
}
