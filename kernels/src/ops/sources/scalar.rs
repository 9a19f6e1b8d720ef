//! Scalar constants. A kernel rounds a scalar once, so all elements that use it share that error.

use super::complement::{Complement, in_f32};
use crate::ops::prelude::*;
use crate::rounding::estimate::Deviation;
use crate::rounding::precision::larger;
use crate::rounding::samples::{ErrorSample, SAMPLE_STEP};
use std::collections::{HashMap, HashSet};

pub(crate) struct Scalar(pub f64);

impl Operation for Scalar {
    fn info(&self) -> OpInfo {
        OpInfo { name: "scalar", class: OpClass::Constant, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [] = typing.exactly()?;
        Ok(typing.stated()?.with_shape(vec![]))
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        Ok(HostTensor::from_f64(vec![self.0], [], dtype::working(call.out.dtype)))
    }

    fn rounding(&self, step: &ExactStep<'_>, _: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(step.scalars.estimate(self.0, step))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], to: &TensorType) -> Option<f64> {
        Some(float::round(self.0, to.dtype).min(self.0))
    }

    fn lower(&self, g: &mut PrimitiveGraph, _: &[usize], to: &TensorType) -> Result<usize> {
        Ok(g.push(PrimitiveKind::Constant(self.0), &[], &[], dtype::working(to.dtype)))
    }
}

/// How the rounding errors of a graph's scalar constants are related: equal scalars share one
/// error, and the errors of `beta` and `1 - beta` depend on each other.
#[derive(Clone)]
pub(crate) struct ScalarRelations {
    /// Maps the bits of each scalar magnitude that its dtype cannot represent to a row of a
    /// Hadamard matrix. The row gives the sign of that scalar's error in each simulated set of
    /// errors.
    sign_rows: HashMap<u64, usize>,
    /// The bits of each scalar `x` for which the graph also has `1 - x`, like an optimiser's `beta`
    /// and `1 - beta`. The error of such a scalar comes from its own pair, and not from any other
    /// rate.
    paired: HashSet<u64>,
    /// The scalar that the kernel is assumed to compute as `1 - rate` in `f32`, if there is one.
    pub f32_complement: Option<Complement>,
}

impl ScalarRelations {
    /// Takes the value and dtype of every scalar in a graph.
    pub fn new(all: impl Iterator<Item = (f64, DType)>) -> Self {
        let all: Vec<(f64, DType)> = all.collect();
        let bits: HashSet<u64> = all.iter().map(|(value, _)| value.to_bits()).collect();
        let pairs = all.iter().map(|&(value, _)| [value, 1.0 - value].map(f64::to_bits));
        let paired = pairs.filter(|[_, complement]| bits.contains(complement)).flatten().collect();
        let inexact = all.into_iter().filter(|&(value, dtype)| float::round(value, dtype) != value);
        let mut sign_rows = HashMap::new();
        for (value, _) in inexact {
            let next = sign_rows.len() + 1;
            sign_rows.entry(value.abs().to_bits()).or_insert(next);
        }
        Self { sign_rows, paired, f32_complement: None }
    }

    /// The scalar `value` with its rounding error.
    ///
    /// A kernel may round each of its scalars or not, so each scalar's error gets both signs over
    /// the simulated sets of errors (samples). The signs follow a row of a Hadamard matrix. The
    /// rows are orthogonal, so the errors of two scalars cannot cancel in all samples.
    fn estimate(&self, value: f64, step: &ExactStep<'_>) -> Estimate {
        let rounding = |value| rounding_error(value, step);
        let is_paired = self.paired.contains(&value.to_bits());
        let (value, error) = match self.f32_complement {
            Some(complement) if complement.exact == value => {
                (complement.in_f32(), rounding(complement.in_f32()))
            }
            Some(_) if is_paired => (value, larger(rounding(value), in_f32(value) - value)),
            Some(complement) => (value, larger(rounding(value), complement.derived_error(value))),
            None => (value, rounding(value)),
        };
        let mut scalar = Estimate::exact(&[], vec![value]);
        let row = self.sign_rows.get(&value.abs().to_bits()).copied().unwrap_or(0);
        let sample = |sample: usize| {
            let sign = if (row & sample).count_ones().is_multiple_of(2) { error } else { -error };
            vec![(1.0 / SAMPLE_STEP).copysign(sign as f32) as ErrorSample]
        };
        scalar.deviation = vec![Deviation::new(error.abs())];
        scalar.samples = (0..step.precision.sampler.count).map(sample).collect();
        scalar
    }
}

/// The signed error that a kernel may make by rounding a scalar. For a divisor, the kernel may
/// instead multiply by the rounded reciprocal, and the larger of the two errors counts.
fn rounding_error(value: f64, step: &ExactStep<'_>) -> f64 {
    let direct = step.precision.constant_error(value);
    let via_reciprocal = -step.precision.constant_error(1.0 / value) * value * value;
    let may_invert = step.context.is_divisor && via_reciprocal.abs() < value.abs();
    if may_invert { larger(direct, via_reciprocal) } else { direct }
}
