//! An ONNX model, read from a file or exported from a graph.

use crate::engine::original::OriginalModel;
use crate::{cannot, export, import, proto, tensor};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use tensor_parity::adapter::memory_limit;
use tensor_parity::graph::Program;
use tensor_parity::{Error, Expr, Graph, HostTensor};

/// An ONNX model.
///
/// ```
/// use tensor_parity::prelude::*;
/// use tensor_parity_onnx::Model;
///
/// let case = Case::new(DType::F16, |g| g.randn("x", [4, 33]).softmax(-1));
/// let bytes = Model::export(case.program())?.to_bytes();
///
/// let model = Model::from_bytes(&bytes)?;
/// assert_eq!(Case::new(DType::F16, |g| model.import(g)).eager(), case.eager());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    /// The encoded model, including the fields that `proto` does not decode.
    pub(crate) bytes: Bytes,
    pub(crate) graph: proto::GraphProto,
    /// The version of the standard operator set, or 0 if the model does not use that set.
    pub(crate) opset: i64,
    pub(crate) functions: Vec<proto::FunctionProto>,
    pub(crate) ir_version: i64,
    pub(crate) opset_import: Vec<proto::OperatorSetIdProto>,
    /// The file that the model was loaded from. External data is looked for in its folder.
    pub(crate) path: Option<PathBuf>,
    /// The inputs that `with_input` has given fixed values.
    pub(crate) constants: Vec<(String, HostTensor)>,
    pub(crate) prefix: String,
}

impl Model {
    /// Exports a graph as a model of standard operators, in the lowest operator set that has them,
    /// with a type and a shape for every value. The model has no weights: each input of the graph
    /// becomes an input of the model.
    ///
    /// # Errors
    /// If the graph has a custom operation.
    pub fn export(program: &Program) -> Result<Self, Error> {
        Self::decode(export::model(program)?.encode_to_vec().into())
    }

    /// Reads a model file.
    ///
    /// # Errors
    /// If the file cannot be read or holds no model. The message names the file and the cause.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let load = || -> Result<Self, Error> {
            refuse_beyond_memory(std::fs::metadata(path).map_err(Error::new)?.len())?;
            let model = Self::decode(std::fs::read(path).map_err(Error::new)?.into())?;
            Ok(Self { path: Some(std::path::absolute(path).map_err(Error::new)?), ..model })
        };
        load().map_err(cannot("load", path))
    }

    /// Reads the contents of a model file.
    ///
    /// # Errors
    /// If the bytes are not an ONNX model.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(Bytes::copy_from_slice(bytes))
    }

    fn decode(bytes: Bytes) -> Result<Self, Error> {
        ensure!(!bytes.is_empty(), "the file is empty");
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; fetch the file with `git lfs pull`"
        );
        let model = proto::ModelProto::decode(bytes.clone()).map_err(|error| {
            Error::new(format!("it is no ONNX model, or it is truncated: {error}"))
        })?;
        let standard = model.opset_import.iter().find(|set| import::is_standard(&set.domain));
        let Some(graph) = model.graph.filter(|_| !model.opset_import.is_empty()) else {
            bail!("it is no ONNX model, or it is truncated: it lacks a graph or an operator set");
        };
        let opset = standard.map_or(0, |set| set.version);
        let proto::ModelProto { ir_version, opset_import, functions, .. } = model;
        Ok(Self {
            bytes,
            graph,
            opset,
            functions,
            ir_version,
            opset_import,
            path: None,
            constants: vec![],
            prefix: String::new(),
        })
    }

    /// The contents of the model's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.bytes.to_vec()
    }

    /// Writes the model's file.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        std::fs::write(&path, &self.bytes).map_err(cannot("write", path.as_ref()))
    }

    /// The names of the inputs. An exported model has the graph's inputs, in the same order.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.graph.input.iter().map(|input| &*input.name)
    }

    /// The names of the outputs. An exported model calls them `output_0`, `output_1` and so on.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.graph.output.iter().map(|output| &*output.name)
    }

    /// Fixes the values of an input for import. An input that holds a shape or axes needs this.
    #[must_use]
    pub fn with_input(mut self, name: &str, values: HostTensor) -> Self {
        self.constants.push((name.to_owned(), values));
        self
    }

    /// Puts `prefix` before the name of each input and weight that import adds to a graph, so that
    /// one graph can hold several models.
    #[must_use]
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Adds the model to a graph and returns its outputs. The model's weights become inputs of the
    /// graph. Its other float inputs get standard normal values and its masks random ones, in the
    /// types and shapes that the model declares.
    ///
    /// If the graph function returns just these outputs, or some of them, an engine gets the
    /// model's own file.
    ///
    /// # Errors
    /// If the model has operators, attributes or types that are not supported, which the message
    /// lists. Also if an input holds integers or has no fixed shape: supply such an input with
    /// [`import_with`](Self::import_with).
    #[track_caller]
    pub fn import(&self, g: &Graph) -> Result<Vec<Expr>, Error> {
        self.import_with(g, &[])
    }

    /// Like [`import`](Self::import), but uses the given expressions for the named model inputs.
    ///
    /// # Errors
    /// As for `import`, and if the model has no such input or declares another dtype or shape.
    #[track_caller]
    pub fn import_with(&self, g: &Graph, inputs: &[(&str, Expr)]) -> Result<Vec<Expr>, Error> {
        let scope = import::values(self, g, inputs)?;
        let outputs = import::outputs(&scope)?;
        OriginalModel::record(&scope, &outputs)?;
        Ok(outputs)
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    /// The model's own function that `node` calls, if any.
    pub(crate) fn function(&self, node: &proto::NodeProto) -> Option<&proto::FunctionProto> {
        let called = (&node.domain, &node.op_type, &node.overload);
        self.functions.iter().find(|f| (&f.domain, &f.name, &f.overload) == called)
    }

    /// The external data files that hold the weights, relative to the model's folder. Fails if one
    /// is missing or lies outside that folder.
    pub(crate) fn data_files(&self) -> Result<BTreeSet<&Path>, Error> {
        fn stored(graph: &proto::GraphProto) -> Vec<&proto::TensorProto> {
            let attributes = graph.node.iter().flat_map(|node| &node.attribute);
            let inside = attributes.flat_map(|attribute| {
                attribute.t.iter().chain(attribute.g.iter().flat_map(stored))
            });
            graph.initializer.iter().chain(inside).collect()
        }
        let Some(folder) = self.folder() else { return Ok(BTreeSet::new()) };
        let file =
            |stored| tensor::external_file(stored, folder).map_err(about(stored)).transpose();
        stored(&self.graph).into_iter().filter_map(file).collect()
    }

    /// Fails if judging the model, with its external weights, would take more memory than this
    /// process may use.
    pub(crate) fn refuse_too_large(&self) -> Result<(), Error> {
        let external =
            self.graph.initializer.iter().filter(|stored| !stored.external_data.is_empty());
        let sizes = external.map(|stored| tensor::byte_count(stored).unwrap_or(0));
        refuse_beyond_memory(sizes.fold(self.bytes.len() as u64, u64::saturating_add))
    }

    pub(crate) fn tensor(&self, stored: &proto::TensorProto) -> Result<HostTensor, Error> {
        tensor::decode(stored, self.folder()).map_err(about(stored))
    }
}

/// A function that prefixes an error with the name of the tensor that it concerns.
fn about(stored: &proto::TensorProto) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(format!("tensor {:?}: {error}", stored.name))
}

fn refuse_beyond_memory(bytes: u64) -> Result<(), Error> {
    /// The memory that judging a model takes, as a multiple of the model's size.
    const TIMES: f64 = 4.0;
    const GIB: f64 = (1u64 << 30) as f64;
    let size = bytes as f64 / GIB;
    let memory = memory_limit().map_or(f64::INFINITY, |memory| memory as f64 / GIB);
    ensure!(
        TIMES * size <= memory,
        "judging a model of {size:.1} GiB takes about {TIMES} times that in memory, and this process may use {memory:.1} GiB"
    );
    Ok(())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("opset", &self.opset)
            .field("inputs", &self.inputs().collect::<Vec<_>>())
            .field("outputs", &self.outputs().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
