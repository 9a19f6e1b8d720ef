//! ONNX Runtime.

use crate::script::{Script, quoted};
use tensor_parity::{Backend, Error, HostTensor, Request};
use tensor_parity_onnx::Model;

/// Exports a graph and runs it with ONNX Runtime, with its default optimisations.
///
/// It needs the Python package `onnxruntime`. That takes no strided inputs, so it gets copies of them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OnnxRuntime {}

impl OnnxRuntime {
    /// The CPU execution provider.
    pub fn cpu() -> Self {
        Self {}
    }
}

impl Backend for OnnxRuntime {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let model = Model::export(request.program())?;
        let names: Vec<String> = request.inputs().iter().map(|(name, _)| quoted(name)).collect();
        let generated = format!("INPUTS = [{}]\n", names.join(", "));
        Script::new(include_str!("scripts/on_onnx_runtime.py"), &generated)
            .with_file("model.onnx", model.to_bytes())
            .run(request)
    }
}
