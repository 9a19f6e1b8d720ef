//! Collecting nodes into a program.

use super::{Node, Op, Program};
use crate::{DType, Result, ensure, shape};
use std::panic::Location;

/// The most operations that a graph may have.
const MAX_NODES: usize = 1_000_000;

/// A program under construction. The caller checks shapes and dtypes, as [`Op`] documents them.
#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
}

impl Builder {
    /// Adds a node and returns its position.
    pub fn push(
        &mut self,
        op: Op,
        operands: Vec<usize>,
        (shape, dtype): (Vec<usize>, DType),
        location: &'static Location<'static>,
    ) -> Result<usize> {
        shape::checked_count(&shape)?;
        ensure!(self.nodes.len() < MAX_NODES, "the graph has more than {MAX_NODES} operations");
        self.nodes.push(Node { op, operands, shape, dtype, name: None, location });
        Ok(self.nodes.len() - 1)
    }

    /// The node at a position.
    pub fn node(&self, id: usize) -> &Node {
        &self.nodes[id]
    }

    /// Names a node.
    pub fn name(&mut self, id: usize, name: &str) {
        self.nodes[id].name = Some(name.to_owned());
    }

    /// The program with these outputs, less the operations that none of them needs.
    pub fn finish(self, outputs: &[usize]) -> Program {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|&id| needed[id] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            needed[id] |= matches!(node.op, Op::Input(_));
            if needed[id] {
                node.operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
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
