//! Tensors joined along an axis.

use super::View;
use crate::host::pages;
use crate::ops::Type;
use crate::ops::reads::Batch;
use crate::ops::typing::Typing;
use crate::primitives::Graph;
use crate::primitives::index::{Guard, Index};
use crate::tensor::movement::{Move, Operand};
use crate::tensor::shape;
use crate::{Result, ensure};

#[derive(Clone, Copy)]
pub(crate) struct Cat {
    pub axis: usize,
}

impl Move for Cat {
    fn apply<T: Copy>(&self, operands: &[Operand<'_, T>], to: &[usize], _: T) -> Vec<T> {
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

impl View for Cat {
    const NAME: &'static str = "cat";

    fn shape(&self, typing: &Typing<'_>) -> Result<Vec<usize>> {
        let (first, axis) = (typing.operands[0], self.axis);
        let (size, shape) = (first.size(axis)?, &first.shape);
        let mut len = 0;
        for Type { shape: own, .. } in typing.operands {
            let fits = own.len() == shape.len() && shape::with_size(own, axis, size) == *shape;
            ensure!(fits, "shapes {shape:?} and {own:?} differ in more than axis {axis}");
            len += own[axis];
        }
        Ok(shape::with_size(shape, axis, len))
    }

    fn samples_along(&self, batch: &Batch<'_>) -> Option<usize> {
        batch.aligned().filter(|&axis| axis != self.axis)
    }

    fn in_primitives(&self, g: &mut Graph, operands: &[usize], to: &Type) -> usize {
        join(g, operands, self.axis, &to.shape)
    }
}

/// Joins halves, so that many parts make a shallow tree and no long chain.
fn join(g: &mut Graph, parts: &[usize], axis: usize, to: &[usize]) -> usize {
    let size =
        |g: &Graph, parts: &[usize]| parts.iter().map(|&part| g.nodes[part].shape[axis]).sum();
    let parts: Vec<usize> =
        parts.iter().copied().filter(|&part| size(g, &[part]) > 0usize).collect();
    if let [only] = parts[..] {
        return only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let [left, right] =
        [left, right].map(|half| join(g, half, axis, &shape::with_size(to, axis, size(g, half))));
    let (split, index) = (g.nodes[left].shape[axis], Index::axes(to));
    let guard = Guard::new(index[axis].clone(), split);
    let background = g.view(left, to, index, vec![guard]);
    g.overlay(right, axis, split, background)
}
