//! Elements put at the positions that indices give.

use super::{GatheredElements, check_places, gathered, jump_to, places, reached};
use crate::ops::prelude::*;
use crate::rounding::TieBranch;
use crate::rounding::jumps::with_jumps;

#[derive(Clone, Copy)]
pub(crate) struct Scatter {
    pub axis: usize,
}

impl Expr {
    /// This tensor with each element of `src` put at the position along the axis that `ids` has in its place.
    /// Where several go to one position, any of them is right.
    #[track_caller]
    pub fn scatter(self, ids: Self, src: impl Into<Operand>, axis: isize) -> Self {
        let src = match src.into() {
            src if src.tensor().is_some() => self.tensor(src, self.dtype()),
            scalar => self.rounded(scalar, self.dtype()).broadcast_as(ids.shape()),
        };
        self.scattered(ids, src, self.axis("scatter", axis), false)
    }

    #[track_caller]
    pub(super) fn scattered(self, ids: Self, src: Self, axis: usize, adds: bool) -> Self {
        let (shape, reached) = (self.shape(), ids.shape());
        let is_longer =
            |&at: &usize| shape.len() == reached.len() && at != axis && reached[at] < shape[at];
        let Some(at) = (0..shape.len()).find(is_longer) else {
            return self.apply(
                Op::Scatter { axis, adds },
                &[ids.to_indices(), src.cut_to(&reached, None)],
            );
        };
        let (along, len) = (at as isize, reached[at]);
        let written = self.narrow(along, 0, len).scattered(ids, src, axis, adds);
        Self::cat(&[written, self.narrow(along, len, shape[at] - len)], along)
    }
}

impl Operation for Scatter {
    fn about(&self) -> OpInfo {
        OpInfo { name: "scatter", class: OpClass::Move, edge: Singularity::Jump }
    }

    fn result(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x, ids, src] = typing.exactly()?;
        check_places(x, ids, self.axis)?;
        let (of_ids, own) = (&ids.shape, &src.shape);
        ensure!(of_ids == own, "the indices have shape {of_ids:?}, but the source has {own:?}");
        same_dtype(&[x, src])?;
        Ok(x.clone())
    }

    fn reads(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn value(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (to, ids) = (&call.to.shape, call.operands[1]);
        let picks = last_writers(&places(&ids.to_f64_vec(), ids.shape(), to, self.axis)?, to);
        computed!(call, |x| GatheredElements(&picks).apply(&[x[0], x[2]], to, Real::ZERO))
    }

    /// Where several elements go to one place, each is a side of a tie.
    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x, ids, src], to) = (array(operands), &step.to.shape);
        let places = places(&ids.value, &ids.shape, to, self.axis)?;
        let out = Estimate::rearranged(
            &[&x, &src],
            &GatheredElements(&last_writers(&places, to)),
            to,
            0.0,
        );
        let mut jumps = vec![0.0f64; out.value.len()];
        let mut may_be = |place: usize, other: &Estimate, flat: usize| {
            jumps[place] = jumps[place].max(jump_to(other, flat, out.value[place]));
        };
        let (mut writers, mut alternatives) = (Vec::from_iter((0..places.len()).rev()), vec![]);
        writers.sort_by_key(|&writer| places[writer]);
        for rivals in writers.chunk_by(|&a, &b| places[a] == places[b]) {
            let flat = places[rivals[0]];
            let differs = |&rival: &usize| src.value[rival].to_bits() != out.value[flat].to_bits();
            for &rival in rivals.iter().filter(|_| rivals.iter().any(differs)) {
                let (value, deviation) = (src.value[rival], src.deviation(rival));
                alternatives.push(TieBranch { flat, value, deviation });
                may_be(flat, &src, rival);
            }
        }
        for (writer, place) in self.strays(&ids, &places, to) {
            may_be(place, &src, writer);
            may_be(place, &x, place);
        }
        if alternatives.is_empty() && ids.is_exact() {
            return Ok(out);
        }
        let alternatives = if ids.is_exact() { alternatives } else { vec![] };
        Ok(Estimate { alternatives, ..with_jumps(out, jumps, step.precision) })
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(operands[0].origin.lower_bound?.min(operands[2].origin.lower_bound?))
    }

    /// Each position looks for its last writer.
    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let (&[x, ids, src], axis) = (operands, self.axis) else {
            unreachable!("it has three operands")
        };
        if g.nodes[ids].shape[axis] == 0 {
            return Ok(x);
        }
        let writes = self.writes(g, ids, &to.shape);
        let (writer, none) =
            (g.leaf(PrimitiveKind::Position(axis + 1), writes), g.constant(-1.0, writes));
        let writers = g.map(ScalarFunction::Select, &[writes, writer, none]);
        let last = g.reduce(ScalarFunction::Max, writers, axis + 1);
        let last = g.push(PrimitiveKind::Reshape, &[last], &to.shape, DType::I64);
        let (written, is_untouched) =
            (gathered(g, src, last, axis), g.map_with(ScalarFunction::Lt, last, 0.0));
        let is_untouched = g.convert(is_untouched, g.working(x));
        Ok(g.map(ScalarFunction::Select, &[is_untouched, x, written]))
    }

    fn gradient(
        &self,
        &GradientStep { slot, operands, dy, .. }: &GradientStep<'_>,
    ) -> Option<Expr> {
        let (ids, axis) = (operands[1], self.axis as isize);
        Some(if slot == 2 { dy.gather(ids, axis) } else { dy.scatter(ids, 0.0, axis) })
    }
}

impl Scatter {
    /// Each index whose ties are too many to follow, with each place that it may stand for.
    pub(super) fn strays(
        &self,
        ids: &Estimate,
        places: &[usize],
        to: &[usize],
    ) -> impl Iterator<Item = (usize, usize)> {
        let (_, len, inner) = shape::around(to, self.axis);
        (0..places.len()).filter(|&flat| ids.deviation(flat) > 0.0).flat_map(move |flat| {
            let first = places[flat] - ids.value[flat] as usize * inner;
            reached(ids, flat, len).map(move |position| (flat, first + position * inner))
        })
    }

    /// In primitives: whether each position is the one of each index. Those lie along a new axis after its own.
    pub(super) fn writes(&self, g: &mut PrimitiveGraph, ids: usize, to: &[usize]) -> usize {
        let ids = g.repeated(ids, self.axis, to[self.axis]);
        let position = g.leaf(PrimitiveKind::Position(self.axis), ids);
        g.map(ScalarFunction::Eq, &[ids, position])
    }
}

impl Dependencies for Scatter {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let ids = element.line(1, self.axis, element.operands[1].shape()[self.axis]);
        let writers = ids.filter(|&id| element.value(id) == element.index[self.axis] as f64);
        writers.map(|(_, flat)| (2, flat)).chain([element.at(0, &element.index)]).collect()
    }

    fn mixing(&self, slot: usize, _: usize) -> MixedAxes<'_> {
        if slot == 0 { MixedAxes::NONE } else { MixedAxes::Axes(self.axis..self.axis + 1) }
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        batch.operands.iter().find_map(|operand| operand.1).filter(|&axis| {
            axis != self.axis
                && batch.operands.iter().all(|operand| operand.1.is_none_or(|own| own == axis))
        })
    }
}

/// Where each element of the result comes from, counted through the target and then the source.
fn last_writers(places: &[usize], to: &[usize]) -> Vec<usize> {
    let mut picks: Vec<usize> = (0..shape::count(to)).collect();
    places.iter().zip(picks.len()..).for_each(|(&place, writer)| picks[place] = writer);
    picks
}
