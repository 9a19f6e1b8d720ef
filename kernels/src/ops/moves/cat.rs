//! `cat`: concatenation along an axis.

use super::ViewOperation;
use crate::host::pages;
use crate::ops::prelude::*;
use crate::primitives::index::BoundsGuard;

#[derive(Clone, Copy)]
pub(crate) struct Cat {
    pub axis: usize,
}

impl Expr {
    /// Concatenates tensors along an axis. They must have the same size on all other axes, and are
    /// promoted to a common dtype.
    #[track_caller]
    pub fn cat(parts: &[Self], axis: isize) -> Self {
        let Some(&first) = parts.first() else { panic!("cat: there is nothing to join") };
        let dtype = parts.iter().map(|part| part.dtype()).fold(first.dtype(), dtype::promote);
        let mut operands = vec![];
        for part in parts {
            operands.push(part.to_dtype(dtype));
        }
        first.push(Op::Cat { axis: first.axis("cat", axis) }, &operands, None)
    }
}

impl Rearrangement for Cat {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], to: &[usize], _: T) -> Vec<T> {
        let (outer, _, inner) = shape::around(to, self.axis);
        let mut out = pages::with_capacity(shape::count(to));
        for block in 0..outer {
            for (data, from) in operands {
                let len = from[self.axis] * inner;
                out.extend_from_slice(&data[block * len..][..len]);
            }
        }
        out
    }
}

impl ViewOperation for Cat {
    const NAME: &'static str = "cat";

    fn shape(&self, typing: &TypeCheck<'_>) -> Result<Vec<usize>> {
        let (first, axis) = (typing.operands[0], self.axis);
        let (size, shape) = (first.size(axis)?, &first.shape);
        let mut len = 0;
        for TensorType { shape: other, .. } in typing.operands {
            let fits = other.len() == shape.len() && shape::with_size(other, axis, size) == *shape;
            ensure!(fits, "shapes {shape:?} and {other:?} differ in more than axis {axis}");
            len += other[axis];
        }
        Ok(shape::with_size(shape, axis, len))
    }

    fn moved_batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned().filter(|&axis| axis != self.axis)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        join(g, operands, self.axis, &to.shape)
    }

    fn gradient(&self, &GradientStep { slot, operands, x, dy, .. }: &GradientStep<'_>) -> Expr {
        let axis = self.axis as isize;
        dy.narrow(axis, operands[..slot].iter().map(|part| part.dim(axis)).sum(), x.dim(axis))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        Vec::from_iter(site.shape()[self.axis].is_multiple_of(2).then_some(Fault::SwappedOperands))
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let to = step.site.shape();
        let (len, joined) = (to[self.axis], self.apply(step.operands, to, 0.0));
        Some(movement::select(
            &joined,
            to,
            self.axis,
            &Vec::from_iter((len / 2..len).chain(0..len / 2)),
        ))
    }
}

/// Concatenates the primitives `parts` by joining their two halves recursively, so that many parts
/// make a shallow tree and not a long chain.
fn join(g: &mut PrimitiveGraph, parts: &[usize], axis: usize, to: &[usize]) -> usize {
    let size = |g: &PrimitiveGraph, parts: &[usize]| {
        parts.iter().map(|&part| g.nodes[part].shape[axis]).sum()
    };
    let parts = Vec::from_iter(parts.iter().copied().filter(|&part| size(g, &[part]) > 0usize));
    if let [only] = parts[..] {
        return only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let [left, right] =
        [left, right].map(|half| join(g, half, axis, &shape::with_size(to, axis, size(g, half))));
    let (split, index) = (g.nodes[left].shape[axis], IndexExpr::axes(to));
    let guard = BoundsGuard::new(index[axis].clone(), split);
    let background = g.view(left, to, index, vec![guard]);
    g.overlay(right, axis, split, background)
}
