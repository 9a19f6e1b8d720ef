//! An input of the graph.

use crate::ops::prelude::*;
use crate::tensor::raw;

/// The graph's input at this position.
pub(crate) struct Input(pub usize);

impl Operation for Input {
    fn info(&self) -> OpInfo {
        OpInfo { name: "input", class: OpClass::Input, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [] = typing.exactly()?;
        typing.stated().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        Ok(raw::dense(&call.inputs[self.0]))
    }

    fn rounding(&self, step: &ExactStep<'_>, _: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let tensor = &step.inputs[self.0];
        let values = raw::to_f64(tensor, step.precision.sampler.threads);
        let input = Estimate::exact(tensor.shape(), values);
        // A test may declare that its kernel keeps f32 inputs in 16 bits, which rounds them. An
        // input of whole numbers that this format represents, such as a mask or counts, stays
        // exact.
        let is_count = |&x: &f64| x.fract() == 0.0 && step.precision.store.represents(x);
        if step.precision.dtype != tensor.dtype() && !input.value.iter().all(is_count) {
            return Ok(map([Arc::new(input)], step.precision, |[x], precision| {
                let is_kept = x.value == 0.0 || !x.value.is_finite();
                let variance = if is_kept { 0.0 } else { precision.store.variance(x.value) };
                LocalError::new(x.value, [0.0]).plus(variance)
            }));
        }
        if !step.precision.store.flushes() {
            return Ok(input);
        }
        // A subnormal value is either flushed to zero or kept, so half of it is lost on average.
        Ok(map([Arc::new(input)], step.precision, |[x], precision| {
            let lost = precision.store.flushed(x.value);
            LocalError::new(x.value, [0.0]).plus(lost * lost / 2.0).drifting(-lost / 2.0)
        }))
    }

    fn lower(&self, g: &mut PrimitiveGraph, _: &[usize], to: &TensorType) -> Result<usize> {
        Ok(g.push(PrimitiveKind::Input(self.0), &[], &to.shape, to.dtype))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        site.mask_faults()
    }
}
