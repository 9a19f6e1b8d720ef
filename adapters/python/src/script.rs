//! The stand-alone script that runs one graph on one engine.

use crate::worker;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use tensor_parity::{Error, HostTensor, Request};

/// A script is a template with this file in the place of its import.
const SHARED: &str = include_str!("scripts/saved_tensors.py");

pub(crate) struct Script {
    source: String,
}

impl Script {
    /// A template, with `generated` in the place of the stand-in between its two marks.
    pub fn new(template: &str, generated: &str) -> Self {
        let (head, rest) = template.split_once("from saved_tensors import").expect("an import");
        let (middle, rest) = rest.split_once("# Generated:\n").expect("a first mark");
        let (_, middle) = middle.split_once('\n').expect("a line");
        let (_, tail) = rest.split_once("# End of generated.\n").expect("a second mark");
        let (_, shared) = SHARED.split_once("\n\n").expect("a docstring");
        Self { source: format!("{head}{shared}\n{middle}{generated}{tail}") }
    }

    /// Has the worker run the script on a request's inputs, in a folder laid out like that of a failure.
    pub fn run(self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let folder = tempfile::tempdir().map_err(unwritable)?;
        HostTensor::save_named(folder.path().join("inputs.safetensors"), request.inputs().iter())?;
        self.run_in(folder.path(), request.program().outputs().len(), request)
    }

    /// The script's `count` results, from a folder that has its inputs.
    pub fn run_in(
        self,
        folder: &Path,
        count: usize,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        fs::write(folder.join("reproduce.py"), &self.source).map_err(unwritable)?;
        request.attach("reproduce.py", self.source);
        let engine = worker::run(folder, request.timeout())?;
        request.remark(engine);
        let results = folder.join("results.safetensors");
        (0..count)
            .map(|position| HostTensor::load_named(&results, &format!("result.{position}")))
            .collect()
    }
}

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!("cannot write to a temporary folder: {error}"))
}

/// A Python string with this text. Whatever could end it or a line is escaped.
pub(crate) fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for c in text.chars() {
        match c {
            _ if c.is_ascii_alphanumeric() || " ._-/:".contains(c) => literal.push(c),
            _ => _ = write!(literal, "\\U{:08x}", u32::from(c)),
        }
    }
    literal + "\""
}
