//! Collects the coverage gaps of passing outputs: what their comparison with the reference could
//! not verify.

use super::measured::{MeasuredOutput, WhyInconclusive};
use super::verdict::CoverageGap;
use super::{Finding, Run, lost, probes, range};
use crate::backend::RunNotes;
use crate::report::number::operation;
use crate::{Case, HostTensor, Verdict};
use tensor_parity_kernels::Result;

/// Lists what the passing comparison of output `at` could not verify. Finding the operation that is
/// responsible runs the graph again, and is done only if `may_trace` is set.
pub(super) fn of_output(run: &Run<'_>, at: usize, may_trace: bool) -> Result<Vec<CoverageGap>> {
    let (case, output, measured) = (run.case(), &run.outputs[at], &run.measured[at]);
    let may_trace = may_trace && !measured.criteria.allow_inconclusive;
    let mut gaps = Vec::from_iter(range::overflow_gap(case, at, measured, may_trace)?);
    gaps.extend(padding(case, at)?);
    let lost = lost::gap(case, at, output, measured, may_trace)?;
    if let Some(mut gap) = inconclusive(measured, output, &case.output_label(at)) {
        let rows = lost.iter().flat_map(|lost| &lost.finding).flat_map(|finding| &finding.rows);
        if let Some(finding) = &mut gap.finding {
            finding.rows.splice(..0, rows.filter(|row| row.cause.is_some()).cloned());
        }
        gaps.push(gap);
    }
    gaps.extend(lost);
    if run.trial.is_probed && gaps.iter().all(|gap| gap.finding.is_none()) {
        gaps.extend(probes::gap(run, at));
        gaps.extend(probes::decided_by_ties(run, at)?);
    }
    // One reason why the output is inconclusive is enough, and the first explains any others.
    gaps.iter_mut().filter(|gap| gap.finding.is_some()).skip(1).for_each(|gap| gap.finding = None);

    let unjudged = [
        ("ignored_nonfinite", measured.tally.skipped, "ignored as Inf or NaN"),
        ("pole", measured.tally.unbounded, "too near a pole to judge"),
        ("too_small", measured.probes(output).count_too_small(), "too small for a budget in f64"),
    ];
    let unjudged = unjudged.into_iter().filter(|&(_, count, _)| count > 0);
    gaps.extend(unjudged.map(|(reason, n, text)| CoverageGap::new(reason, n, "element", text)));
    Ok(gaps.into_iter().map(|gap| gap.in_output(at)).collect())
}

/// Lists what the rounding budget could not verify inside the graph: unresolved ties (values so
/// near a discontinuity that rounding may go either way), values far out in a function's tail, and
/// a scalar that the kernel is assumed to compute in `f32`.
pub(super) fn in_graph(run: &Run<'_>) -> Vec<CoverageGap> {
    let Some(measured) = run.measured.iter().find(|output| output.criteria.uses_budget()) else {
        return vec![];
    };
    let unchecked = &measured.unchecked;
    let name = |node: usize| operation(&run.case().program().nodes()[node]);
    let ties = unchecked.unresolved.iter().map(|(&node, &count)| {
        CoverageGap::new("ties", count, "tie", &format!("in {}, too many to follow", name(node)))
    });
    let tails = unchecked.tails.iter().map(|(&node, &count)| {
        CoverageGap::new("tail", count, "value", &format!("far out in the tail of {}", name(node)))
    });
    let scalar = unchecked.computed_scalar.map(|node| {
        let text =
            format!("assumed to be computed in f32, which loosens related scalars: {}", name(node));
        CoverageGap::new("computed_scalar", 1, "scalar", &text)
    });
    let mut gaps: Vec<CoverageGap> = ties.chain(tails).chain(scalar).collect();
    if let (true, Some(ties)) = (unchecked.is_unexplained, gaps.first_mut()) {
        let headline = format!(
            "inconclusive: there are {}, and no branches that were tried explain the result",
            ties.entry
        );
        let next = "choose inputs with fewer ties, or make the indices an output too";
        ties.finding = Some(Finding::new(Verdict::Inconclusive, headline).with("next", next));
    }
    gaps
}

/// What an emulated run has left untested of the code that a GPU would run.
pub(super) fn on_gpu(notes: &RunNotes) -> impl Iterator<Item = CoverageGap> {
    let operators = format!("with these operators on the CPU: {}", notes.on_cpu.join(", "));
    let on_cpu =
        (!notes.on_cpu.is_empty()).then(|| CoverageGap::new("on_cpu", 1, "run", &operators));
    let idle = notes
        .ran_no_kernel
        .then(|| CoverageGap::new("no_kernel", 1, "run", "with no kernel on the emulated GPU"));
    idle.into_iter().chain(on_cpu)
}

/// Lists as unchecked the elements of an output that `only_where` marks as padding. If that is all
/// of them, the run is inconclusive.
fn padding(case: &Case, output: usize) -> Result<Option<CoverageGap>> {
    let Some(padding) = &case.padding()?[output] else { return Ok(None) };
    let count = padding.as_slice::<bool>().iter().filter(|&&is_padding| is_padding).count();
    let mut gap = CoverageGap::new("padding", count, "element", "of padding");
    if count == padding.len() {
        let headline = format!("inconclusive: all of {} is padding", case.output_label(output));
        let next = "make the mask of `only_where` true somewhere";
        gap = gap.with_finding(Finding::new(Verdict::Inconclusive, headline).with("next", next));
    }
    Ok((count > 0).then_some(gap))
}

/// If an output's check was unable to fail, for example because zeros would pass too, returns a gap
/// in coverage that makes the run inconclusive.
pub(crate) fn inconclusive(
    measured: &MeasuredOutput,
    output: &HostTensor,
    label: &str,
) -> Option<CoverageGap> {
    let (reason, remedy) = match measured.why_inconclusive(output)? {
        WhyInconclusive::ZerosPass if !measured.criteria.uses_budget() => {
            ("zeros would pass too", "tighten the rule, or scale the inputs up")
        }
        WhyInconclusive::ZerosPass => (
            "zeros would pass too",
            "rounding may be as large as the values: choose inputs that cancel or underflow less, or a wider dtype",
        ),
        WhyInconclusive::AllNan => {
            ("the reference is NaN throughout", "choose inputs for which some of it is a number")
        }
        WhyInconclusive::AllSkipped => (
            "every element is left out as Inf or NaN",
            "choose inputs for which some of it is a number",
        ),
        WhyInconclusive::MostlySkipped => (
            "most numbers are left out, since the result has Inf or NaN in their place",
            "find their cause with `nonfinite = must_match`",
        ),
        WhyInconclusive::MostlyUnbounded => (
            "most elements could be anything",
            "a divisor, or the argument of a root or logarithm, is within its rounding error of zero: keep it away from there",
        ),
    };
    let headline = format!("inconclusive: for {label}, {reason}");
    let next = format!("{remedy}; if this is what you meant to test, add `allow_inconclusive`");
    let gap = CoverageGap::new("vacuous", 1, "output", &format!("for which {reason}"));
    Some(gap.with_finding(Finding::new(Verdict::Inconclusive, headline).with("next", next)))
}
