//! Runs a job on the host, and watches every access that it makes.
//!
//! The CUDA source is built as C++ against the headers in `include/`, and linked with `runner/` into
//! a program of its own, so that a crash or a hang ends nothing else.

mod build;
mod places;
mod ptx;
mod translate;

pub use places::Event;

use super::{Argument, Defined, Job, Launch, Role, Source, signature};
use crate::run::cache::CacheEntry;
use crate::run::{Toolchain, process};
use crate::tensor::raw;
use crate::{Error, HostTensor, Result, bail};
use std::process::Command;
use std::sync::Arc;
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
#[derive(Default)]
pub struct Outcome {
    /// The job's results.
    pub results: Vec<HostTensor>,
    /// Whether the kernels used atomics, with which the order may rightly change the results.
    pub used_atomics: bool,
    /// The first read of an element that a kernel had already changed in place. A sound one may do that too.
    pub read_after_write: Option<Event>,
    undefined_shuffle: Option<Event>,
}

/// What a shuffle from a lane that takes no part gives: NaN, a large number and its negative, in each float type.
const UNDEFINED: [u64; 3] = [0x7fff_7fff_7fff_7fff, 0x7b7b_7b7b_7b7b_7b7b, 0xfb7b_fb7b_fb7b_fb7b];

/// Runs a job with its threads in this order.
pub fn run(job: &Job, order: Order, toolchain: &Toolchain) -> Result<Outcome> {
    job.check()?;
    let outcome = run_once(job, (order, UNDEFINED[0]), toolchain)?;
    // Many sound kernels take such a value and then drop it.
    if let Some(shuffle) = outcome.undefined_shuffle.as_ref().filter(|_| order == Order::Forward) {
        for &undefined in &UNDEFINED[1..] {
            let other = run_once(job, (order, undefined), toolchain)?.results;
            if other.iter().map(raw::bytes).ne(outcome.results.iter().map(raw::bytes)) {
                return Err(Error::memory_fault(format_args!("the result depends on {shuffle}")));
            }
        }
    }
    Ok(outcome)
}

/// The kernels that a source defines, as the emulator's macros leave it.
pub fn kernels(source: &Source, toolchain: &Toolchain) -> Result<Vec<Defined>> {
    let folder = tempfile::tempdir().map_err(Error::new)?;
    source.kernels(&build::TARGET, (folder.path(), toolchain))
}

/// Builds the kernels of a job's first source, and runs nothing.
pub fn build(job: &Job, toolchain: &Toolchain) -> Result<()> {
    build::program(job, 0, toolchain).map(drop)
}

fn run_once(job: &Job, chance: (Order, u64), toolchain: &Toolchain) -> Result<Outcome> {
    let mut memory: Vec<Vec<u8>> = job.buffers.iter().map(super::Buffer::initial).collect();
    let mut outcome = Outcome::default();
    for launches in job.launches.chunk_by(|a, b| a.source == b.source) {
        let program = Arc::new(build::program(job, launches[0].source, toolchain)?);
        signature::check(
            job,
            launches[0].source,
            &std::fs::read(&program.path).map_err(Error::new)?,
        )?;
        let reply = execute(&program, &request(job, launches, &memory, chance, toolchain.timeout))?;
        let mut rest = &reply[..];
        for (buffer, bytes) in job.buffers.iter().zip(&mut memory) {
            if buffer.is_writable() {
                let Some(written) = rest.split_off(..buffer.bytes) else {
                    bail!("the emulator ended early")
                };
                bytes.copy_from_slice(written);
            }
        }
        let notes = String::from_utf8_lossy(rest);
        let mut notes = notes.split('\n').map(|note| {
            (!note.is_empty()).then(|| Event { message: note.into(), program: program.clone() })
        });
        outcome.used_atomics |= notes.next().flatten().is_some();
        outcome.undefined_shuffle = outcome.undefined_shuffle.or(notes.next().flatten());
        outcome.read_after_write = outcome.read_after_write.or(notes.next().flatten());
    }
    let results = job.results.iter().map(|&at| job.buffers[at].result(&memory[at]));
    Ok(Outcome { results: results.collect::<Result<_>>()?, ..outcome })
}

/// The job as `runner/main.cpp` reads it: 64-bit words, and byte strings after their lengths.
fn request(
    job: &Job,
    launches: &[Launch],
    memory: &[Vec<u8>],
    (order, undefined): (Order, u64),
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
    let per_block = (timeout.as_millis() / 6).max(1) as usize;
    words(out, &[order as usize, undefined as usize, per_block, job.buffers.len()]);
    for (buffer, bytes) in job.buffers.iter().zip(memory) {
        string(out, buffer.name.as_bytes());
        let role = if matches!(buffer.role, Role::InPlace(_)) {
            2
        } else {
            (!buffer.is_writable()).into()
        };
        words(out, &[buffer.dtype.size(), buffer.start(), role]);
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
            words(out, &[matches!(argument, Argument::Buffer(_)).into()]);
            string(out, &argument.bytes(|buffer| buffer as u64));
        }
    }
    request
}

fn execute(program: &Arc<CacheEntry>, request: &[u8]) -> Result<Vec<u8>> {
    // The runner stops a block that hangs, so only a process that is stuck outside one gets here.
    const LAST_RESORT: Duration = Duration::from_secs(3600);
    let outcome = process::run(Command::new(&program.path), request, LAST_RESORT)
        .map_err(|error| Error::new(format_args!("cannot start the emulator: {error}")))?;
    let message = || Event { message: outcome.stderr.trim_end().into(), program: program.clone() };
    match outcome.status.code() {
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
