//! The batched matrix product.

use super::{blocks, dense, errors};
use crate::ops::operation::{EagerStep, ExactStep, OpInfo, Operation, array, computed};
use crate::ops::reads::{BatchedOperands, Dependencies, MixedAxes, OperandElement, OutputElement};
use crate::ops::typing::{TypeCheck, same_dtype};
use crate::ops::{OpClass, Singularity, TensorType};
use crate::primitives::{MatmulPrecision, Pass, PrimitiveGraph, PrimitiveKind};
use crate::rounding::Estimate;
use crate::tensor::{dtype, shape};
use crate::{DType, HostTensor, Result, bail, ensure};
use std::sync::Arc;

pub(crate) struct Matmul;

impl Operation for Matmul {
    fn about(&self) -> OpInfo {
        OpInfo { name: "matmul", class: OpClass::Combination, edge: Singularity::Smooth }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [left, right] = typing.exactly()?;
        let (a, b) = (&left.shape, &right.shape);
        ensure!(a.len() >= 2 && b.len() >= 2, "shapes {a:?} and {b:?} are not both matrices");
        let ((a_batch, m, depth), (b_batch, k, n)) = (shape::matrices(a), shape::matrices(b));
        ensure!(depth == k, "shapes {a:?} and {b:?} do not agree on the axis to sum over");
        let Some(batch) = shape::broadcast(a_batch, b_batch) else {
            bail!("the leading axes of shapes {a:?} and {b:?} do not broadcast");
        };
        same_dtype(&[left, right])?;
        Ok(left.float()?.with_shape([&batch[..], &[m, n]].concat()))
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(Self)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| dense::matmul(x[0], x[1]))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(errors::matmul(array(operands), step.precision))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        None
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(in_primitives(g, [operands[0], operands[1]], &to.shape, to.dtype))
    }
}

impl Dependencies for Matmul {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let ((_, _, depth), rank) =
            (shape::matrices(element.operands[0].shape()), element.to.len());
        element.line(0, rank - 1, depth).chain(element.line(1, rank - 2, depth)).collect()
    }

    fn mixing(&self, slot: usize, rank: usize) -> MixedAxes<'_> {
        let summed = rank - 1 - slot;
        MixedAxes::Axes(summed..summed + 1)
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let ((a, b), rank) = ((batch.operands[0].0, batch.operands[1].0), batch.to.len());
        match (batch.operands[0].1, batch.operands[1].1) {
            (Some(rows), None) if rows == a.len() - 2 => Some(rank - 2),
            (None, Some(columns)) if columns == b.len() - 1 => Some(rank - 1),
            _ => batch.aligned().filter(|&axis| axis + 2 < rank),
        }
    }
}

/// The product of `a` and `b`, which stand for tensors of `dtype`.
pub(crate) fn in_primitives(
    g: &mut PrimitiveGraph,
    [a, b]: [usize; 2],
    to: &[usize],
    dtype: DType,
) -> usize {
    let (batch, m, n) = shape::matrices(to);
    let (a_shape, b_shape, working) = (g.shape(a), g.shape(b), g.working(a));
    let (_, _, k) = shape::matrices(&a_shape);
    if a_shape.contains(&0) || b_shape.contains(&0) {
        return g.push(PrimitiveKind::Constant(0.0), &[], to, working);
    }
    let factors = if dtype::is_narrow(dtype) {
        MatmulPrecision::Half
    } else if dtype == DType::F32 && g.passes.has(Pass::Tf32) {
        MatmulPrecision::Tf32
    } else {
        MatmulPrecision::Full
    };
    if factors == MatmulPrecision::Full
        && g.passes.is_for_cpu
        && let Some(product) = blocks::in_primitives(g, [a, b], to)
    {
        return product;
    }
    let kind = PrimitiveKind::Matmul(factors);
    if shape::count(&b_shape) == k * n {
        // One right operand for the whole batch: its matrices are just more rows.
        let rows = shape::count(batch) * m;
        let operands = [g.reshape(a, &[rows, k]), g.reshape(b, &[k, n])];
        let product = g.push(kind, &operands, &[rows, n], working);
        return g.reshape(product, to);
    }
    let operands =
        [g.broadcast(a, &[batch, &[m, k]].concat()), g.broadcast(b, &[batch, &[k, n]].concat())];
    g.push(kind, &operands, to, working)
}
