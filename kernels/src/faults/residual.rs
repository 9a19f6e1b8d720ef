//! Measures how well a *candidate*, the graph's output with some fault, matches a kernel's output.

use crate::rounding::Estimate;
use crate::tensor::float::{self, FloatClass, FloatFormat};
use crate::{DType, HostTensor};

/// A kernel's output, with a weight for each element that scales differences to standard
/// deviations.
pub struct WeightedOutput {
    values: Vec<f64>,
    /// The reciprocal of each element's standard deviation, or 0 if a correct kernel may give any
    /// value.
    weights: Vec<f64>,
    dtype: DType,
}

/// The difference between a kernel's output and a candidate. Residuals compare by `classes` first.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Residual {
    /// The number of elements whose class (finite, NaN, +Inf or -Inf) differs.
    pub classes: usize,
    /// The mean square of the differences between finite elements, in standard deviations.
    pub squares: f64,
}

impl WeightedOutput {
    /// Weights `output` by the standard deviations in its budget `estimate`.
    pub fn new(output: &HostTensor, estimate: &Estimate) -> Self {
        let (values, dtype) = (output.to_f64_vec(), output.dtype());
        let format = FloatFormat::of(dtype);
        // Each element gets at least the error of one rounding. A result that is exact without a
        // fault need not be so with one, and a fault that enlarges it also enlarges its rounding
        // error.
        let weight = |flat: usize| {
            let size = values[flat].abs().max(estimate.values()[flat].abs());
            1.0 / estimate.deviation(flat).max(float::ROUNDING_STD_ULPS * format.ulp(size))
        };
        Self { weights: (0..values.len()).map(weight).collect(), values, dtype }
    }

    /// The residual between the output and `candidate`.
    pub fn residual(&self, candidate: &[f64]) -> Residual {
        self.residual_from(0, candidate)
    }

    /// The residual between `candidate` and as many elements of the output, from `start` on.
    pub(super) fn residual_from(&self, start: usize, candidate: &[f64]) -> Residual {
        let (mut classes, mut squares) = (0, 0.0);
        let (values, weights) = (&self.values[start..], &self.weights[start..]);
        for ((&value, &wanted), &weight) in values.iter().zip(candidate).zip(weights) {
            if value.is_finite() && wanted.is_finite() {
                squares += ((value - wanted) * weight).powi(2);
            } else if weight > 0.0 {
                let wanted = float::round(wanted, self.dtype);
                classes += usize::from(FloatClass::of(value) != FloatClass::of(wanted));
            }
        }
        Residual { classes, squares: squares / candidate.len().max(1) as f64 }
    }

    /// The part of the output that `select` takes from a list of all elements.
    pub(super) fn part(&self, select: &dyn Fn(&[f64]) -> Vec<f64>) -> Self {
        Self { values: select(&self.values), weights: select(&self.weights), dtype: self.dtype }
    }

    /// The mean square of the differences between two candidates, in standard deviations.
    pub fn distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let squares =
            a.iter().zip(b).zip(&self.weights).map(|((a, b), weight)| ((a - b) * weight).powi(2));
        squares.filter(|square| square.is_finite()).sum::<f64>() / self.values.len().max(1) as f64
    }

    /// Projects the output onto the line through the candidates `from` and `to`. Returns the `t`
    /// for which `from + t * (to - from)` is nearest to the output, and the fraction of the squared
    /// distance from `from` that remains there.
    pub fn project(&self, from: &[f64], to: &[f64]) -> (f64, f64) {
        let (mut dot, mut step_squares, mut gap_squares) = (0.0, 0.0, 0.0);
        let elements = self.values.iter().zip(from).zip(to).zip(&self.weights);
        for (((value, from), to), weight) in elements {
            let (gap, step) = ((value - from) * weight, (to - from) * weight);
            if gap.is_finite() && step.is_finite() {
                dot += gap * step;
                step_squares += step * step;
                gap_squares += gap * gap;
            }
        }
        (dot / step_squares, 1.0 - dot / step_squares * dot / gap_squares)
    }

    /// The number of distinct finite magnitudes in the output, counted up to `most`.
    pub fn distinct(&self, most: usize) -> usize {
        let mut seen = std::collections::HashSet::new();
        let numbers = self.values.iter().filter(|value| value.is_finite());
        numbers.filter(|value| seen.insert(value.abs().to_bits())).take(most).count()
    }
}
