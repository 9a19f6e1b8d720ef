//! Checks whether rounding may destroy an output's significant digits, and finds the operation that
//! does so.

use super::Finding;
use super::footprint::DiagnosisStage;
use super::measured::MeasuredOutput;
use super::verdict::CoverageGap;
use crate::host::env::threads;
use crate::report::number::{counted, index, operation, short};
use crate::report::{Cause, Row};
use crate::{Case, HostTensor, Verdict};
use tensor_parity_kernels::budget::measure::{Magnitudes, Tolerance};
use tensor_parity_kernels::graph::{Node, sources};
use tensor_parity_kernels::ops::{self, OpClass, Singularity, is_arithmetic};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::{Result, budget};

/// A result that is off by this fraction of its magnitude has lost its significant digits, even if
/// it is within its rounding budget.
const FAR_OFF: f64 = 1.0 / 16.0;
/// When a loss of digits is traced back through the graph, the trace moves on to an operand if that
/// already has this fraction of the output's relative uncertainty.
const INHERITED: f64 = 0.25;

/// Lists as unchecked the elements that pass only because their rounding budget is about as large
/// as their value. The operation that loses the digits is looked for only if `may_trace` is set.
///
/// Scattered elements do not affect the verdict. A cluster of them makes the run `inconclusive`,
/// but if it comes from a discontinuity or a pole, it has to cover over half of the output.
pub(super) fn gap(
    case: &Case,
    output: usize,
    result: &HostTensor,
    measured: &MeasuredOutput,
    may_trace: bool,
) -> Result<Option<CoverageGap>> {
    let Tolerance::Budget(budget) = &measured.check.tolerance else { return Ok(None) };
    let contract = measured.criteria.contract();
    let share = far_off(case, contract);
    if !result.dtype().is_float() || measured.tally.sizes.lose_no_digits(result.len(), share) {
        return Ok(None);
    }
    let min_normal = FloatFormat::of(result.dtype()).min_normal;
    let least = if measured.criteria.flush_subnormals { min_normal } else { 0.0 };
    let lost = Magnitudes::new(&budget.estimate, threads()).lost(result, share, least, threads());
    let text = "whose digits rounding may destroy";
    let gap = CoverageGap::new("lost_digits", lost.count, "element", text);
    let Some(&first) = lost.first.first() else { return Ok((lost.count > 0).then_some(gap)) };
    let may_trace = may_trace && DiagnosisStage::Nodes.fits(case);
    let cause = may_trace.then(|| cause(case, contract, (output, first))).transpose()?;
    let is_at_singularity =
        |cause: &Cause| has_singularity(&case.program().nodes()[cause.nodes[0]]);
    if cause.as_ref().is_some_and(is_at_singularity) && 2 * lost.count <= result.len() {
        return Ok(Some(gap));
    }
    let headline = format!(
        "inconclusive: rounding may destroy the digits of {} of {}, such as {}",
        counted(lost.count, "element"),
        case.output_label(output),
        index(first, result.shape())
    );
    let next = "do that step in a wider type with `to_dtype`, or choose inputs that it can resolve";
    let mut finding = Finding::new(Verdict::Inconclusive, headline);
    finding.rows.extend(cause.map(Row::cause));
    Ok(Some(gap.with_finding(finding.with("next", next))))
}

/// The relative error beyond which a result has lost its digits. Correct low-precision results are
/// further off than `FAR_OFF`, so they only have to keep a quarter of the format's digits.
fn far_off(case: &Case, contract: Contract) -> f64 {
    case.coarsest_unit(contract).sqrt().sqrt().max(FAR_OFF)
}

/// Finds the operation that makes the rounding budget of an output element so wide, by following
/// the operand with the largest relative uncertainty back through the graph.
pub(crate) fn cause(
    case: &Case,
    contract: Contract,
    (output, flat): (usize, usize),
) -> Result<Cause> {
    let root = (case.program().outputs()[output], flat);
    let (program, inputs) = (case.program(), case.inputs().tensors());
    let values = eager::trace(program, inputs)?;
    let mut estimates = vec![None; program.nodes().len()];
    budget::observe(program, inputs, contract, threads(), &mut |id, estimate| {
        estimates[id] = Some(estimate);
    })?;
    let magnitudes: Vec<_> = estimates
        .iter()
        .map(|estimate| estimate.as_deref().map(|x| Magnitudes::new(x, threads())))
        .collect();
    let uncertainty =
        |(id, flat): (usize, usize)| magnitudes[id].as_ref().map_or(0.0, |x| x.uncertainty(flat));
    let deviation =
        |(id, flat): (usize, usize)| estimates[id].as_ref().map_or(0.0, |x| x.deviation(flat));
    let worst_source = |(id, flat): (usize, usize)| {
        let all = sources(program, &values, id, flat).into_iter();
        all.max_by(|&a, &b| uncertainty(a).total_cmp(&uncertainty(b)))
            .filter(|&x| uncertainty(x) > 0.0)
    };

    let (mut at, least) = (root, INHERITED * uncertainty(root).min(1.0));
    while let Some(source) = worst_source(at).filter(|&source| uncertainty(source) >= least) {
        at = source;
    }
    let node = &program.nodes()[at.0];
    let is_computed = |&(id, _): &(usize, usize)| is_arithmetic(program.nodes()[id].op());
    let operand = std::iter::successors(worst_source(at), |&at| worst_source(at)).find(is_computed);
    let (name, error) = (operation(node), short(deviation(at)));
    let loss = format!("{name} loses the digits: it may be off by about {error}");
    let text = match operand {
        None => loss,
        Some(operand) => format!(
            "{loss}, since {} gives it {} only to about ±{}",
            operation(&program.nodes()[operand.0]),
            short(estimates[operand.0].as_ref().map_or(0.0, |x| x.values()[operand.1])),
            short(deviation(operand))
        ),
    };
    Ok(Cause::new("lost_digits", &[at.0], text))
}

/// True if a node has a discontinuity or a pole, which a few elements of any input may come near. A
/// conversion to a float type does not count, since it only rounds.
fn has_singularity(node: &Node) -> bool {
    let is_conversion = ops::class(node.op()) == OpClass::Conversion;
    !node.dtype().is_float() || !is_conversion && ops::singularity(node.op()) != Singularity::Smooth
}
