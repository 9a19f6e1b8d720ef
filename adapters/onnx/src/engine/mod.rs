//! Support for writing an adapter for an engine that reads ONNX files.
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
mod excuses;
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
    /// The model file. Any external data is in the same folder.
    pub model: &'a Path,
    /// The model's inputs by name, in the order and with the types that the model declares.
    pub inputs: &'a [(String, HostTensor)],
    /// The names of all of the model's outputs. In the search for a wrong layer these include
    /// intermediate values, whose types the file does not declare.
    pub outputs: &'a [&'a str],
    /// A temporary folder for the engine's own files. If the model is an export of the graph, it is
    /// in this folder as `model.onnx`, which is also its name among the files that a failed test
    /// saves.
    pub folder: &'a Path,
}

/// The model that an engine gets, and how the graph's inputs and outputs map to the model's.
struct ChosenModel<'a> {
    file: ModelFile,
    interface: ModelInterface,
    /// The request's inputs, under the model's names.
    given: Vec<(String, HostTensor)>,
    /// For each output of the graph, its name in the model, and the position to use if the model
    /// has no output of that name.
    wanted: Vec<(&'a str, usize)>,
}

/// Chooses the `converted` file if there is one. Otherwise chooses the original file if the graph
/// is just an imported model, and else exports the graph.
fn choose<'a>(converted: Option<&Path>, request: &Request<'a>) -> Result<ChosenModel<'a>, Error> {
    if let Some((original, positions)) = OriginalModel::find(request)
        && (converted.is_some() || original.fits(request))
    {
        let (file, interface) = match converted.map(Model::load).transpose()? {
            Some(model) => (ModelFile::new(&model), ModelInterface::new(&model)?),
            None => (original.file.clone(), original.interface.clone()),
        };
        let wanted = positions.iter().map(|&at| (&*original.interface.outputs[at], at)).collect();
        return Ok(ChosenModel { file, interface, given: original.inputs(request), wanted });
    }
    let model = converted.map_or_else(|| Model::export(request.program()), Model::load)?;
    // An exported model has the graph's inputs in order, though not always under their names.
    let mut names = model.inputs().filter(|_| converted.is_none());
    let renamed = request.inputs().iter().map(|(name, x)| (names.next().unwrap_or(name), x));
    let given = renamed.map(|(name, x)| (name.to_owned(), x.clone())).collect();
    let wanted = (0..request.program().outputs().len()).map(|at| ("", at)).collect();
    let (file, interface) = (ModelFile::new(&model), ModelInterface::new(&model)?);
    Ok(ChosenModel { file, interface, given, wanted })
}

/// Runs a request's graph on the engine. The engine gets the original file if the graph is just an
/// imported model, and an export of the graph otherwise.
pub fn run(engine: &dyn OnnxEngine, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
    let ChosenModel { file, interface, given, wanted } = choose(engine.converted(), request)?;
    let inputs = &interface.feeds(&given)?;
    let outputs = &Vec::from_iter(interface.outputs.iter().map(String::as_str));
    match &file {
        ModelFile::InMemory(bytes) => request.attach(ModelFile::NAME, bytes.to_vec()),
        ModelFile::OnDisk(path) => {
            let here = std::env::current_dir().unwrap_or_default();
            request.remark(path.strip_prefix(here).unwrap_or(path).to_string_lossy());
        }
    }
    let exported = matches!(file, ModelFile::InMemory(_)) && OriginalModel::find(request).is_none();
    let temporary = temp_folder()?;
    let (folder, model) = (temporary.path(), &file.path(temporary.path())?);
    let results = engine.execute(&ModelRun { model, inputs, outputs, folder }, request)?;
    let result = |((name, position), &id): ((&str, usize), &usize)| {
        let at = outputs.iter().position(|output| *output == name).unwrap_or(position);
        let Some(result) = results.get(at) else {
            bail!("the engine's model has no output {name:?}, nor one at position {position}");
        };
        let dtype = request.program().nodes()[id].dtype();
        // An exported model declares the graph's float types, so a result of another type is the
        // engine's mistake, and must not be converted.
        Ok(if exported && dtype.is_float() { result.clone() } else { coerced(result, dtype) })
    };
    wanted.into_iter().zip(request.program().outputs()).map(result).collect()
}

fn temp_folder() -> Result<TempDir, Error> {
    tempfile::tempdir()
        .map_err(|error| Error::new(format!("cannot make a temporary folder: {error}")))
}

/// Converts floats to another float type, and integers to another integer type that holds their
/// values. Any other tensor is returned unchanged, so that a later check rejects its dtype.
fn coerced(x: &HostTensor, dtype: DType) -> HostTensor {
    let has_mask = [x.dtype(), dtype].contains(&DType::Bool);
    if x.dtype() == dtype || x.dtype().is_float() != dtype.is_float() || has_mask {
        return x.clone();
    }
    let y = x.to_dtype(dtype);
    if dtype.is_float() || y.to_f64_vec() == x.to_f64_vec() { y } else { x.clone() }
}
