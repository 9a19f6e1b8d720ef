//! What all engines that read ONNX have in common: which file they get, and the search for a wrong layer.

mod advice;
mod bisect;
mod excerpt;
pub(crate) mod layers;
pub(crate) mod original;
mod parts;
mod probe;

use crate::{Model, tensor};
use original::Original;
use std::path::Path;
use tempfile::TempDir;
use tensor_parity::{DType, Error, HostTensor, Request};

/// Something that runs a model file.
pub trait Engine {
    /// The job's outputs, in order.
    fn execute(&self, job: &Job<'_>, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error>;

    /// The file that it runs in the place of the graph's own.
    fn converted(&self) -> Option<&Path>;
}

/// One run of a file.
pub struct Job<'a> {
    /// The file.
    pub path: &'a Path,
    /// Whether the file is gone afterwards. A failure then saves it as `model.onnx`.
    pub is_temporary: bool,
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
struct Choice<'a> {
    model: Model,
    given: Vec<(String, HostTensor)>,
    /// Each of the graph's outputs by its name in the model, and else by its position.
    wanted: Vec<(&'a str, usize)>,
}

fn choose<'a>(converted: Option<&Path>, request: &Request<'a>) -> Result<Choice<'a>, Error> {
    if let Some((original, positions)) = Original::of(request)
        && (converted.is_some() || original.fits(request))
    {
        let wanted = positions.iter().map(|&at| (&*original.outputs[at], at)).collect();
        let model = converted.map_or_else(|| original.model(), Model::load)?;
        return Ok(Choice { model, given: original.inputs(request), wanted });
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
    Ok(Choice { model, given, wanted })
}

/// The outputs of a request's graph.
pub fn run(engine: &dyn Engine, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
    let (program, Choice { model, given, wanted }) =
        (request.program(), choose(engine.converted(), request)?);
    model.data_files()?;
    let (inputs, names) =
        (feeds(&model, &given)?, Vec::from_iter(model.outputs().map(str::to_owned)));
    let (folder, is_temporary) = (temporary()?, model.path.is_none());
    let path = model.path.clone().unwrap_or(folder.path().join("model.onnx"));
    if is_temporary {
        model.save(&path)?;
        request.attach("model.onnx", model.to_bytes());
    } else {
        let here = std::env::current_dir().unwrap_or_default();
        request.remark(path.strip_prefix(here).unwrap_or(&path).to_string_lossy());
    }
    let is_exported = is_temporary && Original::of(request).is_none();
    drop(model);

    let outputs = Vec::from_iter(names.iter().map(String::as_str));
    let results = engine
        .execute(&Job { path: &path, is_temporary, inputs: &inputs, outputs: &outputs }, request)?;
    let result = |((name, position), &id): ((&str, usize), &usize)| {
        let Some(result) =
            results.get(outputs.iter().position(|own| *own == name).unwrap_or(position))
        else {
            bail!("{} has no output {name:?}, nor one at position {position}", path.display());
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

/// The inputs that a model wants, from among these, in the types that it declares.
fn feeds(
    model: &Model,
    given: &[(String, HostTensor)],
) -> Result<Vec<(String, HostTensor)>, Error> {
    let mut feeds = vec![];
    for input in &model.graph.input {
        match given.iter().find(|(name, _)| *name == input.name) {
            Some((name, x)) => feeds.push((
                name.clone(),
                converted(x, input.elem_type().map_or(Ok(x.dtype()), tensor::stored_as)?),
            )),
            None => ensure!(
                model.graph.initializer.iter().any(|stored| stored.name == input.name),
                "the engine's model has an input {:?}, but the graph has only {:?}",
                input.name,
                Vec::from_iter(given.iter().map(|given| &given.0))
            ),
        }
    }
    Ok(feeds)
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
