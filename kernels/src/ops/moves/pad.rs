//! `pad`: constant padding along an axis.

use super::ViewOperation;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Pad {
    pub axis: usize,
    pub before: usize,
    pub value: f64,
}

impl Expr {
    /// Pads an axis with `value`, adding `before` positions at its start and `after` at its end.
    #[track_caller]
    pub fn pad(self, axis: isize, before: usize, after: usize, value: f64) -> Self {
        let (shape, axis) = (self.shape(), self.axis("pad", axis));
        let len = shape[axis].saturating_add(before).saturating_add(after);
        let to = shape::with_size(&shape, axis, len);
        self.resized(Op::Pad { axis, before, value: float::round(value, self.dtype()) }, to)
    }
}

impl Rearrangement for Pad {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], fill: T) -> Vec<T> {
        let (data, from) = operands[0];
        let (outer, len, inner) = shape::around(from, self.axis);
        let mut out = vec![fill; shape::count(to)];
        for block in 0..outer {
            let start = (block * to[self.axis] + self.before) * inner;
            let source = &data[block * len * inner..][..len * inner];
            out[start..][..source.len()].copy_from_slice(source);
        }
        out
    }
}

impl ViewOperation for Pad {
    const NAME: &'static str = "pad";

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let ([x], Self { axis, before, .. }) = (typing.exactly()?, *self);
        let (size, len) = (x.size(axis)?, typing.stated()?.size(axis)?);
        let fits = before.checked_add(size).is_some_and(|end| end <= len);
        let from = &x.shape;
        ensure!(fits, "{before} positions and axis {axis} of shape {from:?} do not fit into {len}");
        Ok(shape::with_size(from, axis, len))
    }

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        ReadsAlongAxis(self.axis).batch_axis(batch)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        let dtype = dtype::working(to.dtype);
        let fill = g.push(PrimitiveKind::Constant(self.value), &[], &to.shape, dtype);
        g.overlay(operands[0], self.axis, self.before, fill)
    }

    fn padding(&self) -> Option<f64> {
        Some(self.value)
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Expr {
        dy.narrow(self.axis as isize, self.before, x.shape()[self.axis])
    }
}
