//! The distributions from which an input's values are drawn.

use crate::trace::inputs::InputOrigin;
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::tensor::shape;
use tensor_parity_kernels::{DType, Result, ensure};

/// Describes how to generate an input's values, for [`Graph::sample`](crate::Graph::sample).
///
/// Values are drawn in `f64` and then rounded once, so the tests for all dtypes start from the same
/// values.
///
/// The fill also limits the values that the `stress` option may substitute: they keep the signs
/// that the fill can produce, and finite ones are no larger than the fill's largest. Only
/// [`normal`](Self::normal) allows any value.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fill {
    source: FillSource,
    /// The elements that `set` has overridden, each as its coordinates and its value.
    overrides: Vec<(Vec<usize>, f64)>,
    dtype: Option<DType>,
    has_same_samples: bool,
}

#[derive(Clone, Debug)]
enum FillSource {
    Normal(f64, f64),
    Uniform(f64, f64),
    Values(Vec<f64>),
    Indices(usize),
    Mask(f64),
}

impl Fill {
    fn new(source: FillSource, dtype: Option<DType>) -> Self {
        Self { source, overrides: vec![], dtype, has_same_samples: false }
    }

    /// Normally distributed values with this mean and standard deviation.
    pub fn normal(mean: f64, deviation: f64) -> Self {
        Self::new(FillSource::Normal(mean, deviation), None)
    }

    /// Uniformly distributed values from `low` up to `high`.
    pub fn uniform(low: f64, high: f64) -> Self {
        Self::new(FillSource::Uniform(low, high), None)
    }

    /// The same value in every element.
    pub fn constant(value: f64) -> Self {
        Self::values([value])
    }

    /// The given values, in row-major order. If the input has more elements, the values are
    /// repeated, and their number must then divide the number of elements.
    pub fn values(values: impl AsRef<[f64]>) -> Self {
        Self::new(FillSource::Values(values.as_ref().to_vec()), None)
    }

    /// `i64` indices, uniformly distributed in `0..bound`.
    pub fn indices(bound: usize) -> Self {
        Self::new(FillSource::Indices(bound), Some(DType::I64))
    }

    /// A `bool` mask in which each element is true with this probability.
    pub fn mask(probability: f64) -> Self {
        Self::new(FillSource::Mask(probability), Some(DType::Bool))
    }

    /// Overrides the element at `index` with `value`.
    pub fn set(mut self, index: impl AsRef<[usize]>, value: f64) -> Self {
        self.overrides.push((index.as_ref().to_vec(), value));
        self
    }

    /// Copies the first slice along axis 0 to all the others, to make a batch of identical items.
    pub fn same_samples(self) -> Self {
        Self { has_same_samples: true, ..self }
    }

    /// Gives the input this dtype instead of the test's dtype.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    pub(super) fn dtype_or(&self, default: DType) -> DType {
        self.dtype.unwrap_or(default)
    }

    pub(super) fn origin(&self) -> InputOrigin {
        match self.source {
            FillSource::Normal(..) => InputOrigin::Unbounded,
            FillSource::Uniform(low, high) => InputOrigin::Uniform(low, high),
            FillSource::Values(_) => InputOrigin::Listed,
            FillSource::Indices(_) | FillSource::Mask(_) => InputOrigin::Discrete,
        }
    }

    /// Generates the values of an input of this shape, in row-major order.
    pub(super) fn draw(&self, shape: &[usize], mut stream: RandomStream) -> Result<Vec<f64>> {
        let count = shape::count(shape);
        let mut values = match self.source {
            FillSource::Normal(mean, deviation) => {
                let is_valid = mean.is_finite() && deviation.is_finite() && deviation >= 0.0;
                ensure!(
                    is_valid,
                    "Fill::normal({mean}, {deviation}) needs a finite mean and a finite standard deviation of 0 or more"
                );
                stream.normal(count, mean, deviation)
            }
            FillSource::Uniform(low, high) => {
                ensure!(
                    low <= high && (high - low).is_finite(),
                    "Fill::uniform({low}, {high}) needs a finite range from low to high"
                );
                stream.uniform(count, low, high)
            }
            FillSource::Values(ref values) => {
                let len = values.len();
                ensure!(count.is_multiple_of(len), "{len} values do not fill shape {shape:?}");
                values.repeat(count / len.max(1))
            }
            FillSource::Indices(bound) => {
                ensure!(bound > 0 || count == 0, "Fill::indices(0) has no index to draw");
                stream.integers(count, bound)
            }
            FillSource::Mask(probability) => {
                ensure!(
                    (0.0..=1.0).contains(&probability),
                    "Fill::mask({probability}) needs a probability from 0 to 1"
                );
                stream.flags(count, probability)
            }
        };
        if let Some(&samples @ 1..) = shape.first().filter(|_| self.has_same_samples) {
            values = values[..count / samples].repeat(samples);
        }
        for (index, value) in &self.overrides {
            let is_inside =
                index.len() == shape.len() && index.iter().zip(shape).all(|(i, size)| i < size);
            ensure!(is_inside, "Fill::set: index {index:?} is outside shape {shape:?}");
            values[shape::ravel(index, &shape::strides(shape))] = *value;
        }
        Ok(values)
    }
}
