//! Finds the elements that one element of a node is computed from, so that a report can trace a
//! wrong value back through the graph.

use super::Program;
use crate::HostTensor;
use crate::ops::reads::OutputElement;
use crate::tensor::shape;

/// The `(node, row-major position)` of each element that element `flat` of node `id` reads.
/// `values` holds every node's result, since masks and indices decide what is read.
pub fn sources(
    program: &Program,
    values: &[HostTensor],
    id: usize,
    flat: usize,
) -> Vec<(usize, usize)> {
    let node = &program.nodes[id];
    let element = OutputElement {
        index: shape::unravel(flat, node.shape()),
        shape: node.shape(),
        operands: node.operands.iter().map(|&operand| &values[operand]).collect(),
    };
    let sources = node.op.operation().dependencies(&node.result).sources(&element);
    sources.into_iter().map(|(slot, flat)| (node.operands[slot], flat)).collect()
}
