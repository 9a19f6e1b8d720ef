//! `var`: the variance along an axis.

use super::centered::{CenteredErrors, moments};
use super::sum::{mean_of, sum_of};
use super::{Reduction, reduce, reduce_errors, reduced, stored};
use crate::ops::prelude::*;
use crate::rounding::samples::ElementEstimate;

/// Errors in the input raise `var` by their mean square, and that rise has a relative variance of
/// this constant over the row length `n`. For equal normal errors it would be `2 / n`. The constant
/// is four times as large, since errors of unequal sizes average out as if there were fewer of
/// them.
const SCATTER_OF_NOISE: f64 = 8.0;

pub(super) struct Variance {
    pub axis: usize,
    pub correction: usize,
}

impl Expr {
    /// The variance along an axis: the sum of the squared distances from the mean, divided by
    /// `n - correction`.
    #[track_caller]
    pub fn var(self, axis: isize, correction: usize) -> Self {
        self.var_keepdim(axis, correction).squeeze(axis)
    }

    /// Like [`var`](Self::var), but keeps the axis with size 1.
    #[track_caller]
    pub fn var_keepdim(self, axis: isize, correction: usize) -> Self {
        self.reduce(Reduction::Var { correction }, axis)
    }
}

impl Operation for Variance {
    fn info(&self) -> OpInfo {
        OpInfo { name: "var", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        reduced(x.float()?, self.axis)
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| reduce(x[0], self.axis, |line| self.eager(line)))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], precision) = (array(operands), step.precision);
        Ok(reduce_errors(x, self.axis, precision, &|line, weights, pairs| {
            let centered = CenteredErrors::new(line.value, true, pairs, precision);
            let (n, divisor) = (line.value.len() as f64, self.divisor(line.value.len()));
            weights.extend(line.value.iter().map(|x| 2.0 * (x - centered.center) / divisor));
            // The errors in `x` have a variance themselves, which raises the result whatever their
            // signs.
            let inflation = line.variances().sum::<f64>() * (1.0 - 1.0 / n) / divisor;
            let result = stored(centered.squares / divisor, precision);
            let summing =
                centered.squares_variance / (divisor * divisor) + precision.division(result.value);
            ElementEstimate {
                own: result.own + summing + inflation * inflation * SCATTER_OF_NOISE / n,
                drift: inflation + centered.squares_drift.abs() / divisor,
                ..result
            }
        }))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], _: &TensorType) -> Result<usize> {
        let len = g.nodes[operands[0]].shape[self.axis];
        let (_, variance) = moments(g, operands[0], self.axis);
        Ok(g.map_with(ScalarFunction::Mul, variance, len as f64 / self.divisor(len)))
    }

    fn gradient(&self, &GradientStep { x, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        let (axis, len) = (self.axis as isize, x.shape()[self.axis]);
        Some((x - x.mean_keepdim(axis)) * (dy * (2.0 / len.saturating_sub(self.correction) as f64)))
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfSquares(shapes[0][self.axis]))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        site.sum_faults(self.axis, &Fault::of_variances())
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        step.map_rows(self.axis, |line| vec![step.moments(line, true, self.correction).1])
    }
}

impl Variance {
    fn divisor(&self, len: usize) -> f64 {
        len.saturating_sub(self.correction) as f64
    }

    fn eager<T: Real>(&self, line: &[T]) -> T {
        let center = mean_of(line, |x| x);
        sum_of(line, |x| (x - center) * (x - center)) / T::from_f64(self.divisor(line.len()))
    }
}
