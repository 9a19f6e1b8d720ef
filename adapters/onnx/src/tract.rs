//! The tract engine.

use crate::Model;
use tensor_parity::half::f16;
use tensor_parity::{Backend, DType, Element, Error, HostTensor, Request};
use tract_onnx::prelude::*;

/// Exports a graph and runs it with [tract](https://github.com/sonos/tract), optimised.
///
/// tract has no bf16, and takes no strided inputs, so it gets copies of them.
///
/// ```
/// use tensor_parity::prelude::*;
/// use tensor_parity_onnx::Tract;
///
/// #[parity_test(backends(tract = Tract::new()))]
/// fn linear(g: &Graph) -> Expr {
///     g.randn("x", [8, 64]).matmul(g.randn("w", [64, 33])).relu()
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tract {}

impl Tract {
    /// tract on the CPU.
    pub fn new() -> Self {
        Self {}
    }
}

impl Backend for Tract {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        if let Some(node) = request.program().nodes().iter().find(|x| x.dtype() == DType::BF16) {
            bail!("tract has no bf16, the dtype of `{}` ({})", node.op().name(), node.location());
        }
        let bytes = Model::export(request.program())?.to_bytes();
        request.attach("model.onnx", bytes.clone());
        request.remark("tract");
        request.watch("tract", move |_, inputs| {
            let inputs = inputs.iter().map(|(_, input)| input);
            run(&bytes, inputs).map_err(|error| Error::new(format!("tract failed:\n{error:#}")))
        })
    }
}

fn run<'a>(
    mut model: &[u8],
    inputs: impl Iterator<Item = &'a HostTensor>,
) -> TractResult<Vec<HostTensor>> {
    let plan = tract_onnx::onnx().model_for_read(&mut model)?.into_optimized()?.into_runnable()?;
    let inputs = inputs.map(|input| Ok(to_tract(input)?.into())).collect::<TractResult<_>>()?;
    plan.run(inputs)?.iter().map(|output| from_tract(output)).collect()
}

fn to_tract(tensor: &HostTensor) -> TractResult<Tensor> {
    let shape = tensor.shape();
    match tensor.dtype() {
        DType::F16 => Tensor::from_shape(shape, &tensor.to_vec::<f16>()),
        DType::F32 => Tensor::from_shape(shape, &tensor.to_vec::<f32>()),
        DType::F64 => Tensor::from_shape(shape, &tensor.to_vec::<f64>()),
        DType::I64 => Tensor::from_shape(shape, &tensor.to_vec::<i64>()),
        DType::I8 => Tensor::from_shape(shape, &tensor.to_vec::<i8>()),
        DType::U8 => Tensor::from_shape(shape, &tensor.to_vec::<u8>()),
        DType::I32 => Tensor::from_shape(shape, &tensor.to_vec::<i32>()),
        DType::U32 => Tensor::from_shape(shape, &tensor.to_vec::<u32>()),
        DType::Bool => Tensor::from_shape(shape, &tensor.to_vec::<bool>()),
        other => Err(TractError::msg(format!("it has no {other}"))),
    }
}

fn from_tract(tensor: &Tensor) -> TractResult<HostTensor> {
    fn host<T: Datum + Element>(tensor: &Tensor) -> TractResult<HostTensor> {
        let values = tensor.cast_to::<T>()?.to_plain_array_view::<T>()?.iter().copied().collect();
        Ok(HostTensor::from_vec::<T>(values, tensor.shape()))
    }
    match tensor.datum_type() {
        DatumType::F16 => host::<f16>(tensor),
        DatumType::F32 => host::<f32>(tensor),
        DatumType::F64 => host::<f64>(tensor),
        // tract casts to its type for sizes where a model says int64.
        DatumType::I64 | DatumType::TDim => host::<i64>(tensor),
        DatumType::I8 => host::<i8>(tensor),
        DatumType::U8 => host::<u8>(tensor),
        DatumType::I32 => host::<i32>(tensor),
        DatumType::U32 => host::<u32>(tensor),
        DatumType::Bool => host::<bool>(tensor),
        other => Err(TractError::msg(format!("it gave an output of {other:?}"))),
    }
}
