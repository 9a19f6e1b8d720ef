//! `narrow`: a contiguous range along an axis.

use super::ViewOperation;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Narrow {
    pub axis: usize,
    pub start: usize,
}

impl Expr {
    /// The slice `start..start + len` along an axis.
    #[track_caller]
    pub fn narrow(self, axis: isize, start: usize, len: usize) -> Self {
        let (shape, axis) = (self.shape(), self.axis("narrow", axis));
        self.resized(Op::Narrow { axis, start }, shape::with_size(&shape, axis, len))
    }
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

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        ReadsAlongAxis(self.axis).batch_axis(batch)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        let mut index = IndexExpr::axes(&to.shape);
        index[self.axis].constant += self.start as i64;
        g.view(operands[0], &to.shape, index, vec![])
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Expr {
        let (axis, start) = (self.axis as isize, self.start);
        dy.pad(axis, start, x.dim(axis) - start - dy.dim(axis), 0.0)
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        let (whole, half) = (site.operand(0).shape()[self.axis], site.shape()[self.axis]);
        let is_half = whole == 2 * half && [0, half].contains(&self.start);
        Vec::from_iter(is_half.then_some(Fault::OtherHalf))
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let to = step.site.shape();
        Some(Self { start: to[self.axis] - self.start, ..*self }.apply(step.operands, to, 0.0))
    }
}
