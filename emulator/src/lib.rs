//! Runs NVIDIA's PTX with no GPU, and checks it for races and invalid accesses. It is a part of
//! tensor-parity, and its API may change in any release.
//!
//! This crate is the client. The machine that executes PTX is in `machine/`. It runs in a process
//! of its own, so that a user's host code cannot crash a test. In a [`Session`], it runs
//! inside the user's own program.

mod events;
mod job;
mod session;
mod undefined;
mod wire;

pub use events::{Event, KernelRun};
pub use job::{
    Argument, Buffer, Fault, FaultKind, Inspection, Job, Launch, Module, Outcome, Role, Settings,
};
pub use session::Session;

use job::{Filler, Question, Reply};
use std::borrow::Cow;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use wire::Wire;

/// Changes whenever the files that [`install`] writes do.
pub const DIGEST: &str = env!("MACHINE_DIGEST");

const LIBRARY: &str = "libparity_machine.so";

/// Writes the emulator's program to the path `program`, and its shared library into the same folder.
pub fn install(program: &Path) -> io::Result<()> {
    let library = include_bytes!(concat!(env!("OUT_DIR"), "/libparity_machine.so"));
    fs::write(program.with_file_name(LIBRARY), library)?;
    fs::write(program, include_bytes!(concat!(env!("OUT_DIR"), "/start")))?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o700))
}

/// Runs a job with the `program` that [`install`] has written.
pub fn run(program: &Path, job: &Job) -> Result<Outcome, Fault> {
    let (outcome, undefined) = run_once(program, job, Filler::NAN)?;
    let is_same = |(other, _): (Outcome, _)| other.buffers == outcome.buffers;
    undefined::check(&undefined, |filler| !run_once(program, job, filler).is_ok_and(is_same))?;
    Ok(outcome)
}

/// Loads every kernel of a PTX module without running it, and lists what the emulator lacks.
pub fn inspect(program: &Path, ptx: &str) -> Inspection {
    ask(program, &Question::Inspect(ptx.into())).map(|(kernels, _)| kernels)
}

fn run_once(program: &Path, job: &Job, filler: Filler) -> Reply {
    let ((outcome, undefined), printed) =
        ask(program, &Question::Run((Cow::Borrowed(job), filler)))?;
    Ok((Outcome { printed, ..outcome }, undefined))
}

/// Starts the machine, and returns its answer and what it has printed.
fn ask<T: Wire>(program: &Path, question: &Question<'_>) -> Result<(T, String), Fault> {
    let mut request = vec![];
    question.put(&mut request);
    let failed = |error| Fault::error(format!("cannot run the emulator: {error}"));
    let mut command = Command::new(program);
    // A session may have preloaded another build of the machine.
    command.env_remove("LD_PRELOAD");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(failed)?;
    // The machine reads the whole request before it writes anything. If it dies first, its exit
    // status says more than the broken pipe.
    _ = child.stdin.take().map(|mut pipe| pipe.write_all(&request));
    drop(request);
    let output = child.wait_with_output().map_err(failed)?;
    let printed = String::from_utf8_lossy(&output.stderr).into_owned();
    let crashed = || {
        Err(Fault::error(format!(
            "the process of the emulator and the host code ended early ({})",
            output.status
        )))
    };
    match Wire::take(&mut &output.stdout[..]).unwrap_or_else(crashed) {
        Ok(answer) => Ok((answer, printed)),
        Err(fault) => {
            Err(Fault { message: format!("{fault}\n{printed}").trim_end().into(), ..fault })
        }
    }
}
