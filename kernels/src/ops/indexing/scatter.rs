//! `scatter`: overwrites the elements at positions given by indices.

use super::{GatheredElements, check_ids, distance, offsets, reachable_offsets};
use crate::ops::prelude::*;
use crate::rounding::TieBranch;
use crate::rounding::jumps::with_jumps;

#[derive(Clone, Copy)]
pub(crate) struct Scatter {
    pub axis: usize,
}

impl Expr {
    /// A copy of this tensor with the elements of `src` written at the indices `ids` along `axis`,
    /// like PyTorch's `scatter`. For a matrix and axis 1, `result[i][ids[i][j]] = src[i][j]`. `src`
    /// may also be a number.
    ///
    /// If several elements go to the same position, a kernel may keep any one of them.
    #[track_caller]
    pub fn scatter(self, ids: Self, src: impl Into<Operand>, axis: isize) -> Self {
        let src = match src.into() {
            src if src.tensor().is_some() => self.tensor(src, self.dtype()),
            scalar => self.rounded(scalar, self.dtype()).broadcast_as(ids.shape()),
        };
        self.scattered(ids, src, self.axis("scatter", axis), false)
    }

    /// Adds a scatter, which accumulates if `adds` is true. The node needs `ids` to cover all axes
    /// but `axis`, so any part of this tensor beyond them is split off and joined on again.
    #[track_caller]
    pub(super) fn scattered(self, ids: Self, src: Self, axis: usize, adds: bool) -> Self {
        let (shape, limits) = (self.shape(), ids.shape());
        let is_longer =
            |&at: &usize| shape.len() == limits.len() && at != axis && limits[at] < shape[at];
        let Some(at) = (0..shape.len()).find(is_longer) else {
            let operands = [ids.to_indices(), src.cut_to(&limits, None)];
            return self.apply(Op::Scatter { axis, adds }, &operands);
        };
        let (along, len) = (at as isize, limits[at]);
        let written = self.narrow(along, 0, len).scattered(ids, src, axis, adds);
        Self::cat(&[written, self.narrow(along, len, shape[at] - len)], along)
    }
}

impl Operation for Scatter {
    fn info(&self) -> OpInfo {
        OpInfo { name: "scatter", class: OpClass::Move, singularity: Singularity::Jump }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x, ids, src] = typing.exactly()?;
        check_ids(x, ids, self.axis)?;
        let (of_ids, of_src) = (&ids.shape, &src.shape);
        let fits = of_ids == of_src;
        ensure!(fits, "the indices have shape {of_ids:?}, but the source has {of_src:?}");
        same_dtype(&[x, src])?;
        Ok(x.clone())
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (to, ids) = (&call.out.shape, call.operands[1]);
        let picks = last_writers(&offsets(&ids.to_f64_vec(), ids.shape(), to, self.axis)?, to);
        computed!(call, |x| GatheredElements(&picks).apply(&[x[0], x[2]], to, Real::ZERO))
    }

    /// If several different values go to one position, each of them is recorded as a correct result
    /// there.
    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x, ids, src], to) = (array(operands), &step.out.shape);
        let offsets = offsets(&ids.value, &ids.shape, to, self.axis)?;
        let picks = last_writers(&offsets, to);
        let out = Estimate::rearranged(&[&x, &src], &GatheredElements(&picks), to, 0.0);
        let mut jumps = vec![0.0f64; out.value.len()];
        let mut allow = |offset: usize, other: &Estimate, flat: usize| {
            jumps[offset] = jumps[offset].max(distance(other, flat, out.value[offset]));
        };
        let (mut writers, mut alternatives) = (Vec::from_iter((0..offsets.len()).rev()), vec![]);
        writers.sort_by_key(|&writer| offsets[writer]);
        for colliding in writers.chunk_by(|&a, &b| offsets[a] == offsets[b]) {
            let flat = offsets[colliding[0]];
            let differs =
                |&writer: &usize| src.value[writer].to_bits() != out.value[flat].to_bits();
            if !colliding.iter().any(differs) {
                continue;
            }
            for &writer in colliding {
                let (value, deviation) = (src.value[writer], src.deviation(writer));
                alternatives.push(TieBranch { flat, value, deviation });
                allow(flat, &src, writer);
            }
        }
        for (writer, offset) in reachable_offsets(&ids, &offsets, to, self.axis) {
            allow(offset, &src, writer);
            allow(offset, &x, offset);
        }
        if alternatives.is_empty() && ids.is_exact() {
            return Ok(out);
        }
        let alternatives = if ids.is_exact() { alternatives } else { vec![] };
        Ok(Estimate { alternatives, ..with_jumps(out, jumps, step.precision) })
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(operands[0].origin.lower_bound?.min(operands[2].origin.lower_bound?))
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        Ok(self.in_primitives(g, operands, false))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        let (ids, dy, axis) = (step.operands[1], step.dy, self.axis as isize);
        Some(if step.slot == 2 { dy.gather(ids, axis) } else { dy.scatter(ids, 0.0, axis) })
    }
}

impl Scatter {
    /// Adds the primitives of a scatter, which accumulates if `adds` is true.
    pub(super) fn in_primitives(
        self,
        g: &mut PrimitiveGraph,
        operands: &[usize],
        adds: bool,
    ) -> usize {
        let &[x, ids, src] = operands else { unreachable!("it has three operands") };
        let (to, working) = (g.shape(x), g.working(x));
        match g.nodes[ids].shape[self.axis] {
            0 => x,
            // Each element has one index to compare its position with. That is elementwise work,
            // which fuses with its neighbours, as in the gradient of cross-entropy.
            1 => {
                let position = g.push(PrimitiveKind::Position(self.axis), &[], &to, DType::F64);
                let is_target = g.map(ScalarFunction::Eq, &[ids, position]);
                let is_target = g.convert(is_target, working);
                let updated = if adds { g.map(ScalarFunction::Add, &[x, src]) } else { src };
                g.map(ScalarFunction::Select, &[is_target, updated, x])
            }
            _ => {
                let operands = [x, ids, src].map(|operand| {
                    let (outer, len, inner) = shape::around(&g.nodes[operand].shape, self.axis);
                    g.reshape(operand, &[outer, len, inner])
                });
                let kind = PrimitiveKind::Scatter { adds };
                let scattered = g.push(kind, &operands, &g.shape(operands[0]), working);
                let scattered = g.reshape(scattered, &to);
                // The result is a step of its own, so that only the finished sums are rounded to
                // the operation's dtype.
                g.map_with(ScalarFunction::Mul, scattered, 1.0)
            }
        }
    }
}

impl Dependencies for Scatter {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let ids = element.line(1, self.axis, element.operands[1].shape()[self.axis]);
        let writers = ids.filter(|&id| element.value(id) == element.index[self.axis] as f64);
        writers.map(|(_, flat)| (2, flat)).chain([element.at(0, &element.index)]).collect()
    }

    fn mixed_axes(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        if slot == 0 { MixedAxes::NONE } else { MixedAxes::Axes(self.axis..self.axis + 1) }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let mut axes = batch.operands.iter().filter_map(|operand| operand.1);
        axes.next().filter(|&axis| axis != self.axis && axes.all(|other| other == axis))
    }
}

/// Where each element of a scatter's result comes from, as a row-major position in the destination
/// followed by `src`. Element `i` of `src` is written to position `offsets[i]`, and the last write
/// wins.
fn last_writers(offsets: &[usize], to: &[usize]) -> Vec<usize> {
    let mut picks: Vec<usize> = (0..shape::count(to)).collect();
    offsets.iter().zip(picks.len()..).for_each(|(&offset, writer)| picks[offset] = writer);
    picks
}
