//! The Python process that runs scripts for all tests of this one.

use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use tensor_parity::Error;

/// Its first line keeps a file in the current folder from hiding a package of the same name.
const SOURCE: &str = concat!(
    "import sys; sys.path[:] = filter(None, sys.path)\n",
    include_str!("scripts/worker.py")
);
/// Starts a line that is a reply. Every other line is the engine's own output.
const REPLY: &str = "tensor-parity reply ";
const POLL: Duration = Duration::from_millis(100);

/// Runs the `reproduce.py` in a folder, and returns the name and version of its engine.
pub(crate) fn run(folder: &Path, timeout: Duration) -> Result<String, Error> {
    static WORKER: Mutex<Option<Worker>> = Mutex::new(None);
    let mut idle = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    let alive = idle.take_if(|worker| matches!(worker.child.try_wait(), Ok(None)));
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
    child: Child,
    /// When this closes, as it does when our process ends, the worker ends too.
    requests: ChildStdin,
    lines: Receiver<String>,
}

impl Worker {
    fn start() -> Result<Self, Error> {
        let python = std::env::var_os("PARITY_PYTHON").filter(|path| !path.is_empty());
        let python = python.unwrap_or("python3".into());
        Self::spawn(python.clone()).map_err(|error| {
            Error::new(format!(
                "cannot run `{}`: {error}; install Python 3, or name it in PARITY_PYTHON",
                python.display()
            ))
        })
    }

    fn spawn(python: OsString) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut child = Command::new(&python)
            .args(["-u", "-c", SOURCE, REPLY])
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { python, requests: child.stdin.take().expect("piped"), child, lines })
    }

    /// The reply to one request, or why there is none.
    fn ask(
        &mut self,
        folder: &Path,
        timeout: Duration,
        printed: &mut Vec<String>,
    ) -> Result<Value, String> {
        let (name, start) = (format!("Python (`{}`)", self.python.display()), Instant::now());
        let folder = folder.as_os_str().as_encoded_bytes();
        // If the worker has ended, that shows below.
        _ = writeln!(
            self.requests,
            "{}",
            json!({ "folder": folder, "seconds": timeout.as_secs_f64() })
        );
        while start.elapsed() < timeout {
            // A compiler that the engine started may hold the pipe open after the worker's end.
            let ended = self.child.try_wait().map_err(|error| error.to_string())?;
            match (self.lines.recv_timeout(POLL), ended) {
                (Ok(line), _) => match line.strip_prefix(REPLY) {
                    Some(reply) => return serde_json::from_str(reply).map_err(|e| e.to_string()),
                    None if line.trim().is_empty() => {}
                    None => printed.push(without_colors(&line)),
                },
                (Err(_), Some(status)) => return Err(format!("{name} crashed ({status})")),
                (Err(_), None) => std::thread::sleep(POLL / 10),
            }
        }
        Err(format!(
            "{name} did not finish in {} s and was stopped (PARITY_TIMEOUT sets that limit)",
            timeout.as_secs_f64()
        ))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
