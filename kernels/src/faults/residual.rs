//! Measures how well a *candidate*, the graph's output with some fault, matches a kernel's output.

use crate::rounding::Estimate;
use crate::tensor::float::{self, FloatClass, FloatFormat};
use crate::{DType, HostTensor};

/// A kernel's output, prepared for comparison with the outputs of simulated bugs. Each element has
/// a weight that converts a difference into standard deviations of its allowed rounding error.
pub struct WeightedOutput {
    values: Vec<f64>,
    /// For each element, the reciprocal of the standard deviation of its allowed rounding error. It
    /// is 0 if a correct kernel may give any value there.
    weights: Vec<f64>,
    dtype: DType,
}

/// How far a kernel's output is from a candidate explanation: the graph's output with some
/// simulated bug. Less is a better match, and `classes` is compared before `squares`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Residual {
    /// The number of elements whose class (finite, NaN, +Inf or -Inf) differs.
    pub classes: usize,
    /// The mean square of the differences between finite elements, each measured in standard
    /// deviations of that element's allowed rounding error.
    pub squares: f64,
}

impl WeightedOutput {
    /// Weights each element of a kernel's `output` by the reciprocal of the standard deviation that
    /// the error budget `estimate` gives it.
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

    /// How far the kernel's output is from `candidate`, the graph's output with some simulated bug.
    pub fn residual(&self, candidate: &[f64]) -> Residual {
        let (mut classes, mut squares) = (0, 0.0);
        for ((&value, &wanted), &weight) in self.values.iter().zip(candidate).zip(&self.weights) {
            if value.is_finite() && wanted.is_finite() {
                squares += ((value - wanted) * weight).powi(2);
            } else if weight > 0.0 {
                let wanted = float::round(wanted, self.dtype);
                classes += usize::from(FloatClass::of(value) != FloatClass::of(wanted));
            }
        }
        Residual { classes, squares: squares / candidate.len().max(1) as f64 }
    }

    /// The mean square of the differences between two simulated outputs, each difference measured
    /// in standard deviations of that element's allowed rounding error.
    pub fn distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let squares =
            a.iter().zip(b).zip(&self.weights).map(|((a, b), weight)| ((a - b) * weight).powi(2));
        squares.filter(|square| square.is_finite()).sum::<f64>() / self.values.len().max(1) as f64
    }

    /// Fits the kernel's output by least squares to the line through two simulated outputs, `from`
    /// and `to`. Returns the `t` for which `from + t * (to - from)` is nearest to the kernel's
    /// output, and the squared distance at that `t` as a fraction of the one at `from`.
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

    /// The number of distinct finite magnitudes in the kernel's output, counted up to `most`. If
    /// there are few, a bug with a fitted parameter may match the output by chance.
    pub fn distinct(&self, most: usize) -> usize {
        let mut seen = std::collections::HashSet::new();
        let numbers = self.values.iter().filter(|value| value.is_finite());
        numbers.filter(|value| seen.insert(value.abs().to_bits())).take(most).count()
    }
}
