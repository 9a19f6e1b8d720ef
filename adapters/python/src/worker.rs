//! The Python process that runs scripts for all tests of this one.

use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use tensor_parity::Error;
use tensor_parity::adapter::{Process, ProcessOutput, ProcessStatus};

/// Its first line keeps a file in the current folder from hiding a package of the same name.
const SOURCE: &str = concat!(
    "import sys; sys.path[:] = filter(None, sys.path)\n",
    include_str!("scripts/worker.py")
);
/// Starts a line that is a reply. Every other line is the engine's own output.
const REPLY: &str = "tensor-parity reply ";

/// Runs the `reproduce.py` in a folder, and returns the name and version of its engine.
pub(crate) fn run(folder: &Path, timeout: Duration) -> Result<String, Error> {
    static WORKER: Mutex<Option<Worker>> = Mutex::new(None);
    let mut idle = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    let alive = idle.take_if(|worker| worker.process.is_running());
    let mut worker = alive.map_or_else(Worker::start, Ok)?;
    let mut printed = vec![];
    let reply = worker.ask(folder, timeout, &mut printed);
    // A worker whose CUDA has faulted is of no more use, and says so.
    *idle = reply.as_ref().is_ok_and(|reply| reply["spent"] != true).then_some(worker);
    let cause = match reply {
        Ok(reply) => match reply["engine"].as_str() {
            Some(engine) => return Ok(engine.to_owned()),
            None => reply["error"].as_str().unwrap_or("Python gave no answer").to_owned(),
        },
        Err(cause) => cause,
    };
    Err(Error::new(format!("{cause}\n{}", abridged(printed).join("\n"))))
}

/// The first and the last lines. A crash tells its cause first, and an exception last.
fn abridged(mut lines: Vec<String>) -> Vec<String> {
    const KEPT: usize = 20;
    if lines.len() > 2 * KEPT {
        lines.splice(KEPT..lines.len() - KEPT, ["...".to_owned()]);
    }
    lines
}

/// ONNX Runtime colours its log even in a pipe.
fn without_colors(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + part.split_once('m').map_or(part, |(_, rest)| rest))
}

struct Worker {
    python: OsString,
    /// When its input closes, as it does when our process ends, it ends too.
    process: Process,
}

impl Worker {
    fn start() -> Result<Self, Error> {
        let python = std::env::var_os("PARITY_PYTHON").filter(|path| !path.is_empty());
        let python = python.unwrap_or("python3".into());
        let mut command = Command::new(&python);
        command.args(["-u", "-c", SOURCE, REPLY]);
        match Process::start(command) {
            Ok(process) => Ok(Self { python, process }),
            Err(error) => Err(Error::new(format!(
                "cannot run `{}`: {error}; install Python 3, or name it in PARITY_PYTHON",
                python.display()
            ))),
        }
    }

    /// The reply to one request, or why there is none.
    fn ask(
        &mut self,
        folder: &Path,
        timeout: Duration,
        printed: &mut Vec<String>,
    ) -> Result<Value, String> {
        let folder = folder.as_os_str().as_encoded_bytes();
        let request = json!({ "folder": folder, "seconds": timeout.as_secs_f64() });
        self.process.send(format!("{request}\n").as_bytes());
        let ProcessOutput { status, stdout, .. } = self
            .process
            .wait(timeout, |bytes| reply_in(bytes).is_some())
            .map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&stdout);
        let is_of_engine = |line: &&str| !line.starts_with(REPLY) && !line.trim().is_empty();
        printed.extend(text.lines().filter(is_of_engine).map(without_colors));
        let name = format!("Python (`{}`)", self.python.display());
        match (reply_in(&stdout), status) {
            (Some(reply), _) => serde_json::from_slice(reply).map_err(|error| error.to_string()),
            (None, ProcessStatus::Exited(status)) => Err(format!("{name} crashed ({status})")),
            (None, status) => Err(format!("{name} {status}")),
        }
    }
}

/// The reply among what the worker printed, once its line is whole.
fn reply_in(printed: &[u8]) -> Option<&[u8]> {
    let mut lines = printed.split_inclusive(|&byte| byte == b'\n');
    lines.find_map(|line| line.strip_prefix(REPLY.as_bytes())?.strip_suffix(b"\n"))
}
