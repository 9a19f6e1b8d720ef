//! A backend that runs any ONNX engine through a program that the user supplies.

use crate::engine::{self, ModelRun, OnnxEngine};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use tensor_parity::adapter::{LayerCheck, Process, ProcessOutput};
use tensor_parity::{Backend, Error, HostTensor, Request};

/// Runs a program on an ONNX model, for an engine that has no adapter.
///
/// The program is started without a shell. After its own arguments it gets three paths:
///
/// 1. The model. That is the original file if the graph is just an imported model, and otherwise an
///    export of the graph. To find a wrong layer, the program is also run on copies of the model
///    that have intermediate values as extra outputs, whose types are not declared.
/// 2. A safetensors file with a dense tensor for each of the model's inputs, by name.
/// 3. The file that the program must write, with a tensor for each of the model's outputs, by name.
///    It may hold safetensors or `.npz`.
///
/// The test fails, and shows what the program printed, if the program exits with an error, leaves
/// an output out, or runs longer than `PARITY_TIMEOUT`.
///
/// ```
/// use tensor_parity::prelude::*;
/// use tensor_parity_onnx::Command;
///
/// #[parity_test(backends(mine = Command::new("python3").arg("run_engine.py")))]
/// fn softmax(g: &Graph) -> Expr {
///     g.randn("x", [8, 33]).softmax(-1)
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    model: Option<PathBuf>,
}

impl Command {
    /// Runs `program`, which is a name on `PATH` or a path. `cargo test` runs in the package's
    /// folder, so a relative path starts there.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let program = program.as_ref().to_owned();
        Self { program, arguments: vec![], variables: vec![], model: None }
    }

    /// Adds a command-line argument for the program. The paths of the model, the input file and the
    /// output file are always passed last.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    /// Adds several arguments, as [`arg`](Self::arg) does.
    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable for the program.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Gives the program this converted or optimised file instead of the graph's own model. Its
    /// results are still judged against the graph.
    pub fn model(self, path: impl AsRef<Path>) -> Self {
        Self { model: Some(path.as_ref().to_owned()), ..self }
    }
}

impl Backend for Command {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        engine::run(self, request)
    }

    fn check_layers(&self, request: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
        engine::check_layers(self, request, check)
    }
}

impl OnnxEngine for Command {
    fn execute(
        &self,
        job: &ModelRun<'_>,
        request: &mut Request<'_>,
    ) -> Result<Vec<HostTensor>, Error> {
        let inputs = job.folder.join("inputs.safetensors");
        let outputs = job.folder.join("outputs.safetensors");
        HostTensor::save_named(&inputs, job.inputs.iter().map(|(name, x)| (&**name, x)))?;

        let name = self.program.display();
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.arguments).args([job.model, &inputs, &outputs]);
        command.envs(self.variables.iter().cloned());
        let ProcessOutput { status, stdout, .. } = Process::start(command)
            .and_then(|process| process.finish(request.timeout()))
            .map_err(|error| Error::new(format!("cannot run `{name}`: {error}")))?;
        let printed = last_lines(&stdout);
        request.attach("engine.log", stdout);
        ensure!(status.code() == Some(0), "`{name}` {status}{printed}");
        ensure!(outputs.exists(), "`{name}` wrote no outputs file{printed}");
        let loaded: Result<_, Error> =
            job.outputs.iter().map(|name| HostTensor::load_named(&outputs, name)).collect();
        loaded.map_err(|error| Error::new(format!("`{name}` wrote bad outputs: {error}{printed}")))
    }

    fn converted(&self) -> Option<&Path> {
        self.model.as_deref()
    }
}

/// The last lines that a program printed, which usually say why it failed.
fn last_lines(printed: &[u8]) -> String {
    const LINES: usize = 30;
    let text = String::from_utf8_lossy(printed);
    let skipped = text.lines().count().saturating_sub(LINES);
    text.lines().skip(skipped).flat_map(|line| ["\n", line]).collect()
}
