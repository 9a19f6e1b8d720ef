//! Turns the findings of the checks into a report, and explains a failure: which elements are
//! wrong, in what pattern, and why.
//!
//! The diagnosis runs only after a failure, and never changes a verdict.

mod blame;
pub(crate) mod causes;
mod chain;
pub(crate) mod elements;
mod growth;
mod layers;
pub(crate) mod pattern;

use crate::Verdict;
use crate::backend::BuiltIn;
use crate::checks::footprint::{self, DiagnosisStage};
use crate::checks::measured::BackendOutputs;
use crate::checks::{Finding, Judgement, Trial, lost, nonfinite};
use crate::config::NumericRule;
use crate::host::unwind;
use crate::report::number::short;
use crate::report::picture::ErrorMap;
use crate::report::{Cause, Coverage, Report, Row};
use elements::{Comparison, WorstElements};
use growth::ErrorGrowth;
use std::collections::HashSet;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::budget::measure::Tolerance;

/// A report shows the elements of at most this many failing outputs.
const MAX_OUTPUTS: usize = 3;

/// How much diagnosis a failing output gets.
#[derive(Clone, Copy, PartialEq)]
enum DiagnosisDepth {
    /// Only the worst elements and the HTML heat map are shown. This is used for every failing
    /// output but the first.
    Elements,
    /// Everything is done except tracing Inf and NaN and searching for a known fault. This is used
    /// for a model that was already examined layer by layer.
    Partial,
    /// Every kind of diagnosis.
    Full,
}

/// Builds the report on one run of the test `name`, with a full diagnosis if the run failed.
pub(crate) fn report(
    trial: &Trial<'_>,
    judgement: &Judgement,
    coverage: Coverage,
    name: &str,
) -> Report {
    let mut report = undiagnosed(judgement, coverage, name);
    if judgement.findings.is_empty() {
        return report;
    }
    let (trial, _turn) = (&trial.with_notes(judgement), footprint::take_turn(trial.case));
    let mut outputs: Vec<usize> =
        judgement.findings.iter().filter_map(|finding| finding.output).collect();
    let first = outputs.first().copied();
    outputs.sort_unstable();
    outputs.dedup();

    let mut rows = vec![];
    let is_about_rule = !outputs.is_empty() || judgement.verdict() == Verdict::Inconclusive;
    if let Some(measured) = judgement.measured.get(first.unwrap_or(0)).filter(|_| is_about_rule) {
        let criteria = measured.criteria;
        rows.push(Row::text("rule", criteria.describe(&criteria.numeric.to_string())));
    }
    // If the most severe problem is not about an output's elements, its rows come first in the
    // report. Otherwise they follow the diagnosis of the outputs.
    let leads_with_output = judgement.findings[0].output.is_some();
    if !leads_with_output {
        rows.extend(judgement.findings[0].lost_at.map(|element| where_lost(trial, element)));
        rows.append(&mut report.rows);
    }
    let layers =
        if is_about_rule { layers::rows(trial, first.unwrap_or(0), &mut report) } else { vec![] };
    for &output in outputs.iter().take(MAX_OUTPUTS) {
        let pictures = &mut report.pictures;
        let depth = match (Some(output) == first, layers.is_empty()) {
            (false, _) => DiagnosisDepth::Elements,
            (true, false) => DiagnosisDepth::Partial,
            (true, true) => DiagnosisDepth::Full,
        };
        let diagnosed = unwind::caught("it", || {
            diagnose_output(trial, judgement, output, depth, &mut rows, pictures)
        });
        rows.extend(diagnosed.err().map(stopped_row));
    }
    rows.extend(layers);
    rows.append(&mut report.rows);
    let in_place = judgement.notes.in_place.iter();
    rows.extend(in_place.map(|read| Row::text("in place", read.clone())));
    // If the most severe problem is about an output, order the rows as evidence, causes, advice.
    rows.sort_by_key(|row| {
        leads_with_output.then(|| ["cause", "next"].iter().position(|label| row.label == *label))
    });
    if !judgement.notes.remarks.is_empty() {
        rows.push(Row::text("ran", judgement.notes.remarks.join(", ")));
    }
    Report { rows, ..report }
}

/// A report of what the checks found, without any search for the cause of a failure.
pub(crate) fn undiagnosed(judgement: &Judgement, coverage: Coverage, name: &str) -> Report {
    let (headline, rows) = match &judgement.findings[..] {
        [] => (format!("{}{coverage}", pass_headline(judgement)), vec![]),
        [first, others @ ..] => {
            (first.headline.clone(), [first.rows.clone(), also_rows(first, others)].concat())
        }
    };
    let kernels = judgement.notes.groups.len();
    let verdicts = judgement.findings.iter().map(|finding| finding.verdict).collect();
    let report = Report::new(name, verdicts, headline, rows);
    let measured = judgement.measured.iter().zip(&judgement.outputs);
    let outputs = measured.map(|(measured, output)| measured.figures(output)).collect();
    let (headroom, kernels) = (judgement.headroom(), (kernels > 0).then_some(kernels));
    Report { headroom, coverage, outputs, kernels, ..report }
}

/// The `cause` row that names the operation which made the budget of an element too wide to judge
/// it. `element` is an output's index and a row-major position in that output.
fn where_lost(trial: &Trial<'_>, element @ (output, _): (usize, usize)) -> Row {
    if !DiagnosisStage::Nodes.fits(trial.case) {
        return DiagnosisStage::Nodes.left_out(trial.case);
    }
    lost::cause(trial.case, trial.criteria(output).contract(), element)
        .map_or_else(stopped_row, Row::cause)
}

/// The row that says that the diagnosis itself failed.
fn stopped_row(error: crate::Error) -> Row {
    Row::verbatim("note", &format!("the diagnosis stopped: {error}"))
}

/// The report's `also` rows, which list the problems other than the most severe one. Repeated
/// headlines are dropped.
fn also_rows(first: &Finding, others: &[Finding]) -> Vec<Row> {
    let (mut seen, mut rows) = (HashSet::from([&first.headline]), vec![]);
    for finding in others.iter().filter(|finding| seen.insert(&finding.headline)) {
        rows.push(Row::text("also", &finding.headline));
        rows.extend(finding.rows.iter().map(|row| Row { label: String::new(), ..row.clone() }));
    }
    rows
}

/// The start of a passing test's summary line: the factor by which its errors could grow (its
/// headroom), and the budget or tolerance that was applied.
fn pass_headline(judgement: &Judgement) -> String {
    let headroom = match judgement.headroom().filter(|headroom| headroom.is_finite()) {
        Some(headroom) => format!("{}x headroom", short(headroom)),
        None => "unlimited headroom".to_owned(),
    };
    let rule = judgement.measured.iter().find_map(|measured| match measured.criteria.numeric {
        NumericRule::Explicit(..) => {
            Some(format!("{} ({})", measured.criteria.numeric, measured.criteria.place?))
        }
        NumericRule::Budget(contract) if contract == Default::default() => None,
        NumericRule::Budget(_) => Some(format!("the {}", measured.criteria.numeric)),
    });
    let start = format!("passed with {headroom} under {}", rule.as_deref().unwrap_or("the budget"));
    [&[start], &judgement.notes.remarks[..]].concat().join(", ")
}

/// Diagnoses one failing output, and appends the results to `rows` and `pictures`.
fn diagnose_output(
    trial: &Trial<'_>,
    judgement: &Judgement,
    output: usize,
    depth: DiagnosisDepth,
    rows: &mut Vec<Row>,
    pictures: &mut Vec<ErrorMap>,
) -> Result<()> {
    let (case, result, measured) =
        (trial.case, &judgement.outputs[output], &judgement.measured[output]);
    let name = case.program().nodes()[case.program().outputs()[output]].name();
    let label = format!("output {output}");
    let worst = WorstElements { name: trial.variant, result, measured, beside: &[] };
    if !DiagnosisStage::Elements.fits(case) {
        rows.extend(worst.rows(&label, name, &[]));
        rows.push(DiagnosisStage::Elements.left_out(case));
        return Ok(());
    }
    // A tie is a value so near a discontinuity that rounding may go either way. Under the budget,
    // show the exact result for the branches that the kernel took at such values.
    let eager = &case.try_eager()?[output];
    let exact = &match &measured.check.tolerance {
        Tolerance::Budget(budget) => budget.estimate.to_tensor(),
        Tolerance::Fixed(..) => case.try_exact()?.swap_remove(output),
    };
    let forbidden = nonfinite::offenders(case, output, result, measured)?.0;
    let references = [("eager", eager), ("exact", exact)];
    let beside = &references[usize::from(trial.is_eager())..];
    rows.extend(WorstElements { beside, ..worst }.rows(&label, name, &forbidden.first));
    let comparison = Comparison::new(trial.variant, result, measured);
    pictures.push(comparison.picture(case.output_label(output)));
    if depth == DiagnosisDepth::Elements {
        return Ok(());
    }

    if !measured.is_within() {
        rows.extend(pictures.last().map(ErrorMap::to_row));
        rows.extend(pattern::describe(&comparison).map(|words| Row::text("pattern", words)));
    }
    let finding = judgement.findings.iter().find(|finding| finding.output == Some(output));
    let verdict = finding.map(|finding| finding.verdict);
    if !measured.are_numbers_within() && !trial.is_eager() && result.dtype().is_float() {
        rows.push(elements::accuracy(trial.variant, result, eager, exact));
    }
    let fits = DiagnosisStage::Nodes.fits(case);
    rows.extend((!fits).then(|| DiagnosisStage::Nodes.left_out(case)));
    if let (DiagnosisDepth::Full, Some(Verdict::NonFinite), Some(&flat)) =
        (depth, verdict, measured.tally.wrong_class.first.first().or(forbidden.first.first()))
        && fits
    {
        rows.push(comparison.classes());
        rows.push(chain::explain(trial, output, flat, result)?);
    }
    // The built-in variants use the graph's own formulas, so a known fault such as a wrong epsilon
    // is only searched for in other code.
    let has_own_formulas = matches!(trial.backend.built_in(), None | Some(BuiltIn::Precomputed));
    if depth == DiagnosisDepth::Full
        && has_own_formulas
        && matches!(verdict, Some(Verdict::Wrong | Verdict::NonFinite))
    {
        let results = BackendOutputs::new(case, &judgement.outputs, true);
        rows.extend(causes::explain(&results, output, measured)?);
    }
    if fits && !measured.is_within() {
        rows.extend(inspect_backend(trial, verdict == Some(Verdict::Rounding))?);
    }
    if let Some(smallest) = comparison.smallest_rule()
        && verdict != Some(Verdict::Inconclusive)
    {
        let next = match verdict {
            Some(Verdict::Rounding) => {
                format!("remove the explicit tolerance to use the budget, or set {smallest}")
            }
            _ => format!("find the fault; it would only pass with {smallest}"),
        };
        rows.push(Row::text("next", next));
    }
    Ok(())
}

/// Locates the fault inside the backend, by turning off its optimisations and by comparing its
/// intermediate values with the references. `is_rounding` is true if the output breaks an explicit
/// tolerance but is within the rounding budget.
fn inspect_backend(trial: &Trial<'_>, is_rounding: bool) -> Result<Vec<Row>> {
    let (switches, mut rows) = (trial.backend.switches(), vec![]);
    let mut blamed = blame::blamed_switches(trial, &switches)?;
    if blamed.is_none() && matches!(trial.backend.built_in(), Some(BuiltIn::Variant(_))) {
        let text = "not a fusion pass: the test also fails with all of them off. \
                    Only the order of summation and the math functions then differ from eager";
        blamed = Some(Cause::new("divergence", &[], text));
    } else if blamed.is_none() && !switches.is_empty() {
        let names: Vec<&str> = switches.iter().map(|switch| &*switch.name).collect();
        let text =
            format!("the test still fails after turning off {}", blame::quoted(&names, ", "));
        rows.push(Row::text("passes", text));
    }
    let growth = ErrorGrowth::measure(trial, is_rounding)?;
    rows.extend(growth.iter().flat_map(ErrorGrowth::rows));
    let cause = match (blamed, growth.and_then(|growth| growth.cause())) {
        (Some(blamed), Some(Cause { nodes, text, .. })) => {
            Some(Cause { nodes, text: format!("{}; {text}", blamed.text), ..blamed })
        }
        (blamed, divergence) => blamed.or(divergence),
    };
    rows.extend(cause.map(Row::cause));
    Ok(rows)
}
