//! `broadcast_as`: repeats a tensor to fill a larger shape.

use super::ViewOperation;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Broadcast;

impl Expr {
    /// Broadcasts the tensor to `shape`, by repeating it along new leading axes and axes of size 1.
    #[track_caller]
    pub fn broadcast_as(self, shape: impl AsRef<[usize]>) -> Self {
        self.resized(Op::Broadcast, shape.as_ref().to_vec())
    }

    /// Sums this tensor down to the shape `to`, over the axes along which that shape broadcasts.
    /// This is the gradient of a broadcast. All of those axes go into a single sum, as they do in a
    /// kernel.
    pub(crate) fn summed_to(self, to: &[usize]) -> Expr {
        let from = self.shape();
        let padded = [vec![1; from.len() - to.len()], to.to_vec()].concat();
        let (summed, kept): (Vec<usize>, Vec<usize>) =
            (0..from.len()).partition(|&axis| padded[axis] != from[axis]);
        match summed[..] {
            [] => self.reshape(to),
            [axis] => self.sum_keepdim(axis as isize).reshape(to),
            _ => {
                let order = Vec::from_iter(kept.iter().chain(&summed).map(|&axis| axis as isize));
                self.permute(order).flatten(kept.len() as isize).sum(-1).reshape(to)
            }
        }
        .to_dtype(self.dtype())
    }
}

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

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned()
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        g.broadcast(operands[0], &to.shape)
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Expr {
        dy.summed_to(&x.shape())
    }
}
