//! For adapters of engines that read ONNX files.
//!
//! Implement [`OnnxEngine`], which only has to run a file. [`run`] and [`check_layers`] then give
//! you a whole [`Backend`](tensor_parity::Backend): they choose the file, convert the inputs and
//! outputs, and search for the wrong layer of a model that fails.
//!
//! ```
//! use tensor_parity::adapter::LayerCheck;
//! use tensor_parity::prelude::*;
//! use tensor_parity_onnx::engine::{self, ModelRun, OnnxEngine};
//! # fn my_inference(_: &std::path::Path, _: &[(String, HostTensor)]) -> Result<Vec<HostTensor>, Error> { todo!() }
//!
//! struct MyEngine;
//!
//! impl OnnxEngine for MyEngine {
//!     fn execute(&self, run: &ModelRun<'_>, _: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
//!         my_inference(run.model, run.inputs)
//!     }
//! }
//!
//! impl Backend for MyEngine {
//!     fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
//!         engine::run(self, request)
//!     }
//!
//!     fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
//!         engine::check_layers(self, request, check)
//!     }
//! }
//! ```

mod advice;
mod bisect;
mod excerpt;
mod file;
mod layers;
pub(crate) mod original;
mod parts;
mod probe;

use crate::Model;
use file::{ModelFile, ModelInterface};
pub use layers::check_layers;
use original::OriginalModel;
use std::path::Path;
use tempfile::TempDir;
use tensor_parity::{DType, Error, HostTensor, Request};

/// An engine that can run an ONNX file.
pub trait OnnxEngine {
    /// Runs the model, and returns a tensor for each of [`ModelRun::outputs`] in that order.
    fn execute(
        &self,
        run: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error>;

    /// A converted or optimised file to run in place of the graph's own model.
    fn converted(&self) -> Option<&Path> {
        None
    }
}

/// One run of an ONNX file.
#[non_exhaustive]
pub struct ModelRun<'a> {
    /// The file. Any external data lies beside it.
    pub model: &'a Path,
    /// The model's inputs by name, in the order and with the types that it declares.
    pub inputs: &'a [(String, HostTensor)],
    /// The names of all of the model's outputs. In the search for a wrong layer these include
    /// intermediate values, whose types the file does not declare.
    pub outputs: &'a [&'a str],
    /// A temporary folder for the engine's own files. If the model is an export of the graph, it
    /// lies in there, under the name that a failure saves it by.
    pub folder: &'a Path,
}

/// The model that an engine gets, and how the graph's inputs and outputs are found in it.
struct ChosenModel<'a> {
    file: ModelFile,
    interface: ModelInterface,
    given: Vec<(String, HostTensor)>,
    /// Each of the graph's outputs by its name in the model, and else by its position.
    wanted: Vec<(&'a str, usize)>,
}

fn choose<'a>(converted: Option<&Path>, request: &Request<'a>) -> Result<ChosenModel<'a>, Error> {
    let opened =
        |model: Model| Ok::<_, Error>((ModelFile::of(&model), ModelInterface::of(&model)?));
    if let Some((original, positions)) = OriginalModel::of(request)
        && (converted.is_some() || original.fits(request))
    {
        let (file, interface) = match converted {
            Some(path) => opened(Model::load(path)?)?,
            None => (original.file.clone(), original.interface.clone()),
        };
        let wanted = positions.iter().map(|&at| (&*original.interface.outputs[at], at)).collect();
        return Ok(ChosenModel { file, interface, given: original.inputs(request), wanted });
    }
    let model = converted.map_or_else(|| Model::export(request.program()), Model::load)?;
    // An export has the graph's inputs in order, though not always under their names.
    let mut exported = model.inputs().filter(|_| converted.is_none());
    let given = request
        .inputs()
        .iter()
        .map(|(name, x)| (exported.next().unwrap_or(name).to_owned(), x.clone()))
        .collect();
    let wanted = (0..request.program().outputs().len()).map(|at| ("", at)).collect();
    drop(exported);
    opened(model).map(|(file, interface)| ChosenModel { file, interface, given, wanted })
}

/// Runs a request's graph on the engine. The engine gets the original file if the graph is just an
/// imported model, and an export of the graph otherwise.
pub fn run(engine: &dyn OnnxEngine, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
    let (program, ChosenModel { file, interface, given, wanted }) =
        (request.program(), choose(engine.converted(), request)?);
    let (inputs, outputs) =
        (interface.feeds(&given)?, Vec::from_iter(interface.outputs.iter().map(String::as_str)));
    match &file {
        ModelFile::Made(bytes) => request.attach(ModelFile::NAME, bytes.to_vec()),
        ModelFile::Stored(path) => {
            let here = std::env::current_dir().unwrap_or_default();
            request.remark(path.strip_prefix(here).unwrap_or(path).to_string_lossy());
        }
    }
    let is_exported = matches!(file, ModelFile::Made(_)) && OriginalModel::of(request).is_none();
    let temporary = temporary()?;
    let (folder, model) = (temporary.path(), &file.path(temporary.path())?);
    let results =
        engine.execute(&ModelRun { model, inputs: &inputs, outputs: &outputs, folder }, request)?;
    let result = |((name, position), &id): ((&str, usize), &usize)| {
        let Some(result) =
            results.get(outputs.iter().position(|own| *own == name).unwrap_or(position))
        else {
            bail!("the engine's model has no output {name:?}, nor one at position {position}");
        };
        let dtype = program.nodes()[id].dtype();
        Ok(if is_exported && dtype.is_float() { result.clone() } else { converted(result, dtype) })
    };
    wanted.into_iter().zip(program.outputs()).map(result).collect()
}

fn temporary() -> Result<TempDir, Error> {
    tempfile::tempdir()
        .map_err(|error| Error::new(format!("cannot make a temporary folder: {error}")))
}

/// Floats as other floats, and integers as other integers if those hold them. Anything else stays, to be refused.
fn converted(x: &HostTensor, dtype: DType) -> HostTensor {
    if x.dtype() == dtype
        || x.dtype().is_float() != dtype.is_float()
        || [x.dtype(), dtype].contains(&DType::Bool)
    {
        return x.clone();
    }
    Some(x.to_dtype(dtype))
        .filter(|y| dtype.is_float() || y.to_f64_vec() == x.to_f64_vec())
        .unwrap_or_else(|| x.clone())
}
