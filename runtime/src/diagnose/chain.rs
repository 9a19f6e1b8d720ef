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

/// The `chain` row for element `flat` of an output, which is Inf or NaN in `result` or in a
/// reference.
pub(super) fn explain(
    trial: &Trial<'_>,
    output: usize,
    flat: usize,
    result: &HostTensor,
) -> Result<Row> {
    let (case, variant) = (trial.case, trial.variant);
    let (own, reference) = (element(result, flat), element(&case.try_eager()?[output], flat));
    let root = (case.program().outputs()[output], flat);
    let trace = |given| eager::trace_from(case.program(), case.inputs().tensors(), given);
    let story = |lines: Vec<String>| Ok(Row::verbatim("chain", &lines.join("\n")));
    if !reference.is_finite() {
        let mut lines = steps(case, &trace(BTreeMap::new())?, root);
        if FloatClass::of(own) != FloatClass::of(reference) {
            lines.push(format!("{variant} has {} there instead", short(own)));
        }
        return story(lines);
    }
    let (own_words, place) = (short(own), index(flat, result.shape()));
    if own.is_finite() {
        return story(vec![format!(
            "the f64 reference is not finite at {place}, and {variant} has {own_words}"
        )]);
    }
    let values = trace(trial.inner_values()?)?;
    if element(&values[root.0], flat).is_finite() {
        let reference = short(reference);
        return story(vec![format!(
            "the {own_words} arises inside {variant}: eager has {reference} there"
        )]);
    }

    story(steps(case, &values, root))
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
        let from = operands
            .iter()
            .position(|x| x.is_nan())
            .or(operands.iter().position(|x| x.is_infinite()));
        next = from.map(|at| sources[at]);
        let step = NonFiniteLink {
            node: &case.program().nodes()[id],
            flat,
            value: element(&values[id], flat),
            operands,
        };
        lines.extend(match (step.node.op(), from.map(|at| step.operands[at])) {
            (&Op::Input(input), _) => Some(step.in_input(case, input)),
            (_, None) => Some(step.origin()),
            (_, Some(from)) if step.value.is_nan() && !from.is_nan() => {
                Some(step.turned_into_nan(from))
            }
            (_, Some(_)) => ((id, flat) == root).then(|| step.passed_on()),
        });
    }
    lines.reverse();
    lines
}

/// One link of the chain: an Inf or NaN element of a node's result, with the operand values that it
/// was computed from.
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
    fn given(&self) -> String {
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
        let ([name, place, value], given) = (self.words(), self.given());
        if self.operands.is_empty() {
            format!("{name} is {value}")
        } else if self.value.is_nan() {
            format!("{name} is invalid at {place}: it gives NaN from {given}")
        } else if self.operands.len() <= 2 && self.operands.contains(&0.0) {
            format!("{name} has a pole at {place}: it gives {value} from {given}")
        } else {
            format!(
                "{name} overflows {} at {place}: it gives {value} from {given}",
                self.node.dtype()
            )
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
        let how =
            if subtracts { ": Inf - Inf".to_owned() } else { format!(", from {}", self.given()) };
        format!("{name} turns {} into NaN at {place}{how}", short(from))
    }

    fn passed_on(&self) -> String {
        let [name, place, value] = self.words();
        format!("{name} passes {value} on to the output at {place}")
    }
}
