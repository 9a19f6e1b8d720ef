//! The same elements in another shape.

use super::View;
use crate::ops::Type;
use crate::ops::reads::Batch;
use crate::ops::typing::Typing;
use crate::primitives::Graph;
use crate::tensor::movement::{Move, Operand};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Reshape;

impl Move for Reshape {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], _: &[usize], _: T) -> Vec<T> {
        operands[0].0.to_vec()
    }
}

impl View for Reshape {
    const NAME: &'static str = "reshape";
    const KEEPS_ORDER: bool = true;

    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>> {
        let ([Type { shape: from, .. }], to) = (typing.exactly()?, &typing.stated()?.shape);
        ensure!(
            shape::count(from) == shape::count(to),
            "shapes {from:?} and {to:?} have different numbers of elements"
        );
        Ok(to.clone())
    }

    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize> {
        let ((from, own), to) = (batch.operands[0], batch.to);
        let before = shape::count(&from[..own?]);
        (0..to.len()).find(|&axis| {
            shape::count(&to[..axis]) == before && to[axis].is_multiple_of(batch.size)
        })
    }

    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize {
        g.reshape(operands[0], &to.shape)
    }
}
