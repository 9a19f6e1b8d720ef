//! The `growth` table, which shows how a backend's intermediate values drift from the references
//! along the graph, and so finds the first operation that goes wrong.

use crate::checks::Trial;
use crate::checks::measured::MeasuredOutput;
use crate::host::env::threads;
use crate::report::number::{label, operation, short};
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
use tensor_parity_kernels::{DType, Result, budget};

/// Errors are not compared operation by operation in a graph with more nodes or elements than this,
/// because keeping all its values would take too much time or memory.
const MAX_NODES: usize = 2000;
const MAX_ELEMENTS: usize = 1 << 27;
/// The report's table of errors by operation has at most this many rows.
const MAX_ROWS: usize = 14;
/// When the table of errors by operation has to be shortened, an operation is worth keeping if it
/// multiplies the difference from the eager result by more than this.
const NOTABLE_GROWTH: f64 = 2.0;

/// How far the backend's result of one operation is from the references.
struct NodeError {
    node: usize,
    /// The dtype in which the backend holds the result.
    held_in: DType,
    from_eager: TensorDistance,
    from_exact: TensorDistance,
    eager_from_exact: TensorDistance,
    /// True if the result differs from the eager result even after rounding to the node's dtype.
    differs: bool,
    /// True if the result is outside its rounding budget.
    is_wrong: bool,
}

/// The reasons to show an operation when the report's table of errors cannot list them all. The
/// derived ordering compares the fields from top to bottom, so the most important reason comes
/// first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowPriority {
    /// The operation is the first at which the backend departs from the references, or the last
    /// that the backend exposes.
    is_first_or_last: bool,
    is_named: bool,
    /// The operation combines many elements, as a matrix product or a norm does.
    is_layer: bool,
    has_grown: bool,
}

/// The errors at each operation whose result the backend exposes, in graph order.
pub(super) struct ErrorGrowth<'a> {
    variant: &'a str,
    nodes: &'a [Node],
    steps: Vec<NodeError>,
    /// The index in `steps` of the first operation outside its rounding budget. `None` if there is
    /// none, or if the output itself is within its budget and only breaks an explicit tolerance.
    first_wrong: Option<usize>,
    /// True for a built-in variant, which exposes every value that it computes.
    is_built_in: bool,
}

impl<'a> ErrorGrowth<'a> {
    /// Compares the backend's intermediate values with the references. Returns `None` if the
    /// backend exposes none, or if the graph is too large. `is_rounding` is true if the output
    /// breaks an explicit tolerance but is within the rounding budget.
    pub fn measure(trial: &Trial<'a>, is_rounding: bool) -> Result<Option<Self>> {
        let nodes = trial.case.program().nodes();
        let elements: usize = nodes.iter().map(|node| shape::count(node.shape())).sum();
        if nodes.len() > MAX_NODES || elements > MAX_ELEMENTS {
            return Ok(None);
        }
        let steps = steps(trial)?;
        let first_wrong = steps.iter().position(|step| step.is_wrong && !is_rounding);
        let is_built_in = trial.backend.built_in().is_some();
        let growth = Self { variant: trial.variant, nodes, steps, first_wrong, is_built_in };
        Ok((!growth.steps.is_empty()).then_some(growth))
    }

    /// The index in `steps` of the first operation outside its budget, or else of the first one
    /// that differs from the eager result.
    fn first_divergent(&self) -> Option<usize> {
        let diverges = |step: &NodeError| step.differs || step.from_eager.max > 0.0;
        self.first_wrong.or(self.steps.iter().position(diverges))
    }

    pub fn cause(&self) -> Option<Cause> {
        let (step, variant) = (&self.steps[self.first_divergent()?], self.variant);
        let (name, dtype) = (operation(&self.nodes[step.node]), self.nodes[step.node].dtype());
        let text = if !self.is_built_in {
            // An external engine rounds differently from eager nearly everywhere, so only an
            // operation outside its budget counts as a cause.
            self.first_wrong?;
            format!(
                "of the operations that {variant} exposes, {name} is the first beyond its budget"
            )
        } else if self.first_wrong.is_some() {
            format!("{name} is the first operation beyond its budget")
        } else if step.differs {
            format!("{name} is the first operation that differs from eager")
        } else {
            format!("{variant} keeps {name} in {}, where eager rounds to {dtype}", step.held_in)
        };
        Some(Cause::new("divergence", &[step.node], text))
    }

    pub fn rows(&self) -> [Row; 2] {
        let cells = |at: usize| {
            let step = &self.steps[at];
            let node = &self.nodes[step.node];
            let distances = [&step.from_eager, &step.from_exact, &step.eager_from_exact];
            [label(node), node.source_line()].into_iter().chain(distances.map(largest)).collect()
        };
        let headings = ["operation", "line", "from eager", "from exact", "eager from exact"];
        let variant = self.variant;
        let title =
            format!("the largest difference between {variant} and the references, by operation");
        let table = Row::table("", &headings, self.table_steps().into_iter().map(cells));
        [Row::text("growth", title), table]
    }

    /// The indices in `steps` of the operations that the report's table of errors lists, in graph
    /// order.
    fn table_steps(&self) -> Vec<usize> {
        let (mut listed, first) = (Vec::from_iter(0..self.steps.len()), self.first_divergent());
        if listed.len() > MAX_ROWS {
            listed.retain(|&at| self.priority(at, first) > RowPriority::default());
            listed.sort_by_key(|&at| Reverse(self.priority(at, first)));
            listed.truncate(MAX_ROWS);
            listed.sort_unstable();
        }
        listed
    }

    fn priority(&self, at: usize, first: Option<usize>) -> RowPriority {
        let step = &self.steps[at];
        let before = self.steps[..at].last().map_or(0.0, |before| before.from_eager.max);
        let node = &self.nodes[step.node];
        RowPriority {
            is_first_or_last: Some(at) == first || at + 1 == self.steps.len(),
            is_named: node.name().is_some(),
            is_layer: ops::class(node.op()) == OpClass::Combination,
            has_grown: step.from_eager.max > NOTABLE_GROWTH * before,
        }
    }
}

/// Formats the largest difference, or "Inf/NaN" if the two tensors disagree on any Inf or NaN.
fn largest(distance: &TensorDistance) -> String {
    let stays =
        |(class, counts): (usize, &[usize; 4])| counts.iter().sum::<usize>() == counts[class];
    let classes_agree = distance.classes.iter().enumerate().all(stays);
    if classes_agree { short(distance.max) } else { "Inf/NaN".to_owned() }
}

/// Measures each intermediate value that the backend exposes, in graph order.
fn steps(trial: &Trial<'_>) -> Result<Vec<NodeError>> {
    let (inner, mut steps) = (trial.inner_values()?, vec![]);
    if inner.is_empty() {
        return Ok(steps);
    }
    let (program, inputs) = (trial.case.program(), trial.case.inputs().tensors());
    let eager = eager::trace(program, inputs)?;
    let criteria = trial.criteria(0).with_budget(Contract::default());
    budget::observe(program, inputs, criteria.contract(), threads(), &mut |node, estimate| {
        let Some(held) = inner.get(&node) else { return };
        let (eager, exact) = (&eager[node], &estimate.to_tensor());
        let distance = |a, b| distance(a, b, FloatFormat::of(eager.dtype()), threads());
        let known = EagerResult::Known(eager.clone());
        let tolerance = Tolerance::budget(Arc::clone(&estimate), false, Some(known));
        steps.push(NodeError {
            node,
            held_in: held.dtype(),
            from_eager: distance(held, eager),
            from_exact: distance(held, exact),
            eager_from_exact: distance(eager, exact),
            differs: differences(&held.to_dtype(eager.dtype()), eager).count > 0,
            // Judge in the dtype that the backend holds the value in. A value that is never stored
            // in the node's dtype cannot overflow that dtype.
            is_wrong: !MeasuredOutput::new(tolerance, held.dtype(), held, criteria).is_within(),
        });
    })?;
    Ok(steps)
}
