//! Computes the result of one node, with or without a simulated kernel bug (a fault).

use crate::graph::{Node, Program};
use crate::ops::fault::{Fault, FaultSite, FaultyStep};
use crate::reference::eager;
use crate::tensor::float::{self, FloatFormat};
use crate::tensor::real::Real;
use crate::tensor::{dtype, movement, shape};
use crate::{DType, HostTensor, Result};

/// A node's result without a fault: rounded as in the eager reference if `as_eager`, and otherwise
/// in `f64`. Integers, masks and fp8 always keep their dtype.
pub(super) fn faultless(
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

/// A node's result as a kernel with the bug `fault` computes it. Faults that only change the
/// operands or the result are simulated here, and all others by the node's `Operation::with_fault`.
pub(super) fn faulty(
    fault: Fault,
    program: &Program,
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
) -> Result<HostTensor> {
    let unchanged = || faultless(node, operands, inputs, false).map(|result| result.to_f64_vec());
    let each =
        |values: Vec<f64>, change: &dyn Fn(f64) -> f64| values.into_iter().map(change).collect();
    let result: Vec<f64> = match fault {
        Fault::Scale(factor) => each(unchanged()?, &|y| y * factor),
        Fault::Truncated => each(unchanged()?, &|y| toward_zero(y, node.dtype())),
        Fault::Tf32(truncates) => {
            let mut operands: Vec<HostTensor> = operands.iter().map(|&x| x.clone()).collect();
            // Only the two factors are rounded, and not a bias.
            for x in operands.iter_mut().take(2) {
                let rounded = each(x.to_f64_vec(), &|x| to_tf32(x, truncates));
                *x = HostTensor::from_vec(rounded, x.shape());
            }
            faultless(node, &operands.iter().collect::<Vec<_>>(), inputs, false)?.to_f64_vec()
        }
        Fault::MaskEdge(side, is_smaller) => {
            move_edge(&unchanged()?, node.shape(), side, is_smaller)
        }
        Fault::SwappedHalves => {
            let axis = node.shape().len() - 1;
            let len = node.shape()[axis];
            let halves: Vec<usize> = (len / 2..len).chain(0..len / 2).collect();
            movement::select(&unchanged()?, node.shape(), axis, &halves)
        }
        _ => {
            let values = Vec::from_iter(operands.iter().map(|x| f64::read(x)));
            let shaped =
                Vec::from_iter(values.iter().zip(operands).map(|(x, y)| (&**x, y.shape())));
            let step = FaultyStep::new(fault, FaultSite { program, node }, &shaped);
            node.op().operation().with_fault(&step).map_or_else(unchanged, Ok)?
        }
    };
    let keeps_dtype = fault.changes_rounding() || !node.dtype().is_float();
    let dtype = if keeps_dtype { node.dtype() } else { DType::F64 };
    Ok(HostTensor::from_f64(result, node.shape(), dtype))
}

/// Truncates `value` to `dtype`. For a low-precision dtype it is first rounded to `f32`, since that
/// is the value that a kernel would truncate.
fn toward_zero(value: f64, dtype: DType) -> f64 {
    let computed_in = if dtype::is_low_precision(dtype) { DType::F32 } else { DType::F64 };
    let value = float::round(value, computed_in);
    let step = FloatFormat::of(dtype).ulp(value);
    if value.is_finite() { (value / step).trunc() * step } else { value }
}

/// Rounds or truncates `value` to the 11 significant bits of tf32.
fn to_tf32(value: f64, truncates: bool) -> f64 {
    const LAST_PLACE: u32 = 1 << 13;
    let bits = (value as f32).to_bits().wrapping_add(if truncates { 0 } else { LAST_PLACE / 2 });
    if value.is_finite() { f32::from_bits(bits & !(LAST_PLACE - 1)).into() } else { value }
}

/// Shifts the edge of a mask by one column. Each element becomes the larger of itself and its left
/// (`side` -1) or right (`side` 1) neighbour, or the smaller if `is_smaller`.
fn move_edge(mask: &[f64], shape: &[usize], side: isize, is_smaller: bool) -> Vec<f64> {
    let size = |back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let (height, width, pick) = (size(2), size(1), if is_smaller { f64::min } else { f64::max });
    let neighbour = |flat: usize| {
        let has = |at: usize, step: isize, len: usize| {
            at.checked_add_signed(step).is_some_and(|at| at < len)
        };
        // Beyond its first and last columns, the mask is continued along its diagonals.
        match (has(flat % width, side, width), has(flat / width % height, -side, height)) {
            (true, _) => flat.wrapping_add_signed(side),
            (false, true) => flat.wrapping_add_signed(-side * width as isize),
            (false, false) => flat,
        }
    };
    (0..shape::count(shape)).map(|flat| pick(mask[flat], mask[neighbour(flat)])).collect()
}
