//! Running another program, with a limit on its time.

use std::io::{self, Read, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// How a program ended, and what it printed.
pub struct Outcome {
    /// `None` if it ran out of time and was killed.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
    timeout: Duration,
}

impl Outcome {
    /// What went wrong, to follow the program's name.
    pub fn describe(&self) -> String {
        const MAX_LINES: usize = 30;
        let ending = match self.status {
            Some(status) => format!("failed ({status})"),
            None => format!(
                "did not finish in {} s and was stopped (PARITY_TIMEOUT sets that limit)",
                self.timeout.as_secs_f64()
            ),
        };
        let lines: Vec<&str> = self.stderr.lines().take(MAX_LINES).collect();
        if lines.is_empty() { ending } else { format!("{ending}:\n{}", lines.join("\n")) }
    }
}

/// Runs a command with `input` on its standard input.
pub fn run(command: &mut Command, input: &[u8], timeout: Duration) -> io::Result<Outcome> {
    let deadline = Instant::now() + timeout;
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut stdin, input) = (child.stdin.take().expect("piped"), input.to_vec());
    // The threads are not joined: a grandchild may hold a pipe open long after the child is killed.
    thread::spawn(move || stdin.write_all(&input));
    let pipes =
        [drain(child.stdout.take().expect("piped")), drain(child.stderr.take().expect("piped"))];

    let mut output = [vec![], vec![]];
    let mut pause = Duration::from_micros(50);
    let status = loop {
        for (pipe, bytes) in pipes.iter().zip(&mut output) {
            bytes.extend(pipe.try_iter().flatten());
        }
        match child.try_wait()? {
            Some(status) => break Some(status),
            None if Instant::now() >= deadline => {
                child.kill()?;
                child.wait()?;
                break None;
            }
            None => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(2));
    };
    for (pipe, bytes) in pipes.iter().zip(&mut output) {
        let patience = Duration::from_millis(if status.is_some() { 5000 } else { 50 });
        let give_up = Instant::now() + patience;
        while let Ok(piece) = pipe.recv_timeout(give_up.saturating_duration_since(Instant::now())) {
            bytes.extend(piece);
        }
    }
    let [stdout, stderr] = output;
    Ok(Outcome { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned(), timeout })
}

/// What a pipe gives, piece by piece.
fn drain(mut pipe: impl Read + Send + 'static) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = pipe.read(&mut buffer) {
            if sender.send(buffer[..len].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}
