//! The check of each output's values against its reference.

use super::measured::{Measured, Results, Vacuity};
use super::registry::{Check, Turn};
use super::{Finding, Run, lost, range};
use crate::config::Numeric;
use crate::report::Cause;
use crate::report::number::{counted, index};
use crate::{Case, Verdict};
use tensor_parity_kernels::budget::measure::holds_nan;
use tensor_parity_kernels::tensor::marker;
use tensor_parity_kernels::{HostTensor, Result};

/// Finding where digits are lost or overflow runs the graph again. With this many findings the test has failed anyway.
const MAX_TRACED: usize = 8;

inventory::submit!(Check::built_in(Turn::Values, check));

fn check(run: &Run<'_>, findings: &mut Vec<Finding>) -> Result<()> {
    let results = Results::new(run.case(), run.outputs, true);
    for at in 0..run.outputs.len() {
        let (output, measured) = (&run.outputs[at], &run.measured[at]);
        let may_trace = findings.len() < MAX_TRACED;
        let faults = faults(run, &results, at, may_trace)?;
        if faults.is_empty() && may_trace && !measured.criteria.allow_inconclusive {
            findings.extend(doubt(run.case(), at, output, measured)?);
        }
        findings.extend(faults.into_iter().map(|finding| finding.about(at)));
    }
    Ok(())
}

/// What is wrong with one output. An unwritten element or an overflow in eager explains all the rest.
fn faults(
    run: &Run<'_>,
    results: &Results<'_>,
    at: usize,
    may_trace: bool,
) -> Result<Vec<Finding>> {
    let measured = &run.measured[at];
    if let Some(finding) = unwritten(run, at) {
        return Ok(vec![finding]);
    }
    if may_trace
        && run.trial.is_eager()
        && let Some(finding) = range::check(run.case(), at, &run.outputs[at], measured)?
    {
        return Ok(vec![finding]);
    }
    mismatches(results, at, measured, may_trace)
}

/// Why an output that is within its criteria has not been shown to be right.
fn doubt(
    case: &Case,
    at: usize,
    output: &HostTensor,
    measured: &Measured,
) -> Result<Option<Finding>> {
    if let Some(finding) = range::excused(case, at, measured)? {
        return Ok(Some(finding));
    }
    if case.padding()?[at]
        .as_ref()
        .is_some_and(|padding| !padding.is_empty() && !padding.as_slice().contains(&false))
    {
        let headline = format!("inconclusive: all of {} is padding", case.output_label(at));
        return Ok(Some(
            Finding::new(Verdict::Inconclusive, headline)
                .with("next", "set some of the mask of `only_where`"),
        ));
    }
    let vacuous = inconclusive(measured, &case.output_label(at));
    let lost = lost::check(case, at, output, measured)?;
    Ok(match (vacuous, lost) {
        (Some(mut vacuous), Some(lost)) => {
            vacuous.rows.splice(..0, lost.rows.into_iter().filter(|row| row.label == "cause"));
            Some(vacuous)
        }
        (vacuous, lost) => vacuous.or(lost),
    })
}

/// Whatever the rule says of NaN, the marker is no result.
fn unwritten(run: &Run<'_>, at: usize) -> Option<Finding> {
    let (output, measured) = (&run.outputs[at], &run.measured[at]);
    if measured.tally.nonfinite.count == 0 && measured.is_within() {
        return None;
    }
    let mut positions = marker::positions(output);
    // An input's own NaN may have the marker's bits, and be passed on.
    let has_nan = |input: &HostTensor| holds_nan(input).contains(&true);
    if !positions.is_empty() && run.inputs().tensors().iter().any(has_nan) {
        positions.retain(|&flat| !measured.gauge.reference(flat).is_nan());
    }
    let first = index(*positions.first()?, output.shape());
    let (count, label) = (counted(positions.len(), "element"), run.case().output_label(at));
    let headline = format!("memory error: {count} of {label} never written, the first at {first}");
    let cause = "they hold the marker NaN that the buffer started with, \
                 or were computed from memory that did";
    Some(Finding::new(Verdict::Memory, headline).because(Cause::new("unwritten", &[], cause)))
}

/// The ways in which an output is outside its criteria.
fn mismatches(
    results: &Results<'_>,
    at: usize,
    measured: &Measured,
    may_trace: bool,
) -> Result<Vec<Finding>> {
    let mut findings = vec![];
    if measured.tally.wrong_class.count > 0 {
        findings.push(Finding::new(
            Verdict::NonFinite,
            "Inf and NaN do not stand where the reference has them",
        ));
    }
    if measured.tally.wrong_sign.count > 0 {
        findings.push(Finding::new(Verdict::Wrong, "wrong: zeros have the wrong sign"));
    }
    if !measured.are_numbers_within() {
        findings.push(match measured.criteria.numeric {
            Numeric::Budget(_) => {
                Finding::new(Verdict::Wrong, "wrong: further from exact than rounding explains")
            }
            Numeric::Explicit(..) => {
                let budget = results.measure(at, measured.criteria.under(Default::default()))?;
                let lost = if may_trace && budget.are_numbers_within() {
                    lost::check(results.case, at, &results.outputs[at], &budget)?
                } else {
                    None
                };
                outside_tolerance(&budget, lost)
            }
        });
    }
    Ok(findings)
}

/// What the budget says of an output that breaks an explicit rule.
fn outside_tolerance(budget: &Measured, lost: Option<Finding>) -> Finding {
    if !budget.are_numbers_within() {
        let headline = "wrong: outside your tolerance, and more than rounding explains";
        return Finding::new(Verdict::Wrong, headline);
    }
    match (lost, budget.vacuity()) {
        (Some(lost), _) => {
            Finding { headline: format!("outside your tolerance, and {}", lost.headline), ..lost }
        }
        (None, Some(_)) => Finding::new(
            Verdict::Wrong,
            "outside your tolerance; the budget is too wide here to tell why",
        ),
        (None, None) => Finding::new(
            Verdict::Rounding,
            "outside your tolerance, but this is rounding, not a bug",
        ),
    }
}

/// A test that cannot fail, fails.
pub(crate) fn inconclusive(measured: &Measured, label: &str) -> Option<Finding> {
    let is_explicit = matches!(measured.criteria.numeric, Numeric::Explicit(..));
    if measured.criteria.allow_inconclusive {
        return None;
    }
    let (reason, remedy) = match measured.vacuity()? {
        Vacuity::ZerosPass if is_explicit => {
            ("zeros would pass too", "tighten the rule, or scale the inputs up")
        }
        Vacuity::ZerosPass => (
            "zeros would pass too",
            "rounding may be as large as the values: choose inputs that cancel or underflow less, or a wider dtype",
        ),
        Vacuity::AllNan => {
            ("the reference is NaN throughout", "choose inputs for which some of it is a number")
        }
        Vacuity::AllSkipped => (
            "every element is left out as Inf or NaN",
            "choose inputs for which some of it is a number",
        ),
        Vacuity::MostlySkipped => (
            "most numbers are left out, since the result has Inf or NaN in their place",
            "find out why it has, with `nonfinite = must_match`",
        ),
        Vacuity::MostlyOpen => (
            "most elements could be anything",
            "a divisor, or the argument of a root or logarithm, is within its rounding error of zero: keep it away from there",
        ),
    };
    let headline = format!("inconclusive: for {label}, {reason}");
    let next = format!("{remedy}; if this is what you meant to test, add `allow_inconclusive`");
    Some(Finding::new(Verdict::Inconclusive, headline).with("next", next))
}
