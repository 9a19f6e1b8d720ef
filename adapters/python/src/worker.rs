//! Manages the Python processes that the tests of this process share.

use crate::package;
use serde::Deserialize;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;
use tempfile::TempDir;
use tensor_parity::adapter::{self, Process, ProcessOutput, ProcessStatus};
use tensor_parity::{Error, Request};

/// The prefix of a line in which the Python worker replies to a request. Every other line that it
/// prints is the engine's own output.
const REPLY: &str = "tensor-parity reply ";

/// Beyond this many workers, the one that has been idle for longest is stopped.
const MAX_WORKERS: usize = 4;

/// What a reply says about a run of a backend.
#[derive(Deserialize)]
pub(crate) struct Ran {
    remarks: Vec<String>,
    configurations: usize,
}

impl Ran {
    pub fn tell(&self, request: &mut Request<'_>) {
        self.remarks.iter().for_each(|remark| request.remark(remark));
        request.set_configurations(self.configurations);
    }
}

/// Sends a request to the worker with this `key`, and returns its reply. `folder` has the request's
/// files, and gets those of the reply.
pub(crate) fn ask(key: &Path, mut request: Value, folder: &Path) -> Result<Value, Error> {
    static WORKERS: Mutex<Vec<(PathBuf, Worker)>> = Mutex::new(vec![]);
    let mut idle = WORKERS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut old = idle.extract_if(.., |(other, _)| other == key).next().map(|(_, worker)| worker);
    let mut worker =
        old.take_if(|worker| worker.process.is_running()).map_or_else(Worker::start, Ok)?;
    let mut printed = vec![];
    request["folder"] = folder.as_os_str().as_encoded_bytes().into();
    let mut reply = worker.ask(&mut request, &mut printed);
    // The worker has loaded a file that has been edited since.
    if reply.as_ref().is_ok_and(|reply| reply["is_stale"] == true) {
        worker = Worker::start()?;
        reply = worker.ask(&mut request, &mut printed);
    }
    // After a CUDA error the worker cannot use the GPU again. It replies `spent`, and is dropped.
    if reply.as_ref().is_ok_and(|reply| reply["spent"] != true) {
        idle.push((key.to_owned(), worker));
        let surplus = idle.len().saturating_sub(MAX_WORKERS);
        idle.drain(..surplus);
    }
    let cause = match reply {
        Ok(reply) => match reply["error"].as_str() {
            Some(error) => error.to_owned(),
            None => return Ok(reply),
        },
        Err(cause) => cause,
    };
    Err(Error::new([vec![cause], abridged(printed)].concat().join("\n")))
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
    /// The process exits when its standard input closes, so it does not outlive the tests.
    process: Process,
    _package: TempDir,
}

impl Worker {
    fn start() -> Result<Self, Error> {
        let (mut command, _package) = package::command("worker")?;
        command.arg(REPLY);
        Ok(Self { process: Process::start(command).map_err(package::cannot_start)?, _package })
    }

    /// Returns the worker's reply, or the reason why there is none. The engine's own output is
    /// appended to `printed`.
    fn ask(&mut self, request: &mut Value, printed: &mut Vec<String>) -> Result<Value, String> {
        let timeout = adapter::timeout();
        // The worker prints its stack shortly before the time runs out. It is told the time of day,
        // since it may still be starting and read the request late.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        request["stack_at"] = (now + 0.9 * timeout.as_secs_f64()).into();
        self.process.send(format!("{request}\n").as_bytes());
        let output = self.process.wait(timeout, |bytes| reply_in(bytes).is_some());
        let ProcessOutput { status, stdout, .. } = output.map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&stdout);
        let is_of_engine = |line: &&str| !line.starts_with(REPLY) && !line.trim().is_empty();
        printed.extend(text.lines().filter(is_of_engine).map(without_colors));
        let name = format!("Python (`{}`)", adapter::python().display());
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
