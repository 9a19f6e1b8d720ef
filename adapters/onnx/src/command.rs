//! Any engine, behind a program of the user's.

use crate::Model;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{self, Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tensor_parity::{Backend, Error, HostTensor, Request};

/// Runs a program on the exported graph, for an engine that has no adapter.
///
/// The program is started without a shell. After its own arguments it gets three paths:
///
/// 1. `model.onnx`.
/// 2. A safetensors file with a dense tensor for each of the model's inputs, by name.
/// 3. The file to write, with a tensor for each of the model's outputs, by name. It may hold
///    safetensors or `.npz`.
///
/// The test fails, with what the program printed, if it exits with an error, leaves an output out, or
/// runs longer than `PARITY_TIMEOUT`.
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
}

impl Command {
    /// The program of this name on `PATH`, or at this path. `cargo test` runs in the package's folder.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { program: program.as_ref().to_owned(), arguments: vec![], variables: vec![] }
    }

    /// Adds an argument before the three paths.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    /// Adds arguments before the three paths.
    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable for the program.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Starts the program, with all that it prints going to the file `log`.
    fn spawn(&self, paths: [&Path; 3], log: &Path) -> io::Result<Child> {
        let log = File::create(log)?;
        let mut command = process::Command::new(&self.program);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command
            .args(&self.arguments)
            .args(paths)
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }
}

impl Backend for Command {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let model = Model::export(request.program())?;
        request.attach("model.onnx", model.to_bytes());
        let folder = tempfile::tempdir()
            .map_err(|error| Error::new(format!("cannot make a temporary folder: {error}")))?;
        let [model_file, inputs, outputs, log] =
            ["model.onnx", "inputs.safetensors", "outputs.safetensors", "log"]
                .map(|name| folder.path().join(name));
        model.save(&model_file)?;
        HostTensor::save_named(&inputs, model.inputs().zip(request.inputs().iter().map(|x| x.1)))?;

        let (name, timeout) = (self.program.display(), request.timeout());
        let status = self
            .spawn([&model_file, &inputs, &outputs], &log)
            .and_then(|child| wait(child, timeout))
            .map_err(|error| Error::new(format!("cannot run `{name}`: {error}")))?;
        let printed = fs::read(log).unwrap_or_default();
        let ending = ending(&printed);
        request.attach("engine.log", printed);
        match status {
            None => bail!(
                "`{name}` did not finish in {} s and was stopped (PARITY_TIMEOUT sets that limit){ending}",
                timeout.as_secs_f64()
            ),
            Some(status) if !status.success() => bail!("`{name}` failed ({status}){ending}"),
            Some(_) if !outputs.exists() => bail!("`{name}` wrote no outputs file{ending}"),
            Some(_) => model
                .outputs()
                .map(|output| HostTensor::load_named(&outputs, output))
                .collect::<Result<_, _>>()
                .map_err(|error| {
                    Error::new(format!("`{name}` wrote bad outputs: {error}{ending}"))
                }),
        }
    }
}

/// How a program ended, or `None` if it had to be killed.
fn wait(mut child: Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > timeout {
            // The program may be a script around the engine, so its whole group goes.
            #[cfg(unix)]
            rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&child),
                rustix::process::Signal::KILL,
            )?;
            return child.kill().and_then(|()| child.wait()).map(|_| None);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    child.wait().map(Some)
}

/// The last lines that a program printed, where it says why it failed.
fn ending(printed: &[u8]) -> String {
    const LINES: usize = 30;
    let text = String::from_utf8_lossy(printed);
    let skipped = text.lines().count().saturating_sub(LINES);
    text.lines().skip(skipped).flat_map(|line| ["\n", line]).collect()
}
