//! How an input's values are made.

use crate::trace::inputs::InputOrigin;
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::tensor::shape;
use tensor_parity_kernels::{DType, Result, ensure};

/// How an input's values are made, for [`Graph::sample`](crate::Graph::sample).
///
/// Values are drawn in `f64` and rounded once, so every dtype sees the same ones.
///
/// `stress` keeps the sign of a fill's values, and makes none larger than the fill could. Only
/// [`normal`](Self::normal) leaves it free.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fill {
    source: FillSource,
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

    /// Normal values with this mean and standard deviation.
    pub fn normal(mean: f64, deviation: f64) -> Self {
        Self::new(FillSource::Normal(mean, deviation), None)
    }

    /// Uniform values from `low` up to `high`.
    pub fn uniform(low: f64, high: f64) -> Self {
        Self::new(FillSource::Uniform(low, high), None)
    }

    /// One value throughout.
    pub fn constant(value: f64) -> Self {
        Self::values([value])
    }

    /// These values in row-major order. Fewer than the input has are repeated, and must then go
    /// into it a whole number of times.
    pub fn values(values: impl AsRef<[f64]>) -> Self {
        Self::new(FillSource::Values(values.as_ref().to_vec()), None)
    }

    /// `i64` indices, uniform in `0..bound`.
    pub fn indices(bound: usize) -> Self {
        Self::new(FillSource::Indices(bound), Some(DType::I64))
    }

    /// A `bool` mask whose elements are set with this probability.
    pub fn mask(probability: f64) -> Self {
        Self::new(FillSource::Mask(probability), Some(DType::Bool))
    }

    /// The same values, but for the element at `index`.
    pub fn set(mut self, index: impl AsRef<[usize]>, value: f64) -> Self {
        self.overrides.push((index.as_ref().to_vec(), value));
        self
    }

    /// The first slice along axis 0 in place of all others, for a batch of identical samples.
    pub fn same_samples(self) -> Self {
        Self { has_same_samples: true, ..self }
    }

    /// The same values in this dtype, whatever the test's is.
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

    pub(super) fn draw(&self, shape: &[usize], mut stream: RandomStream) -> Result<Vec<f64>> {
        let count = shape::count(shape);
        let mut values = match self.source {
            FillSource::Normal(mean, deviation) => {
                let is_valid = mean.is_finite() && deviation.is_finite() && deviation >= 0.0;
                ensure!(
                    is_valid,
                    "Fill::normal({mean}, {deviation}) needs a finite mean and a finite deviation of 0 or more"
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
                ensure!(
                    count.is_multiple_of(values.len()),
                    "{} values do not fill shape {shape:?}",
                    values.len()
                );
                values.repeat(count / values.len().max(1))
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
