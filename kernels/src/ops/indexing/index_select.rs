//! `index_select`: picks whole slices along an axis, as an embedding lookup does.

use super::{distance, position, reachable};
use crate::ops::prelude::*;
use crate::primitives::index::IndexFactor;
use crate::rounding::jumps::with_jumps;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub(crate) struct IndexSelect {
    pub axis: usize,
}

impl Expr {
    /// Picks the slices along `axis` at the indices `ids`, as an embedding lookup does. In the
    /// result's shape, the shape of `ids` replaces that axis. An index out of range fails the test.
    #[track_caller]
    pub fn index_select(self, ids: Self, axis: isize) -> Self {
        let (shape, axis) = (self.shape(), self.axis("index_select", axis));
        let selected = self.apply(Op::IndexSelect { axis }, &[ids.to_indices().flatten(0)]);
        let to = [&shape[..axis], &ids.shape(), &shape[axis + 1..]].concat();
        if ids.shape().len() > 1 { selected.reshape(to) } else { selected }
    }

    /// This tensor in reverse order along an axis.
    pub(crate) fn flipped(self, axis: isize) -> Expr {
        let len = self.dim(axis);
        self.index_select(len as f64 - 1.0 - self.positions(len, 0), axis)
    }
}

impl Operation for IndexSelect {
    fn info(&self) -> OpInfo {
        OpInfo { name: "index_select", class: OpClass::Move, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let ([x, ids], axis) = (typing.exactly()?, self.axis);
        let [count] = ids.indices()?.shape[..] else {
            bail!("the indices have shape {:?}, not one axis", ids.shape)
        };
        let can_select = x.size(axis)? > 0 || count == 0;
        ensure!(can_select, "axis {axis} of shape {:?} has nothing to select", x.shape);
        Ok(x.with_shape(shape::with_size(&x.shape, axis, count)))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let slices = self.slices(&call.operands[1].to_f64_vec(), call.operands[0].shape())?;
        computed!(call, |x| slices.apply(x, &call.out.shape, Real::ZERO))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x, ids] = array(operands);
        let slices = self.slices(&ids.value, &x.shape)?;
        let out = Estimate::rearranged(&[&x], &slices, &step.out.shape, 0.0);
        if ids.is_exact() {
            return Ok(out);
        }
        let jumps = slices.jumps(&x, &ids, &out);
        Ok(with_jumps(out, jumps, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].origin.lower_bound
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let (x, source, axis) = (operands[0], operands[1], self.axis);
        let (len, bound) = (to.shape[axis] as i64, g.nodes[x].shape[axis] as i64);
        let mut index = IndexExpr::axes(&to.shape);
        let at = Rc::new(index[axis].clone());
        index[axis] = IndexFactor::Lookup { source, at, len, bound }.into();
        let view = PrimitiveKind::View { index, guards: vec![] };
        Ok(g.push(view, operands, &to.shape, g.nodes[x].dtype))
    }

    fn gradient(&self, &GradientStep { operands, x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        Some(x.filled(&x.shape(), 0.0).index_add(operands[1], dy, self.axis as isize))
    }
}

impl Dependencies for IndexSelect {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let id = (1, element.index[self.axis]);
        let position = element.value(id) as usize;
        vec![element.at(0, &shape::with_size(&element.index, self.axis, position)), id]
    }

    fn mixed_axes(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        let axis = self.axis;
        if slot == 0 { MixedAxes::Axes(axis..axis + 1) } else { MixedAxes::Slices(axis) }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        match batch.operands[0].1 {
            None => Some(self.axis),
            Some(_) => ReadsAlongAxis(self.axis).batch_axis(batch),
        }
    }
}

impl IndexSelect {
    fn slices(&self, ids: &[f64], from: &[usize]) -> Result<SelectedSlices> {
        let positions = ids.iter().map(|&id| position(id, from[self.axis]));
        Ok(SelectedSlices { axis: self.axis, positions: positions.collect::<Result<_>>()? })
    }
}

/// The rearrangement that picks the slices at `positions` along `axis`.
struct SelectedSlices {
    axis: usize,
    positions: Vec<usize>,
}

impl Rearrangement for SelectedSlices {
    fn apply<T: Copy>(&self, operands: &[Shaped<'_, T>], _: &[usize], _: T) -> Vec<T> {
        let (data, from) = operands[0];
        movement::select(data, from, self.axis, &self.positions)
    }
}

impl SelectedSlices {
    /// For each element of the result `out`, the largest distance to an element of `x` that a
    /// kernel may select instead, because the index in `ids` has an error.
    fn jumps(&self, x: &Estimate, ids: &Estimate, out: &Estimate) -> Vec<f64> {
        let (outer, len, inner) = shape::around(&x.shape, self.axis);
        let count = self.positions.len();
        let mut jumps = vec![0.0; out.value.len()];
        for id in (0..count).filter(|&id| ids.deviation(id) > 0.0) {
            for (block, i) in (0..outer).flat_map(|block| (0..inner).map(move |i| (block, i))) {
                let flat = (block * count + id) * inner + i;
                let jump = |at: usize| distance(x, (block * len + at) * inner + i, out.value[flat]);
                jumps[flat] = reachable(ids, id, len).map(jump).fold(0.0, f64::max);
            }
        }
        jumps
    }
}
