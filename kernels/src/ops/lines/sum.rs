//! `sum` and `mean` along an axis.

use super::exchanged::exchanged_sum;
use super::{reduce, reduce_errors, reduced, stored};
use crate::ops::prelude::*;
use crate::rounding::samples::ElementEstimate;
use crate::rounding::summation::{self, SumProfile};

/// The eager reference adds up to this many terms from left to right, and splits longer sums in
/// half.
const SEQUENTIAL_TERMS: usize = 16;

pub(super) struct Sum {
    pub axis: usize,
}

impl Operation for Sum {
    fn info(&self) -> OpInfo {
        OpInfo { name: "sum", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        reduced(x.float_or_i64()?, self.axis)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| sum_of(line, |x| x)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        if step.context.is_exchangeable {
            return Ok(exchanged_sum(array(operands), step.precision));
        }
        let [x] = array(operands);
        Ok(sum_errors(x, self.axis, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound()
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        Ok(g.reduce(ScalarFunction::Add, operands[0], self.axis))
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        Some(dy.broadcast_as(x.shape()))
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(shapes[0][self.axis]))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        if site.dtype().is_float() { site.sum_faults(self.axis, &[]) } else { vec![] }
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        step.map_rows(self.axis, |line| vec![step.total(line)])
    }
}

pub(super) struct Mean {
    pub axis: usize,
}

impl Operation for Mean {
    fn info(&self) -> OpInfo {
        OpInfo { name: "mean", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        reduced(x.float()?, self.axis)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| mean_of(line, |x| x)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x] = array(operands);
        Ok(mean_errors(x, self.axis, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound()
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        Ok(g.mean(operands[0], self.axis))
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        Some((dy / x.shape()[self.axis] as f64).broadcast_as(x.shape()))
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(shapes[0][self.axis]))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        let x = site.operand(0);
        // A mean of squares may be a variance, which a kernel may divide by `n - 1`.
        let is_square = match x.op() {
            Op::Binary(Binary::Mul) => x.operands()[0] == x.operands()[1],
            Op::Binary(Binary::Pow) => x.operand(1).scalar() == Some(2.0),
            op => *op == Op::Unary(Unary::Sqr),
        };
        site.sum_faults(self.axis, is_square.then_some(Fault::OtherDivisor).as_slice())
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        step.map_rows(self.axis, |line| vec![step.total(line) / step.divisor(line, 0)])
    }
}

/// The sum of `term(x)` over a row. It is a pairwise sum, whose error grows only with the logarithm
/// of the length.
pub(super) fn sum_of<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    if line.len() <= SEQUENTIAL_TERMS {
        return line.iter().fold(T::ZERO, |total, &x| total + term(x));
    }
    let (left, right) = line.split_at(line.len() / 2);
    sum_of(left, term) + sum_of(right, term)
}

pub(crate) fn mean_of<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    sum_of(line, term) / T::from_f64(line.len() as f64)
}

/// The exact sums along `axis`, and the rounding errors of a kernel that may add their terms in any
/// order.
pub(crate) fn sum_errors(x: Arc<Estimate>, axis: usize, precision: &NodePrecision) -> Estimate {
    let (terms, accumulator) = (x.shape[axis], &precision.accumulator);
    let mut out = reduce_errors(x, axis, precision, &|line, weights, pairs| {
        weights.resize(line.deviation.len(), 1.0);
        let profile = SumProfile::new(line.value, pairs, accumulator);
        let bound = (profile.len * profile.squares).sqrt();
        let grid = || summation::grid(line.value.iter().copied(), bound * accumulator.format.unit);
        let is_lossless = line.variances().all(|variance| variance == 0.0)
            && summation::is_lossless(grid(), bound, accumulator);
        let total = stored(profile.sum, precision);
        if !precision.dtype.is_float() || is_lossless && precision.store.represents(total.value) {
            ElementEstimate { own: 0.0, ..total }
        } else if is_lossless {
            total
        } else {
            profile.errors(accumulator).added_to(total)
        }
    });
    out.origin.terms = terms;
    out
}

/// The exact means along `axis`, and their rounding errors. Unlike a sum, a mean is never assumed
/// to be free of error, since a kernel may scale each term before adding it.
pub(crate) fn mean_errors(x: Arc<Estimate>, axis: usize, precision: &NodePrecision) -> Estimate {
    reduce_errors(x, axis, precision, &|line, weights, pairs| {
        let profile = SumProfile::new(line.value, pairs, &precision.accumulator);
        let n = profile.len;
        weights.resize(line.deviation.len(), 1.0 / n);
        let mut mean = stored(profile.sum / n, precision);
        let dividing = precision.noise(mean.value) + precision.division(mean.value);
        mean.own += dividing + n * precision.work.absolute;
        profile.errors(&precision.accumulator).times(1.0 / n).added_to(mean)
    })
}
