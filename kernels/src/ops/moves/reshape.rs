//! `reshape` and its special cases: the same elements in another shape.

use super::ViewOperation;
use crate::graph::expr::position;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Reshape;

impl Expr {
    /// Gives the tensor another shape, and keeps the row-major order of its elements.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        let to = shape.as_ref();
        if self.shape() == to { self } else { self.resized(Op::Reshape, to.to_vec()) }
    }

    /// Merges the axis `from` and all later axes into one.
    #[track_caller]
    pub fn flatten(self, from: isize) -> Self {
        let shape = self.shape();
        let from = if shape.is_empty() { 0 } else { self.axis("flatten", from) };
        self.reshape([&shape[..from], &[shape::count(&shape[from..])]].concat())
    }

    /// Removes an axis of size 1. If the axis has another size, returns the tensor unchanged.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        let (mut shape, axis) = (self.shape(), self.axis("squeeze", axis));
        if shape.remove(axis) == 1 { self.reshape(shape) } else { self }
    }

    /// Inserts an axis of size 1. `axis` is its position in the result.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        let mut shape = self.shape();
        let Some(at) = position(axis, shape.len() + 1) else {
            panic!("unsqueeze: shape {shape:?} cannot get an axis {axis}")
        };
        let max = shape::MAX_RANK;
        assert!(shape.len() < max, "unsqueeze: shape {shape:?} would have more than {max} axes");
        shape.insert(at, 1);
        self.reshape(shape)
    }
}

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
        let fits = shape::count(from) == shape::count(to);
        ensure!(fits, "shapes {from:?} and {to:?} have different numbers of elements");
        Ok(to.clone())
    }

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let ((from, batch_axis), to) = (batch.operands[0], batch.out_shape);
        let before = shape::count(&from[..batch_axis?]);
        let mut aligned = (0..to.len()).filter(|&axis| shape::count(&to[..axis]) == before);
        aligned.find(|&axis| to[axis].is_multiple_of(batch.size))
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        g.reshape(operands[0], &to.shape)
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Expr {
        dy.reshape(x.shape())
    }
}
