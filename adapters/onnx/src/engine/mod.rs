//! What all engines that read ONNX have in common: which file they get, and the search for a wrong layer.

mod advice;
mod bisect;
mod excerpt;
mod file;
pub(crate) mod layers;
pub(crate) mod original;
mod parts;
mod probe;

use crate::Model;
pub use file::ModelFile;
use file::ModelInterface;
use original::OriginalModel;
use std::path::Path;
use tempfile::TempDir;
use tensor_parity::{DType, Error, HostTensor, Request};

/// Something that runs a model file.
pub trait OnnxEngine {
    /// The job's outputs, in order.
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error>;

    /// The file that it runs in the place of the graph's own.
    fn converted(&self) -> Option<&Path>;
}

/// One run of a file.
pub struct ModelRun<'a> {
    /// The file.
    pub file: &'a ModelFile,
    /// The model's inputs in its own order and types.
    pub inputs: &'a [(String, HostTensor)],
    /// The names of all its outputs.
    pub outputs: &'a [&'a str],
}

/// A path for a backend that is `Copy`. A test makes its backend once, so little is lost.
pub fn kept(path: &Path) -> &'static Path {
    Box::leak(path.into())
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

/// The outputs of a request's graph.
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
    let results =
        engine.execute(&ModelRun { file: &file, inputs: &inputs, outputs: &outputs }, request)?;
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

pub(crate) fn temporary() -> Result<TempDir, Error> {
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
