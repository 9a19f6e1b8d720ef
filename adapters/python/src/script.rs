//! Builds and runs the stand-alone Python script that runs one graph on one engine.

use crate::worker;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use tensor_parity::{Error, HostTensor, Request};

/// The Python module that every script template imports. Its text is pasted in place of that
/// import, so that a script is one file.
const SHARED: &str = include_str!("scripts/saved_tensors.py");

pub(crate) struct Script {
    source: String,
}

impl Script {
    /// Fills in a script template. The code in `generated` replaces the placeholder that lies
    /// between the lines `# Generated:` and `# End of generated.`.
    pub fn new(template: &str, generated: &str) -> Self {
        let (head, rest) = template.split_once("from saved_tensors import").expect("an import");
        let (middle, rest) = rest.split_once("# Generated:\n").expect("a first mark");
        let (_, middle) = middle.split_once('\n').expect("a line");
        let (_, tail) = rest.split_once("# End of generated.\n").expect("a second mark");
        let (_, shared) = SHARED.split_once("\n\n").expect("a docstring");
        Self { source: format!("{head}{shared}\n{middle}{generated}{tail}") }
    }

    /// Runs the script on a request's inputs, in a temporary folder that is laid out like the saved
    /// files of a failed test.
    pub fn run(self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let folder = tempfile::tempdir().map_err(unwritable)?;
        HostTensor::save_named(folder.path().join("inputs.safetensors"), request.inputs().iter())?;
        self.run_in(folder.path(), request.program().outputs().len(), request)
    }

    /// Runs the script in a `folder` that already holds its inputs, and returns its `count`
    /// results.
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
        let load = |position| HostTensor::load_named(&results, &format!("result.{position}"));
        (0..count).map(load).collect()
    }
}

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!("cannot write to a temporary folder: {error}"))
}

/// A Python string literal for `text`. Any character that could end the literal or the line is
/// escaped.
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
