//! Tensors joined along an axis.

use super::ViewOperation;
use crate::host::pages;
use crate::ops::TensorType;
use crate::ops::reads::BatchedOperands;
use crate::ops::typing::TypeCheck;
use crate::primitives::PrimitiveGraph;
use crate::primitives::index::{BoundsGuard, IndexExpr};
use crate::tensor::movement::{Rearrangement, Shaped};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Cat {
    pub axis: usize,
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
        for TensorType { shape: own, .. } in typing.operands {
            let fits = own.len() == shape.len() && shape::with_size(own, axis, size) == *shape;
            ensure!(fits, "shapes {shape:?} and {own:?} differ in more than axis {axis}");
            len += own[axis];
        }
        Ok(shape::with_size(shape, axis, len))
    }

    fn samples_along(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.aligned().filter(|&axis| axis != self.axis)
    }

    fn in_primitives(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> usize {
        join(g, operands, self.axis, &to.shape)
    }
}

/// Joins halves, so that many parts make a shallow tree and no long chain.
fn join(g: &mut PrimitiveGraph, parts: &[usize], axis: usize, to: &[usize]) -> usize {
    let size = |g: &PrimitiveGraph, parts: &[usize]| {
        parts.iter().map(|&part| g.nodes[part].shape[axis]).sum()
    };
    let parts: Vec<usize> =
        parts.iter().copied().filter(|&part| size(g, &[part]) > 0usize).collect();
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
