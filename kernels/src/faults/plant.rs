//! One operation, with or without a fault.

use super::{Fault, lines};
use crate::graph::{Node, Program};
use crate::ops::moves::Narrow;
use crate::ops::{Binary, Op, Unary};
use crate::reference::eager;
use crate::tensor::float::{self, FloatFormat};
use crate::tensor::movement::{self, Rearrangement};
use crate::tensor::{dtype, shape};
use crate::{DType, HostTensor, Result};

/// A larger scalar beside a root is taken for part of the formula, and no epsilon.
const LARGEST_EPSILON: f64 = 0.01;

/// A node's result as eager has it, or else in `f64`.
pub(super) fn sound(
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
    as_eager: bool,
) -> Result<HostTensor> {
    if as_eager || !node.dtype().is_float() || dtype::is_fp8(node.dtype()) {
        return eager::step(node, operands, inputs);
    }
    eager::step_as(DType::F64, node, operands, inputs)
}

pub(super) fn faulty(
    fault: Fault,
    program: &Program,
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
) -> Result<HostTensor> {
    let values: Vec<Vec<f64>> = operands.iter().map(|x| x.to_f64_vec()).collect();
    let shaped: Vec<_> =
        values.iter().zip(operands).map(|(values, x)| (&values[..], x.shape())).collect();
    let unchanged = || sound(node, operands, inputs, false).map(|result| result.to_f64_vec());
    let each =
        |values: Vec<f64>, change: &dyn Fn(f64) -> f64| values.into_iter().map(change).collect();
    // An epsilon is added to the operand that is not a scalar.
    let under_root = || {
        values
            .iter()
            .zip(node.operands())
            .find(|x| scalar(program, *x.1).is_none())
            .map(|x| x.0.clone())
            .unwrap_or_default()
    };

    let result: Vec<f64> = match (fault, node.op(), spelled_epsilon(program, node)) {
        (Fault::Scale(factor), ..) => each(unchanged()?, &|y| y * factor),
        (Fault::Truncated, ..) => each(unchanged()?, &|y| toward_zero(y, node.dtype())),
        (Fault::OtherGelu, &Op::Unary(own), _) => {
            let other = if own == Unary::Gelu { Unary::GeluTanh } else { Unary::Gelu };
            each(values[0].clone(), &|x| other.of(x))
        }
        (Fault::Epsilon(eps), Op::Binary(_), _) => each(under_root(), &|x| x + eps),
        (Fault::MisplacedEpsilon, Op::Binary(_), Some(eps)) => {
            each(under_root(), &|root| (root * root + eps).sqrt())
        }
        (Fault::MisplacedEpsilon, &Op::Unary(root), Some(eps)) => each(under_root(), &|sum| {
            let moved = (sum - eps).max(0.0).sqrt() + eps;
            if root == Unary::Sqrt { moved } else { 1.0 / moved }
        }),
        (Fault::Tf32(truncates), ..) => {
            let cut = |(slot, x): (usize, &&HostTensor)| match slot {
                0 | 1 => HostTensor::from_vec(
                    each(x.to_f64_vec(), &|x| to_tf32(x, truncates)),
                    x.shape(),
                ),
                _ => (*x).clone(),
            };
            let operands: Vec<_> = operands.iter().enumerate().map(cut).collect();
            sound(node, &operands.iter().collect::<Vec<_>>(), inputs, false)?.to_f64_vec()
        }
        (Fault::MaskEdge(side, is_smaller), ..) => {
            move_edge(&unchanged()?, node.shape(), side, is_smaller)
        }
        (Fault::SwappedHalves, &Op::Narrow { axis, start }, _) if is_half(program, node) => {
            Narrow { axis, start: node.shape()[axis] - start }.apply(&shaped, node.shape(), 0.0)
        }
        (Fault::SwappedHalves, op, _) => {
            let axis = if let Op::Cat { axis } = *op { axis } else { node.shape().len() - 1 };
            let len = node.shape()[axis];
            let halves: Vec<usize> = (len / 2..len).chain(0..len / 2).collect();
            movement::select(&unchanged()?, node.shape(), axis, &halves)
        }
        _ => lines::apply(fault, node, &shaped).map_or_else(unchanged, Ok)?,
    };
    let keeps_dtype = fault.is_of_rounding() || !node.dtype().is_float();
    Ok(HostTensor::from_f64(
        result,
        node.shape(),
        if keeps_dtype { node.dtype() } else { DType::F64 },
    ))
}

/// Whether a node takes the first or the second half of its operand.
pub fn is_half(program: &Program, node: &Node) -> bool {
    let Op::Narrow { axis, start } = *node.op() else { return false };
    let (whole, half) = (program.nodes()[node.operands()[0]].shape()[axis], node.shape()[axis]);
    whole == 2 * half && (start == 0 || start == half)
}

fn scalar(program: &Program, id: usize) -> Option<f64> {
    if let Op::Scalar(value) = *program.nodes()[id].op() { Some(value) } else { None }
}

pub(super) fn spelled_epsilon(program: &Program, node: &Node) -> Option<f64> {
    match node.op() {
        Op::Unary(Unary::Sqrt | Unary::Rsqrt) => Some(&program.nodes()[node.operands()[0]])
            .filter(|sum| matches!(sum.op(), Op::Binary(_)))
            .and_then(|sum| spelled_epsilon(program, sum)),
        Op::Binary(Binary::Add) => {
            match node.operands().iter().map(|&id| scalar(program, id)).collect::<Vec<_>>()[..] {
                [Some(eps), None] | [None, Some(eps)] => {
                    Some(eps).filter(|eps| (0.0..=LARGEST_EPSILON).contains(eps))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// A kernel cuts its `f32` result.
fn toward_zero(value: f64, dtype: DType) -> f64 {
    let value = float::round(value, if dtype::is_narrow(dtype) { DType::F32 } else { DType::F64 });
    let step = FloatFormat::of(dtype).ulp(value);
    if value.is_finite() { (value / step).trunc() * step } else { value }
}

fn to_tf32(value: f64, truncates: bool) -> f64 {
    const LAST_PLACE: u32 = 1 << 13;
    let bits = (value as f32).to_bits().wrapping_add(if truncates { 0 } else { LAST_PLACE / 2 });
    if value.is_finite() { f32::from_bits(bits & !(LAST_PLACE - 1)).into() } else { value }
}

fn move_edge(mask: &[f64], shape: &[usize], side: isize, is_smaller: bool) -> Vec<f64> {
    let size = |back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let (height, width, pick) = (size(2), size(1), if is_smaller { f64::min } else { f64::max });
    let neighbour = |flat: usize| {
        let has = |at: usize, step: isize, len: usize| {
            at.checked_add_signed(step).is_some_and(|at| at < len)
        };
        // Beyond its last column a mask goes on along its diagonals.
        match (has(flat % width, side, width), has(flat / width % height, -side, height)) {
            (true, _) => flat.wrapping_add_signed(side),
            (false, true) => flat.wrapping_add_signed(-side * width as isize),
            (false, false) => flat,
        }
    };
    (0..shape::count(shape)).map(|flat| pick(mask[flat], mask[neighbour(flat)])).collect()
}
