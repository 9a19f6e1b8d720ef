//! Runs a script, and reads back its calls of compiled functions. This is for `cargo-parity` alone.

use crate::function::import::import;
pub use crate::package::hook_python;
use crate::{package, read_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use tempfile::TempDir;
use tensor_parity::{Case, Error, HostTensor, adapter};

/// What one run of a script has left.
pub struct Capture {
    /// The calls in their order. A backward pass follows its call.
    pub calls: Vec<Call>,
    pub ending: Ending,
    _folder: TempDir,
}

/// How a script has ended.
#[derive(Deserialize, Serialize)]
pub struct Ending {
    /// The number of its calls, including those that were not recorded.
    pub calls: usize,
    /// Its exception or exit code, if any.
    pub ending: Option<String>,
    /// True unless it has ended as its author meant it to, which may be in a failed assertion.
    pub is_crash: bool,
    /// True if it was stopped because it needs a GPU, and there is none.
    #[serde(skip_serializing)]
    pub wants_gpu: bool,
}

/// What `Capture.save_entry` in capture.py writes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The calls are numbered from 1.
    pub number: usize,
    pub name: String,
    pub line: String,
    /// For a backward pass, what it differentiates.
    pub gradients: Option<Gradients>,
    /// Why the call cannot be judged.
    problem: Option<String>,
    /// How the compiled results differ from the eager ones in other things than values.
    pub mismatch: Option<String>,
    /// An earlier call with the same graph, inputs and results.
    pub same_as: Option<usize>,
    /// The tensors that the call changes. They are its last outputs.
    changed: Vec<String>,
    pub notes: Vec<String>,
    pub is_on_gpu: bool,
    pub allows_tf32: bool,
    /// The number of the compiled outputs.
    count: usize,
    folder: PathBuf,
}

#[derive(Deserialize)]
pub struct Gradients {
    /// The positions of the results.
    of: Vec<usize>,
    /// The names of the inputs.
    by: Vec<String>,
}

/// A call as a graph on its real arguments, with the outputs that the script got and those of eager PyTorch.
pub struct Recorded {
    pub case: Case,
    pub compiled: Vec<HostTensor>,
    pub eager: Vec<HostTensor>,
}

/// Runs `script`, whose standard output goes to `output`, and records at most `max_calls` calls.
pub fn capture(
    script: &Path,
    arguments: &[String],
    max_calls: usize,
    output: Stdio,
) -> Result<Capture, Error> {
    let cannot_read = |error| Error::new(format!("cannot read {}: {error}", script.display()));
    std::fs::read(script).map_err(cannot_read)?;
    let folder = tempfile::tempdir().map_err(package::unwritable)?;
    let (mut python, _package) = package::command("explain.program")?;
    python.arg(folder.path()).arg(max_calls.to_string()).arg(script).args(arguments);
    let status = python.stdout(output).status().map_err(package::cannot_start)?;

    let mut calls = vec![];
    for entry in folder.path().read_dir().map_err(Error::new)? {
        let folder = entry.map_err(Error::new)?.path();
        if folder.is_dir() {
            calls.push(Call { folder: folder.clone(), ..read_json(&folder.join("call.json"))? });
        }
    }
    calls.sort_by_key(|call| (call.number, call.gradients.is_some()));
    let ending = read_json(&folder.path().join("ending.json")).unwrap_or_else(|_| Ending {
        calls: calls.last().map_or(0, |call| call.number),
        ending: Some(format!("a failure of `{}` ({status})", adapter::python().display())),
        is_crash: true,
        wants_gpu: false,
    });
    Ok(Capture { calls, ending, _folder: folder })
}

impl Call {
    pub fn title(&self) -> String {
        format!(
            "{}call {}",
            if self.gradients.is_some() { "the backward pass of " } else { "" },
            self.number
        )
    }

    /// # Errors
    /// With the reason why the call cannot be judged.
    pub fn recorded(&self) -> Result<Recorded, Error> {
        self.problem.as_ref().map_or(Ok(()), |problem| Err(Error::new(problem)))?;
        let case = adapter::trace(|g| import(g, &self.folder, &[], Default::default()))?;
        let eager = self.load("eager.safetensors", case.program().outputs().len())?;
        Ok(Recorded { compiled: self.load("compiled.safetensors", self.count)?, eager, case })
    }

    /// What each of the call's `count` outputs is.
    pub fn output_names(&self, count: usize) -> Vec<String> {
        let gradients = self
            .gradients
            .iter()
            .flat_map(|x| &x.by)
            .map(|name| format!("the gradient of `{name}`"));
        let named = Vec::from_iter(
            gradients.chain(self.changed.iter().map(|name| format!("`{name}` afterwards"))),
        );
        let meaning =
            |at: usize| (at + named.len()).checked_sub(count).map(|at| format!(" ({})", named[at]));
        (0..count).map(|at| format!("output {at}{}", meaning(at).unwrap_or_default())).collect()
    }

    fn load(&self, file: &str, count: usize) -> Result<Vec<HostTensor>, Error> {
        (0..count)
            .map(|at| HostTensor::load_named(self.folder.join(file), &at.to_string()))
            .collect()
    }

    /// Writes the file `path` for [`Function::saved_call`](crate::Function::saved_call), and the inputs
    /// beside it. The script ran in `directory`, which is relative to the file's folder.
    pub fn save(
        &self,
        path: &Path,
        case: &Case,
        directory: &Path,
        command: &[String],
    ) -> Result<(), Error> {
        let inputs = case.inputs().iter().filter(|(name, _)| !name.starts_with("constant "));
        HostTensor::save_named(path.with_extension("safetensors"), inputs)?;
        let gradients = self.gradients.as_ref().map(|x| json!({ "of": x.of, "by": x.by }));
        let saved: Value = json!({
            "version": 1,
            "directory": directory.to_string_lossy(),
            "script": command[0],
            "arguments": command[1..],
            "number": self.number,
            "gradients": gradients,
            "changed": self.changed,
        });
        let cannot_write = |error| Error::new(format!("cannot write {}: {error}", path.display()));
        std::fs::write(path, format!("{saved:#}\n")).map_err(cannot_write)
    }
}
