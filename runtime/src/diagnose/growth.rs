//! How a backend's inner values drift from the references along the graph.

use crate::checks::Trial;
use crate::checks::measured::MeasuredOutput;
use crate::host::env::threads;
use crate::report::number::{label, line, operation, short};
use crate::report::{Cause, Row};
use std::cmp::Reverse;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::{
    EagerResult, TensorDistance, Tolerance, differences, distance,
};
use tensor_parity_kernels::graph::Node;
use tensor_parity_kernels::ops::{self, OpClass};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::shape;
use tensor_parity_kernels::{DType, HostTensor, Result, budget};

/// Holding every value of a larger graph at once would take too long, or too much memory.
const MAX_NODES: usize = 2000;
const MAX_ELEMENTS: usize = 1 << 27;
/// The most rows of the table.
const SHOWN: usize = 14;
/// A difference that grows by this factor in one operation is worth a row.
const JUMP: f64 = 2.0;

/// How far one operation's result is off.
struct NodeError {
    node: usize,
    /// The dtype that the backend holds it in.
    held_in: DType,
    from_eager: TensorDistance,
    from_exact: TensorDistance,
    eager_from_exact: TensorDistance,
    /// Whether it differs from eager's even when rounded to the dtype.
    differs: bool,
    is_wrong: bool,
}

/// Why a step gets one of the few rows of a long graph, the weightiest first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowPriority {
    is_first_or_last: bool,
    is_named: bool,
    is_layer: bool,
    is_jump: bool,
}

pub(super) struct ErrorGrowth<'a> {
    variant: &'a str,
    nodes: &'a [Node],
    steps: Vec<NodeError>,
    /// The first step beyond its budget, if that is what the failure is about.
    first_wrong: Option<usize>,
    /// Whether the backend is one of ours, which shows all that it computes.
    is_whole: bool,
}

impl<'a> ErrorGrowth<'a> {
    /// `None` if the backend shows no inner values, or the graph is too large.
    pub fn of(trial: &Trial<'a>, is_rounding: bool) -> Result<Option<Self>> {
        let nodes = trial.case.program().nodes();
        let elements: usize = nodes.iter().map(|node| shape::count(node.shape())).sum();
        if nodes.len() > MAX_NODES || elements > MAX_ELEMENTS {
            return Ok(None);
        }
        let steps = steps(trial)?;
        let first_wrong = steps.iter().position(|step| step.is_wrong && !is_rounding);
        let is_whole = trial.backend.built_in().is_some();
        Ok((!steps.is_empty()).then_some(Self {
            variant: trial.variant,
            nodes,
            steps,
            first_wrong,
            is_whole,
        }))
    }

    /// The step at which it diverges.
    fn first(&self) -> Option<usize> {
        let diverges = |step: &NodeError| step.differs || step.from_eager.max > 0.0;
        self.first_wrong.or(self.steps.iter().position(diverges))
    }

    pub fn cause(&self) -> Option<Cause> {
        let step = &self.steps[self.first()?];
        let (name, dtype) = (operation(&self.nodes[step.node]), self.nodes[step.node].dtype());
        let text = if !self.is_whole {
            // An engine's rounding differs from eager's nearly everywhere, so only an excess is a cause.
            self.first_wrong?;
            format!(
                "of the operations that {} shows, {name} is the first beyond its budget",
                self.variant
            )
        } else if self.first_wrong.is_some() {
            format!("{name} is the first operation beyond its budget")
        } else if step.differs {
            format!("{name} is the first operation that differs from eager")
        } else {
            format!(
                "{} keeps {name} in {}, where eager rounds to {dtype}",
                self.variant, step.held_in
            )
        };
        Some(Cause::new("divergence", &[step.node], text))
    }

    pub fn rows(&self) -> [Row; 2] {
        let cells = |at: usize| {
            let step = &self.steps[at];
            let (node, distances) = (
                &self.nodes[step.node],
                [&step.from_eager, &step.from_exact, &step.eager_from_exact],
            );
            [label(node), line(node)].into_iter().chain(distances.map(largest)).collect()
        };
        let headings = ["operation", "line", "from eager", "from exact", "eager from exact"];
        [
            Row::text(
                "growth",
                format!("the largest difference of {} along the graph", self.variant),
            ),
            Row::table("", &headings, self.shown().into_iter().map(cells)),
        ]
    }

    fn shown(&self) -> Vec<usize> {
        let (mut shown, first) = (Vec::from_iter(0..self.steps.len()), self.first());
        if shown.len() > SHOWN {
            shown.retain(|&at| self.interest(at, first) > RowPriority::default());
            shown.sort_by_key(|&at| Reverse(self.interest(at, first)));
            shown.truncate(SHOWN);
            shown.sort_unstable();
        }
        shown
    }

    fn interest(&self, at: usize, first: Option<usize>) -> RowPriority {
        let (step, before) = (&self.steps[at], self.steps[..at].last());
        let node = &self.nodes[step.node];
        RowPriority {
            is_first_or_last: Some(at) == first || at + 1 == self.steps.len(),
            is_named: node.name().is_some(),
            is_layer: ops::class(node.op()) == OpClass::Combination,
            is_jump: step.from_eager.max
                > JUMP * before.map_or(0.0, |before| before.from_eager.max),
        }
    }
}

/// The largest difference, unless some element is Inf or NaN on one side only.
fn largest(distance: &TensorDistance) -> String {
    let stays =
        |(class, counts): (usize, &[usize; 4])| counts.iter().sum::<usize>() == counts[class];
    if distance.classes.iter().enumerate().all(stays) {
        short(distance.max)
    } else {
        "Inf/NaN".to_owned()
    }
}

fn steps(trial: &Trial<'_>) -> Result<Vec<NodeError>> {
    let (inner, mut steps) = (trial.inner_values()?, vec![]);
    if inner.is_empty() {
        return Ok(steps);
    }
    let (program, inputs) = (trial.case.program(), trial.case.inputs().tensors());
    let eager = eager::trace(program, inputs)?;
    let criteria = trial.criteria(0).under(Contract::default());
    budget::observe(program, inputs, criteria.contract(), threads(), &mut |node, estimate| {
        let Some(held) = inner.get(&node) else { return };
        let (eager, exact) = (&eager[node], estimate.values());
        let (own, other, format) =
            (held.to_f64_vec(), eager.to_f64_vec(), FloatFormat::of(eager.dtype()));
        let standard = Tolerance::budget(
            Arc::clone(&estimate),
            false,
            Some(EagerResult::Known(eager.clone())),
        );
        steps.push(NodeError {
            node,
            held_in: held.dtype(),
            from_eager: distance(&own, &other, format),
            from_exact: distance(&own, exact, format),
            eager_from_exact: distance(&other, exact, format),
            differs: differences(&HostTensor::from_f64(own, held.shape(), eager.dtype()), eager)
                .count
                > 0,
            // A value that is not stored cannot overflow its dtype.
            is_wrong: !MeasuredOutput::against(standard, held.dtype(), held, criteria).is_within(),
        });
    })?;
    Ok(steps)
}
