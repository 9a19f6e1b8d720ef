//! Checks whether the eager reference's output is wrong because an intermediate value overflowed or
//! underflowed, and finds the operation where that happened.

use super::Finding;
use super::footprint::DiagnosisStage;
use super::measured::{self, BackendOutputs, MeasuredOutput};
use super::verdict::{CheckOutcome, CoverageGap};
use crate::config::Criteria;
use crate::host::env::threads;
use crate::report::Cause;
use crate::report::number::{counted, index, operation, short};
use crate::{Case, HostTensor, Rule, Verdict};
use std::collections::{HashMap, HashSet, VecDeque};
use tensor_parity_kernels::budget::measure::{
    ElementVerdict, Tolerance, ToleranceCheck, gross_errors,
};
use tensor_parity_kernels::graph::{Program, sources};
use tensor_parity_kernels::ops::{Op, Reduction};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::rounding::{Contract, Subnormals};
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::raw::element;
use tensor_parity_kernels::{Result, budget};

/// Makes the run inconclusive if some elements pass only because the eager reference overflows to
/// the same result. The operation that overflows is looked for only if `may_trace` is set.
pub(super) fn overflow_gap(
    case: &Case,
    output: usize,
    measured: &MeasuredOutput,
    may_trace: bool,
) -> Result<Option<CoverageGap>> {
    let Some(&first) = measured.tally.as_eager.first.first() else { return Ok(None) };
    let headline = format!(
        "inconclusive: {} of {} match eager but not the f64 reference, the first at {}",
        counted(measured.tally.as_eager.count, "element"),
        case.output_label(output),
        index(first, &case.inputs().outputs()[output].0)
    );
    let mut finding = Finding::new(Verdict::Inconclusive, headline);
    if may_trace && let Some(overflow) = eager_overflow(case, output, measured.criteria)? {
        finding = finding.because(as_cause(&overflow, ""));
        finding.rows.extend(overflow.rows.into_iter().filter(|row| row.label == "next"));
    }
    let (count, text) = (measured.tally.as_eager.count, "overflowed as in eager");
    Ok(Some(CoverageGap::new("as_eager", count, "element", text).with_finding(finding)))
}

/// Turns an overflow or underflow that [`check`] found into the cause of another failure. The
/// cause's text starts with `prefix`.
pub(crate) fn as_cause(finding: &Finding, prefix: &str) -> Cause {
    let cause = finding.rows.iter().find_map(|row| row.cause.clone()).expect("each has a cause");
    Cause { text: format!("{prefix}{}", finding.headline), ..cause }
}

/// Returns the overflow or underflow that makes this output of the eager reference wrong, if there
/// is one.
pub(crate) fn eager_overflow(
    case: &Case,
    output: usize,
    criteria: Criteria,
) -> Result<Option<Finding>> {
    let eager = BackendOutputs::new(case, case.try_eager()?, false);
    let measured = eager.measure(output, criteria.with_budget(Contract::default()))?;
    Ok(check(case, output, &eager.outputs[output], &measured)?.findings.pop())
}

/// Looks for an overflow or underflow behind the eager `result`. The usual budget allows for
/// underflow, which can make it wide enough to pass anything. So gross errors are measured again
/// under a budget that does not allow for it, and traced back to where they start.
pub(crate) fn check(
    case: &Case,
    output: usize,
    result: &HostTensor,
    measured: &MeasuredOutput,
) -> Result<CheckOutcome> {
    let suspects = suspects(case, output, result, measured)?;
    if suspects.is_empty() {
        return Ok(CheckOutcome::default());
    } else if !DiagnosisStage::Nodes.fits(case) {
        let text = "far from the f64 reference, with too little memory to find out why";
        let gap = CoverageGap::new("memory", suspects.len(), "element", text);
        let finding = Finding::new(Verdict::Inconclusive, format!("inconclusive: {}", gap.entry));
        return Ok(gap.in_output(output).with_finding(finding).into());
    }
    Ok(trace(case, output, suspects, measured)?.map(CheckOutcome::from).unwrap_or_default())
}

/// Finds the overflow or underflow that makes the eager output wrong at one of the row-major
/// positions in `suspects`.
fn trace(
    case: &Case,
    output: usize,
    suspects: Vec<usize>,
    measured: &MeasuredOutput,
) -> Result<Option<Finding>> {
    let is_unexplained = measured.unchecked.is_unexplained;
    let values =
        EagerIntermediates::new(case, measured.tally.wrong_class.count > 0 || is_unexplained)?;
    let in_output = suspects.into_iter().map(|flat| (case.program().outputs()[output], flat));
    let first = match measured.is_within() && !is_unexplained {
        true => in_output.clone().find(|&element| values.ratio(element) > 1.0),
        false => values.first_bad_behind_ties(in_output),
    };
    let Some(first) = first else { return Ok(None) };
    let origin @ (id, flat) = values.origin(first);
    let Some((kind, what)) = values.explain(origin) else { return Ok(None) };

    let node = &case.program().nodes()[id];
    let headline = format!("{} {kind}s, which makes the eager output wrong", operation(node));
    let cause =
        Cause::new(kind, &[id], format!("its element {} {what}", index(flat, node.shape())));
    let next = "scale the inputs, or do this step in a wider type with `to_dtype`";
    Ok(Some(Finding::new(Verdict::Overflow, headline).because(cause).with("next", next)))
}

/// The positions at which the eager output is outside its tolerance or far from the f64 reference,
/// and so may come from an overflow or underflow.
fn suspects(
    case: &Case,
    output: usize,
    result: &HostTensor,
    measured: &MeasuredOutput,
) -> Result<Vec<usize>> {
    let (exact, tally) = (case.budgets(measured.criteria.contract())?, &measured.tally);
    let mut suspects = tally.wrong_class.first.clone();
    suspects.extend(tally.worst.iter().filter(|(ratio, _)| *ratio > 1.0).map(|(_, flat)| flat));
    suspects.extend(gross_errors(result, exact.outputs()[output].values()));
    suspects.retain(|&flat| {
        measured.check.judge(flat, element(result, flat)) != ElementVerdict::Skipped
    });
    Ok(suspects)
}

/// A node, and a row-major position in its result.
type NodeElement = (usize, usize);

/// The eager result of every node, each with a rounding budget that does not allow for underflow.
/// An overflow or underflow shows as an element outside that budget.
struct EagerIntermediates<'a> {
    program: &'a Program,
    values: Vec<HostTensor>,
    checks: HashMap<usize, ToleranceCheck>,
    /// True if the output has a wrong Inf or NaN, or may have one that passes only because too many
    /// values were near a discontinuity to try both branches of each.
    has_wrong_class: bool,
}

impl<'a> EagerIntermediates<'a> {
    fn new(case: &'a Case, has_wrong_class: bool) -> Result<Self> {
        let (program, inputs) = (case.program(), case.inputs().tensors());
        let contract = Contract { subnormals: Subnormals::Lossless, ..Contract::default() };
        let criteria = Rule::default().criteria(case.dtype());
        let mut checks = HashMap::new();
        budget::observe(program, inputs, contract, threads(), &mut |id, estimate| {
            let tolerance = Tolerance::budget(estimate, false, None);
            let dtype = program.nodes()[id].dtype();
            checks.insert(id, measured::check_for(tolerance, dtype, criteria));
        })?;
        Ok(Self { program, values: eager::trace(program, inputs)?, checks, has_wrong_class })
    }

    fn value(&self, (id, flat): NodeElement) -> f64 {
        element(&self.values[id], flat)
    }

    /// An element's value in the f64 reference, and the verdict on its eager value.
    fn judge(&self, at @ (id, flat): NodeElement) -> (f64, ElementVerdict) {
        let check = &self.checks[&id];
        (check.reference(flat), check.judge(flat, self.value(at)))
    }

    /// The error of an element's eager value divided by its allowed error, or infinity for an
    /// overflow. Above 1, rounding does not explain the error.
    fn ratio(&self, at: NodeElement) -> f64 {
        let (wanted, verdict) = self.judge(at);
        let left_the_range = wanted.is_finite() && !self.value(at).is_finite();
        match verdict {
            ElementVerdict::Number { ratio, .. } => ratio,
            ElementVerdict::WrongClass => f64::INFINITY,
            ElementVerdict::SameClass if wanted.is_finite() => f64::INFINITY,
            // The per-node budgets do not pick a branch for a value near a discontinuity. An
            // element that depends on one may have an infinite budget here, although the output's
            // own budget is finite.
            ElementVerdict::Unbounded if self.has_wrong_class && left_the_range => f64::INFINITY,
            _ => 0.0,
        }
    }

    fn sources(&self, (id, flat): NodeElement) -> Vec<NodeElement> {
        sources(self.program, &self.values, id, flat)
    }

    /// Searches breadth-first from `elements` towards the inputs, and returns the first element
    /// whose eager value is outside its budget.
    ///
    /// The per-node budgets accept either branch of a tie (a value so near a discontinuity that
    /// rounding may go either way), even a wrong one that an overflow has caused. The search
    /// therefore continues through any element that is far from the f64 reference, even if it
    /// passes.
    fn first_bad_behind_ties(
        &self,
        elements: impl Iterator<Item = NodeElement>,
    ) -> Option<NodeElement> {
        let (mut pending, mut seen) = (VecDeque::from_iter(elements), HashSet::new());
        while let Some(at) = pending.pop_front() {
            if self.ratio(at) > 1.0 {
                return Some(at);
            }
            let has_diverged = |&source: &NodeElement| {
                let (value, wanted) = (self.value(source), self.judge(source).0);
                !value.is_finite()
                    || (value - wanted).abs() >= wanted.abs().min(1.0) && value != wanted
            };
            let diverged = self.sources(at).into_iter().filter(has_diverged);
            pending.extend(diverged.filter(|&source| seen.insert(source)));
        }
        None
    }

    /// Follows an element that is outside its budget back through the graph, to one that was
    /// computed only from elements within theirs. That is where the error starts.
    fn origin(&self, mut at: NodeElement) -> NodeElement {
        loop {
            let rated = self.sources(at).into_iter().map(|source| (self.ratio(source), source));
            match rated.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((ratio, source)) if ratio > 1.0 => at = source,
                _ => return at,
            }
        }
    }

    /// Classifies the error that starts at this element as an overflow or an underflow. Returns
    /// that word, and the text that follows "its element" in the report. `None` if it is neither.
    fn explain(&self, at: NodeElement) -> Option<(&'static str, String)> {
        let (node, value) = (&self.program.nodes()[at.0], self.value(at));
        let (exact, verdict) = self.judge(at);
        let (stored, working, wanted) = (node.dtype(), dtype::working(node.dtype()), short(exact));
        let format = FloatFormat::of(stored);
        let squares: f64 =
            self.sources(at).into_iter().map(|source| self.value(source).powi(2)).sum();
        let sums_squares =
            matches!(node.op(), Op::Norm { .. } | Op::Reduce { kind: Reduction::Var { .. }, .. });
        if format.overflows(exact) {
            Some(("overflow", format!("is {wanted}, beyond {stored}'s {}", short(format.max))))
        } else if verdict == ElementVerdict::Unbounded {
            None
        } else if format.is_subnormal(exact) {
            Some(("underflow", format!("is {wanted}, which {stored} holds as {}", short(value))))
        } else if !value.is_finite() || sums_squares && squares > FloatFormat::of(working).max {
            let text = format!("should be {wanted}, but a sum inside it is beyond {working}");
            Some(("overflow", text))
        } else if sums_squares {
            let text = format!("should be {wanted}, but the squares inside it vanish in {working}");
            Some(("underflow", text))
        } else {
            None
        }
    }
}
