//! Limits the search for a cause to the part of a large output around its worst element.

use crate::Case;
use crate::checks::measured::MeasuredOutput;
use crate::config::Criteria;
use crate::host::env::threads;
use std::ops::Range;
use tensor_parity_kernels::budget::measure::Tolerance;
use tensor_parity_kernels::graph::{Excerpt, Node};
use tensor_parity_kernels::ops::{Composite, Op};
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::{HostTensor, Result, budget};

/// The graph for a part of the output, or `None` if the search should use all of it. That is so for
/// a quantised graph, whose diagnosis names blocks of whole tensors.
pub(super) fn around_worst_element(
    case: &Case,
    output: usize,
    measured: &MeasuredOutput,
) -> Option<Excerpt> {
    use Composite::{Dequantize, FakeQuant, Quantized};
    let (program, tally) = (case.program(), &measured.tally);
    let is_quantised = |node: &Node| {
        dtype::is_fp8(node.dtype())
            || matches!(node.op(), Op::Composite(Quantized(_) | FakeQuant(_) | Dequantize))
    };
    if program.nodes().iter().any(is_quantised) {
        return None;
    }
    let misplaced = tally.wrong_class.first.iter().chain(&tally.wrong_sign.first);
    let worst = *misplaced.chain(tally.worst.iter().map(|(_, flat)| flat)).next()?;
    Excerpt::around(program, case.inputs().tensors(), program.outputs()[output], worst)
}

/// False if the excerpt's part of `result` is far outside the budget of these `criteria`. That saves
/// computing the budget of the whole output.
pub(super) fn may_pass(excerpt: &Excerpt, result: &HostTensor, criteria: Criteria) -> Result<bool> {
    /// A part has somewhat other limits than the whole, so its errors may exceed them by this factor.
    const MARGIN: f64 = 2.0;
    let (Excerpt { program, inputs, .. }, contract) = (excerpt, criteria.contract());
    let exact = budget::run(program, inputs, contract, threads())?;
    let tolerance = Tolerance::budget(exact.outputs()[0].clone(), contract.once, None);
    let measured =
        MeasuredOutput::new(tolerance, result.dtype(), &excerpt.part_of(result), criteria);
    Ok(exact.has_choices() || MARGIN * measured.headroom() >= 1.0)
}

/// The words that say on which elements of an output of this `shape` a cause was found.
pub(super) fn extent(excerpt: &Excerpt, shape: &[usize]) -> String {
    let along = |(range, &size): (&Range<usize>, &usize)| match range.len() {
        len if len == size => "..".to_owned(),
        1 => range.start.to_string(),
        _ => format!("{range:?}"),
    };
    let axes = Vec::from_iter(excerpt.ranges.iter().zip(shape).map(along));
    format!(" (compared at [{}], around the worst element)", axes.join(", "))
}
