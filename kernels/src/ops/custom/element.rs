//! The operation behind `Expr::map`: a user's closure that is applied to each element.

use super::{INFO, cannot_compile};
use crate::ops::prelude::*;
use crate::rounding::accuracy::EXTRA_STEP;
use crate::rounding::curves::probe;
use crate::rounding::local::OperandPoint;

#[derive(Clone)]
pub(super) struct ElementClosure(pub Arc<dyn Fn(f64) -> f64 + Send + Sync>);

impl Operation for ElementClosure {
    fn info(&self) -> OpInfo {
        INFO
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        x.float().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let values = call.operands[0].to_f64_vec().into_iter().map(&*self.0).collect();
        Ok(HostTensor::from_f64(values, &call.out.shape, call.out.dtype))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        // The user's closure stays on the test's thread, where its panic is reported.
        let sampler = step.precision.sampler.on_one_thread();
        Ok(map(array(operands), &step.precision.with_sampler(sampler), |[x], precision| {
            let local = probe(&*self.0, x, f64::NEG_INFINITY);
            // The closure's inner steps are modelled as a few roundings of its argument.
            let nearby = OperandPoint { variance: precision.noise(EXTRA_STEP * x.value), ..x };
            let [slope] = probe(&*self.0, nearby, f64::NEG_INFINITY).slopes;
            let inner = if x.value.is_finite() { slope * slope * nearby.variance } else { 0.0 };
            local.plus(inner + precision.noise(2.0 * EXTRA_STEP * local.value)).stored()
        }))
    }

    fn lower(&self, _: &mut PrimitiveGraph, _: &[usize], _: &TensorType) -> Result<usize> {
        cannot_compile()
    }
}
