//! The maximum or the minimum of each line.

use super::{picked, reduce};
use crate::ops::indexing::Picks;
use crate::ops::operation::{About, Call, Operation, Step, computed};
use crate::ops::reads::{Along, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Binary, Class, Edge, Type};
use crate::primitives::{Function, Graph};
use crate::rounding::local::Local;
use crate::rounding::samples::pointwise::pointwise;
use crate::rounding::{Estimate, Precision, REACH};
use crate::tensor::real::Real;
use crate::tensor::shape;
use crate::{HostTensor, Result};
use std::sync::Arc;

pub(super) struct Extreme {
    pub axis: usize,
    /// `Maximum` or `Minimum`.
    pub pick: Binary,
}

impl Operation for Extreme {
    fn about(&self) -> About {
        let name = if self.pick == Binary::Maximum { "max" } else { "min" };
        About { name, class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [x] = typing.exactly()?;
        picked(x, self.axis)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| extreme_of(line, self.pick)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (_, len, inner) = shape::around(&operands[0].shape, self.axis);
        let line = |result: usize| {
            let first = result / inner * len * inner + result % inner;
            (0..len).map(move |at| first + at * inner)
        };
        Ok(among(&operands[0], line, &step.to.shape, self.pick, step.precision))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].positive_floor()
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], _: &Type) -> Result<usize> {
        let function = if self.pick == Binary::Maximum { Function::Max } else { Function::Min };
        Ok(g.reduce(function, operands[0], self.axis))
    }
}

pub(crate) fn extreme_of<T: Real>(line: &[T], pick: Binary) -> T {
    line.iter().fold(line[0], |best, &x| pick.of(best, x))
}

/// The position of the first extreme element. NaN counts as extreme.
#[inline]
pub(super) fn winner(line: impl Iterator<Item = f64>, pick: Binary) -> usize {
    let beats = |x: f64, best: f64| {
        !best.is_nan() && (x.is_nan() || if pick == Binary::Maximum { x > best } else { x < best })
    };
    let best =
        line.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
    best.expect("the graph checked that there is one").0
}

/// Each result is the extreme of its `candidates`, with that one's error. Any other that can reach past it
/// may pass on its error instead, and many such pull one way.
pub(crate) fn among<I: Iterator<Item = usize>>(
    x: &Estimate,
    candidates: impl Fn(usize) -> I,
    to: &[usize],
    pick: Binary,
    precision: &Precision,
) -> Estimate {
    let (mut line, mut winners, mut variances, mut pulls) = (vec![], vec![], vec![], vec![]);
    for result in 0..shape::count(to) {
        line.clear();
        line.extend(candidates(result));
        let best = line[winner(line.iter().map(|&at| x.value[at]), pick)];
        winners.push(best);
        if x.is_exact() {
            continue;
        }
        let (mut rival, mut contenders) = (0.0f64, 1.0);
        for &other in line.iter().filter(|&&other| other != best) {
            let (gap, both) =
                ((x.value[other] - x.value[best]).abs(), x.variance(other) + x.variance(best));
            if both == f64::INFINITY {
                rival = both;
            } else if gap * gap < REACH * REACH * both {
                rival = rival.max(both.sqrt() - gap / REACH);
                contenders += f64::from(gap > 0.0 && gap * gap < x.variance(other));
            }
        }
        variances.push((rival * rival - x.variance(best)).max(0.0));
        pulls.push(if contenders > 1.0 { rival * libm::log(contenders).sqrt() } else { 0.0 });
    }
    let picked = Estimate::rearranged(&[x], &Picks(&winners), to, 0.0);
    if x.is_exact() {
        return picked;
    }
    let side = if pick == Binary::Maximum { 1.0 } else { -1.0 };
    let operands = [picked, Estimate::exact(to, variances), Estimate::exact(to, pulls)];
    pointwise!(operands.map(Arc::new), precision, |[x, variance, pull], _| {
        let local = Local::new(x.value, [1.0, 0.0, 0.0]).plus(variance.value);
        Local { is_open: variance.value == f64::INFINITY, ..local.drifting(side * pull.value) }
    })
}
