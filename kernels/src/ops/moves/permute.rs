//! `permute` and `transpose`: reordering of axes.

use super::ViewOperation;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Permute<'a> {
    pub order: &'a [usize],
}

impl Expr {
    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, a: isize, b: isize) -> Self {
        let mut order: Vec<isize> = (0..self.shape().len() as isize).collect();
        order.swap(self.axis("transpose", a), self.axis("transpose", b));
        self.permute(order)
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, order: impl AsRef<[isize]>) -> Self {
        let mut axes = vec![];
        for &axis in order.as_ref() {
            axes.push(self.axis("permute", axis));
        }
        self.apply(Op::Permute { order: axes }, &[])
    }
}

impl Rearrangement for Permute<'_> {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::permute(data, from, self.order)
    }
}

impl ViewOperation for Permute<'_> {
    const NAME: &'static str = "permute";

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let ([TensorType { shape: from, .. }], order) = (typing.exactly()?, self.order);
        let is_complete =
            order.len() == from.len() && (0..from.len()).all(|axis| order.contains(&axis));
        ensure!(is_complete, "{order:?} does not name each axis of shape {from:?} once");
        Ok(order.iter().map(|&axis| from[axis]).collect())
    }

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        self.order.iter().position(|&axis| Some(axis) == batch.operands[0].1)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        let (x, to) = (operands[0], &to.shape);
        // If only axes of size 1 move, the elements keep their order.
        let long_axes = self.order.iter().zip(to).filter(|&(_, &size)| size > 1);
        if long_axes.is_sorted() {
            return g.reshape(x, to);
        }
        let mut index = IndexExpr::axes(to);
        self.order.iter().zip(IndexExpr::axes(to)).for_each(|(&axis, i)| index[axis] = i);
        g.view(x, to, index, vec![])
    }

    fn gradient(&self, &GradientStep { dy, .. }: &GradientStep<'_>) -> Expr {
        let order = self.order;
        let inverse = (0..order.len()).flat_map(|axis| order.iter().position(|&from| from == axis));
        dy.permute(Vec::from_iter(inverse.map(|axis| axis as isize)))
    }
}
