//! The indices that `sort` and `topk` return. Elements that are equal, or within rounding of each
//! other, may come in any order.

use super::{Ranking, SortOrder};
use crate::ops::prelude::*;

pub(crate) struct Argsort(pub SortOrder);

impl Operation for Argsort {
    fn info(&self) -> OpInfo {
        OpInfo {
            name: self.0.name(),
            class: OpClass::Combination,
            singularity: Singularity::Choice,
        }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        Ok(TensorType { dtype: DType::I64, ..self.0.values_type(typing)? })
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(self.0.axis))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        let (x, to) = (call.operands[0], &call.out.shape);
        let picks = self.0.picks(&x.to_f64_vec(), x.shape(), to);
        let ids = picks.into_iter().map(|flat| self.0.position(flat, x.shape()) as i64);
        Ok(HostTensor::from_vec(ids.collect(), to))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(Ranking { order: self.0, is_sorted: true }.positions(&operands[0], step))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        Ok(self.0.lower_indices(g, operands[0], &to.shape))
    }
}
