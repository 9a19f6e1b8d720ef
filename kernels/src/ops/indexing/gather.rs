//! `gather`: picks one element along an axis for each index.

use super::{check_ids, distance, offsets, reachable_offsets};
use crate::ops::prelude::*;
use crate::primitives::index::IndexFactor;
use crate::rounding::jumps::with_jumps;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub axis: usize,
}

impl Expr {
    /// Picks one element along `axis` for each index, like PyTorch's `gather`. The result has the
    /// shape of `ids`. For a matrix and axis 1, `result[i][j] = self[i][ids[i][j]]`.
    #[track_caller]
    pub fn gather(self, ids: Self, axis: isize) -> Self {
        let axis = self.axis("gather", axis);
        self.cut_to(&ids.shape(), Some(axis)).apply(Op::Gather { axis }, &[ids.to_indices()])
    }

    /// Narrows each axis other than `except` to at most its size in `limits`, which is the shape of
    /// the indices. If the numbers of axes differ, the tensor stays unchanged, and the gather or
    /// scatter then rejects it.
    #[track_caller]
    pub(super) fn cut_to(mut self, limits: &[usize], except: Option<usize>) -> Self {
        let shape = self.shape();
        for axis in 0..shape.len() {
            if shape.len() == limits.len() && Some(axis) != except && limits[axis] < shape[axis] {
                self = self.narrow(axis as isize, 0, limits[axis]);
            }
        }
        self
    }
}

impl Operation for Gather {
    fn info(&self) -> OpInfo {
        OpInfo { name: "gather", class: OpClass::Move, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x, ids] = typing.exactly()?;
        check_ids(x, ids, self.axis)?;
        Ok(x.with_shape(ids.shape.clone()))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (x, ids) = (call.operands[0], call.operands[1]);
        let offsets = offsets(&ids.to_f64_vec(), ids.shape(), x.shape(), self.axis)?;
        computed!(call, |x| GatheredElements(&offsets).apply(&x[..1], &call.out.shape, Real::ZERO))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x, ids] = array(operands);
        let offsets = offsets(&ids.value, &ids.shape, &x.shape, self.axis)?;
        let out = Estimate::rearranged(&[&x], &GatheredElements(&offsets), &step.out.shape, 0.0);
        if ids.is_exact() {
            return Ok(out);
        }
        let mut jumps = vec![0.0f64; offsets.len()];
        for (flat, offset) in reachable_offsets(&ids, &offsets, &x.shape, self.axis) {
            jumps[flat] = jumps[flat].max(distance(&x, offset, out.value[flat]));
        }
        Ok(with_jumps(out, jumps, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].origin.lower_bound
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        Ok(gathered(g, operands[0], operands[1], self.axis))
    }

    fn gradient(&self, &GradientStep { operands, x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        Some(x.filled(&x.shape(), 0.0).scatter_add(operands[1], dy, self.axis as isize))
    }
}

impl Dependencies for Gather {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let id = element.at(1, &element.index);
        let position = element.value(id) as usize;
        vec![element.at(0, &shape::with_size(&element.index, self.axis, position)), id]
    }

    fn mixed_axes(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        if slot == 0 { MixedAxes::Axes(self.axis..self.axis + 1) } else { MixedAxes::NONE }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        match batch.operands[0].1 {
            None => batch.operands[1].1,
            Some(axis) => batch.aligned().filter(|_| axis != self.axis),
        }
    }
}

/// Picks the elements at these row-major positions. Positions past the end of the first operand
/// continue into the second.
pub(crate) struct GatheredElements<'a>(pub &'a [usize]);

impl Rearrangement for GatheredElements<'_> {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let first = operands[0].0;
        let pick = |&at: &usize| *first.get(at).unwrap_or_else(|| &operands[1].0[at - first.len()]);
        self.0.iter().map(pick).collect()
    }
}

/// Adds a primitive that gathers from `x` along `axis`. The primitive `ids` must be stored as
/// `i64`.
pub(crate) fn gathered(g: &mut PrimitiveGraph, x: usize, ids: usize, axis: usize) -> usize {
    let to = g.shape(ids);
    let mut index = IndexExpr::axes(&to);
    let (len, bound) = (shape::count(&to) as i64, g.nodes[x].shape[axis] as i64);
    let at = Rc::new(IndexExpr::ravel(&index, &to));
    index[axis] = IndexFactor::Lookup { source: ids, at, len, bound }.into();
    g.push(PrimitiveKind::View { index, guards: vec![] }, &[x, ids], &to, g.nodes[x].dtype)
}
