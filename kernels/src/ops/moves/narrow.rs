//! A range along an axis.

use super::View;
use crate::ops::Type;
use crate::ops::reads::{Along, Batch, Reads};
use crate::ops::typing::Typing;
use crate::primitives::Graph;
use crate::primitives::index::Index;
use crate::tensor::movement::{self, Move, Operand};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Narrow {
    pub axis: usize,
    pub start: usize,
}

impl Move for Narrow {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        let strides = shape::strides(from);
        let data = data.get(self.start * strides[self.axis]..).unwrap_or_default();
        movement::strided(data, to, &strides)
    }
}

impl View for Narrow {
    const NAME: &'static str = "narrow";

    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>> {
        let ([x], Self { axis, start }) = (typing.exactly()?, *self);
        let (size, len) = (x.size(axis)?, typing.stated()?.size(axis)?);
        let fits = start.checked_add(len).is_some_and(|end| end <= size);
        ensure!(fits, "{len} positions from {start} are beyond axis {axis} of shape {:?}", x.shape);
        Ok(shape::with_size(&x.shape, axis, len))
    }

    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize> {
        Along(self.axis).batch_axis(batch)
    }

    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize {
        let mut index = Index::axes(&to.shape);
        index[self.axis].constant += self.start as i64;
        g.view(operands[0], &to.shape, index, vec![])
    }
}
