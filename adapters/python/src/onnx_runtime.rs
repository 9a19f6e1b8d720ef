//! ONNX Runtime.

use crate::script::{self, Script, quoted};
use std::path::Path;
use tensor_parity::__private::{Judge, Layers, to_safetensors};
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};
use tensor_parity_onnx::__private::{ModelRun, OnnxEngine, kept, layers, run};

/// The inputs under the model's names, and in its types.
const FEEDS: &str = "feeds.safetensors";

/// The levels of optimisation. Each includes those before it.
const LEVELS: [&str; 4] =
    ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"];

/// Runs an imported model, or the export of another graph, with ONNX Runtime's default optimisations.
///
/// It needs the Python package `onnxruntime`. That takes no strided inputs, so it gets copies of them.
///
/// If its outputs are wrong, it is run at lower levels of optimisation, and the report names the level that the
/// failure comes with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OnnxRuntime {
    model: Option<&'static Path>,
}

impl OnnxRuntime {
    /// The CPU execution provider.
    pub fn cpu() -> Self {
        Self { model: None }
    }

    /// Runs this converted or optimised file, whose results are judged against the graph.
    #[must_use]
    pub fn model(self, path: impl AsRef<Path>) -> Self {
        Self { model: Some(kept(path.as_ref())) }
    }
}

impl Backend for OnnxRuntime {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        run(self, request)
    }

    fn switches(&self) -> Vec<Switch> {
        let highest_first = LEVELS[1..].iter().rev().enumerate();
        highest_first.map(|(rank, &level)| Switch::new(level).rank(rank)).collect()
    }

    fn layers(&self, request: &mut Request<'_>, judge: &Judge) -> Result<Option<Layers>, Error> {
        layers(self, request, judge)
    }
}

impl OnnxEngine for OnnxRuntime {
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let level = LEVELS
            .into_iter()
            .take_while(|level| !request.is_off(level))
            .last()
            .unwrap_or(LEVELS[0]);
        let (folder, feeds) = (script::folder()?, to_safetensors(job.inputs)?);
        script::write(folder.path(), FEEDS, &feeds)?;
        request.attach(FEEDS, feeds);
        // A failure saves a file that was made beside the script.
        let path = job.file.path(folder.path())?;
        let model = quoted(&path.strip_prefix(&folder).unwrap_or(&path).to_string_lossy());
        let generated = format!("MODEL = {model}\nLEVEL = ort.GraphOptimizationLevel.{level}\n");
        Script::new(include_str!("scripts/on_onnx_runtime.py"), &generated).run_in(
            folder.path(),
            job.outputs.len(),
            request,
        )
    }

    fn converted(&self) -> Option<&Path> {
        self.model
    }
}
