//! Traces an Inf or NaN in an output back to the input or operation that first produced it.

use crate::checks::Trial;
use crate::report::Row;
use crate::report::number::{index, operation, short};
use crate::{Case, HostTensor};
use std::collections::BTreeMap;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::graph::{Node, sources};
use tensor_parity_kernels::ops::{Op, Reduction};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::tensor::float::{FloatClass, FloatFormat};
use tensor_parity_kernels::tensor::raw::element;

/// The report's `chain` row, which lists the operations that led to an Inf or NaN at row-major
/// position `flat` of an output. The Inf or NaN may be in `result` or in a reference.
pub(super) fn explain(
    trial: &Trial<'_>,
    output: usize,
    flat: usize,
    result: &HostTensor,
) -> Result<Row> {
    let (case, variant) = (trial.case, trial.variant);
    let (actual, reference) = (element(result, flat), element(&case.try_eager()?[output], flat));
    let root = (case.program().outputs()[output], flat);
    let trace = |known| eager::trace_from(case.program(), case.inputs().tensors(), known);
    let row = |lines: Vec<String>| Ok(Row::verbatim("chain", &lines.join("\n")));
    if !reference.is_finite() {
        let mut lines = steps(case, &trace(BTreeMap::new())?, root);
        if FloatClass::of(actual) != FloatClass::of(reference) {
            lines.push(format!("{variant} has {} there instead", short(actual)));
        }
        return row(lines);
    }
    let (found, place) = (short(actual), index(flat, result.shape()));
    if actual.is_finite() {
        let text = format!("the f64 reference is not finite at {place}, and {variant} has {found}");
        return row(vec![text]);
    }
    let values = trace(trial.inner_values()?)?;
    if element(&values[root.0], flat).is_finite() {
        let text =
            format!("the {found} arises inside {variant}: eager has {} there", short(reference));
        return row(vec![text]);
    }

    row(steps(case, &values, root))
}

/// One line of text for each operation that produced an Inf or NaN or turned an Inf into NaN, in
/// graph order, on the path to `root`. `root` is a node and a row-major position in its result, and
/// `values` holds the result of every node.
fn steps(case: &Case, values: &[HostTensor], root: (usize, usize)) -> Vec<String> {
    let (mut lines, mut next) = (vec![], Some(root));
    while let Some((id, flat)) = next {
        let sources = sources(case.program(), values, id, flat);
        let operands: Vec<f64> =
            sources.iter().map(|&(id, flat)| element(&values[id], flat)).collect();
        let nan = operands.iter().position(|x| x.is_nan());
        let from = nan.or(operands.iter().position(|x| x.is_infinite()));
        next = from.map(|at| sources[at]);
        let (node, value) = (&case.program().nodes()[id], element(&values[id], flat));
        let link = NonFiniteLink { node, flat, value, operands };
        lines.extend(match (node.op(), from.map(|at| link.operands[at])) {
            (&Op::Input(input), _) => Some(link.in_input(case, input)),
            (_, None) => Some(link.origin()),
            (_, Some(from)) if value.is_nan() && !from.is_nan() => Some(link.turned_into_nan(from)),
            (_, Some(_)) => ((id, flat) == root).then(|| link.passed_on()),
        });
    }
    lines.reverse();
    lines
}

/// One step on the path of an Inf or NaN through the graph: such an element of a node's result,
/// with the operand values that it was computed from.
struct NonFiniteLink<'a> {
    node: &'a Node,
    flat: usize,
    value: f64,
    operands: Vec<f64>,
}

impl NonFiniteLink<'_> {
    /// The operation, the element's coordinates and its value, formatted for a sentence.
    fn words(&self) -> [String; 3] {
        [operation(self.node), index(self.flat, self.node.shape()), short(self.value)]
    }

    /// The operand values as text, or only their largest magnitude if there are more than two.
    fn operands_text(&self) -> String {
        match self.operands[..] {
            [x] => short(x),
            [a, b] => format!("{} and {}", short(a), short(b)),
            _ => format!(
                "values up to {}",
                short(self.operands.iter().map(|x| x.abs()).fold(0.0, f64::max))
            ),
        }
    }

    fn in_input(&self, case: &Case, input: usize) -> String {
        let ([_, place, value], dtype) = (self.words(), self.node.dtype());
        let subject = format!("input `{}` {place}", self.node.name().unwrap_or_default());
        match case.overflowed.iter().find(|x| (x.input, x.flat) == (input, self.flat)) {
            Some(overflowed) => format!(
                "{subject} is {}, and overflows to {value} as {dtype}, whose largest value is {}",
                short(overflowed.from),
                short(FloatFormat::of(dtype).max)
            ),
            None => format!("{subject} is {value}"),
        }
    }

    /// Describes an operation that produced an Inf or NaN from finite operands.
    fn origin(&self) -> String {
        let ([name, place, value], operands) = (self.words(), self.operands_text());
        if self.operands.is_empty() {
            format!("{name} is {value}")
        } else if self.value.is_nan() {
            format!("{name} is invalid at {place}: it gives NaN from {operands}")
        } else if self.operands.len() <= 2 && self.operands.contains(&0.0) {
            format!("{name} has a pole at {place}: it gives {value} from {operands}")
        } else {
            let dtype = self.node.dtype();
            format!("{name} overflows {dtype} at {place}: it gives {value} from {operands}")
        }
    }

    fn turned_into_nan(&self, from: f64) -> String {
        let [name, place, _] = self.words();
        let subtracts = matches!(
            self.node.op(),
            Op::Norm { centered: true, .. }
                | Op::Softmax { .. }
                | Op::Reduce { kind: Reduction::Var { .. }, .. }
        );
        let how = if subtracts {
            ": Inf - Inf".to_owned()
        } else {
            format!(", from {}", self.operands_text())
        };
        format!("{name} turns {} into NaN at {place}{how}", short(from))
    }

    fn passed_on(&self) -> String {
        let [name, place, value] = self.words();
        format!("{name} passes {value} on to the output at {place}")
    }
}
