//! Runs probes in a child process. One failed kernel ends a process's use of a card, and one that hangs
//! can be stopped only with its process, so the next probe then gets a new one.
//!
//! The child first describes its device. Then it reads the number of a probe from each line of its
//! input. It answers each with one line: `ok` and the results, or the text of an error.

use crate::Result;
use crate::driver::Driver;
use crate::tables::{self, Probe};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};
use tempfile::TempDir;
use tensor_parity_emulator::{Session, Settings};

/// The option that makes this program a worker.
pub const OPTION: &str = "--worker";

/// A probe takes milliseconds, but a driver may take many seconds to start.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A card or the emulator.
pub struct Device {
    pub name: String,
    pub architecture: u32,
    command: Command,
    worker: Option<Worker>,
    /// The files of the stand-in driver.
    _folder: Option<TempDir>,
}

struct Worker {
    process: Child,
    lines: Receiver<String>,
}

impl Device {
    pub fn of_this_machine() -> Result<Self> {
        Self::start(Command::new(env::current_exe()?), None)
    }

    /// If `is_reversed`, threads take their turns from the last to the first.
    pub fn emulated(architecture: u32, is_reversed: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let [program, session] = ["program", "session"].map(|name| folder.path().join(name));
        let timeout_ms = TIME_LIMIT.as_millis() as u64;
        let settings = Settings { architecture, threads: 1, is_reversed, timeout_ms };
        settings.check()?;
        tensor_parity_emulator::install(&program)?;
        std::fs::create_dir(&session)?;
        let mut command = Command::new(env::current_exe()?);
        Session::create(&session, &program, settings)?.apply(&mut command, &[], &[]);
        Self::start(command, Some(folder))
    }

    fn start(mut command: Command, folder: Option<TempDir>) -> Result<Self> {
        command.arg(OPTION).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (worker, description) = Worker::start(&mut command)?;
        let (architecture, name) = description.split_once(' ').ok_or("a device has no name")?;
        let (architecture, worker) = (architecture.parse()?, Some(worker));
        Ok(Self { name: name.into(), architecture, command, worker, _folder: folder })
    }

    /// The results of one thread after another.
    pub fn run(&mut self, probe: &Probe) -> Result<Vec<u64>> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start(&mut self.command)?.0,
        };
        writeln!(
            worker.process.stdin.as_ref().ok_or("a worker has no input")?,
            "{}",
            probe.number
        )?;
        let line = worker.line()?;
        let words = line.strip_prefix("ok ").ok_or(line.as_str())?.split_terminator(' ');
        self.worker = Some(worker);
        words.map(|word| Ok(u64::from_str_radix(word, 16)?)).collect()
    }
}

impl Worker {
    /// Also returns the description of its device.
    fn start(command: &mut Command) -> Result<(Self, String)> {
        let (mut process, (sender, lines)) = (command.spawn()?, mpsc::channel());
        let output = BufReader::new(process.stdout.take().ok_or("a worker has no output")?);
        thread::spawn(move || {
            output.lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut worker = Self { process, lines };
        worker.line().map(|description| (worker, description))
    }

    fn line(&mut self) -> Result<String> {
        self.lines.recv_timeout(TIME_LIMIT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => format!("no answer within {TIME_LIMIT:?}").into(),
            mpsc::RecvTimeoutError::Disconnected => {
                "the process that runs the probes has ended".into()
            }
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The child's side.
pub fn serve() -> Result<()> {
    let driver = Driver::open()?;
    println!("{} {}", driver.architecture()?, driver.name()?);
    for line in io::stdin().lines() {
        match driver.run(&tables::probes()[line?.parse::<usize>()?]) {
            Ok(words) => {
                println!("ok {}", String::from_iter(words.iter().map(|word| format!("{word:x} "))))
            }
            Err(error) => println!("{}", error.to_string().replace('\n', " ")),
        }
    }
    Ok(())
}
