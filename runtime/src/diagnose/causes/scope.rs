//! Limits the search for a cause to the part of a large output around its worst element.

use crate::Case;
use crate::checks::measured::MeasuredOutput;
use crate::config::Criteria;
use crate::host::env::threads;
use std::ops::Range;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::Tolerance;
use tensor_parity_kernels::graph::{Excerpt, Node, Program};
use tensor_parity_kernels::ops::{Composite, Op};
use tensor_parity_kernels::rounding::Estimate;
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::{HostTensor, Result, budget};

/// The elements of an output that the search compares, with the graph that computes them.
pub(super) enum Scope<'a> {
    Whole { case: &'a Case, output: usize },
    Part(Excerpt),
}

impl<'a> Scope<'a> {
    pub fn new(case: &'a Case, output: usize, measured: &MeasuredOutput) -> Self {
        around_worst_element(case, output, measured)
            .map_or(Self::Whole { case, output }, Self::Part)
    }

    /// The graph, its inputs, and the node that computes the elements.
    pub fn graph(&self) -> (&Program, &[HostTensor], usize) {
        match self {
            Self::Whole { case, output } => {
                (case.program(), case.inputs().tensors(), case.program().outputs()[*output])
            }
            Self::Part(part) => (&part.program, &part.inputs, part.program.outputs()[0]),
        }
    }

    /// The node of the test's own graph that node `id` of [`Self::graph`] stands for.
    pub fn original(&self, id: usize) -> usize {
        if let Self::Part(part) = self { part.originals[id] } else { id }
    }

    pub fn of_tensor(&self, whole: &HostTensor) -> HostTensor {
        if let Self::Part(part) = self { part.part_of(whole) } else { whole.clone() }
    }

    pub fn of_estimate(&self, whole: &Arc<Estimate>) -> Arc<Estimate> {
        if let Self::Part(part) = self { whole.part(&part.ranges).into() } else { whole.clone() }
    }

    /// False if a part of `result` is far outside the budget of these `criteria`. That saves
    /// computing the budget of the whole output.
    pub fn may_pass(&self, result: &HostTensor, criteria: Criteria) -> Result<bool> {
        /// A part has somewhat other limits than the whole, so its errors may exceed them by this
        /// factor.
        const MARGIN: f64 = 2.0;
        let Self::Part(part) = self else { return Ok(true) };
        let contract = criteria.contract();
        let exact = budget::run(&part.program, &part.inputs, contract, threads())?;
        let tolerance = Tolerance::budget(exact.outputs()[0].clone(), contract.once, None);
        let measured =
            MeasuredOutput::new(tolerance, result.dtype(), &part.part_of(result), criteria);
        Ok(exact.has_choices() || MARGIN * measured.headroom() >= 1.0)
    }

    /// The words that say on which elements of an output of this `shape` a cause was found, unless
    /// that is all of them.
    pub fn extent(&self, shape: &[usize]) -> Option<String> {
        let Self::Part(part) = self else { return None };
        let along = |(range, &size): (&Range<usize>, &usize)| match range.len() {
            len if len == size => "..".to_owned(),
            1 => range.start.to_string(),
            _ => format!("{range:?}"),
        };
        let axes = Vec::from_iter(part.ranges.iter().zip(shape).map(along));
        Some(format!(" (compared at [{}], around the worst element)", axes.join(", ")))
    }
}

/// The graph for a part of the output, or `None` if the search should use all of it. That is so for
/// a quantised graph, whose diagnosis names blocks of whole tensors.
fn around_worst_element(case: &Case, output: usize, measured: &MeasuredOutput) -> Option<Excerpt> {
    use Composite::{Dequantize, FakeQuant, Quantized};
    let program = case.program();
    let is_quantised = |node: &Node| {
        dtype::is_fp8(node.dtype())
            || matches!(node.op(), Op::Composite(Quantized(_) | FakeQuant(_) | Dequantize))
    };
    if program.nodes().iter().any(is_quantised) {
        return None;
    }
    let worst = measured.tally.worst_positions().next()?;
    Excerpt::around(program, case.inputs().tensors(), program.outputs()[output], worst)
}
