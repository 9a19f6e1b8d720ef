//! The positions of each line's elements in sorted order. Among ties any order is right.

use super::{Order, Ranking};
use crate::ops::operation::{About, Call, Operation, Step};
use crate::ops::reads::{Along, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::Graph;
use crate::rounding::Estimate;
use crate::{DType, HostTensor, Result};
use std::sync::Arc;

pub(crate) struct Argsort(pub Order);

impl Operation for Argsort {
    fn about(&self) -> About {
        About { name: self.0.name(), class: Class::Combination, edge: Edge::Choice }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        Ok(Type { dtype: DType::I64, ..self.0.kept(typing)? })
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.0.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (x, to) = (call.operands[0], &call.to.shape);
        let picks = self.0.picks(&x.to_f64_vec(), x.shape(), to).into_iter();
        Ok(HostTensor::from_vec(
            picks.map(|flat| self.0.position(flat, x.shape()) as i64).collect(),
            to,
        ))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(Ranking { order: self.0, is_sorted: true }.positions(&operands[0], step))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        Ok(self.0.in_primitives(g, operands[0], &to.shape))
    }
}
