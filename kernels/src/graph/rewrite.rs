//! Programs that differ from a given one in one respect.

use super::{Node, Op, Program, Reduction};
use crate::{Result, bail, shape};

/// The program with each operation replaced by what `replace` gives for it, if that changes any.
/// A replacement must take the same operands and give the same shape.
pub fn with_ops(program: &Program, replace: impl Fn(&Op) -> Option<Op>) -> Option<Program> {
    let mut changed = program.clone();
    for node in &mut changed.nodes {
        node.op = replace(&node.op).unwrap_or(node.op.clone());
    }
    program.nodes.iter().any(|node| replace(&node.op).is_some()).then_some(changed)
}

/// The program whose sums, means and matrix products leave out their last `tail(len)` terms, if that
/// changes any.
pub fn without_tails(program: &Program, tail: impl Fn(usize) -> usize) -> Option<Program> {
    let (mut nodes, mut moved_to): (Vec<Node>, Vec<usize>) = (vec![], vec![]);
    for node in &program.nodes {
        let mut node = Node {
            operands: node.operands.iter().map(|&id| moved_to[id]).collect(),
            ..node.clone()
        };
        let axis = match node.op {
            Op::Reduce { kind: Reduction::Sum | Reduction::Mean, axis } => Some(axis),
            Op::Matmul => Some(nodes[node.operands[0]].shape.len() - 1),
            _ => None,
        };
        if let Some(axis) = axis {
            let terms = nodes[node.operands[0]].clone();
            let kept = terms.shape[axis].saturating_sub(tail(terms.shape[axis]));
            if (1..terms.shape[axis]).contains(&kept) {
                let (op, shape) =
                    (Op::Narrow { axis, start: 0 }, shape::with_size(&terms.shape, axis, kept));
                nodes.push(Node { op, operands: vec![node.operands[0]], shape, ..terms.clone() });
                nodes.push(Node {
                    op: Op::Pad { axis, before: 0, value: 0.0 },
                    operands: vec![nodes.len() - 1],
                    ..terms
                });
                node.operands[0] = nodes.len() - 1;
            }
        }
        moved_to.push(nodes.len());
        nodes.push(node);
    }
    let outputs = program.outputs.iter().map(|&id| moved_to[id]).collect();
    (nodes.len() > program.nodes.len()).then_some(Program { nodes, outputs })
}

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
