//! `max` and `min` along an axis, and the rounding rule that they share with max pooling and
//! sorting.
//!
//! Such a result is a copy of one element, with that element's error. If other candidates are
//! within rounding of it (tied), a kernel may select one of those instead, which widens the error.

use super::{reduce, reduced_nonempty};
use crate::ops::indexing::GatheredElements;
use crate::ops::prelude::*;
use crate::rounding::REACH;
use crate::rounding::identity::Selection;
use crate::rounding::samples::SAMPLE_STEP;
use crate::tensor::elementary::log;

pub(super) struct MaxOrMin {
    pub axis: usize,
    /// `Maximum` or `Minimum`.
    pub pick: Binary,
}

impl Operation for MaxOrMin {
    fn info(&self) -> OpInfo {
        let name = if self.pick == Binary::Maximum { "max" } else { "min" };
        OpInfo { name, class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        reduced_nonempty(x, self.axis)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| extreme_of(line, self.pick)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (_, len, inner) = shape::around(&operands[0].shape, self.axis);
        let line = |result: usize| {
            let first = result / inner * len * inner + result % inner;
            (0..len).map(move |at| first + at * inner)
        };
        Ok(extremes_among(&operands[0], line, self.pick, step))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound()
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        let is_max = self.pick == Binary::Maximum;
        let function = if is_max { ScalarFunction::Max } else { ScalarFunction::Min };
        Ok(g.reduce(function, operands[0], self.axis))
    }

    fn gradient(&self, &GradientStep { x, y, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        // Equal extremes share the gradient, as in PyTorch's `amax`.
        let is_extreme = x.eq(y);
        Some(dy / is_extreme.sum_keepdim(self.axis as isize) * is_extreme)
    }
}

/// The maximum or the minimum of a non-empty row, as `pick` says.
pub(crate) fn extreme_of<T: Real>(line: &[T], pick: Binary) -> T {
    /// The number of elements that are compared side by side, so that the loop vectorises.
    const LANES: usize = 16;
    let in_order = || line.iter().fold(line[0], |best, &x| pick.eval(best, x));
    if line.len() < LANES {
        return in_order();
    }
    let sign = if pick == Binary::Maximum { T::ONE } else { -T::ONE };
    let (groups, rest) = line.as_chunks::<LANES>();
    let (mut lanes, mut has_nan) = ([sign * line[0]; LANES], false);
    for group in groups {
        for (best, &x) in lanes.iter_mut().zip(group) {
            *best = if sign * x > *best { sign * x } else { *best };
        }
        has_nan |= group.iter().fold(false, |any, x| any | x.is_nan());
    }
    let pick = |best, x| pick.eval(best, x);
    let best = lanes.map(|x| sign * x).into_iter().chain(rest.iter().copied()).fold(line[0], pick);
    // Which NaN or which zero is picked depends on the order.
    if has_nan || best == T::ZERO { in_order() } else { best }
}

/// The index of the first maximum or minimum, as `pick` says. NaN wins over any number.
#[inline]
pub(super) fn winner(line: impl Iterator<Item = f64>, pick: Binary) -> usize {
    let beats = |x: f64, best: f64| {
        !best.is_nan() && (x.is_nan() || if pick == Binary::Maximum { x > best } else { x < best })
    };
    let best =
        line.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
    best.expect("the graph checked that there is one").0
}

/// The exact values and the errors of a maximum or minimum. `candidates` gives, for each result,
/// the positions in `x` that it is selected from.
///
/// A result has the error of the winning element, or that of any candidate whose error can carry it
/// past the winner. Many such candidates also bias the result: the maximum of `n` normal errors
/// grows as `sqrt(ln n)`.
pub(crate) fn extremes_among<I: Iterator<Item = usize>>(
    x: &Estimate,
    candidates: impl Fn(usize) -> I,
    pick: Binary,
    step: &ExactStep<'_>,
) -> Estimate {
    let descending = pick == Binary::Maximum;
    let (mut line, mut winners, mut ties) = (vec![], vec![], vec![]);
    for result in 0..shape::count(&step.out.shape) {
        line.clear();
        line.extend(candidates(result));
        let best = line[winner(line.iter().map(|&at| x.value[at]), pick)];
        winners.push(best);
        if x.is_exact() {
            continue;
        }
        let (mut deviation, mut close, mut tied) = (0.0f64, 1.0, vec![]);
        let is_tied = |&&other: &&usize| other != best && x.at(other).is_tied_with(x.at(best));
        for &other in line.iter().filter(is_tied) {
            let gap = (x.value[other] - x.value[best]).abs();
            let both = x.variance(other) + x.variance(best);
            let excess = if both == f64::INFINITY { both } else { both.sqrt() - gap / REACH };
            deviation = deviation.max(excess);
            close += f64::from(gap > 0.0 && gap * gap < x.variance(other));
            tied.push(x.at(other));
        }
        if !tied.is_empty() {
            let bias = if close > 1.0 { deviation * log(close).sqrt() } else { 0.0 };
            let drift = if descending { bias } else { -bias };
            let selection = || Selection::new(tied.into_iter().chain([x.at(best)]), 0, descending);
            let selection = step.context.is_compared.then(selection);
            ties.push(TiedCandidates { result, deviation, drift, selection });
        }
    }
    selected(x, &winners, ties, step)
}

/// The error of one result of a maximum, minimum or sort, where other elements (its tied
/// candidates) are so close that rounding may select one of them instead.
pub(crate) struct TiedCandidates {
    /// The result's row-major position.
    pub result: usize,
    /// The standard deviation that the result's error needs in order to cover the selection of a
    /// nearly equal element instead.
    pub deviation: f64,
    /// The signed bias from selecting among nearly equal elements. For example, a maximum tends to
    /// pick an element whose error is positive.
    pub drift: f64,
    /// The elements that rounding may select, if a later comparison such as `x >= max(x)` needs
    /// them.
    pub selection: Option<Selection>,
}

/// The result of a maximum, minimum or sort: the elements of `x` at the row-major positions
/// `picks`. Each keeps its error, which is widened if `ties` says that rounding may select another
/// element.
pub(crate) fn selected(
    x: &Estimate,
    picks: &[usize],
    ties: Vec<TiedCandidates>,
    step: &ExactStep<'_>,
) -> Estimate {
    let to = &step.out.shape;
    let picked = Estimate::rearranged(&[x], &GatheredElements(picks), to, 0.0);
    if ties.is_empty() {
        return picked;
    }
    let results = Vec::from_iter(ties.iter().map(|tie| tie.result));
    let flat_shape = [ties.len()];
    let deviations = Estimate::exact(&flat_shape, ties.iter().map(|tie| tie.deviation).collect());
    let drifts = Estimate::exact(&flat_shape, ties.iter().map(|tie| tie.drift).collect());
    let winners = Estimate::rearranged(&[&picked], &GatheredElements(&results), &flat_shape, 0.0);
    let operands = [winners, deviations, drifts];
    let precision = step.precision.with_sampler(step.precision.sampler.always_read());
    let widened = pointwise!(operands.map(Arc::new), &precision, |[x, deviation, drift], _| {
        // Add at least the smallest variance that changes the simulated errors. Otherwise a later
        // comparison would take the result for an exact copy of the element that the f64 reference
        // selects.
        let least = x.variance * f64::from(SAMPLE_STEP);
        let extra = (deviation.value * deviation.value - x.variance).max(least);
        let local = LocalError::new(x.value, [1.0, 0.0, 0.0]).plus(extra).drifting(drift.value);
        LocalError { is_unbounded: deviation.value == f64::INFINITY, ..local }
    });
    let mut sources: Vec<usize> = (0..picks.len()).collect();
    for (at, TiedCandidates { result, selection, .. }) in ties.into_iter().enumerate() {
        sources[result] = picks.len() + at;
        selection
            .into_iter()
            .for_each(|selection| step.selections.record(widened.at(at), selection));
    }
    Estimate::rearranged(&[&picked, &widened], &GatheredElements(&sources), to, 0.0)
}
