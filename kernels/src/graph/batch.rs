//! Follows the batch axis through a graph, and derives the graph for a single batch item. The batch
//! checks use both to test that a kernel treats the items independently.

use super::{Node, Program, ProgramBuilder};
use crate::ops::Op;
use crate::ops::reads::BatchedOperands;
use crate::{Result, bail};

/// For each node, the axis along which the `size` batch items lie, or `None` if the node does not
/// depend on them. `batched` has the positions of the inputs whose first axis is the batch. An item
/// may span several indices of its axis. Fails if an operation mixes the items.
pub fn batch_axes(program: &Program, batched: &[usize], size: usize) -> Result<Vec<Option<usize>>> {
    let mut axes: Vec<Option<usize>> = vec![];
    for node in &program.nodes {
        let operands: Vec<_> =
            node.operands.iter().map(|&id| (program.nodes[id].shape(), axes[id])).collect();
        axes.push(if let Op::Input(position) = node.op {
            batched.contains(&position).then_some(0)
        } else if operands.iter().all(|(_, axis)| axis.is_none()) {
            None
        } else {
            Some(batch_axis(node, &BatchedOperands { size, out_shape: node.shape(), operands })?)
        });
    }
    Ok(axes)
}

fn batch_axis(node: &Node, batch: &BatchedOperands<'_>) -> Result<usize> {
    let (name, line) = (node.op.name(), node.source_line());
    match node.op.operation().dependencies(&node.result).batch_axis(batch) {
        Some(axis) => Ok(axis),
        None => bail!("`{name}` ({line}) mixes the items of the batch"),
    }
}

/// Derives the program for a single batch item from `program`, which computes `size` items. `axes`
/// has each node's batch axis, from [`batch_axes`].
pub fn single_item(program: &Program, axes: &[Option<usize>], size: usize) -> Result<Program> {
    let mut single = ProgramBuilder::default();
    for (node, axis) in program.nodes.iter().zip(axes) {
        let mut shape = node.shape().to_vec();
        axis.inspect(|&axis| shape[axis] /= size);
        let Node { op, operands, location, .. } = node.clone();
        let id = single.push(op, operands, (shape, node.dtype()), location)?;
        node.name().inspect(|name| single.name(id, name));
    }
    Ok(single.finish(&program.outputs))
}
