//! The same elements in another shape.

use super::ViewOperation;
use crate::ops::TensorType;
use crate::ops::reads::BatchedOperands;
use crate::ops::typing::TypeCheck;
use crate::primitives::PrimitiveGraph;
use crate::tensor::movement::{Rearrangement, Shaped};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Reshape;

impl Rearrangement for Reshape {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        operands[0].0.to_vec()
    }
}

impl ViewOperation for Reshape {
    const NAME: &'static str = "reshape";
    const KEEPS_ORDER: bool = true;

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let ([TensorType { shape: from, .. }], to) = (typing.exactly()?, &typing.stated()?.shape);
        ensure!(
            shape::count(from) == shape::count(to),
            "shapes {from:?} and {to:?} have different numbers of elements"
        );
        Ok(to.clone())
    }

    fn samples_along(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let ((from, own), to) = (batch.operands[0], batch.to);
        let before = shape::count(&from[..own?]);
        (0..to.len()).find(|&axis| {
            shape::count(&to[..axis]) == before && to[axis].is_multiple_of(batch.size)
        })
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        g.reshape(operands[0], &to.shape)
    }
}
