//! Repetition up to a shape.

use super::View;
use crate::ops::Type;
use crate::ops::reads::Batch;
use crate::ops::typing::Typing;
use crate::primitives::Graph;
use crate::tensor::movement::{self, Move, Operand};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Broadcast;

impl Move for Broadcast {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::expand(data, from, to).into_owned()
    }
}

impl View for Broadcast {
    const NAME: &'static str = "broadcast_as";

    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>> {
        let ([Type { shape: from, .. }], to) = (typing.exactly()?, &typing.stated()?.shape);
        let fits = shape::broadcast(from, to).as_ref() == Some(to);
        ensure!(fits, "shape {from:?} does not broadcast to {to:?}");
        Ok(to.clone())
    }

    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize> {
        batch.aligned()
    }

    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize {
        g.broadcast(operands[0], &to.shape)
    }
}
