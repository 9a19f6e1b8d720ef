//! The backend for ONNX Runtime, which runs through its Python package.

use crate::script::{Script, quoted};
use std::path::{Path, PathBuf};
use tensor_parity::adapter::LayerCheck;
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};
use tensor_parity_onnx::engine::{self, ModelRun, OnnxEngine};

/// The file from which the Python script reads the inputs, under the model's names and in its
/// types.
const FEEDS: &str = "feeds.safetensors";

/// ONNX Runtime's optimisation levels. Each includes those before it.
const LEVELS: [&str; 4] =
    ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"];

/// Runs an imported model, or the export of any other graph, with ONNX Runtime's default
/// optimisations.
///
/// It needs the Python package `onnxruntime`. ONNX Runtime takes no strided inputs, so it gets
/// dense copies of them.
///
/// If the outputs are wrong, the model is run again at lower optimisation levels, and the report
/// names the level that introduces the failure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxRuntime {
    model: Option<PathBuf>,
}

impl OnnxRuntime {
    /// The CPU execution provider.
    pub fn cpu() -> Self {
        Self { model: None }
    }

    /// Runs this converted or optimised file instead of the graph's own model. Its results are
    /// still judged against the graph.
    #[must_use]
    pub fn model(self, path: impl AsRef<Path>) -> Self {
        Self { model: Some(path.as_ref().to_owned()) }
    }
}

impl Backend for OnnxRuntime {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        engine::run(self, request)
    }

    fn switches(&self) -> Vec<Switch> {
        let highest_first = LEVELS[1..].iter().rev().enumerate();
        highest_first.map(|(rank, &level)| Switch::new(level).rank(rank)).collect()
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
        engine::check_layers(self, request, check)
    }
}

impl OnnxEngine for OnnxRuntime {
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let enabled = LEVELS.into_iter().take_while(|level| !request.is_off(level));
        let level = enabled.last().unwrap_or(LEVELS[0]);
        let feeds = job.folder.join(FEEDS);
        HostTensor::save_named(&feeds, job.inputs.iter().map(|(name, x)| (&**name, x)))?;
        request.attach(FEEDS, std::fs::read(feeds).map_err(Error::new)?);
        // A failed test saves an exported model next to the script, so the script refers to it by a
        // relative path.
        let model = job.model.strip_prefix(job.folder).unwrap_or(job.model);
        let model = quoted(&model.to_string_lossy());
        let generated = format!("MODEL = {model}\nLEVEL = ort.GraphOptimizationLevel.{level}\n");
        let script = Script::new(include_str!("scripts/on_onnx_runtime.py"), &generated);
        script.run_in(job.folder, job.outputs.len(), request)
    }

    fn converted(&self) -> Option<&Path> {
        self.model.as_deref()
    }
}
