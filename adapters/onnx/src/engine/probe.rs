//! Asking an engine for a model's inner values.

use super::parts::{Parts, Values};
use super::{Engine, File, Interface, Job, converted, temporary};
use crate::{Model, proto};
use prost::Message;
use std::collections::HashSet;
use std::fs;
use std::io::Write;
use tempfile::TempDir;
use tensor_parity::{Error, HostTensor, Request};

/// A copy of the file that the engine ran, to which outputs are added.
pub(super) struct Probe<'a> {
    engine: &'a dyn Engine,
    pub model: &'a Model,
    pub inputs: Vec<(String, HostTensor)>,
    /// The values that the file has.
    names: HashSet<&'a str>,
    folder: TempDir,
}

/// No data file of a model is likely to have this name.
const NAME: &str = "with inner values.onnx";

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!("cannot copy the model to a temporary folder: {error}"))
}

impl<'a> Probe<'a> {
    pub fn new(
        engine: &'a dyn Engine,
        model: &'a Model,
        inputs: &[(String, HostTensor)],
    ) -> Result<Self, Error> {
        let folder = temporary()?;
        model.save(folder.path().join(NAME))?;
        // Engines refuse a link to data outside the model's folder.
        for (file, home) in model.data_files()?.into_iter().zip(model.folder().into_iter().cycle())
        {
            let copy = folder.path().join(file);
            fs::create_dir_all(copy.parent().unwrap_or(folder.path()))
                .and_then(|()| fs::copy(home.join(file), &copy))
                .map_err(unwritable)?;
        }
        let names = model.graph.node.iter().flat_map(proto::Node::writes).collect();
        Ok(Self { engine, model, inputs: Interface::of(model)?.feeds(inputs)?, names, folder })
    }

    pub fn has(&self, value: &str) -> bool {
        self.names.contains(value)
    }

    /// The engine's values of these names, in the original's types. One of another shape is left out.
    pub fn show<'b>(
        &self,
        wanted: &[&'b str],
        parts: &Parts<'_>,
        request: &mut Request<'_>,
    ) -> Result<Values<'b>, Error> {
        let (mut outputs, mut seen) = (
            Vec::from_iter(self.model.outputs()),
            HashSet::<&str>::from_iter(self.model.outputs()),
        );
        let added = Vec::from_iter(
            wanted.iter().copied().filter(|name| self.has(name) && seen.insert(name)),
        );
        outputs.extend(&added);
        // A reader merges a message that follows another into it.
        let graph = proto::Graph {
            output: added.into_iter().map(proto::ValueInfo::untyped).collect(),
            ..Default::default()
        };
        let (more, path) = (
            proto::Model { graph: Some(graph), ..Default::default() },
            self.folder.path().join(NAME),
        );
        let mut file = fs::File::options().append(true).open(&path).map_err(unwritable)?;
        file.set_len(self.model.bytes.len() as u64)
            .and_then(|()| file.write_all(&more.encode_to_vec()))
            .map_err(unwritable)?;

        let results = self.engine.execute(
            &Job { file: &File::Stored(path), inputs: &self.inputs, outputs: &outputs },
            request,
        )?;
        let results: Values<'_> = outputs.into_iter().zip(results).collect();
        let value = |&name: &&'b str| {
            let (dtype, shape) = parts.types.get(name)?;
            let x = converted(results.get(name)?, *dtype);
            (x.dtype() == *dtype && x.shape() == shape).then_some((name, x))
        };
        Ok(wanted.iter().filter_map(value).collect())
    }
}
