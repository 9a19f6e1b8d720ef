//! Gets a model's intermediate values from an engine, by adding them to the model's outputs.

use super::parts::{NamedValues, SubgraphJudge};
use super::{ModelInterface, ModelRun, OnnxEngine, coerced, temp_folder};
use crate::{Model, proto};
use prost::Message;
use prost::encoding::{self, WireType};
use std::collections::HashSet;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use tempfile::TempDir;
use tensor_parity::{Error, HostTensor, Request};

/// A copy of the file that the engine ran, to which extra outputs can be added. The copy is patched
/// as bytes, so it keeps the fields that `proto` does not decode.
pub(super) struct InstrumentedModel<'a> {
    pub engine: &'a dyn OnnxEngine,
    pub model: &'a Model,
    pub inputs: Vec<(String, HostTensor)>,
    /// The names of the values that the file's nodes write.
    names: HashSet<&'a str>,
    folder: TempDir,
    /// The byte range of the encoded graph in the copied model file. The graph comes last, so that
    /// outputs can be appended to it.
    graph: Range<u64>,
}

/// The file name of the model's copy that has extra outputs, chosen not to collide with its
/// external data files.
const NAME: &str = "with inner values.onnx";

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!("cannot copy the model to a temporary folder: {error}"))
}

/// Encodes a length as a varint of always five bytes, so that it can be overwritten in place.
fn padded(len: u64) -> [u8; 5] {
    [0, 1, 2, 3, 4].map(|at| (len >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

/// Writes a copy of the encoded `model` with the graph as its last field, and returns the byte
/// range of the graph.
fn copy(mut model: &[u8], to: &Path) -> Result<Range<u64>, Error> {
    const GRAPH_TAG: u32 = 7;
    let (mut head, mut graph) = (vec![], vec![]);
    while !model.is_empty() {
        let field = model;
        let (tag, wire) = encoding::decode_key(&mut model).map_err(Error::new)?;
        let mut value = model;
        encoding::skip_field(wire, tag, &mut model, Default::default()).map_err(Error::new)?;
        if tag == GRAPH_TAG {
            let len = encoding::decode_varint(&mut value).map_err(Error::new)?;
            graph.push(&value[..len as usize]);
        } else {
            head.extend(&field[..field.len() - model.len()]);
        }
    }
    let len = graph.iter().map(|part| part.len() as u64).sum();
    encoding::encode_key(GRAPH_TAG, WireType::LengthDelimited, &mut head);
    head.extend(padded(len));
    let mut file = fs::File::create(to).map_err(unwritable)?;
    file.write_all(&head).map_err(unwritable)?;
    graph.iter().try_for_each(|part| file.write_all(part)).map_err(unwritable)?;
    Ok(head.len() as u64..head.len() as u64 + len)
}

impl<'a> InstrumentedModel<'a> {
    pub fn new(
        engine: &'a dyn OnnxEngine,
        model: &'a Model,
        inputs: &[(String, HostTensor)],
    ) -> Result<Self, Error> {
        let folder = temp_folder()?;
        let graph = copy(&model.bytes, &folder.path().join(NAME))?;
        // External data is copied, since engines refuse a link that leads out of the model's
        // folder.
        let home = model.folder().unwrap_or(Path::new(""));
        for file in model.data_files()? {
            let copy = folder.path().join(file);
            fs::create_dir_all(copy.parent().unwrap_or(folder.path())).map_err(unwritable)?;
            fs::copy(home.join(file), &copy).map_err(unwritable)?;
        }
        let names = model.graph.node.iter().flat_map(proto::NodeProto::writes).collect();
        let inputs = ModelInterface::new(model)?.feeds(inputs)?;
        Ok(Self { engine, model, inputs, names, folder, graph })
    }

    pub fn has(&self, value: &str) -> bool {
        self.names.contains(value)
    }

    /// Appends the protobuf-encoded `fields` to the graph of the model file at `path`, replacing
    /// any that were appended before.
    fn extend_graph(&self, path: &Path, fields: &[u8]) -> std::io::Result<()> {
        let Range { start, end } = self.graph;
        let mut file = fs::File::options().write(true).open(path)?;
        let len = padded(end - start + fields.len() as u64);
        file.set_len(end)?;
        file.seek(SeekFrom::Start(start - len.len() as u64))?;
        file.write_all(&len)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(fields)
    }

    /// Runs the engine and returns the `wanted` values, in the dtypes of the original model. A
    /// value is left out if the file lacks it, or if its shape or kind of dtype differs.
    pub fn observe<'b>(
        &self,
        wanted: &[&'b str],
        judge: &SubgraphJudge<'_>,
        request: &mut Request<'_>,
    ) -> Result<NamedValues<'b>, Error> {
        let mut outputs = Vec::from_iter(self.model.outputs());
        let mut seen = HashSet::<&str>::from_iter(self.model.outputs());
        let mut extra = proto::GraphProto::default();
        for &name in wanted.iter().filter(|name| self.has(name) && seen.insert(name)) {
            outputs.push(name);
            extra.output.push(proto::ValueInfoProto::untyped(name));
        }
        let model = &self.folder.path().join(NAME);
        self.extend_graph(model, &extra.encode_to_vec()).map_err(unwritable)?;

        let temp = temp_folder()?;
        let run = ModelRun { model, inputs: &self.inputs, outputs: &outputs, folder: temp.path() };
        let results = self.engine.execute(&run, request)?;
        let (given, all) = (results.len(), outputs.len());
        ensure!(given == all, "the engine returned {given} outputs of a model that has {all}");
        let results: NamedValues<'_> = outputs.into_iter().zip(results).collect();
        let value = |&name: &&'b str| {
            let (dtype, shape) = judge.types.get(name)?;
            let x = coerced(results.get(name)?, *dtype);
            (x.dtype() == *dtype && x.shape() == shape).then_some((name, x))
        };
        Ok(wanted.iter().filter_map(value).collect())
    }
}
