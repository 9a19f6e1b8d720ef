//! The whole numbers from 0 on.

use crate::ops::operation::{About, Call, Operation, Step};
use crate::ops::reads::{Aligned, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::{Graph, Kind};
use crate::rounding::Estimate;
use crate::{DType, HostTensor, Result};
use std::sync::Arc;

pub(crate) struct Arange;

impl Operation for Arange {
    fn about(&self) -> About {
        About { name: "arange", class: Class::Constant, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        let [] = typing.exactly()?;
        Ok(Type { shape: vec![typing.stated()?.size(0)?], dtype: DType::I64 })
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Aligned)
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        Ok(HostTensor::from_vec((0..call.to.shape[0] as i64).collect(), &call.to.shape))
    }

    fn rounding(&self, step: &Step<'_>, _: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(Estimate::exact(&step.to.shape, (0..step.to.shape[0]).map(|at| at as f64).collect()))
    }

    fn floor(&self, _: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut Graph, _: &[usize], to: &Type) -> Result<usize> {
        Ok(g.push(Kind::Position(0), &[], &to.shape, DType::F64))
    }
}
