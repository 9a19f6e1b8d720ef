//! `cargo parity emulate`: runs a program with the emulator as its GPU.

use crate::Status;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, PoisonError};
use tensor_parity::__suite::{Event, FaultKind, Session, stand_in_for};
use tensor_parity::{Error, adapter};
use tensor_parity_python::capture::hook_python;

/// The most kernels that the summary lists. `--json` has them all.
const MAX_KERNELS: usize = 20;

const SIGSEGV: i32 = 11;

/// Runs any CUDA program with no GPU, and checks its kernels for races and invalid accesses.
///
/// The program and its children get an emulated sm_90, or the card that PARITY_ARCH names. They may use
/// CUDA's runtime or driver, cudarc, CubeCL, Triton or PyTorch.
///
/// Exits with 0 if all is well, and 1 if there is a finding or the program fails. Exits with 2 if the
/// program needs something that the emulator lacks, or runs no kernel.
#[derive(clap::Args)]
pub struct Options {
    /// Prints the summary as JSON. The program's own output goes to standard error
    #[arg(long)]
    json: bool,
    /// The program and its arguments, such as `pytest tests`
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "PROGRAM"
    )]
    command: Vec<OsString>,
}

/// What has happened on the emulated card. Each entry has the number of times.
#[derive(Default, Serialize)]
pub struct Activity {
    kernels: BTreeMap<String, usize>,
    on_cpu: BTreeMap<String, usize>,
    /// Races, invalid accesses, failed assertions and refused launches, in their order.
    findings: Vec<(String, usize)>,
    /// What the program needs and the emulator lacks.
    lacking: Vec<(String, usize)>,
}

#[derive(Serialize)]
struct Summary {
    version: u32,
    #[serde(flatten)]
    activity: Activity,
    /// `None` if a signal has ended it.
    program_exit_code: Option<i32>,
    exit_code: u8,
}

pub fn run(options: &Options) -> Result<Status, Error> {
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    if options.json {
        command.stdout(io::stderr());
    }
    let (exit, activity) = with_card(command, watch)?;
    let status = match activity.status() {
        Status::Success if !exit.success() => Status::Finding,
        Status::Success if activity.kernels.is_empty() => Status::Incomplete,
        status => status,
    };
    let ending = match exit.signal() {
        _ if exit.success() => String::new(),
        Some(SIGSEGV) => format!(
            "\nThe program failed ({exit}). Host code may have used a pointer to the device's memory."
        ),
        _ => format!("\nThe program failed ({exit})."),
    };
    let summary =
        Summary { version: 1, activity, program_exit_code: exit.code(), exit_code: status.code() };
    crate::print(&match options.json {
        true => serde_json::to_string_pretty(&summary).map_err(Error::new)?,
        false => summary.activity.text() + &ending,
    })?;
    Ok(status)
}

/// Gives a command and its children an emulated card, which lasts until `run` returns.
pub fn with_card<T>(
    mut command: Command,
    run: impl FnOnce(Command, &mut Session) -> Result<T, Error>,
) -> Result<T, Error> {
    let (mut card, _hooks) = (stand_in_for(&mut command)?, hook_python(&mut command)?);
    run(command, &mut card.session)
}

/// Runs a command to its end, and shows its progress on the emulated card.
fn watch(mut command: Command, session: &mut Session) -> Result<(ExitStatus, Activity), Error> {
    let program = command.get_program().display().to_string();
    let watched = Mutex::new((session, Activity::default()));
    let progress = || {
        let (session, activity) = &mut *watched.lock().unwrap_or_else(PoisonError::into_inner);
        // An error comes again at the end.
        _ = activity.read(session);
        format!("{} kernels have run", activity.kernels.values().sum::<usize>())
    };
    let exit = adapter::with_progress(progress, || command.status());
    let exit = exit.map_err(|error| Error::new(format!("cannot run `{program}`: {error}")))?;
    let (session, mut activity) = watched.into_inner().unwrap_or_else(PoisonError::into_inner);
    activity.read(session).map(|()| (exit, activity))
}

impl Activity {
    /// What has happened in a session since it was last read.
    pub fn of(session: &mut Session) -> Result<Self, Error> {
        let mut activity = Self::default();
        activity.read(session).map(|()| activity)
    }

    /// Adds the session's latest events.
    fn read(&mut self, session: &mut Session) -> Result<(), Error> {
        for event in session.events().map_err(Error::new)? {
            match event {
                Event::Launch(run) => *self.kernels.entry(run.name).or_default() += 1,
                Event::OnCpu(operator) => *self.on_cpu.entry(operator).or_default() += 1,
                Event::Fault(fault) => {
                    let list = if fault.kind == FaultKind::Lacking {
                        &mut self.lacking
                    } else {
                        &mut self.findings
                    };
                    match list.iter_mut().find(|(message, _)| *message == fault.message) {
                        Some((_, count)) => *count += 1,
                        None => list.push((fault.message, 1)),
                    }
                }
            }
        }
        Ok(())
    }

    pub fn status(&self) -> Status {
        match (self.findings.is_empty(), self.lacking.is_empty()) {
            (false, _) => Status::Finding,
            (true, false) => Status::Incomplete,
            (true, true) => Status::Success,
        }
    }

    pub fn text(&self) -> String {
        let (kernels, launches) = (self.kernels.len(), self.kernels.values().sum::<usize>());
        let mut lines = vec![match kernels {
            0 => "\nNo kernel ran on the emulated GPU, so nothing was checked.".into(),
            _ => format!("\nEmulated kernels: {kernels}. Launches: {launches}."),
        }];
        lines.extend(
            self.kernels.iter().take(MAX_KERNELS).map(|(name, count)| format!("{count:8}  {name}")),
        );
        lines.extend(
            (kernels > MAX_KERNELS)
                .then(|| format!("{:8}  and {} more", "", kernels - MAX_KERNELS)),
        );
        let operators = Vec::from_iter(self.on_cpu.keys().map(String::as_str)).join(", ");
        lines.extend((!operators.is_empty()).then(|| {
            format!("These operators ran on the CPU, and were not checked: {operators}.")
        }));
        lines.push(format!("Findings: {}.", self.findings.len()));
        for (label, faults) in [("finding", &self.findings), ("could not run", &self.lacking)] {
            lines.extend(faults.iter().map(|(message, count)| {
                let times = if *count > 1 { format!(" ({count} times)") } else { String::new() };
                format!("  {label}{times}: {}", message.replace('\n', "\n    "))
            }));
        }
        lines.join("\n")
    }
}
