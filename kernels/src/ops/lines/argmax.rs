//! `argmax`: the index of the largest element along an axis.
//!
//! If several elements are within rounding of the largest (a tie), a correct kernel may return the
//! index of any of them.

use super::extreme::{extreme_of, winner};
use super::{reduce, reduced_nonempty};
use crate::ops::prelude::*;
use crate::rounding::jumps::DiscontinuousResult;

pub(super) struct Argmax {
    pub axis: usize,
}

impl Operation for Argmax {
    fn info(&self) -> OpInfo {
        OpInfo { name: "argmax", class: OpClass::Combination, singularity: Singularity::Choice }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        Ok(TensorType { dtype: DType::I64, ..reduced_nonempty(x, self.axis)? })
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, first_largest))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (x, to) = (&operands[0], &step.out.shape);
        let mut out = DiscontinuousResult::new(vec![0.0; shape::count(to)]);
        for (flat, line) in positions_along(&x.shape, self.axis).enumerate() {
            let indices = candidates(x, &line);
            // Use the index in the kernel's output, if that is known and its element is within
            // rounding of the maximum.
            let observed = step.observed.get(flat).copied().flatten();
            let chosen = indices.iter().find(|&&index| Some(index as f64) == observed);
            out.value[flat] = *chosen.unwrap_or(&indices[0]) as f64;
            if indices.len() > 1 && observed.is_none() {
                out.tie(flat, indices[1..].iter().map(|&index| index as f64));
            }
        }
        Ok(out.finish(to, step.precision))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        let (x, axis) = (operands[0], self.axis);
        let len = g.nodes[x].shape[axis];
        let max = g.reduce(ScalarFunction::Max, x, axis);
        let is_max = g.map(ScalarFunction::Eq, &[x, max]);
        let is_nan = g.map(ScalarFunction::Ne, &[x, x]);
        let mut wins = g.map(ScalarFunction::Add, &[is_max, is_nan]);
        // Indices are computed as floats, and `f32` cannot represent those beyond 2^24.
        if len > 1 << f32::MANTISSA_DIGITS {
            wins = g.convert(wins, DType::F64);
        }
        let position = g.leaf(PrimitiveKind::Position(axis), wins);
        let last = g.constant((len - 1) as f64, wins);
        let candidates = g.map(ScalarFunction::Select, &[wins, position, last]);
        let first = g.reduce(ScalarFunction::Min, candidates, axis);
        Ok(g.convert(first, DType::I64))
    }
}

fn first_largest<T: Real>(line: &[T]) -> T {
    let max = extreme_of(line, Binary::Maximum);
    let first = line.iter().position(|&x| x == max || x.is_nan());
    T::from_f64(first.expect("the maximum is one of the elements") as f64)
}

/// For each slice along `axis`, the row-major positions of its elements.
pub(crate) fn positions_along(shape: &[usize], axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let (outer, len, inner) = shape::around(shape, axis);
    (0..outer * inner).map(move |line| {
        (0..len).map(|at| (line / inner * len + at) * inner + line % inner).collect()
    })
}

/// The indices that a correct `argmax` may return for one slice, whose elements are at the
/// row-major positions `line` of `x`. The f64 reference's index comes first.
fn candidates(x: &Estimate, line: &[usize]) -> Vec<usize> {
    let best = winner(line.iter().map(|&at| x.value[at]), Binary::Maximum);
    let is_tied = |&i: &usize| i != best && x.at(line[best]).is_tied_with(x.at(line[i]));
    [best].into_iter().chain((0..line.len()).filter(is_tied)).collect()
}
