//! ONNX Runtime.

use crate::script::{Script, quoted};
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};
use tensor_parity_onnx::Model;

/// The levels of optimisation. Each includes those before it.
const LEVELS: [&str; 4] =
    ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"];

/// Exports a graph and runs it with ONNX Runtime, with its default optimisations.
///
/// It needs the Python package `onnxruntime`. That takes no strided inputs, so it gets copies of them.
///
/// If its outputs are wrong, it is run at lower levels of optimisation, and the report names the level that the
/// failure comes with.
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
        let level = LEVELS
            .into_iter()
            .take_while(|level| !request.is_off(level))
            .last()
            .unwrap_or(LEVELS[0]);
        let generated = format!(
            "INPUTS = [{}]\nLEVEL = ort.GraphOptimizationLevel.{level}\n",
            names.join(", ")
        );
        Script::new(include_str!("scripts/on_onnx_runtime.py"), &generated)
            .with_file("model.onnx", model.to_bytes())
            .run(request)
    }

    fn switches(&self) -> Vec<Switch> {
        let highest_first = LEVELS[1..].iter().rev().enumerate();
        highest_first.map(|(rank, &level)| Switch::new(level).rank(rank)).collect()
    }
}
