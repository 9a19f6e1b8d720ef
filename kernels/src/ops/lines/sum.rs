//! Sums and means.

use super::exchanged::exchanged_sum;
use super::{reduce, reduce_errors, reduced, stored};
use crate::ops::operation::{About, Call, Operation, Step, array, computed};
use crate::ops::reads::{Along, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::{Function, Graph};
use crate::rounding::samples::Entry;
use crate::rounding::summation::{self, Profile};
use crate::rounding::{Estimate, Precision};
use crate::tensor::real::Real;
use crate::{HostTensor, Result};
use std::sync::Arc;

/// Eager adds up to this many terms from left to right, and more by halves.
const IN_A_ROW: usize = 16;

pub(super) struct Sum {
    pub axis: usize,
}

impl Operation for Sum {
    fn about(&self) -> About {
        About { name: "sum", class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [x] = typing.exactly()?;
        reduced(x.unwrapped()?, self.axis)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| sum_of(line, |x| x)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        if step.setting.is_exchangeable {
            return Ok(exchanged_sum(array(operands), step.precision));
        }
        let [x] = array(operands);
        Ok(sum_errors(x, self.axis, step.precision))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].positive_floor()
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], _: &Type) -> Result<usize> {
        Ok(g.reduce(Function::Add, operands[0], self.axis))
    }
}

pub(super) struct Mean {
    pub axis: usize,
}

impl Operation for Mean {
    fn about(&self) -> About {
        About { name: "mean", class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [x] = typing.exactly()?;
        reduced(x.float()?, self.axis)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| mean_of(line, |x| x)))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x] = array(operands);
        Ok(mean_errors(x, self.axis, step.precision))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].positive_floor()
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], _: &Type) -> Result<usize> {
        Ok(g.mean(operands[0], self.axis))
    }
}

/// A pairwise sum, whose error grows only with the logarithm of the length.
pub(super) fn sum_of<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    if line.len() <= IN_A_ROW {
        return line.iter().fold(T::ZERO, |total, &x| total + term(x));
    }
    let (left, right) = line.split_at(line.len() / 2);
    sum_of(left, term) + sum_of(right, term)
}

pub(crate) fn mean_of<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    sum_of(line, term) / T::from_f64(line.len() as f64)
}

pub(crate) fn sum_errors(x: Arc<Estimate>, axis: usize, precision: &Precision) -> Estimate {
    let (terms, accumulator) = (x.shape[axis], &precision.accumulator);
    let mut out = reduce_errors(x, axis, precision, &|line, weights, partners| {
        weights.resize(line.deviation.len(), 1.0);
        let profile = Profile::of(line.value, partners, accumulator);
        let bound = (profile.len * profile.squares).sqrt();
        let grid = || summation::grid(line.value.iter().copied(), bound * accumulator.format.unit);
        let is_lossless = line.variances().all(|variance| variance == 0.0)
            && summation::is_lossless(grid(), bound, accumulator);
        let total = stored(profile.sum, precision);
        if !precision.dtype.is_float() || is_lossless && precision.store.holds(total.value) {
            Entry { own: 0.0, ..total }
        } else if is_lossless {
            total
        } else {
            profile.errors(accumulator).added_to(total)
        }
    });
    out.traits.terms = terms;
    out
}

/// No mean is taken to be lossless, since each term may be scaled before it is added.
pub(crate) fn mean_errors(x: Arc<Estimate>, axis: usize, precision: &Precision) -> Estimate {
    reduce_errors(x, axis, precision, &|line, weights, partners| {
        let profile = Profile::of(line.value, partners, &precision.accumulator);
        let n = profile.len;
        weights.resize(line.deviation.len(), 1.0 / n);
        let mut mean = stored(profile.sum / n, precision);
        mean.own += precision.noise(mean.value)
            + precision.division(mean.value)
            + n * precision.work.absolute;
        profile.errors(&precision.accumulator).times(1.0 / n).added_to(mean)
    })
}
