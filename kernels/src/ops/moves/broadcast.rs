//! Repetition up to a shape.

use super::ViewOperation;
use crate::ops::TensorType;
use crate::ops::reads::BatchedOperands;
use crate::ops::typing::TypeCheck;
use crate::primitives::PrimitiveGraph;
use crate::tensor::movement::{self, Rearrangement, Shaped};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Broadcast;

impl Rearrangement for Broadcast {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::expand(data, from, to).into_owned()
    }
}

impl ViewOperation for Broadcast {
    const NAME: &'static str = "broadcast_as";

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let ([TensorType { shape: from, .. }], to) = (typing.exactly()?, &typing.stated()?.shape);
        let fits = shape::broadcast(from, to).as_ref() == Some(to);
        ensure!(fits, "shape {from:?} does not broadcast to {to:?}");
        Ok(to.clone())
    }

    fn samples_along(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        g.broadcast(operands[0], &to.shape)
    }
}
