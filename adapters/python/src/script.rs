//! Builds and runs the stand-alone Python script that runs one graph on one engine.

use crate::package::{MODULES, unwritable};
use crate::worker;
use serde_json::json;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use tensor_parity::{Error, HostTensor, Request};

pub(crate) struct Script {
    source: String,
}

impl Script {
    /// Fills in a script template. The code in `generated` replaces the placeholder that lies
    /// between the lines `# Generated:` and `# End of generated.`.
    pub fn new(template: &'static str, generated: &str) -> Self {
        let (head, rest) = template.split_once("# Generated:\n").expect("a first mark");
        let (_, tail) = rest.split_once("# End of generated.\n").expect("a second mark");
        Self { source: format!("{}{generated}{tail}", standalone(head, &mut vec![])) }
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
        let task = json!({ "task": "worker.run_script", "configuration": request.configuration() });
        let reply = worker::ask(Path::new(""), task, folder)?;
        serde_json::from_value::<worker::Ran>(reply).map_err(Error::new)?.tell(request);
        let results = folder.join("results.safetensors");
        let load = |position| HostTensor::load_named(&results, &format!("result.{position}"));
        (0..count).map(load).collect()
    }
}

/// Pastes each module of our package in the place of its first import, so that a script is one file.
fn standalone(source: &'static str, pasted: &mut Vec<&'static str>) -> String {
    let mut expanded = |line: &'static str| {
        let Some((name, _)) = line.strip_prefix("from .").and_then(|rest| rest.split_once(' '))
        else {
            return line.to_owned();
        };
        if pasted.contains(&name) {
            return String::new();
        }
        pasted.push(name);
        let (_, module) = MODULES.iter().find(|(path, _)| *path == name).expect("a module");
        standalone(module.split_once("\n\n").expect("a docstring").1, pasted) + "\n\n"
    };
    source.split_inclusive('\n').map(&mut expanded).collect()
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
