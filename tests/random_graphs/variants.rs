//! Correct implementations of a graph that make a kernel's legitimate choices at random: which
//! values to round, and how to order equal keys. They are independent of the budget's code.

use std::ops::Range;
use tensor_parity::graph::{Binary, Composite, Node, Op, Reduction, Unary};
use tensor_parity::prelude::*;
use tensor_parity_kernels::graph::ProgramBuilder;
use tensor_parity_kernels::ops::{self, OpClass};
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::tensor::{dtype, float};

/// A correct implementation whose choices are drawn from this seed.
pub struct Variant(pub u64);

impl Backend for Variant {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let (program, mut values) = (request.program(), Vec::<HostTensor>::new());
        for node in program.nodes() {
            let operands = Vec::from_iter(node.operands().iter().map(|&id| values[id].clone()));
            values.push(match node.op() {
                Op::Input(at) => request.inputs().iter().nth(*at).unwrap().1.clone(),
                _ => self.result(node, operands)?,
            });
        }
        let stored = |&id: &usize| converted(&values[id], program.nodes()[id].dtype());
        Ok(program.outputs().iter().map(stored).collect())
    }
}

impl Variant {
    /// The order in which the variant visits `len` elements along an axis: forwards, backwards or
    /// shuffled.
    fn order(&self, len: usize, random: &mut RandomStream) -> Vec<usize> {
        let mut order = Vec::from_iter(0..len);
        match self.0 % 3 {
            0 => {}
            1 => order.reverse(),
            _ => (1..len).for_each(|at| order.swap(at, random.below(at + 1))),
        }
        order
    }

    /// Computes a node's result. A 16-bit result is held in `f32`, whether or not it has been
    /// rounded to 16 bits.
    fn result(&self, node: &Node, operands: Vec<HostTensor>) -> Result<HostTensor, Error> {
        // Seeded by the operation and the shape, because a kernel computes equal nodes alike.
        let mut random = RandomStream::new(self.0, &format!("{:?} {:?}", node.op(), node.shape()));
        let held_in =
            if node.dtype().is_float() { dtype::working(node.dtype()) } else { node.dtype() };
        let operands: Vec<HostTensor> = operands
            .iter()
            .map(|x| {
                if x.dtype().is_float() {
                    converted(x, dtype::working(x.dtype()))
                } else {
                    x.clone()
                }
            })
            .collect();
        let result = match *node.op() {
            Op::Composite(Composite::Rounded) => converted(&operands[0], node.dtype()),
            Op::Composite(Composite::TopkUnsorted(axis)) => {
                reordered(&operands[0], axis, &self.order(node.shape()[axis], &mut random))
            }
            Op::Composite(_) => operands[0].clone(),
            Op::Cast if dtype::is_fp8(node.dtype()) => converted(&operands[0], node.dtype()),
            Op::Sort { axis, ids: true, .. } => {
                let order = self.order(operands[0].shape()[axis], &mut random);
                let ids = apply(
                    node,
                    node.op().clone(),
                    &[reordered(&operands[0], axis, &order)],
                    held_in,
                )?;
                changed(&ids, |_, id| order[id as usize] as f64)
            }
            Op::Scatter { axis, adds: false } => {
                let order = self.order(operands[1].shape()[axis], &mut random);
                let [ids, values] = [1, 2].map(|slot| reordered(&operands[slot], axis, &order));
                apply(node, node.op().clone(), &[operands[0].clone(), ids, values], held_in)?
            }
            Op::Binary(Binary::Div)
                if held_in.is_float() && random.below(2) == 0 && has_reciprocals(&operands[1]) =>
            {
                let reciprocal = changed(&operands[1], |_, x| x.recip());
                apply(node, Op::Binary(Binary::Mul), &[operands[0].clone(), reciprocal], held_in)?
            }
            _ => apply(node, node.op().clone(), &operands, held_in)?,
        };
        // A cast that overflows does so in any kernel, so it is always rounded. An operation that
        // only copies values is never rounded, since a copy must equal its original.
        let overflows = |x: f64| x.is_finite() && !float::round(x, node.dtype()).is_finite();
        let is_stored = !only_copies(node) && random.below(2) == 0
            || *node.op() == Op::Cast && result.to_f64_vec().into_iter().any(overflows);
        Ok(converted(&if is_stored { converted(&result, node.dtype()) } else { result }, held_in))
    }
}

fn only_copies(node: &Node) -> bool {
    matches!(ops::class(node.op()), OpClass::Move | OpClass::Constant)
        || matches!(
            node.op(),
            Op::Where
                | Op::Sort { .. }
                | Op::MaxPool2d(_)
                | Op::Gather { .. }
                | Op::IndexSelect { .. }
                | Op::Scatter { adds: false, .. }
                | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
                | Op::Binary(Binary::Maximum | Binary::Minimum)
                | Op::Unary(Unary::Neg | Unary::Abs | Unary::Relu)
        )
}

fn has_reciprocals(divisor: &HostTensor) -> bool {
    let is_normal =
        |x: f64| if divisor.dtype() == DType::F64 { x.is_normal() } else { (x as f32).is_normal() };
    divisor.dtype().is_float()
        && divisor.to_f64_vec().into_iter().all(|x| is_normal(x) && is_normal(x.recip()))
}

/// The outputs of the variants with these seeds, without those that fail to run.
pub fn outputs(case: &Case, seeds: Range<u64>) -> impl Iterator<Item = Vec<HostTensor>> {
    seeds.filter_map(|seed| case.outputs_of(&Variant(seed)).ok())
}

/// The eager result of `op` on `operands`, with the shape of `node` and this dtype.
pub fn apply(
    node: &Node,
    op: Op,
    operands: &[HostTensor],
    dtype: DType,
) -> Result<HostTensor, Error> {
    let (mut builder, line) = (ProgramBuilder::default(), node.location());
    for (at, operand) in operands.iter().enumerate() {
        builder.push(Op::Input(at), vec![], (operand.shape().to_vec(), operand.dtype()), line)?;
    }
    let id =
        builder.push(op, (0..operands.len()).collect(), (node.shape().to_vec(), dtype), line)?;
    Ok(eager::run(&builder.finish(&[id]), operands, 1)?.remove(0))
}

/// The tensor with `change` applied to each element's row-major index and value.
pub fn changed(tensor: &HostTensor, change: impl Fn(usize, f64) -> f64) -> HostTensor {
    let values = tensor.to_f64_vec().into_iter().enumerate().map(|(flat, x)| change(flat, x));
    HostTensor::from_f64(values.collect(), tensor.shape(), tensor.dtype())
}

pub fn converted(tensor: &HostTensor, dtype: DType) -> HostTensor {
    if tensor.dtype() == dtype {
        tensor.clone()
    } else {
        HostTensor::from_f64(tensor.to_f64_vec(), tensor.shape(), dtype)
    }
}

/// The length of an axis, and its stride in row-major order.
pub fn line(tensor: &HostTensor, axis: usize) -> (usize, usize) {
    (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product())
}

fn reordered(tensor: &HostTensor, axis: usize, order: &[usize]) -> HostTensor {
    let (values, (len, step)) = (tensor.to_f64_vec(), line(tensor, axis));
    changed(tensor, |flat, _| {
        let at = flat / step % len;
        values[flat - at * step + order[at] * step]
    })
}
