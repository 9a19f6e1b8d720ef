//! The ONNX file that an engine is given to run, and the inputs and outputs that it declares, which
//! are kept so that the file need not be parsed again.

use super::coerced;
use crate::{Model, cannot, proto, tensor};
use prost::bytes::Bytes;
use std::path::{Path, PathBuf};
use tensor_parity::{Error, HostTensor};

#[derive(Clone)]
pub(super) enum ModelFile {
    /// A file at this path, with any external data in the same folder.
    OnDisk(PathBuf),
    /// A model that has no file yet. A failed test saves it as [`ModelFile::NAME`].
    InMemory(Bytes),
}

impl ModelFile {
    /// The name under which a model in memory is written to a folder.
    pub const NAME: &str = "model.onnx";

    pub fn new(model: &Model) -> Self {
        model.path.clone().map_or_else(|| Self::InMemory(model.bytes.clone()), Self::OnDisk)
    }

    /// The file's path. A model in memory is first written into `folder`.
    pub fn path(&self, folder: &Path) -> Result<PathBuf, Error> {
        match self {
            Self::OnDisk(path) => Ok(path.clone()),
            Self::InMemory(bytes) => {
                let path = folder.join(Self::NAME);
                std::fs::write(&path, bytes).map_err(cannot("write", &path))?;
                Ok(path)
            }
        }
    }
}

/// A model's inputs and outputs.
#[derive(Clone)]
pub(super) struct ModelInterface {
    /// Each input, and whether the model has a default value (an initialiser) for it.
    inputs: Vec<(proto::ValueInfoProto, bool)>,
    pub outputs: Vec<String>,
}

impl ModelInterface {
    /// Fails if the model's external data is missing or lies outside its folder, so that no engine
    /// is sent to read such a path.
    pub fn new(model: &Model) -> Result<Self, Error> {
        model.data_files()?;
        let input = |input: &proto::ValueInfoProto| {
            (input.clone(), model.graph.initializer.iter().any(|stored| stored.name == input.name))
        };
        Ok(Self {
            inputs: model.graph.input.iter().map(input).collect(),
            outputs: model.outputs().map(str::to_owned).collect(),
        })
    }

    /// Picks the model's inputs from `given`, in the order and with the types that it declares.
    pub fn feeds(
        &self,
        given: &[(String, HostTensor)],
    ) -> Result<Vec<(String, HostTensor)>, Error> {
        let mut feeds = vec![];
        for (input, is_stored) in &self.inputs {
            match given.iter().find(|(name, _)| *name == input.name) {
                Some((name, x)) => {
                    let dtype = input.elem_type().map_or(Ok(x.dtype()), tensor::dtype)?;
                    feeds.push((name.clone(), coerced(x, dtype)));
                }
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
