//! The axes along which a batch's samples lie, and the program for one of them.

use super::{Node, Op, Program};
use crate::{Result, bail, shape};

/// For each node, the axis along which the samples of the `batched` inputs lie, if it depends on
/// them. A sample may take several positions of that axis. Fails where the graph mixes samples.
pub fn batch_axes(program: &Program, batched: &[usize], size: usize) -> Result<Vec<Option<usize>>> {
    let mut axes: Vec<Option<usize>> = vec![];
    for node in &program.nodes {
        let operands: Vec<(&Node, Option<usize>)> =
            node.operands.iter().map(|&id| (&program.nodes[id], axes[id])).collect();
        axes.push(match node.op {
            Op::Input(position) => batched.contains(&position).then_some(0),
            _ if operands.iter().all(|operand| operand.1.is_none()) => None,
            _ => match batch_axis(node, &operands, size) {
                None => bail!(
                    "`{}` ({}:{}) mixes the samples of the batch",
                    node.op.name(),
                    node.location.file(),
                    node.location.line()
                ),
                axis => axis,
            },
        });
    }
    Ok(axes)
}

fn batch_axis(node: &Node, operands: &[(&Node, Option<usize>)], size: usize) -> Option<usize> {
    let (first, own) = operands[0];
    let rank = node.shape.len();
    // Operands that broadcast must agree on the axis, and the others must be constant along it.
    let aligned = |operands: &[(&Node, Option<usize>)]| {
        let axis = operands.iter().find_map(|&(x, axis)| Some(axis? + rank - x.shape.len()))?;
        let agrees =
            |&(x, own): &(&Node, Option<usize>)| match (axis + x.shape.len()).checked_sub(rank) {
                Some(at) if own.is_none() => x.shape[at] == 1,
                at => at == own,
            };
        operands.iter().all(agrees).then_some(axis)
    };
    let others_are_plain = operands[1..].iter().all(|operand| operand.1.is_none());
    match node.op {
        Op::Reshape => {
            let before = shape::count(&first.shape[..own?]);
            (0..rank).find(|&axis| {
                shape::count(&node.shape[..axis]) == before && node.shape[axis].is_multiple_of(size)
            })
        }
        Op::Permute { ref order } => order.iter().position(|&axis| Some(axis) == own),
        Op::IndexSelect { axis } if own.is_none() => Some(axis),
        Op::IndexSelect { axis } => own.filter(|&own| own != axis && others_are_plain),
        Op::Cat { axis } => aligned(operands).filter(|&own| own != axis),
        Op::Reduce { axis, .. }
        | Op::Cumsum { axis }
        | Op::Softmax { axis, .. }
        | Op::Narrow { axis, .. }
        | Op::Pad { axis, .. } => own.filter(|&own| own != axis),
        // A closure is trusted to keep the samples apart, and eager's own check shows whether it does.
        Op::Custom(_) => own.filter(|&own| node.shape.get(own) == Some(&first.shape[own])),
        Op::Norm { .. } => own.filter(|&own| own + 1 < rank && others_are_plain),
        Op::Conv2d { .. } => own.filter(|&own| own == 0 && others_are_plain),
        Op::MaxPool2d(_) | Op::AvgPool2d(_) => own.filter(|&own| own + 2 < rank),
        Op::Matmul if own == Some(first.shape.len() - 2) && others_are_plain => Some(rank - 2),
        Op::Matmul if own.is_none() && operands[1].1 == Some(operands[1].0.shape.len() - 1) => {
            Some(rank - 1)
        }
        Op::Matmul => aligned(operands).filter(|&axis| axis + 2 < rank),
        _ => aligned(operands),
    }
}

/// The program for one sample of a batch of `size`, given its [`batch_axes`].
pub fn single_sample(program: &Program, axes: &[Option<usize>], size: usize) -> Program {
    let mut single = program.clone();
    for (node, axis) in single.nodes.iter_mut().zip(axes) {
        axis.inspect(|&axis| node.shape[axis] /= size);
    }
    single
}
