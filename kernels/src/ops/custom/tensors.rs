//! The operation behind `Expr::custom`: a user's closure that takes whole tensors.

use super::{INFO, cannot_compile};
use crate::ops::prelude::*;
use crate::rounding::samples::{ElementEstimate, EstimateBlock, SAMPLE_STEP, fill, narrowed};
use crate::rounding::thresholds::CAUTION;
use crate::tensor::random::RandomStream;

/// The number of roundings that a closure is assumed to make besides those of its sums.
const FEW_ROUNDINGS: f64 = 4.0;

type TensorFn = dyn Fn(&[HostTensor]) -> Vec<f64> + Send + Sync;

#[derive(Clone)]
pub(super) struct TensorClosure(pub Arc<TensorFn>);

impl Operation for TensorClosure {
    fn info(&self) -> OpInfo {
        INFO
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        ensure!(!typing.operands.is_empty(), "it has no operand");
        typing.stated()?.float().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(self.clone())
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let widened = |x: &&HostTensor| HostTensor::from_vec(x.to_f64_vec(), x.shape());
        let values = self.call(call.operands.iter().map(widened).collect(), &call.out.shape)?;
        Ok(HostTensor::from_f64(values, &call.out.shape, call.out.dtype))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (to, precision) = (&step.out.shape, step.precision);
        let roundings = roundings(&operands, to);
        let exact = |x: &Arc<Estimate>| HostTensor::from_vec(x.value.clone(), &x.shape);
        let value = self.call(operands.iter().map(exact).collect(), to)?;

        // For each simulated set of rounding errors, call the closure on operands that have those
        // errors.
        let mut signs = RandomStream::new(0, "custom");
        let mut rounding =
            |x: f64| precision.noise(roundings * x).sqrt().copysign(signs.unit() - 0.5);
        let mut samples = vec![];
        for sample in 0..precision.sampler.count {
            let nearby = operands.iter().map(|x| perturbed(x, sample, &mut rounding));
            samples.push(self.call(nearby.collect(), to)?);
        }

        let error = |sample: &[f64], flat: usize| CAUTION * (sample[flat] - value[flat]);
        let entry = |flat: usize| {
            let squares: f64 = samples.iter().map(|sample| error(sample, flat).powi(2)).sum();
            let (value, carried) = (value[flat], squares / samples.len() as f64);
            let own = precision.noise(roundings * value) + precision.store.variance(value);
            ElementEstimate { value, carried, own, drift: 0.0 }.unbounded_if(false)
        };
        Ok(fill(to, precision, value.len(), None, |piece| {
            let mut block = EstimateBlock::default();
            block.write(value.len(), precision, |flat| (entry(flat), f64::NAN));
            let (weights, errors) = block.errors(samples.len());
            for (errors, sample) in errors.zip(&samples) {
                for (flat, weighted) in errors.iter_mut().enumerate() {
                    *weighted = narrowed(error(sample, flat) * weights[flat]);
                }
            }
            piece.commit(0, &mut block);
        }))
    }

    fn lower(&self, _: &mut PrimitiveGraph, _: &[usize], _: &TensorType) -> Result<usize> {
        cannot_compile()
    }
}

impl Dependencies for TensorClosure {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        let operands = element.operands.iter().enumerate();
        operands.flat_map(|(slot, x)| (0..x.len()).map(move |flat| (slot, flat))).collect()
    }

    fn mixed_axes(&self, _: usize, rank: usize) -> MixedAxes<'_> {
        MixedAxes::Axes(0..rank)
    }

    /// The closure is assumed to keep batch items independent. Running the batch checks on the
    /// `eager` variant, which calls the closure, shows whether it really does.
    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        let (from, batch_axis) = batch.operands[0];
        batch_axis.filter(|&axis| batch.out_shape.get(axis) == Some(&from[axis]))
    }
}

impl TensorClosure {
    /// Calls the closure on `f64` operands, and checks that it returns enough elements for the
    /// shape `to` and no more.
    fn call(&self, operands: Vec<HostTensor>, to: &[usize]) -> Result<Vec<f64>> {
        let values = self.0(&operands);
        let len = values.len();
        ensure!(len == shape::count(to), "a custom operation gave {len} values for shape {to:?}");
        Ok(values)
    }
}

/// The relative error that is assumed for each operand of a user's closure and for its result, in
/// unit roundoffs. The closure may sum along any axis, or over all the operand elements that it has
/// for each result element. Each addition rounds a partial sum, whose square is on average a third
/// of the total's.
fn roundings(operands: &[Arc<Estimate>], to: &[usize]) -> f64 {
    let longest = |x: &Arc<Estimate>| {
        x.shape.iter().copied().fold(x.value.len() / shape::count(to).max(1), usize::max)
    };
    let terms = operands.iter().map(longest).max().unwrap_or(0);
    (FEW_ROUNDINGS + terms as f64 / 3.0).sqrt()
}

/// The exact values of `x`, plus their simulated errors from set number `sample`, plus a further
/// error `rounding(value)` on each element. Integers, Inf and NaN stay unchanged.
fn perturbed(x: &Estimate, sample: usize, rounding: &mut impl FnMut(f64) -> f64) -> HostTensor {
    let errors = x.samples.get(sample);
    let element = |(flat, &value): (usize, &f64)| {
        if !value.is_finite() || x.origin.is_integer {
            return value;
        }
        let deviations = errors.map_or(0.0, |errors| f32::from(errors[flat]) * SAMPLE_STEP);
        value + x.deviation(flat) * f64::from(deviations) + rounding(value)
    };
    HostTensor::from_vec(x.value.iter().enumerate().map(element).collect(), &x.shape)
}
