//! Reordered axes.

use super::View;
use crate::ops::Type;
use crate::ops::reads::Batch;
use crate::ops::typing::Typing;
use crate::primitives::Graph;
use crate::primitives::index::Index;
use crate::tensor::movement::{self, Move, Operand};
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Permute<'a> {
    pub order: &'a [usize],
}

impl Move for Permute<'_> {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::permute(data, from, self.order)
    }
}

impl View for Permute<'_> {
    const NAME: &'static str = "permute";

    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>> {
        let ([Type { shape: from, .. }], order) = (typing.exactly()?, self.order);
        let is_complete =
            order.len() == from.len() && (0..from.len()).all(|axis| order.contains(&axis));
        ensure!(is_complete, "{order:?} does not name each axis of shape {from:?} once");
        Ok(order.iter().map(|&axis| from[axis]).collect())
    }

    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize> {
        self.order.iter().position(|&axis| Some(axis) == batch.operands[0].1)
    }

    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize {
        let (x, to) = (operands[0], &to.shape);
        let long_axes = self.order.iter().zip(to).filter(|&(_, &size)| size > 1);
        if long_axes.is_sorted() {
            return g.reshape(x, to);
        }
        let mut index = Index::axes(to);
        self.order.iter().zip(Index::axes(to)).for_each(|(&axis, i)| index[axis] = i);
        g.view(x, to, index, vec![])
    }
}
