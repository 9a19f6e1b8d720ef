//! Asking an engine for a model's inner values.

use super::parts::{NamedValues, SubgraphJudge};
use super::{ModelInterface, ModelRun, OnnxEngine, converted, temporary};
use crate::{Model, proto};
use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};
use std::collections::HashSet;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use tempfile::TempDir;
use tensor_parity::{Error, HostTensor, Request};

/// A copy of the file that the engine ran, to which outputs are added.
pub(super) struct InstrumentedModel<'a> {
    engine: &'a dyn OnnxEngine,
    pub model: &'a Model,
    pub inputs: Vec<(String, HostTensor)>,
    /// The values that the file has.
    names: HashSet<&'a str>,
    folder: TempDir,
    /// Where the copy has its graph. That comes last, so that it can grow.
    graph: Range<u64>,
}

/// No data file of a model is likely to have this name.
const NAME: &str = "with inner values.onnx";

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!("cannot copy the model to a temporary folder: {error}"))
}

/// A length in five bytes, whatever its size, so that it can be changed in place.
fn padded(len: u64) -> [u8; 5] {
    [0, 1, 2, 3, 4].map(|at| (len >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

/// Writes a model with its graph at the end, and tells where that is.
fn copy(mut model: &[u8], to: &Path) -> Result<Range<u64>, Error> {
    const GRAPH: u32 = 7;
    let (mut head, mut graph) = (vec![], vec![]);
    while !model.is_empty() {
        let field = model;
        let (tag, wire) = encoding::decode_key(&mut model).map_err(Error::new)?;
        let mut value = model;
        encoding::skip_field(wire, tag, &mut model, DecodeContext::default())
            .map_err(Error::new)?;
        if tag == GRAPH {
            let len = encoding::decode_varint(&mut value).map_err(Error::new)?;
            graph.push(&value[..len as usize]);
        } else {
            head.extend(&field[..field.len() - model.len()]);
        }
    }
    let len = graph.iter().map(|part| part.len() as u64).sum();
    encoding::encode_key(GRAPH, WireType::LengthDelimited, &mut head);
    head.extend(padded(len));
    let mut file = fs::File::create(to).map_err(unwritable)?;
    [&head[..]]
        .iter()
        .chain(&graph)
        .try_for_each(|part| file.write_all(part))
        .map_err(unwritable)?;
    Ok(head.len() as u64..head.len() as u64 + len)
}

impl<'a> InstrumentedModel<'a> {
    pub fn new(
        engine: &'a dyn OnnxEngine,
        model: &'a Model,
        inputs: &[(String, HostTensor)],
    ) -> Result<Self, Error> {
        let folder = temporary()?;
        let graph = copy(&model.bytes, &folder.path().join(NAME))?;
        // Engines refuse a link to data outside the model's folder.
        for (file, home) in model.data_files()?.into_iter().zip(model.folder().into_iter().cycle())
        {
            let copy = folder.path().join(file);
            fs::create_dir_all(copy.parent().unwrap_or(folder.path()))
                .and_then(|()| fs::copy(home.join(file), &copy))
                .map_err(unwritable)?;
        }
        let names = model.graph.node.iter().flat_map(proto::NodeProto::writes).collect();
        Ok(Self {
            engine,
            model,
            inputs: ModelInterface::of(model)?.feeds(inputs)?,
            names,
            folder,
            graph,
        })
    }

    pub fn has(&self, value: &str) -> bool {
        self.names.contains(value)
    }

    /// Has the copy's graph end in these further fields, in the place of any earlier ones.
    fn extend_graph(&self, path: &Path, fields: &[u8]) -> std::io::Result<()> {
        let (Range { start, end }, mut file) =
            (self.graph.clone(), fs::File::options().write(true).open(path)?);
        let len = padded(end - start + fields.len() as u64);
        file.set_len(end)?;
        file.seek(SeekFrom::Start(start - len.len() as u64))?;
        file.write_all(&len)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(fields)
    }

    /// The engine's values of these names, in the original's types. One of another shape is left out.
    pub fn show<'b>(
        &self,
        wanted: &[&'b str],
        parts: &SubgraphJudge<'_>,
        request: &mut Request<'_>,
    ) -> Result<NamedValues<'b>, Error> {
        let (mut outputs, mut seen) = (
            Vec::from_iter(self.model.outputs()),
            HashSet::<&str>::from_iter(self.model.outputs()),
        );
        let added = Vec::from_iter(
            wanted.iter().copied().filter(|name| self.has(name) && seen.insert(name)),
        );
        outputs.extend(&added);
        let more = proto::GraphProto {
            output: added.into_iter().map(proto::ValueInfoProto::untyped).collect(),
            ..Default::default()
        };
        let path = self.folder.path().join(NAME);
        self.extend_graph(&path, &more.encode_to_vec()).map_err(unwritable)?;

        let folder = temporary()?;
        let run = ModelRun {
            model: &path,
            inputs: &self.inputs,
            outputs: &outputs,
            folder: folder.path(),
        };
        let results = self.engine.execute(&run, request)?;
        let results: NamedValues<'_> = outputs.into_iter().zip(results).collect();
        let value = |&name: &&'b str| {
            let (dtype, shape) = parts.types.get(name)?;
            let x = converted(results.get(name)?, *dtype);
            (x.dtype() == *dtype && x.shape() == shape).then_some((name, x))
        };
        Ok(wanted.iter().filter_map(value).collect())
    }
}
