//! Plants one fault in a graph, of a kind that a kernel's author might make.

use crate::variants::{apply, changed, converted, line};
use std::collections::BTreeMap;
use tensor_parity::graph::{Binary, Compare, Node, Op, Program, Reduction, Unary};
use tensor_parity::prelude::*;
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::tensor::random::RandomStream;

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Comparison,
    Index,
    Constant,
    Bound,
    Mask,
    Axis,
    Rounding,
    DroppedTile,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Comparison,
        Self::Index,
        Self::Constant,
        Self::Bound,
        Self::Mask,
        Self::Axis,
        Self::Rounding,
        Self::DroppedTile,
    ];
}

/// A graph without a fault, with the eager result of each of its nodes.
pub struct Correct<'a> {
    program: &'a Program,
    inputs: Vec<HostTensor>,
    values: Vec<HostTensor>,
}

impl<'a> Correct<'a> {
    pub fn new(case: &'a Case) -> Self {
        let inputs: Vec<HostTensor> =
            case.inputs().iter().map(|(_, input)| input.clone()).collect();
        let values = eager::trace(case.program(), &inputs).unwrap();
        Self { program: case.program(), inputs, values }
    }

    /// The graph's outputs with `fault` planted in node `id`. Returns `None` if that node cannot
    /// have such a fault, or if the graph then fails to run.
    pub fn with(
        &self,
        fault: Fault,
        id: usize,
        random: &mut RandomStream,
    ) -> Option<Vec<HostTensor>> {
        let given = BTreeMap::from([(id, self.faulty_result(fault, id, random)?)]);
        let values = eager::trace_from(self.program, &self.inputs, given).ok()?;
        Some(self.program.outputs().iter().map(|&id| values[id].clone()).collect())
    }

    fn faulty_result(
        &self,
        fault: Fault,
        id: usize,
        random: &mut RandomStream,
    ) -> Option<HostTensor> {
        let (node, own) = (&self.program.nodes()[id], &self.values[id]);
        let operands = || Vec::from_iter(node.operands().iter().map(|&id| self.values[id].clone()));
        let with_operand = |slot: usize, change: &dyn Fn(&HostTensor) -> HostTensor| {
            let mut operands = operands();
            operands[slot] = change(&operands[slot]);
            apply(node, node.op().clone(), &operands, node.dtype()).ok()
        };
        let len_of = |axis: usize| self.values[node.operands()[0]].shape()[axis] as f64;
        let is_computed = !own.is_empty() && !matches!(node.op(), Op::Input(_) | Op::Scalar(_));
        let factor = [1.001, 1.01, 1.1, 2.0, -1.0][random.below(5)];
        match (fault, node.op()) {
            (
                Fault::Index,
                &Op::Gather { axis } | &Op::IndexSelect { axis } | &Op::Scatter { axis, .. },
            ) => with_operand(1, &|ids| changed(ids, |_, id| (id + 1.0) % len_of(axis))),
            (
                Fault::Index,
                &Op::Sort { axis, ids: true, .. } | &Op::Reduce { kind: Reduction::Argmax, axis },
            ) => Some(changed(own, |_, id| (id + 1.0) % len_of(axis))),
            (Fault::Constant, Op::Scalar(_)) if own.dtype().is_float() => {
                Some(changed(own, |_, x| x * factor))
            }
            (Fault::Bound, &Op::Reduce { kind: Reduction::Sum | Reduction::Mean, axis }) => {
                with_operand(0, &|x| without_last(x, axis))
            }
            (Fault::Bound, Op::Matmul) => {
                with_operand(0, &|x| without_last(x, x.shape().len() - 1))
            }
            (Fault::Mask, _) if is_computed && own.dtype() == DType::Bool => {
                let flags = own.to_f64_vec();
                Some(changed(own, |flat, _| flags[(flat + 1) % flags.len()]))
            }
            (Fault::Rounding, _)
                if is_computed
                    && matches!(own.dtype(), DType::F32 | DType::F64)
                    && random.below(4) == 0 =>
            {
                Some(converted(&converted(own, DType::BF16), own.dtype()))
            }
            (Fault::DroppedTile, _) if is_computed => {
                let start = own.len() - own.len().div_ceil(8);
                Some(changed(own, |flat, x| if flat < start { x } else { 0.0 }))
            }
            _ => apply(node, other_operation(fault, node, random)?, &operands(), node.dtype()).ok(),
        }
    }
}

/// The wrong operation that `fault` substitutes for the operation of `node`, if there is one.
fn other_operation(fault: Fault, node: &Node, random: &mut RandomStream) -> Option<Op> {
    let rank = node.shape().len();
    Some(match (fault, node.op().clone()) {
        (Fault::Comparison, Op::Compare(relation)) => Op::Compare(match relation {
            Compare::Ge => Compare::Gt,
            Compare::Gt => Compare::Ge,
            Compare::Le => Compare::Lt,
            Compare::Lt => Compare::Le,
            _ => [Compare::Ge, Compare::Gt, Compare::Lt][random.below(3)],
        }),
        (Fault::Comparison, Op::Binary(Binary::Maximum)) => Op::Binary(Binary::Minimum),
        (Fault::Comparison, Op::Sort { axis, descending, ids }) => {
            Op::Sort { axis, descending: !descending, ids }
        }
        (Fault::Index, Op::Narrow { axis, start }) => {
            Op::Narrow { axis, start: start.checked_sub(1).unwrap_or(1) }
        }
        (Fault::Constant, Op::Norm { centered, eps, weight, bias }) => {
            Op::Norm { centered, eps: 100.0 * eps, weight, bias }
        }
        (Fault::Bound, Op::Pad { axis, before: before @ 1.., value }) => {
            Op::Pad { axis, before: before - 1, value }
        }
        (Fault::Axis, Op::Softmax { axis, log }) if rank > 1 => {
            Op::Softmax { axis: (axis + 1) % rank, log }
        }
        (Fault::Axis, Op::Cumsum { axis }) if rank > 1 => Op::Cumsum { axis: (axis + 1) % rank },
        (Fault::Axis, Op::Sort { axis, descending, ids }) if rank > 1 => {
            Op::Sort { axis: (axis + 1) % rank, descending, ids }
        }
        (Fault::Rounding, Op::Unary(Unary::Round | Unary::Ceil)) => Op::Unary(Unary::Floor),
        (Fault::Rounding, Op::Unary(Unary::Floor)) => Op::Unary(Unary::Round),
        _ => return None,
    })
}

/// The tensor with zeros at the last index of `axis`.
fn without_last(tensor: &HostTensor, axis: usize) -> HostTensor {
    let (len, inner) = line(tensor, axis);
    changed(tensor, |flat, x| if flat / inner % len == len - 1 { 0.0 } else { x })
}
