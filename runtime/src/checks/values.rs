//! The check of each output's values against its reference.

use super::measured::{BackendOutputs, MeasuredOutput};
use super::registry::{BuiltInOrder, Check};
use super::verdict::CheckOutcome;
use super::{Finding, Run, gaps, lost, range};
use crate::Verdict;
use crate::config::NumericRule;
use crate::report::Cause;
use crate::report::number::{counted, index};
use tensor_parity_kernels::budget::measure::nan_flags;
use tensor_parity_kernels::tensor::marker;
use tensor_parity_kernels::{HostTensor, Result};

/// Tracing lost digits or an overflow to its cause runs the graph again. After this many problems
/// the test has failed anyway, so those of later outputs are not traced.
const MAX_TRACED: usize = 8;

inventory::submit!(Check::built_in(BuiltInOrder::Values, check));

fn check(run: &Run<'_>, _: &CheckOutcome) -> Result<CheckOutcome> {
    let results = BackendOutputs::new(run.case(), run.outputs, true);
    let (mut checked, mut inconclusive) = (CheckOutcome::default(), 0);
    for at in 0..run.outputs.len() {
        let may_trace = checked.findings.len() + inconclusive < MAX_TRACED;
        let CheckOutcome { findings, mut gaps, .. } = faults(run, &results, at, may_trace)?;
        if findings.is_empty() {
            gaps.extend(gaps::of_output(run, at, may_trace)?);
        }
        let is_allowed = run.measured[at].criteria.allow_inconclusive;
        inconclusive += gaps.iter().filter(|gap| gap.finding.is_some() && !is_allowed).count();
        checked.gaps.extend(gaps);
        checked.findings.extend(findings.into_iter().map(|finding| finding.about(at)));
    }
    checked.gaps.extend(gaps::in_graph(run));
    Ok(checked)
}

/// The problems with the values of output `at`. An unwritten element, or an overflow in the eager
/// reference, explains any other mismatch and is reported alone.
fn faults(
    run: &Run<'_>,
    results: &BackendOutputs<'_>,
    at: usize,
    may_trace: bool,
) -> Result<CheckOutcome> {
    let measured = &run.measured[at];
    if let Some(finding) = unwritten(run, at) {
        return Ok(finding.into());
    }
    let mut checked = match may_trace && run.trial.is_eager() {
        true => range::check(run.case(), at, &run.outputs[at], measured)?,
        false => CheckOutcome::default(),
    };
    if checked.findings.is_empty() {
        checked.findings = mismatches(results, at, measured, may_trace)?;
    }
    Ok(checked)
}

/// Finds elements that still hold the marker, the special value that the output buffer was filled
/// with before the kernel ran. They are an error under any `nonfinite` policy.
fn unwritten(run: &Run<'_>, at: usize) -> Option<Finding> {
    let (output, measured) = (&run.outputs[at], &run.measured[at]);
    if measured.tally.nonfinite.count == 0 && measured.is_within() {
        return None;
    }
    let mut positions = marker::positions(output);
    // A NaN in an input may have the same bits as the marker for unwritten memory, and be
    // propagated to the output.
    let has_nan = |input: &HostTensor| nan_flags(input).contains(&true);
    if !positions.is_empty() && run.inputs().tensors().iter().any(has_nan) {
        positions.retain(|&flat| !measured.check.reference(flat).is_nan());
    }
    let first = index(*positions.first()?, output.shape());
    let (count, label) = (counted(positions.len(), "element"), run.case().output_label(at));
    let headline = format!("memory error: {count} of {label} never written, the first at {first}");
    let cause = "they hold the marker NaN that the buffer started with, \
                 or were computed from memory that did";
    Some(Finding::new(Verdict::Memory, headline).because(Cause::new("unwritten", &[], cause)))
}

/// Reports each way in which an output differs from its reference: misplaced Inf or NaN, zeros of
/// the wrong sign, and errors beyond the tolerance.
fn mismatches(
    results: &BackendOutputs<'_>,
    at: usize,
    measured: &MeasuredOutput,
    may_trace: bool,
) -> Result<Vec<Finding>> {
    let mut findings = vec![];
    if measured.tally.wrong_class.count > 0 {
        let headline = "Inf and NaN are not where the reference has them";
        findings.push(Finding::new(Verdict::NonFinite, headline));
    }
    if measured.tally.wrong_sign.count > 0 {
        findings.push(Finding::new(Verdict::Wrong, "wrong: zeros have the wrong sign"));
    }
    if !measured.are_numbers_within() {
        findings.push(match measured.criteria.numeric {
            NumericRule::Budget(_) => {
                Finding::new(Verdict::Wrong, "wrong: further from exact than rounding explains")
            }
            NumericRule::Explicit(..) => {
                let budget =
                    results.measure(at, measured.criteria.with_budget(Default::default()))?;
                let output = &results.outputs[at];
                let lost = match may_trace && budget.are_numbers_within() {
                    true => lost::gap(results.case, at, output, &budget, true)?,
                    false => None,
                };
                outside_tolerance(&budget, output, lost.and_then(|lost| lost.finding))
            }
        });
    }
    Ok(findings)
}

/// Chooses the verdict for an output that fails an explicit tolerance. `budget` is the same output
/// measured against the rounding budget, which tells a bug from rounding. `lost` is set if that
/// budget is so wide that some elements have no significant digits left.
fn outside_tolerance(
    budget: &MeasuredOutput,
    output: &HostTensor,
    lost: Option<Finding>,
) -> Finding {
    if !budget.are_numbers_within() {
        let headline = "wrong: outside your tolerance, and more than rounding explains";
        return Finding::new(Verdict::Wrong, headline);
    }
    if let Some(lost) = lost {
        let headline = format!("outside your tolerance, and {}", lost.headline);
        return Finding { headline, ..lost };
    }
    if budget.why_inconclusive(output).is_some() {
        let headline = "outside your tolerance; the budget is too wide here to tell why";
        return Finding::new(Verdict::Wrong, headline);
    }
    Finding::new(Verdict::Rounding, "outside your tolerance, but this is rounding, not a bug")
}
