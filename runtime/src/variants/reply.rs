//! What an isolated backend sends back from its process: a line of JSON, and then the bytes that the line lists.

use crate::backend::RunNotes;
use crate::report::layers::Layers;
use crate::report::{Cause, Row, RowContent};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensor_parity_kernels::tensor::{dtype, raw};
use tensor_parity_kernels::{Error, HostTensor, Result};

/// What a method of a backend returns.
pub(super) struct Answer {
    /// By the number of a node, or by the position among the outputs.
    pub tensors: BTreeMap<usize, HostTensor>,
    pub layers: Option<Layers>,
}

/// Each struct is taken apart in full, so that a new field does not compile until it is sent too.
pub(super) fn encode(answer: &Result<Answer>, notes: &RunNotes) -> Vec<u8> {
    let RunNotes { remarks, files, ran_wgsl, groups, rivals, in_place } = notes;
    let mut bytes = Writer(vec![]);
    let answer = match answer {
        Err(error) => {
            json!({ "error": error.to_string(), "is_memory_fault": error.is_memory_fault() })
        }
        Ok(Answer { tensors, layers }) => json!({
            "numbers": Vec::from_iter(tensors.keys()),
            "tensors": bytes.tensors(tensors.values()),
            "layers": layers.as_ref().map(|layers| bytes.layers(layers)),
        }),
    };
    let line = json!({
        "answer": answer,
        "remarks": remarks,
        "files": bytes.files(files),
        "ran_wgsl": ran_wgsl,
        "groups": groups,
        "rivals": Value::from_iter(rivals.iter().map(|outputs| bytes.tensors(outputs))),
        "in_place": in_place.as_ref().map(ToString::to_string),
    });
    [format!("{line}\n").into(), bytes.0].concat()
}

/// `None` if the reply is damaged.
pub(super) fn decode(reply: &[u8], notes: &mut RunNotes) -> Option<Result<Answer>> {
    let (line, bytes) = reply.split_at(reply.iter().position(|&byte| byte == b'\n')? + 1);
    let (line, bytes): (Value, _) = (serde_json::from_slice(line).ok()?, Reader(bytes));
    *notes = RunNotes {
        remarks: list(&line["remarks"], text)?,
        files: bytes.files(&line["files"])?,
        ran_wgsl: line["ran_wgsl"].as_bool()?,
        groups: list(&line["groups"], numbers)?,
        rivals: list(&line["rivals"], |outputs| bytes.tensors(outputs))?,
        in_place: text(&line["in_place"]).map(|words| Box::new(words) as _),
    };
    let answer = &line["answer"];
    if let Some(message) = text(&answer["error"]) {
        let is_memory_fault = answer["is_memory_fault"].as_bool()?;
        return Some(Err(if is_memory_fault {
            Error::memory_fault(message)
        } else {
            Error::new(message)
        }));
    }
    let tensors = numbers(&answer["numbers"])?.into_iter().zip(bytes.tensors(&answer["tensors"])?);
    let layers = match &answer["layers"] {
        Value::Null => None,
        layers => Some(bytes.layers(layers)?),
    };
    Some(Ok(Answer { tensors: tensors.collect(), layers }))
}

/// The bytes after the line.
struct Writer(Vec<u8>);

impl Writer {
    /// Where they start and end.
    fn append(&mut self, bytes: &[u8]) -> [usize; 2] {
        self.0.extend_from_slice(bytes);
        [self.0.len() - bytes.len(), self.0.len()]
    }

    fn tensors<'a>(&mut self, tensors: impl IntoIterator<Item = &'a HostTensor>) -> Value {
        let entry = |tensor: &HostTensor| {
            let bytes = self.append(raw::bytes(&raw::dense(tensor)));
            json!({ "dtype": tensor.dtype().to_string(), "shape": tensor.shape(), "bytes": bytes })
        };
        tensors.into_iter().map(entry).collect()
    }

    fn files(&mut self, files: &[(String, Vec<u8>)]) -> Value {
        files
            .iter()
            .map(|(name, bytes)| json!({ "name": name, "bytes": self.append(bytes) }))
            .collect()
    }

    fn layers(&mut self, Layers { rows, has_culprit, shares, files }: &Layers) -> Value {
        let row = |Row { label, body, cause }: &Row| {
            let RowContent::Text(words) = body else {
                unreachable!("the rows of layers are prose")
            };
            let cause =
                cause.as_ref().map(|cause| json!({ "kind": cause.kind, "nodes": cause.nodes }));
            json!({ "label": label, "text": words, "cause": cause })
        };
        // JSON has no infinity.
        let share =
            |(name, share): &(String, f64)| json!({ "name": name, "bits": share.to_bits() });
        json!({
            "rows": Value::from_iter(rows.iter().map(row)),
            "has_culprit": has_culprit,
            "shares": Value::from_iter(shares.iter().map(share)),
            "files": self.files(files),
        })
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes(&self, entry: &Value) -> Option<&[u8]> {
        let [start, end] = numbers(&entry["bytes"])?[..] else { return None };
        self.0.get(start..end)
    }

    fn tensors(&self, tensors: &Value) -> Option<Vec<HostTensor>> {
        list(tensors, |entry| {
            let dtype = dtype::ALL.into_iter().find(|dtype| entry["dtype"] == dtype.to_string())?;
            Some(raw::from_bytes(self.bytes(entry)?, &numbers(&entry["shape"])?, dtype))
        })
    }

    fn files(&self, files: &Value) -> Option<Vec<(String, Vec<u8>)>> {
        list(files, |entry| Some((text(&entry["name"])?, self.bytes(entry)?.to_vec())))
    }

    fn layers(&self, layers: &Value) -> Option<Layers> {
        let row = |row: &Value| {
            let (words, cause) = (text(&row["text"])?, &row["cause"]);
            // A kind is a public `&'static str`, and a failure has only a few.
            let cause = text(&cause["kind"]).zip(numbers(&cause["nodes"]));
            let cause = cause.map(|(kind, nodes)| Cause::new(kind.leak(), &nodes, &words));
            Some(Row { cause, ..Row::text(row["label"].as_str()?, words) })
        };
        let share =
            |share: &Value| Some((text(&share["name"])?, f64::from_bits(share["bits"].as_u64()?)));
        Some(Layers {
            rows: list(&layers["rows"], row)?,
            has_culprit: layers["has_culprit"].as_bool()?,
            shares: list(&layers["shares"], share)?,
            files: self.files(&layers["files"])?,
        })
    }
}

fn list<T>(value: &Value, item: impl FnMut(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(item).collect()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn numbers(value: &Value) -> Option<Vec<usize>> {
    list(value, |number| number.as_u64()?.try_into().ok())
}
