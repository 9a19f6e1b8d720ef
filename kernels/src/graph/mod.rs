//! The graph that every variant runs. Only a [`ProgramBuilder`] makes one, and that checks each node.

mod backward;
mod batch;
mod builder;
pub(crate) mod expr;
pub(crate) mod labels;
mod sources;
pub mod trace;

pub use batch::{batch_axes, single_sample};
pub use builder::ProgramBuilder;
pub use expr::Expr;
pub use sources::sources;

use crate::ops::{Op, Sums, TensorType};
use crate::tensor::shape;
use crate::{DType, Error, Result};
use std::panic::Location;

/// One operation of a [`Program`], and the tensor that it gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    op: Op,
    operands: Vec<usize>,
    result: TensorType,
    name: Option<String>,
    location: &'static Location<'static>,
}

impl Node {
    /// What the node computes.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The positions of its operands in [`Program::nodes`]. They all come before it.
    pub fn operands(&self) -> &[usize] {
        &self.operands
    }

    /// The shape of its result.
    pub fn shape(&self) -> &[usize] {
        &self.result.shape
    }

    /// The dtype of its result.
    pub fn dtype(&self) -> DType {
        self.result.dtype
    }

    /// An input's name, or the one given with `named`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The line of the graph function that made it.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    pub(crate) fn result(&self) -> &TensorType {
        &self.result
    }

    /// The same operation on a part of its operands.
    pub(crate) fn with_shape(&self, shape: Vec<usize>) -> Self {
        Self { result: self.result.with_shape(shape), ..self.clone() }
    }

    /// An error of this node's operation, with its name and its line in front.
    pub(crate) fn failed(&self, error: Error) -> Error {
        let (file, line) = (self.location.file(), self.location.line());
        Error::new(format_args!("{} ({file}:{line}): {error}", self.op.name()))
    }
}

/// A traced graph function: a list of operations, each after its operands.
///
/// It holds every input, and of the other nodes only those that an output needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    nodes: Vec<Node>,
    outputs: Vec<usize>,
}

impl Program {
    /// The operations, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The positions of the outputs in [`nodes`](Self::nodes).
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// For each node, whether a backend has to compute it. `is_own` says which [`Op::Composite`] nodes it has an
    /// operation for, so that it needs their operands and not what spells them out.
    pub fn needed(&self, is_own: impl Fn(&Node) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|&id| needed[id] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            needed[id] |= matches!(node.op, Op::Input(_));
            let operands = match node.op {
                _ if !needed[id] => &[],
                Op::Composite(_) if is_own(node) => &node.operands[1..],
                Op::Composite(_) => &node.operands[..1],
                _ => &node.operands[..],
            };
            operands.iter().for_each(|&operand| needed[operand] = true);
        }
        needed
    }

    /// Computes a value for each node in turn, from its position and its operands' values, and returns
    /// those of the outputs. A value is dropped once nothing needs it.
    pub fn evaluate<V: Clone>(
        &self,
        mut compute: impl FnMut(usize, &[&V]) -> Result<V>,
    ) -> Result<Vec<V>> {
        let last_use = last_uses(self);
        let mut values: Vec<Option<V>> = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let live =
                |&operand: &usize| values[operand].as_ref().expect("kept until its last use");
            let value = compute(id, &node.operands.iter().map(live).collect::<Vec<_>>())?;
            values.push(Some(value));
            for &done in node.operands.iter().chain([&id]).filter(|&&of| last_use[of] == id) {
                values[done] = None;
            }
        }
        Ok(self.outputs.iter().map(|&id| values[id].clone().expect("outputs are kept")).collect())
    }
}

/// For each node, the last one that needs it. An output is needed beyond the end.
fn last_uses(program: &Program) -> Vec<usize> {
    let mut last_use: Vec<usize> = (0..program.nodes.len()).collect();
    for (id, node) in program.nodes.iter().enumerate() {
        node.operands.iter().for_each(|&operand| last_use[operand] = id);
    }
    program.outputs.iter().for_each(|&output| last_use[output] = usize::MAX);
    last_use
}

/// The most elements that are alive at once when the nodes run in order. Inputs always are.
pub fn live_elements(program: &Program) -> usize {
    let last_use = last_uses(program);
    let mut freed_after = vec![0; program.nodes.len()];
    let (mut live, mut peak) = (0usize, 0);
    for (id, node) in program.nodes.iter().enumerate() {
        let count = shape::count(node.shape());
        if !matches!(node.op, Op::Input(_)) && last_use[id] != usize::MAX {
            freed_after[last_use[id]] += count;
        }
        live += count;
        peak = peak.max(live);
        live -= freed_after[id];
    }
    peak
}

/// What each element of a node's result adds up, if the node sums at all.
pub fn sums(program: &Program, node: &Node) -> Option<Sums> {
    let shapes = Vec::from_iter(node.operands.iter().map(|&id| program.nodes[id].shape()));
    node.op.operation().sums(&shapes)
}

/// The number of products in each element of a node's result.
pub fn products(program: &Program, node: &Node) -> usize {
    if let Some(Sums::OfProducts(count)) = sums(program, node) { count } else { 0 }
}
