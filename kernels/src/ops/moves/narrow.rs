//! A range along an axis.

use super::ViewOperation;
use crate::ops::TensorType;
use crate::ops::reads::{BatchedOperands, Dependencies, ReadsAlongAxis};
use crate::ops::typing::TypeCheck;
use crate::primitives::PrimitiveGraph;
use crate::primitives::index::IndexExpr;
use crate::tensor::movement::{self, Rearrangement, Shaped};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Narrow {
    pub axis: usize,
    pub start: usize,
}

impl Rearrangement for Narrow {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        let strides = shape::strides(from);
        let data = data.get(self.start * strides[self.axis]..).unwrap_or_default();
        movement::strided(data, to, &strides)
    }
}

impl ViewOperation for Narrow {
    const NAME: &'static str = "narrow";

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let ([x], Self { axis, start }) = (typing.exactly()?, *self);
        let (size, len) = (x.size(axis)?, typing.stated()?.size(axis)?);
        let fits = start.checked_add(len).is_some_and(|end| end <= size);
        ensure!(fits, "{len} positions from {start} are beyond axis {axis} of shape {:?}", x.shape);
        Ok(shape::with_size(&x.shape, axis, len))
    }

    fn samples_along(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        ReadsAlongAxis(self.axis).batch_axis(batch)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        let mut index = IndexExpr::axes(&to.shape);
        index[self.axis].constant += self.start as i64;
        g.view(operands[0], &to.shape, index, vec![])
    }
}
