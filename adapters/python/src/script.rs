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
        let inputs = request.inputs();
        let prepare = |folder: &Path| {
            HostTensor::save_named(folder.join("inputs.safetensors"), inputs.iter())
                .map(|()| vec![])
        };
        self.run_after(prepare, request.program().outputs().len(), request)
    }

    /// The script's `count` results. `prepare` fills its folder, and gives the files that a failure has to save besides.
    pub fn run_after(
        self,
        prepare: impl FnOnce(&Path) -> Result<Vec<(&'static str, Vec<u8>)>, Error>,
        count: usize,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let unwritable = |error| Error::new(format!("cannot write to a temporary folder: {error}"));
        let folder = tempfile::tempdir().map_err(unwritable)?;
        fs::write(folder.path().join("reproduce.py"), &self.source).map_err(unwritable)?;
        request.attach("reproduce.py", self.source);
        prepare(folder.path())?
            .into_iter()
            .for_each(|(name, contents)| request.attach(name, contents));
        let engine = worker::run(folder.path(), request.timeout())?;
        request.remark(engine);
        let results = folder.path().join("results.safetensors");
        (0..count)
            .map(|position| HostTensor::load_named(&results, &format!("result.{position}")))
            .collect()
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
