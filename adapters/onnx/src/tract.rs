//! The backend for the tract inference engine.

use crate::engine::{self, ModelRun, OnnxEngine};
use std::path::{Path, PathBuf};
use tensor_parity::adapter::LayerCheck;
use tensor_parity::half::f16;
use tensor_parity::{Backend, DType, Element, Error, HostTensor, Request};
use tract_onnx::prelude::*;

/// Runs an imported model, or the export of any other graph, with
/// [tract](https://github.com/sonos/tract) and its optimisations.
///
/// tract has no bf16. It takes no strided inputs, so it gets dense copies of them.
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
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tract {
    model: Option<PathBuf>,
}

impl Tract {
    /// tract on the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs this converted or optimised file instead of the graph's own model. Its results are
    /// still judged against the graph.
    #[must_use]
    pub fn model(self, path: impl AsRef<Path>) -> Self {
        Self { model: Some(path.as_ref().to_owned()) }
    }
}

impl Backend for Tract {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        if let Some(node) = request.program().nodes().iter().find(|x| x.dtype() == DType::BF16) {
            bail!(
                "tract has no bf16, the dtype of `{}` ({})",
                node.op().name(),
                node.source_line()
            );
        }
        engine::run(self, request)
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
        engine::check_layers(self, request, check)
    }
}

impl OnnxEngine for Tract {
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let (file, inputs) = (job.model.to_owned(), job.inputs.to_vec());
        request.remark("tract");
        request.watch("tract", move |_, _| {
            run(&file, &inputs).map_err(|error| Error::new(format!("tract failed:\n{error:#}")))
        })
    }

    fn converted(&self) -> Option<&Path> {
        self.model.as_deref()
    }
}

/// Runs a model file. The shapes of `inputs` replace the shapes that the file declares.
fn run(file: &Path, inputs: &[(String, HostTensor)]) -> TractResult<Vec<HostTensor>> {
    let inputs = inputs.iter().map(|(_, x)| to_tract(x)).collect::<TractResult<Vec<_>>>()?;
    let reader = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let mut model = reader.model_for_path(file)?;
    for (at, input) in inputs.iter().enumerate() {
        model.set_input_fact(at, InferenceFact::dt_shape(input.datum_type(), input.shape()))?;
    }
    let plan = model.into_optimized()?.into_runnable()?;
    let outputs = plan.run(inputs.into_iter().map(Into::into).collect())?;
    outputs.iter().map(|output| from_tract(output)).collect()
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
        // tract may use `TDim`, its type for sizes, where a model says int64.
        DatumType::I64 | DatumType::TDim => host::<i64>(tensor),
        DatumType::I8 => host::<i8>(tensor),
        DatumType::U8 => host::<u8>(tensor),
        DatumType::I32 => host::<i32>(tensor),
        DatumType::U32 => host::<u32>(tensor),
        DatumType::Bool => host::<bool>(tensor),
        other => Err(TractError::msg(format!("it gave an output of {other:?}"))),
    }
}
