//! Runs child processes with a time limit, and collects their output.

use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// The first and the longest pause between polls of a child. The pause starts short, for programs
/// that exit at once, and then doubles.
const PAUSES: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

/// How long to wait for the rest of the output of a tool, such as a compiler, after it has exited.
/// There has to be a limit, since its children may keep the pipes open. It is long because the
/// output is the tool's result.
const WAIT_FOR_RESULT: Duration = Duration::from_secs(5);
/// How long to wait for the rest of the output of an inference engine that has exited, or of any
/// program that timed out. It is short because that output is only a log.
const WAIT_FOR_LOG: Duration = Duration::from_millis(200);

/// The kind of program, which decides how its output is collected and how it is stopped.
#[derive(Clone, Copy, PartialEq)]
enum ProcessRole {
    /// A compiler, or one of this project's own programs. Its standard error is collected
    /// separately.
    Tool,
    /// An external inference engine. Its standard error is merged into its standard output, in
    /// order. It may be a wrapper script, so it gets its own process group, which is killed as a
    /// whole.
    Engine,
}

/// How a wait for a program ended. It displays as a phrase that follows the program's name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ProcessStatus {
    /// The program exited.
    Exited(ExitStatus),
    /// The program was stopped because it exceeded this time limit.
    TimedOut(Duration),
    /// The program printed the answer that was waited for. It may still be running.
    Answered,
}

impl ProcessStatus {
    /// The exit code, if the program gave one.
    pub fn code(self) -> Option<i32> {
        if let Self::Exited(status) = self { status.code() } else { None }
    }
}

impl fmt::Display for ProcessStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "failed ({status})"),
            Self::TimedOut(limit) => write!(
                f,
                "did not finish in {} s and was stopped (PARITY_TIMEOUT sets that limit)",
                limit.as_secs_f64()
            ),
            Self::Answered => f.write_str("answered"),
        }
    }
}

/// How a wait for a child process ended, and what the process printed meanwhile.
#[non_exhaustive]
pub struct ProcessOutput {
    /// Why the wait ended.
    pub status: ProcessStatus,
    /// The standard output. From [`Process::start`], it includes the standard error, in order.
    pub stdout: Vec<u8>,
    /// The standard error, unless it is in `stdout`.
    pub stderr: String,
    role: ProcessRole,
}

impl ProcessOutput {
    /// Describes a failure, as a phrase that follows the program's name: the status, and up to 30
    /// lines of its messages.
    pub fn describe(&self) -> String {
        const MAX_LINES: usize = 30;
        if self.role == ProcessRole::Tool {
            return self.with_lines(self.stderr.lines().take(MAX_LINES));
        }
        // A compiler gives the cause first, and an engine gives it last.
        let printed = String::from_utf8_lossy(&self.stdout);
        self.with_lines(printed.lines().skip(printed.lines().count().saturating_sub(MAX_LINES)))
    }

    /// Works like [`describe`](Self::describe), but with all of standard error, for callers that
    /// parse it.
    pub(crate) fn describe_fully(&self) -> String {
        self.with_lines(self.stderr.lines())
    }

    fn with_lines<'a>(&self, lines: impl Iterator<Item = &'a str>) -> String {
        let lines = Vec::from_iter(lines);
        let colon = if lines.is_empty() { "" } else { ":\n" };
        format!("{}{colon}{}", self.status, lines.join("\n"))
    }
}

/// Runs a tool, such as a compiler, to completion with `input` on its standard input.
pub fn run(command: Command, input: &[u8], timeout: Duration) -> io::Result<ProcessOutput> {
    let process = Process::start_as(ProcessRole::Tool, command)?;
    process.send(input);
    process.finish(timeout)
}

/// The number of a stream, 0 for standard output and 1 for standard error, and some bytes of it.
type OutputChunk = (usize, Vec<u8>);

/// An engine that runs as a child process. Dropping this value kills the engine and any processes
/// that it started.
pub struct Process {
    child: Child,
    role: ProcessRole,
    /// Feeds the thread that writes to standard input. Dropping it closes that pipe.
    input: Option<Sender<Vec<u8>>>,
    output: Receiver<OutputChunk>,
}

impl Process {
    /// Starts the program. Its standard error is merged into its standard output, in order.
    pub fn start(command: Command) -> io::Result<Self> {
        Self::start_as(ProcessRole::Engine, command)
    }

    /// Starts the program, and the threads that serve its pipes. Those threads are never joined,
    /// since the program's own children may keep the pipes open.
    fn start_as(role: ProcessRole, mut command: Command) -> io::Result<Self> {
        let (chunks, output) = mpsc::channel();
        let stdout = pipe_to(0, chunks.clone())?;
        let stderr =
            if role == ProcessRole::Engine { stdout.try_clone()? } else { pipe_to(1, chunks)? };
        #[cfg(unix)]
        if role == ProcessRole::Engine {
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn()?;
        let (input, to_write) = mpsc::channel::<Vec<u8>>();
        let mut stdin = child.stdin.take().expect("it is piped");
        thread::spawn(move || to_write.iter().try_for_each(|bytes| stdin.write_all(&bytes)));
        Ok(Self { child, role, input: Some(input), output })
    }

    /// Writes to the program's standard input. If the program has exited, the next wait reports
    /// that.
    pub fn send(&self, bytes: &[u8]) {
        if let Some(input) = &self.input {
            _ = input.send(bytes.to_vec());
        }
    }

    /// Returns true if the program has not exited yet.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits until the program exits, `timeout` runs out, or `has_answer` returns true for the
    /// standard output that has arrived since the previous wait.
    pub fn wait(
        &mut self,
        timeout: Duration,
        has_answer: impl Fn(&[u8]) -> bool,
    ) -> io::Result<ProcessOutput> {
        use ProcessStatus::{Answered, Exited, TimedOut};
        let (start, mut pause, mut printed) = (Instant::now(), PAUSES[0], [vec![], vec![]]);
        let status = loop {
            if self.gather(&mut printed, Duration::ZERO) && has_answer(&printed[0]) {
                break Answered;
            }
            if let Some(status) = self.child.try_wait()? {
                let is_tool = self.role == ProcessRole::Tool;
                self.gather(&mut printed, if is_tool { WAIT_FOR_RESULT } else { WAIT_FOR_LOG });
                break if has_answer(&printed[0]) { Answered } else { Exited(status) };
            }
            if start.elapsed() >= timeout {
                self.stop()?;
                self.gather(&mut printed, WAIT_FOR_LOG);
                break TimedOut(timeout);
            }
            thread::sleep(pause);
            pause = (2 * pause).min(PAUSES[1]);
        };
        let [stdout, stderr] = printed;
        Ok(ProcessOutput {
            role: self.role,
            status,
            stdout,
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        })
    }

    /// Closes the program's standard input, and waits until it ends or `timeout` runs out.
    pub fn finish(mut self, timeout: Duration) -> io::Result<ProcessOutput> {
        self.input = None;
        self.wait(timeout, |_| false)
    }

    /// Appends output to `printed` until the pipes close or `limit` runs out. Returns true if there
    /// was any.
    fn gather(&self, printed: &mut [Vec<u8>; 2], limit: Duration) -> bool {
        let (start, mut has_output) = (Instant::now(), false);
        let time_left = || limit.saturating_sub(start.elapsed());
        while let Ok((stream, bytes)) = self.output.recv_timeout(time_left()) {
            printed[stream].extend(bytes);
            has_output = true;
            // Without this, a program that prints endlessly would never time out.
            if start.elapsed() > limit + WAIT_FOR_LOG {
                break;
            }
        }
        has_output
    }

    fn stop(&mut self) -> io::Result<()> {
        #[cfg(unix)]
        if self.role == ProcessRole::Engine && self.is_running() {
            // SAFETY: `killpg` takes no pointers. The child has not been reaped, so its id still
            // names its own process group.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
        }
        self.child.kill()?;
        self.child.wait().map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

/// Creates a pipe, and a thread that forwards its bytes as chunks of `stream` until every writer
/// has closed it.
fn pipe_to(stream: usize, chunks: Sender<OutputChunk>) -> io::Result<io::PipeWriter> {
    const PIPE_CAPACITY: usize = 1 << 16;
    let (mut reader, writer) = io::pipe()?;
    thread::spawn(move || {
        let mut buffer = vec![0; PIPE_CAPACITY];
        while let Ok(len @ 1..) = reader.read(&mut buffer) {
            _ = chunks.send((stream, buffer[..len].to_vec()));
        }
    });
    Ok(writer)
}
