//! Manages the Python process that runs the scripts of all tests in this process.

use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};
use tensor_parity::Error;
use tensor_parity::adapter::{Process, ProcessOutput, ProcessStatus};

/// The program that the Python worker process runs. The first line takes the current folder off the
/// module path, so that a file there cannot hide a package of the same name.
const SOURCE: &str = concat!(
    "import sys; sys.path[:] = filter(None, sys.path)\n",
    include_str!("scripts/worker.py")
);
/// The prefix of a line in which the Python worker replies to a request. Every other line that it
/// prints is the engine's own output.
const REPLY: &str = "tensor-parity reply ";

/// Runs the `reproduce.py` in a folder in the shared Python worker process, and returns the name
/// and version of the engine that the script used.
pub(crate) fn run(folder: &Path, timeout: Duration) -> Result<String, Error> {
    static WORKER: Mutex<Option<Worker>> = Mutex::new(None);
    let mut idle = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    let alive = idle.take_if(|worker| worker.process.is_running());
    let mut worker = alive.map_or_else(Worker::start, Ok)?;
    let mut printed = vec![];
    let reply = worker.ask(folder, timeout, &mut printed);
    // After a CUDA error the worker cannot use the GPU again. It replies `spent`, and is dropped.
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

/// Shortens a long log to its first and last lines, since a crash prints its cause first and an
/// exception last.
fn abridged(mut lines: Vec<String>) -> Vec<String> {
    const KEPT: usize = 20;
    if lines.len() > 2 * KEPT {
        lines.splice(KEPT..lines.len() - KEPT, ["...".to_owned()]);
    }
    lines
}

/// Removes ANSI colour codes, which ONNX Runtime writes even to a pipe.
fn without_colors(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + part.split_once('m').map_or(part, |(_, rest)| rest))
}

struct Worker {
    python: OsString,
    /// The process exits when its standard input closes, so it does not outlive the tests.
    process: Process,
}

impl Worker {
    fn start() -> Result<Self, Error> {
        let python = std::env::var_os("PARITY_PYTHON").filter(|path| !path.is_empty());
        let python = python.unwrap_or("python3".into());
        let mut command = Command::new(&python);
        command.args(["-u", "-c", SOURCE, REPLY]);
        let process = Process::start(command).map_err(|error| {
            let advice = "install Python 3, or name it in PARITY_PYTHON";
            Error::new(format!("cannot run `{}`: {error}; {advice}", python.display()))
        })?;
        Ok(Self { python, process })
    }

    /// Asks the Python worker to run the script in `folder`, and returns its reply or the reason
    /// why there is none. The engine's own output is appended to `printed`.
    fn ask(
        &mut self,
        folder: &Path,
        timeout: Duration,
        printed: &mut Vec<String>,
    ) -> Result<Value, String> {
        let folder = folder.as_os_str().as_encoded_bytes();
        // The worker prints its stack shortly before the time runs out. It is told the time of day,
        // since it may still be starting and read the request late.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let request = json!({ "folder": folder, "stack_at": now + 0.9 * timeout.as_secs_f64() });
        self.process.send(format!("{request}\n").as_bytes());
        let output = self.process.wait(timeout, |bytes| reply_in(bytes).is_some());
        let ProcessOutput { status, stdout, .. } = output.map_err(|error| error.to_string())?;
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

/// Finds the reply in the worker's output, once its line is complete.
fn reply_in(printed: &[u8]) -> Option<&[u8]> {
    let mut lines = printed.split_inclusive(|&byte| byte == b'\n');
    lines.find_map(|line| line.strip_prefix(REPLY.as_bytes())?.strip_suffix(b"\n"))
}
