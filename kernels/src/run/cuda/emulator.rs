//! Runs a job in the emulator, which executes the PTX that NVIDIA's compilers make of its sources.

use super::nvcc::{self, Architecture, Built, Code};
use super::{Argument, Buffer, Job, Launch, Role, nvrtc};
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs, CacheEntry};
use crate::{Error, HostTensor, Result};
use tensor_parity_emulator as machine;

/// The order in which blocks, warps and lanes take turns. Only atomic operations can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The lowest number first.
    Forward,
    /// The highest number first.
    Reverse,
}

/// What one run gave.
pub struct Outcome {
    /// The job's results.
    pub results: Vec<HostTensor>,
    /// True if the kernels used atomic operations, so that another order may give other results.
    pub depends_on_order: bool,
    /// The first read of an element that a kernel had already changed in place. A correct kernel
    /// may do that too.
    pub read_after_write: Option<String>,
}

/// Runs a job with its threads in this order.
pub fn run(job: &Job, order: Order, toolchain: &Toolchain) -> Result<Outcome> {
    job.check()?;
    let card = Architecture::emulated(job)?;
    let build = |source| match job.generated_text(source) {
        Some(text) => {
            let ptx = nvrtc::ptx(text, card.number, &nvcc::toolkit(toolchain)?.root, toolchain)?;
            Ok(Built::from_ptx(ptx, &job.kernels(source)))
        }
        None => nvcc::build(job, source, &card, toolchain),
    };
    let built = (0..job.sources.len()).map(build).collect::<Result<Vec<_>>>()?;
    let settings = machine::Settings {
        is_reversed: order == Order::Reverse,
        ..settings(card.number, toolchain)
    };
    let emulated = machine::Job {
        modules: built.iter().map(module).collect(),
        buffers: job.buffers.iter().map(buffer).collect(),
        launches: job.launches.iter().map(|one| launch(one, &built[one.source])).collect(),
        settings,
    };
    let outcome = machine::run(&program(toolchain)?.path, &emulated).map_err(error)?;
    // What a kernel prints belongs to its test's output.
    eprint!("{}", outcome.printed);
    let results = job.results.iter().map(|&at| job.buffers[at].result(&outcome.buffers[at]));
    Ok(Outcome {
        results: results.collect::<Result<_>>()?,
        depends_on_order: outcome.depends_on_order,
        read_after_write: outcome.read_after_write,
    })
}

/// Loads every kernel that one of a job's sources has, without running it. For each, returns its
/// symbol and the reasons why some of its code could not run.
pub fn inspect(
    job: &Job,
    source: usize,
    toolchain: &Toolchain,
) -> Result<Vec<(String, Vec<String>)>> {
    let built = nvcc::build(job, source, &Architecture::emulated(job)?, toolchain)?;
    machine::inspect(&program(toolchain)?.path, built.ptx().unwrap_or_default()).map_err(error)
}

pub(super) fn settings(architecture: u32, toolchain: &Toolchain) -> machine::Settings {
    // One block is taken to hang long before a compiler is.
    let timeout_ms = (toolchain.timeout.as_millis() / 6).max(1) as u64;
    machine::Settings { architecture, threads: toolchain.threads, is_reversed: false, timeout_ms }
}

pub(super) fn program(toolchain: &Toolchain) -> Result<CacheEntry> {
    cache::fetch(toolchain, &format!("emulator {}", machine::DIGEST), |folder| {
        machine::install(&folder.join(cache::PRODUCT)).map_err(Error::new)?;
        Ok(BuildInputs::default())
    })
}

/// A fault of the emulator as an error, which keeps whether it is a memory fault.
pub fn error(fault: machine::Fault) -> Error {
    match fault.kind {
        machine::FaultKind::Memory => Error::memory_fault(fault),
        _ => Error::new(fault),
    }
}

fn module(built: &Built) -> machine::Module {
    match &built.code {
        Code::Ptx(text) => machine::Module::Ptx(text.clone()),
        Code::Library(entry) => machine::Module::Library(entry.path.to_string_lossy().into()),
    }
}

fn buffer(buffer: &Buffer) -> machine::Buffer {
    machine::Buffer {
        name: buffer.name.clone(),
        contents: buffer.initial(),
        element_bytes: buffer.dtype.size(),
        start: buffer.start(),
        role: match buffer.role {
            Role::Input(_) | Role::Bytes(_) => machine::Role::Input,
            Role::Output(_) => machine::Role::Output,
            Role::InPlace(_) => machine::Role::InPlace,
            Role::Scratch => machine::Role::Scratch,
        },
    }
}

fn launch(launch: &Launch, built: &Built) -> machine::Launch {
    let argument = |argument: &Argument| match argument {
        Argument::Buffer(at) => machine::Argument::Buffer(*at),
        value => machine::Argument::Bytes(value.bytes(|_| 0)),
    };
    machine::Launch {
        module: launch.source,
        symbol: built.symbols[&launch.kernel].clone(),
        name: launch.kernel.clone(),
        grid: launch.grid,
        block: launch.block,
        shared_bytes: launch.shared_bytes,
        arguments: launch.arguments.iter().map(argument).collect(),
    }
}
