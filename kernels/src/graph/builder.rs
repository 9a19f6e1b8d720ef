//! Checks nodes and collects them into a [`Program`].

use super::{Node, Program, reachable};
use crate::ops::typing::TypeCheck;
use crate::ops::{Op, TensorType};
use crate::tensor::shape;
use crate::{DType, Error, Result, bail, ensure};
use std::panic::Location;
use std::sync::Arc;

/// The most operations that a graph may have.
const MAX_NODES: usize = 1_000_000;

/// The line of the graph function that adds a node.
type CallSite = &'static Location<'static>;

/// A program under construction. It rejects any node whose operands have the wrong number, shapes
/// or dtypes for its operation.
#[derive(Clone, Default)]
pub struct ProgramBuilder {
    nodes: Vec<Node>,
    inputs: usize,
    /// The `file:line` of the code that is being imported, if any.
    pub(super) imported_from: Option<Arc<str>>,
}

impl ProgramBuilder {
    /// Adds a node whose shape and dtype follow from its operands, and returns its index.
    pub fn apply(&mut self, op: Op, operands: Vec<usize>, location: CallSite) -> Result<usize> {
        self.add(op, operands, None, location)
    }

    /// Adds a node with the given shape and dtype, and returns its index.
    pub fn push(
        &mut self,
        op: Op,
        operands: Vec<usize>,
        (shape, dtype): (Vec<usize>, DType),
        location: CallSite,
    ) -> Result<usize> {
        self.add(op, operands, Some(TensorType { shape, dtype }), location)
    }

    fn add(
        &mut self,
        op: Op,
        operands: Vec<usize>,
        stated: Option<TensorType>,
        location: CallSite,
    ) -> Result<usize> {
        let named = |error| Error::new(format_args!("{}: {error}", op.name()));
        let result = self.check(&op, &operands, stated.as_ref()).map_err(named)?;
        self.inputs += usize::from(matches!(op, Op::Input(_)));
        let imported_from = self.imported_from.clone();
        self.nodes.push(Node { op, operands, result, name: None, location, imported_from });
        Ok(self.nodes.len() - 1)
    }

    /// Checks that `op` on the nodes `ids` may be added to the graph, and returns the type of its
    /// result.
    fn check(&self, op: &Op, ids: &[usize], stated: Option<&TensorType>) -> Result<TensorType> {
        ensure!(self.nodes.len() < MAX_NODES, "the graph has more than {MAX_NODES} operations");
        if let Op::Input(position) = *op {
            let next = self.inputs;
            ensure!(position == next, "its position is {position}, but the next is {next}");
        }
        if let Some(stated) = stated {
            shape::checked_count(&stated.shape)?;
        }
        let type_of = |&id: &usize| match self.nodes.get(id) {
            Some(operand) => Ok(&operand.result),
            None => bail!("its operand {id} is not an earlier node"),
        };
        let operands = ids.iter().map(type_of).collect::<Result<Vec<_>>>()?;
        let result = op.operation().result_type(&TypeCheck { operands: &operands, stated })?;
        shape::checked_count(&result.shape)?;
        if let Some(TensorType { shape, dtype }) = stated.filter(|&stated| *stated != result) {
            bail!("it gives {} {:?}, not {dtype} {shape:?}", result.dtype, result.shape);
        }
        Ok(result)
    }

    /// The node with index `id`.
    pub fn node(&self, id: usize) -> &Node {
        &self.nodes[id]
    }

    /// Gives node `id` the name by which reports refer to it.
    pub fn name(&mut self, id: usize, name: &str) {
        self.nodes[id].name = Some(name.to_owned());
    }

    /// The program with these outputs. Operations that no output depends on are removed.
    pub fn finish(self, outputs: &[usize]) -> Program {
        let needed = reachable(&self.nodes, outputs, Node::operands);
        let mut moved_to = vec![0; self.nodes.len()];
        let mut nodes = Vec::new();
        for (id, mut node) in self.nodes.into_iter().enumerate().filter(|&(id, _)| needed[id]) {
            node.operands.iter_mut().for_each(|operand| *operand = moved_to[*operand]);
            moved_to[id] = nodes.len();
            nodes.push(node);
        }
        Program { nodes, outputs: outputs.iter().map(|&id| moved_to[id]).collect() }
    }
}
