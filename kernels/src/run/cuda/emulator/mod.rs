//! Runs a job on the host, and watches every access that it makes.
//!
//! The CUDA source is built as C++ against the headers in `include/`, and linked with `runner/` into
//! a program of its own, so that a crash or a hang ends nothing else.

mod build;
mod translate;

use super::{Argument, Job, Launch, Role};
use crate::run::{Toolchain, process};
use crate::{Error, HostTensor, Result, bail};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// The runner's exit code for a fault in a kernel's use of memory or barriers.
const MEMORY_FAULT: i32 = 3;
/// Its exit code when it has explained some other failure.
const EXPLAINED: i32 = 4;

/// The order in which threads and blocks take turns. A correct kernel cannot tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The lowest number first.
    Forward,
    /// The highest number first.
    Reverse,
    /// No pattern.
    Shuffled,
}

/// What one run gave.
pub struct Outcome {
    /// The job's results.
    pub results: Vec<HostTensor>,
    /// Whether the kernels used atomics, with which the order may rightly change the results.
    pub used_atomics: bool,
}

/// Runs a job with its threads in this order.
pub fn run(job: &Job, order: Order, toolchain: &Toolchain) -> Result<Outcome> {
    job.check()?;
    let mut memory: Vec<Vec<u8>> = job.buffers.iter().map(super::Buffer::initial).collect();
    let mut used_atomics = false;
    for launches in job.launches.chunk_by(|a, b| a.source == b.source) {
        let program = build::program(job, launches[0].source, toolchain)?;
        let request = request(job, launches, &memory, order, toolchain.timeout);
        let reply = execute(&program.path, &request)?;
        let mut rest = &reply[..];
        for (buffer, bytes) in job.buffers.iter().zip(&mut memory) {
            if !matches!(buffer.role, Role::Input(_)) {
                let Some(written) = rest.split_off(..buffer.bytes) else {
                    bail!("the emulator ended early")
                };
                bytes.copy_from_slice(written);
            }
        }
        used_atomics |= rest == [1];
    }
    let results =
        job.results.iter().map(|&at| job.buffers[at].result(&memory[at])).collect::<Result<_>>()?;
    Ok(Outcome { results, used_atomics })
}

/// The job as `runner/main.cpp` reads it: 64-bit words, and byte strings after their lengths.
fn request(
    job: &Job,
    launches: &[Launch],
    memory: &[Vec<u8>],
    order: Order,
    timeout: Duration,
) -> Vec<u8> {
    fn words(out: &mut Vec<u8>, words: &[usize]) {
        out.extend(words.iter().flat_map(|&word| (word as u64).to_ne_bytes()));
    }
    fn string(out: &mut Vec<u8>, bytes: &[u8]) {
        words(out, &[bytes.len()]);
        out.extend(bytes);
    }
    let mut request = vec![];
    let out = &mut request;
    // A block that takes a sixth of the time allowed for everything is taken to hang.
    words(out, &[order as usize, (timeout.as_millis() / 6).max(1) as usize, job.buffers.len()]);
    for (buffer, bytes) in job.buffers.iter().zip(memory) {
        string(out, buffer.name.as_bytes());
        words(
            out,
            &[buffer.dtype.size(), buffer.start(), matches!(buffer.role, Role::Input(_)).into()],
        );
        string(out, bytes);
    }
    words(out, &[launches.len()]);
    for launch in launches {
        let entry =
            job.kernels(launch.source).binary_search(&&*launch.kernel).expect("it is launched");
        string(out, launch.kernel.as_bytes());
        words(
            out,
            &[
                &[entry][..],
                &launch.grid,
                &launch.block,
                &[launch.shared_bytes, launch.arguments.len()],
            ]
            .concat(),
        );
        for argument in &launch.arguments {
            let (kind, bytes) = match argument {
                Argument::Buffer(at) => (b'p', &(*at as u64).to_ne_bytes()[..]),
                Argument::Integer(bytes) => (b'i', &bytes[..]),
                Argument::Float(bytes) => (b'f', &bytes[..]),
            };
            words(out, &[kind.into()]);
            string(out, bytes);
        }
    }
    request
}

fn execute(program: &Path, request: &[u8]) -> Result<Vec<u8>> {
    // The runner stops a block that hangs, so only a process that is stuck outside one gets here.
    const LAST_RESORT: Duration = Duration::from_secs(3600);
    let outcome = process::run(Command::new(program), process::Role::Tool, request, LAST_RESORT)
        .map_err(|error| Error::new(format_args!("cannot start the emulator: {error}")))?;
    let message = || with_source_line(outcome.stderr.trim_end(), program);
    match outcome.ending.code() {
        Some(0) => {
            // What a kernel printed belongs to its test's output.
            eprint!("{}", outcome.stderr);
            Ok(outcome.stdout)
        }
        Some(MEMORY_FAULT) => Err(Error::memory_fault(message())),
        Some(EXPLAINED) => bail!("{}", message()),
        _ => bail!("the emulated kernel {}", outcome.describe()),
    }
}

/// Replaces the address that ends a message with a line of the kernel, if binutils can find one.
fn with_source_line(message: &str, program: &Path) -> String {
    let Some((message, address)) = message.rsplit_once(" @0x") else { return message.to_owned() };
    let mut command = Command::new("addr2line");
    command.args(["--inlines", "--basenames", "-e"]).arg(program).arg(address);
    let places = process::run(command, process::Role::Tool, &[], Duration::from_secs(10))
        .map(|found| found.stdout)
        .unwrap_or_default();
    let line =
        |place: &str| place.strip_prefix("kernel.cu:")?.split(' ').next()?.parse::<u32>().ok();
    match String::from_utf8_lossy(&places).lines().find_map(line) {
        Some(line) => format!("{message}, at line {line} of its source"),
        None => message.to_owned(),
    }
}
