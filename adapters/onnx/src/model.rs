//! A model, as read from a file or made from a graph.

use crate::engine::original::OriginalModel;
use crate::{export, import, proto, tensor};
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
    /// The file as it was read, with the parts that `graph` leaves out.
    pub(crate) bytes: Bytes,
    pub(crate) graph: proto::GraphProto,
    pub(crate) opset: i64,
    pub(crate) functions: Vec<proto::FunctionProto>,
    pub(crate) ir_version: i64,
    pub(crate) opset_import: Vec<proto::OperatorSetIdProto>,
    /// Its file, beside which lie the weights that are kept in other files.
    pub(crate) path: Option<PathBuf>,
    pub(crate) constants: Vec<(String, HostTensor)>,
    pub(crate) prefix: String,
}

impl Model {
    /// A graph as a model of standard operators, with a type and a shape for every value, in the lowest
    /// operator set that has them. It has no weights: each of the graph's inputs is one of the model's.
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
        let load = || {
            refuse_beyond_memory(std::fs::metadata(path).map_err(Error::new)?.len())?;
            let model = Self::decode(std::fs::read(path).map_err(Error::new)?.into())?;
            Ok(Self { path: Some(std::path::absolute(path).map_err(Error::new)?), ..model })
        };
        load()
            .map_err(|error: Error| Error::new(format!("cannot load {}: {error}", path.display())))
    }

    /// Reads the contents of a model file.
    ///
    /// # Errors
    /// If they are no model.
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
    /// If it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        std::fs::write(path, &self.bytes)
            .map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
    }

    /// The names of the inputs. An exported model has the graph's, in their order.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.graph.input.iter().map(|input| &*input.name)
    }

    /// The names of the outputs. An exported model calls them `output_0`, `output_1` and so on.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.graph.output.iter().map(|output| &*output.name)
    }

    /// Gives an input these very values on import. An input that holds a shape or axes needs this.
    #[must_use]
    pub fn with_input(mut self, name: &str, values: HostTensor) -> Self {
        self.constants.push((name.to_owned(), values));
        self
    }

    /// Puts this before the name of each input and weight that import adds to a graph, so that one graph
    /// can hold several models.
    #[must_use]
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Adds the model to a graph and returns its outputs. Its weights become inputs. Its other float
    /// inputs are standard normal and its masks random, in the model's own types and shapes.
    ///
    /// If the graph function returns just these outputs, or some of them, an engine gets the model's own file.
    ///
    /// # Errors
    /// If the model has an operator, an attribute or a type that is not supported, each of which is
    /// named. Or if an input holds integers or has no fixed shape: see [`import_with`](Self::import_with).
    #[track_caller]
    pub fn import(&self, g: &Graph) -> Result<Vec<Expr>, Error> {
        self.import_with(g, &[])
    }

    /// As [`import`](Self::import), with these expressions for the inputs of these names.
    ///
    /// # Errors
    /// Also if the model has no such input, or wants another dtype or shape.
    #[track_caller]
    pub fn import_with(&self, g: &Graph, inputs: &[(&str, Expr)]) -> Result<Vec<Expr>, Error> {
        let scope = import::values(self, g, inputs)?;
        let outputs = import::outputs(&scope)?;
        OriginalModel::note(&scope, &outputs)?;
        Ok(outputs)
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    pub(crate) fn function(&self, node: &proto::NodeProto) -> Option<&proto::FunctionProto> {
        let is_called = |function: &&proto::FunctionProto| {
            (&function.domain, &function.name, &function.overload)
                == (&node.domain, &node.op_type, &node.overload)
        };
        self.functions.iter().find(is_called)
    }

    /// The other files that hold its weights, as paths from its folder. They all exist, and lie in that folder.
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

fn about(stored: &proto::TensorProto) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(format!("tensor {:?}: {error}", stored.name))
}

fn refuse_beyond_memory(bytes: u64) -> Result<(), Error> {
    /// What judging a model takes, in sizes of its weights.
    const TIMES: f64 = 4.0;
    const GIB: f64 = (1u64 << 30) as f64;
    let (size, memory) =
        (bytes as f64 / GIB, memory_limit().map_or(f64::INFINITY, |memory| memory as f64 / GIB));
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
