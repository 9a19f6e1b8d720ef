//! A model as an engine gets it, and what has to be known of it without reading it again.

use super::converted;
use crate::{Model, proto, tensor};
use prost::bytes::Bytes;
use std::path::{Path, PathBuf};
use tensor_parity::{Error, HostTensor};

/// A model's file.
#[derive(Clone)]
pub(super) enum ModelFile {
    /// One with this path, beside its external data.
    Stored(PathBuf),
    /// One that is only in memory. A failure saves it as [`ModelFile::NAME`].
    Made(Bytes),
}

impl ModelFile {
    /// What one that is made is called in a folder.
    pub const NAME: &str = "model.onnx";

    pub(super) fn of(model: &Model) -> Self {
        model.path.clone().map_or_else(|| Self::Made(model.bytes.clone()), Self::Stored)
    }

    /// Its path. One that is made is first written into this folder.
    pub fn path(&self, folder: &Path) -> Result<PathBuf, Error> {
        match self {
            Self::Stored(path) => Ok(path.clone()),
            Self::Made(bytes) => {
                let path = folder.join(Self::NAME);
                std::fs::write(&path, bytes).map_err(|error| {
                    Error::new(format!("cannot write {}: {error}", path.display()))
                })?;
                Ok(path)
            }
        }
    }
}

/// A model's inputs and outputs.
#[derive(Clone)]
pub(super) struct ModelInterface {
    /// Each with whether the file has a value for it.
    inputs: Vec<(proto::ValueInfoProto, bool)>,
    pub outputs: Vec<String>,
}

impl ModelInterface {
    /// It also refuses a model whose external data an engine must not be sent to.
    pub fn of(model: &Model) -> Result<Self, Error> {
        model.data_files()?;
        let input = |input: &proto::ValueInfoProto| {
            (input.clone(), model.graph.initializer.iter().any(|stored| stored.name == input.name))
        };
        Ok(Self {
            inputs: model.graph.input.iter().map(input).collect(),
            outputs: model.outputs().map(str::to_owned).collect(),
        })
    }

    /// The inputs that the model wants, from among these, in the types that it declares.
    pub fn feeds(
        &self,
        given: &[(String, HostTensor)],
    ) -> Result<Vec<(String, HostTensor)>, Error> {
        let mut feeds = vec![];
        for (input, is_stored) in &self.inputs {
            match given.iter().find(|(name, _)| *name == input.name) {
                Some((name, x)) => feeds.push((
                    name.clone(),
                    converted(x, input.elem_type().map_or(Ok(x.dtype()), tensor::dtype)?),
                )),
                None => ensure!(
                    *is_stored,
                    "the engine's model has an input {:?}, but the graph has only {:?}",
                    input.name,
                    Vec::from_iter(given.iter().map(|given| &given.0))
                ),
            }
        }
        Ok(feeds)
    }
}
