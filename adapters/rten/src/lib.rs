//! Tests the [rten](https://github.com/robertknight/rten) inference engine with tensor-parity.
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_rten::Rten;
//!
//! #[parity_test(backends(rten = Rten::new()))]
//! fn linear(g: &Graph) -> Expr {
//!     g.randn("x", [8, 64]).matmul(g.randn("w", [64, 33])).gelu()
//! }
//! ```

mod convert;

use rten::ModelOptions;
use std::path::{Path, PathBuf};
use tensor_parity::adapter::{LayerCheck, model_of};
use tensor_parity::{Backend, DType, Error, HostTensor, Request, Switch};
use tensor_parity_onnx::engine::{self, ModelRun, OnnxEngine};

/// The name under which rten's fusions and constant folding are switched off to diagnose a failure,
/// and under which the report blames them.
const OPTIMIZATION: &str = "optimization";

/// Runs an imported model, or the export of any other graph, with rten's default optimisations.
///
/// rten computes in `f32`, even for an `f16` model, and stores `i64` and masks as `i32`. It gets
/// dense copies of strided inputs. If the outputs are wrong, the report says whether they are right
/// with rten's graph optimisations off, which it calls `optimization`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rten {
    model: Option<PathBuf>,
}

impl Rten {
    /// rten on the CPU.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs this converted or optimised ONNX file instead of the graph's own model. Its results are
    /// still judged against the graph.
    #[must_use]
    pub fn model(self, path: impl AsRef<Path>) -> Self {
        Self { model: Some(path.as_ref().to_owned()) }
    }
}

impl Backend for Rten {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let nodes = request.program().nodes();
        // rten would compute an f64 graph in f32, and so seem to be wrong. An imported model with a
        // few f64 steps is run all the same, as it would be in production.
        let is_model = model_of(request.inputs()).is_some();
        if let Some(node) = nodes.iter().find(|node| node.dtype() == DType::F64 && !is_model) {
            let (name, location) = (node.op().name(), node.source_line());
            return Err(Error::new(format!("rten has no f64, the dtype of `{name}` ({location})")));
        }
        let outputs = engine::run(self, request)?.into_iter().zip(request.program().outputs());
        Ok(outputs.map(|(x, &id)| convert::declared(x, nodes[id].dtype())).collect())
    }

    fn switches(&self) -> Vec<Switch> {
        vec![Switch::new(OPTIMIZATION)]
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
        engine::check_layers(self, request, check)
    }
}

impl OnnxEngine for Rten {
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let (file, inputs) = (job.model.to_owned(), job.inputs.to_vec());
        let optimises = !request.is_off(OPTIMIZATION);
        let outputs = Vec::from_iter(job.outputs.iter().map(|&name| name.to_owned()));
        request.remark("rten");
        request.watch("rten", move |_, _| {
            evaluate(&file, optimises, &inputs, &outputs)
                .map_err(|error| Error::new(format!("rten failed:\n{error}")))
        })
    }

    fn converted(&self) -> Option<&Path> {
        self.model.as_deref()
    }
}

type AnyError = Box<dyn std::error::Error>;

fn evaluate(
    file: &Path,
    optimises: bool,
    inputs: &[(String, HostTensor)],
    outputs: &[String],
) -> Result<Vec<HostTensor>, AnyError> {
    let mut options = ModelOptions::with_all_ops();
    options.enable_optimization(optimises);
    let model = options.load_file(file)?;
    let input =
        |(name, x): &(String, HostTensor)| Ok((model.node_id(name)?, convert::to_rten(x)?.into()));
    let inputs = inputs.iter().map(input).collect::<Result<_, AnyError>>()?;
    let outputs = outputs.iter().map(|name| model.node_id(name)).collect::<Result<Vec<_>, _>>()?;
    model.run(inputs, &outputs, None)?.into_iter().map(convert::from_rten).collect()
}
