//! How far a kernel's output is from what the graph gives with a fault.

use crate::rounding::Estimate;
use crate::tensor::float::{self, FloatClass, FloatFormat};
use crate::{DType, HostTensor};

/// A kernel's output, with the weight of each element.
pub struct WeightedOutput {
    values: Vec<f64>,
    /// One over each element's deviation, or 0 if it may be anything.
    weights: Vec<f64>,
    dtype: DType,
}

/// What a candidate leaves unexplained.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Residual {
    /// The elements that are not of one class, such as NaN, in both.
    pub classes: usize,
    /// The mean square of the other differences, in deviations.
    pub squares: f64,
}

impl WeightedOutput {
    /// An output and its budget.
    pub fn new(output: &HostTensor, estimate: &Estimate) -> Self {
        let (values, dtype) = (output.to_f64_vec(), output.dtype());
        let format = FloatFormat::of(dtype);
        // A result that had to be exact need not be so with a fault, and a larger one rounds more.
        let weight = |flat: usize| {
            let size = values[flat].abs().max(estimate.values()[flat].abs());
            1.0 / estimate.deviation(flat).max(float::ROUNDING_STD_ULPS * format.ulp(size))
        };
        Self { weights: (0..values.len()).map(weight).collect(), values, dtype }
    }

    /// How far the output is from `candidate`.
    pub fn misfit(&self, candidate: &[f64]) -> Residual {
        self.misfit_from(0, candidate)
    }

    /// The same for the elements from `start` on that `candidate` has.
    pub(super) fn misfit_from(&self, start: usize, candidate: &[f64]) -> Residual {
        let (mut misfit, values) = (Residual::default(), &self.values[start..]);
        for ((&value, &wanted), &weight) in values.iter().zip(candidate).zip(&self.weights[start..])
        {
            if value.is_finite() && wanted.is_finite() {
                misfit.squares += ((value - wanted) * weight).powi(2);
            } else if weight > 0.0 {
                misfit.classes += usize::from(
                    FloatClass::of(value) != FloatClass::of(float::round(wanted, self.dtype)),
                );
            }
        }
        Residual { squares: misfit.squares / candidate.len().max(1) as f64, ..misfit }
    }

    /// The elements that `select` takes.
    pub(super) fn part(&self, select: &dyn Fn(&[f64]) -> Vec<f64>) -> Self {
        Self { values: select(&self.values), weights: select(&self.weights), dtype: self.dtype }
    }

    /// The mean square of the differences between two candidates, in deviations.
    pub fn distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let squares =
            a.iter().zip(b).zip(&self.weights).map(|((a, b), weight)| ((a - b) * weight).powi(2));
        squares.filter(|square| square.is_finite()).sum::<f64>() / self.values.len().max(1) as f64
    }

    /// How many times the way from `from` to `to` leads nearest to the output, and the share of the
    /// squared distance that it leaves.
    pub fn step(&self, from: &[f64], to: &[f64]) -> (f64, f64) {
        let (mut along, mut way, mut distance) = (0.0, 0.0, 0.0);
        for (((value, from), to), weight) in self.values.iter().zip(from).zip(to).zip(&self.weights)
        {
            let (gap, step) = ((value - from) * weight, (to - from) * weight);
            if gap.is_finite() && step.is_finite() {
                (along, way, distance) =
                    (along + gap * step, way + step * step, distance + gap * gap);
            }
        }
        (along / way, 1.0 - along / way * along / distance)
    }

    /// The number of distinct numbers in the output, up to `most`.
    pub fn distinct(&self, most: usize) -> usize {
        let mut seen = std::collections::HashSet::new();
        let numbers = self.values.iter().filter(|value| value.is_finite());
        numbers.filter(|value| seen.insert(value.abs().to_bits())).take(most).count()
    }
}
