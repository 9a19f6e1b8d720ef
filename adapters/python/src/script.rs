//! The stand-alone script that runs one graph on one engine.

use crate::worker;
use std::fmt::Write;
use std::fs;
use tensor_parity::{Error, HostTensor, Request};

/// A script is a template with this file in the place of its import.
const SHARED: &str = include_str!("scripts/saved_tensors.py");

pub(crate) struct Script {
    source: String,
    /// What it reads besides its inputs.
    files: Vec<(&'static str, Vec<u8>)>,
}

impl Script {
    /// A template, with `generated` in the place of the stand-in between its two marks.
    pub fn new(template: &str, generated: &str) -> Self {
        let (head, rest) = template.split_once("from saved_tensors import").expect("an import");
        let (middle, rest) = rest.split_once("# Generated:\n").expect("a first mark");
        let (_, middle) = middle.split_once('\n').expect("a line");
        let (_, tail) = rest.split_once("# End of generated.\n").expect("a second mark");
        let (_, shared) = SHARED.split_once("\n\n").expect("a docstring");
        Self { source: format!("{head}{shared}\n{middle}{generated}{tail}"), files: vec![] }
    }

    pub fn with_file(mut self, name: &'static str, contents: Vec<u8>) -> Self {
        self.files.push((name, contents));
        self
    }

    /// Has the worker run the script in a folder laid out like that of a failure.
    pub fn run(mut self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let unwritable = |error| Error::new(format!("cannot write to a temporary folder: {error}"));
        let folder = tempfile::tempdir().map_err(unwritable)?;
        self.files.push(("reproduce.py", self.source.into()));
        for (name, contents) in self.files {
            fs::write(folder.path().join(name), &contents).map_err(unwritable)?;
            request.attach(name, contents);
        }
        HostTensor::save_named(folder.path().join("inputs.safetensors"), request.inputs().iter())?;
        let engine = worker::run(folder.path(), request.timeout())?;
        request.remark(engine);
        let results = folder.path().join("results.safetensors");
        let result = |position| HostTensor::load_named(&results, &format!("result.{position}"));
        (0..request.program().outputs().len()).map(result).collect()
    }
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
