//! The graph of operations that the references and every backend run.
//!
//! A test's graph function calls methods of [`Expr`], which [`trace`] records as nodes. A
//! [`ProgramBuilder`] checks each node against its operation's shape rule, and is the only way to
//! make a [`Program`]. So every program is valid.

mod backward;
mod batch;
mod builder;
mod excerpt;
pub(crate) mod expr;
pub(crate) mod labels;
mod sources;
pub(crate) mod split;
pub mod trace;

pub use batch::{batch_axes, single_item};
pub use builder::ProgramBuilder;
pub use excerpt::Excerpt;
pub use expr::Expr;
pub use sources::sources;

use crate::ops::{Op, Sums, TensorType};
use crate::tensor::shape;
use crate::{DType, Error, Result};
use std::panic::Location;
use std::sync::Arc;

/// One operation of a [`Program`], with the shape and the dtype of its result.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    op: Op,
    operands: Vec<usize>,
    result: TensorType,
    name: Option<String>,
    location: &'static Location<'static>,
    /// The `file:line` in another language that the node was imported from.
    imported_from: Option<Arc<str>>,
}

impl Node {
    /// What the node computes.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The indices of the node's operands in [`Program::nodes`]. They all come before the node.
    pub fn operands(&self) -> &[usize] {
        &self.operands
    }

    /// The shape of the node's result.
    pub fn shape(&self) -> &[usize] {
        &self.result.shape
    }

    /// The dtype of the node's result.
    pub fn dtype(&self) -> DType {
        self.result.dtype
    }

    /// The name of an input, or the name given with [`Expr::named`].
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The line of the graph function that added the node.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// The `file:line` to show to the user. For an imported operation, such as one that was traced
    /// from Python, it is in the imported code. Otherwise it is the [`location`](Self::location).
    pub fn source_line(&self) -> String {
        match &self.imported_from {
            Some(line) => line.to_string(),
            None => format!("{}:{}", self.location.file(), self.location.line()),
        }
    }

    pub(crate) fn result(&self) -> &TensorType {
        &self.result
    }

    /// Prefixes an error with the name of the node's operation and its source line.
    pub(crate) fn failed(&self, error: Error) -> Error {
        Error::new(format_args!("{} ({}): {error}", self.op.name(), self.source_line()))
    }
}

/// A traced graph function: a list of operations, each after its operands.
///
/// It contains every input, but only those other nodes that an output depends on.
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

    /// The indices of the outputs in [`nodes`](Self::nodes).
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// For each node, whether a backend has to compute it.
    ///
    /// An [`Op::Composite`] node, such as attention, is also in the graph as several simpler nodes.
    /// If `is_native` says that the backend has an operation of its own for it, the backend needs
    /// that operation's operands and not the simpler nodes.
    pub fn needed(&self, is_native: impl Fn(&Node) -> bool) -> Vec<bool> {
        reachable(&self.nodes, &self.outputs, |node| match node.op {
            Op::Composite(_) if is_native(node) => &node.operands[1..],
            Op::Composite(_) => &node.operands[..1],
            _ => &node.operands,
        })
    }

    /// Runs the graph on values of any type, and returns the values of the outputs.
    ///
    /// `compute` is called for each node in order, with the node's index and the values of its
    /// operands. A value is dropped after its last use.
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

/// For each node, whether it is an input or is reached by walking back from `outputs`. `reads`
/// gives the operands to follow from a node.
pub(crate) fn reachable(
    nodes: &[Node],
    outputs: &[usize],
    reads: impl Fn(&Node) -> &[usize],
) -> Vec<bool> {
    let mut reached = Vec::from_iter(nodes.iter().map(|node| matches!(node.op, Op::Input(_))));
    outputs.iter().for_each(|&id| reached[id] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        if reached[id] {
            reads(node).iter().for_each(|&operand| reached[operand] = true);
        }
    }
    reached
}

/// For each node, the index of the last node that reads it, after which its value can be freed. A
/// node with no reader gets its own index, and an output gets `usize::MAX`.
pub(crate) fn last_uses(program: &Program) -> Vec<usize> {
    let mut last_use: Vec<usize> = (0..program.nodes.len()).collect();
    for (id, node) in program.nodes.iter().enumerate() {
        node.operands.iter().for_each(|&operand| last_use[operand] = id);
    }
    program.outputs.iter().for_each(|&output| last_use[output] = usize::MAX);
    last_use
}

/// The peak number of elements in memory when the nodes run in order. Inputs are never freed.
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

/// The kind and number of terms that are summed for each element of a node's result, such as `k`
/// products in a matmul. `None` if the node sums nothing.
pub fn sums(program: &Program, node: &Node) -> Option<Sums> {
    let shapes = Vec::from_iter(node.operands.iter().map(|&id| program.nodes[id].shape()));
    node.op.operation().sums(&shapes)
}

/// An optimised matmul computes this many products in the time of one elementwise operation on one
/// element.
pub(crate) const PRODUCTS_PER_STEP: usize = 16;

/// The number of products that are summed for each element of a matmul's or convolution's result.
/// It is 0 for other nodes.
pub fn products(program: &Program, node: &Node) -> usize {
    if let Some(Sums::OfProducts(count)) = sums(program, node) { count } else { 0 }
}
