//! `arange`: the integers 0, 1, 2 and so on.

use crate::ops::prelude::*;

pub(crate) struct Arange;

impl Expr {
    /// The `i64` values `0..len` along the first axis, followed by `trailing` axes of size 1.
    /// `self` only supplies the graph.
    #[track_caller]
    pub(crate) fn positions(self, len: usize, trailing: usize) -> Self {
        self.push(Op::Arange, &[], Some((vec![len], DType::I64)))
            .reshape([vec![len], vec![1; trailing]].concat())
    }
}

impl Operation for Arange {
    fn info(&self) -> OpInfo {
        OpInfo { name: "arange", class: OpClass::Constant, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [] = typing.exactly()?;
        Ok(TensorType { shape: vec![typing.stated()?.size(0)?], dtype: DType::I64 })
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        Ok(HostTensor::from_vec((0..call.out.shape[0] as i64).collect(), &call.out.shape))
    }

    fn rounding(&self, step: &ExactStep<'_>, _: Vec<Arc<Estimate>>) -> Result<Estimate> {
        Ok(Estimate::exact(&step.out.shape, (0..step.out.shape[0]).map(|at| at as f64).collect()))
    }

    fn lower_bound(&self, _: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        Some(0.0)
    }

    fn lower(&self, g: &mut PrimitiveGraph, _: &[usize], to: &TensorType) -> Result<usize> {
        Ok(g.push(PrimitiveKind::Position(0), &[], &to.shape, DType::F64))
    }
}
