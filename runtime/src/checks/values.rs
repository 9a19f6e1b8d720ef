//! The check of each output's values against its reference.

use super::measured::{Measured, Vacuity};
use super::registry::{Check, Turn};
use super::{Finding, Run, range};
use crate::Verdict;
use crate::config::Numeric;
use crate::report::number::{counted, index};
use tensor_parity_kernels::measure::holds_nan;
use tensor_parity_kernels::{HostTensor, Result, marker};

inventory::submit!(Check::built_in(Turn::Values, check));

fn check(run: &Run<'_>, findings: &mut Vec<Finding>) -> Result<()> {
    let (trial, case) = (run.trial, run.case());
    for (at, (output, measured)) in run.outputs.iter().zip(run.measured).enumerate() {
        let label = case.output_label(at);
        if let Some(finding) = unwritten(run, output, measured, &label) {
            findings.push(finding.about(at));
        } else if let Some(finding) =
            trial.is_eager().then(|| range::check(case, at, measured)).transpose()?.flatten()
        {
            findings.push(finding.about(at));
        } else {
            let is_rounding = || {
                let budget = Measured::new(
                    case,
                    at,
                    output,
                    measured.criteria.under(Default::default()),
                    true,
                )?;
                Ok(budget.are_numbers_within().then(|| budget.vacuity().is_none()))
            };
            let found = compare(measured, is_rounding)?;
            findings.extend(found.iter().map(|finding| finding.clone().about(at)));
            findings.extend(inconclusive(measured, &label).filter(|_| found.is_empty()));
        }
    }
    Ok(())
}

/// Whatever the rule says of NaN, the marker is no result.
fn unwritten(
    run: &Run<'_>,
    output: &HostTensor,
    measured: &Measured,
    label: &str,
) -> Option<Finding> {
    let is_suspect = measured.tally.nonfinite.count > 0 || !measured.is_within();
    let mut positions = is_suspect.then(|| marker::positions(output))?;
    // An input's own NaN may have the marker's bits, and be passed on.
    if !positions.is_empty()
        && run.inputs().tensors().iter().any(|input| holds_nan(input).contains(&true))
    {
        positions.retain(|&flat| !measured.gauge.reference(flat).is_nan());
    }
    let (count, first) =
        (counted(positions.len(), "element"), index(*positions.first()?, output.shape()));
    Some(
        Finding::new(Verdict::Memory, format!("memory error: {count} of {label} never written, the first at {first}"))
            .with("cause", "they hold the marker NaN that the buffer started with, or were computed from memory that did"),
    )
}

/// What is wrong with the values. `is_rounding` is asked if an explicit rule is broken: `None` if
/// they are beyond the budget too, and else whether the budget is narrow enough to tell.
pub(crate) fn compare(
    measured: &Measured,
    is_rounding: impl FnOnce() -> Result<Option<bool>>,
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
            Numeric::Explicit(..) => match is_rounding()? {
                Some(true) => Finding::new(
                    Verdict::Rounding,
                    "outside your tolerance, but this is rounding, not a bug",
                ),
                Some(false) => Finding::new(
                    Verdict::Wrong,
                    "outside your tolerance; the budget is too wide here to tell why",
                ),
                None => Finding::new(
                    Verdict::Wrong,
                    "wrong: outside your tolerance, and more than rounding explains",
                ),
            },
        });
    }
    Ok(findings)
}

/// A test that cannot fail, fails.
pub(crate) fn inconclusive(measured: &Measured, label: &str) -> Option<Finding> {
    let is_explicit = matches!(measured.criteria.numeric, Numeric::Explicit(..));
    let (reason, remedy) = match (!measured.criteria.allow_inconclusive)
        .then(|| measured.vacuity())??
    {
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
        Vacuity::MostlyOpen => (
            "most elements could be anything",
            "a divisor, or the argument of a root or logarithm, is within its rounding error of zero: keep it away from there",
        ),
    };
    Some(Finding::new(Verdict::Inconclusive, format!("inconclusive: for {label}, {reason}")).with(
        "next",
        format!("{remedy}; if this is what you meant to test, add `allow_inconclusive`"),
    ))
}
