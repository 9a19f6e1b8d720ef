//! The machine's process: it reads a job from standard input, and writes the reply to standard output.

use crate::host;
use crate::isa::Action;
use crate::job::{
    Argument, Fault, Filler, Inspection, Job, Launch, Module, Outcome, Question, Reply, Role,
};
use crate::link::{Kernel, LoadedModule, Step};
use crate::memory::GlobalMemory;
use crate::run::{Device, Dimensions, Findings, KernelLaunch};
use crate::wire::Wire;
use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;

unsafe extern "C" {
    safe fn dup2(from: c_int, to: c_int) -> c_int;
    safe fn prctl(option: c_int, argument: c_ulong, ...) -> c_int;
    safe fn _exit(status: c_int) -> !;
    fn fflush(stream: *mut u8) -> c_int;
}

const PR_SET_PDEATHSIG: c_int = 1;
const SIGKILL: c_ulong = 9;

/// The original standard output. Whatever host code prints goes to standard error instead.
static REPLIES: OnceLock<std::io::Result<File>> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn parity_serve() {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    REPLIES.get_or_init(|| std::io::stdout().as_fd().try_clone_to_owned().map(File::from));
    dup2(2, 1);
    let mut request = vec![];
    let question =
        std::io::stdin().read_to_end(&mut request).ok().and_then(|_| Wire::take(&mut &request[..]));
    drop(request);
    match question {
        Some(Question::Run((job, filler))) => {
            let mut reply = run(job.into_owned(), filler);
            reply
                .iter_mut()
                .for_each(|(outcome, _)| eprint!("{}", std::mem::take(&mut outcome.printed)));
            finish(&reply)
        }
        Some(Question::Inspect(ptx)) => finish(&inspect(ptx)),
        None => fail(Fault::error("the emulator got a damaged request")),
    }
}

/// True in the process of a job.
pub fn is_serving() -> bool {
    REPLIES.get().is_some()
}

/// Answers with a fault, and ends the process.
pub fn fail(fault: Fault) -> ! {
    finish(&Reply::Err(fault))
}

/// Sends the answer and ends the process. No destructor of the host code runs.
fn finish(answer: &impl Wire) -> ! {
    // SAFETY: a null pointer asks the C library to flush all of its streams.
    unsafe { fflush(std::ptr::null_mut()) };
    let mut bytes = vec![];
    answer.put(&mut bytes);
    let file = REPLIES.get().and_then(|file| file.as_ref().ok());
    _exit(c_int::from(file.is_none_or(|mut file| file.write_all(&bytes).is_err())))
}

pub fn inspect(ptx: String) -> Inspection {
    let module = LoadedModule::load(ptx, &mut GlobalMemory::default())?;
    let lacking = |at| match Kernel::link(&module, at) {
        Ok(kernel) => {
            let unknown = |step: Step| {
                if let Action::Unknown(reason) = step.action { Some(reason) } else { None }
            };
            kernel.steps.into_iter().filter_map(unknown).collect()
        }
        Err(fault) => vec![fault.message],
    };
    let kernels = module
        .ptx
        .functions
        .iter()
        .enumerate()
        .filter(|(_, function)| function.is_kernel && function.is_defined());
    Ok(kernels.map(|(at, function)| (function.name.clone(), lacking(at))).collect())
}

pub fn run(job: Job, filler: Filler) -> Reply {
    let mut device = Device::new(job.settings, filler)?;
    let (mut pointers, mut results) = (vec![], vec![]);
    for buffer in job.buffers {
        let (start, is_result) =
            (buffer.start as u64, matches!(buffer.role, Role::Output | Role::InPlace));
        let address = device.memory.allocate(buffer)?;
        pointers.push(address + start);
        results.push(is_result.then_some(address));
    }
    let mut modules = vec![];
    for module in job.modules {
        modules.push(match module {
            Module::Ptx(text) => Code::Device(LoadedModule::load(text, &mut device.memory)?.into()),
            Module::Library(path) => Code::Host(path),
        });
    }
    for launch in &job.launches {
        let bytes = |argument: &Argument| match argument {
            Argument::Buffer(at) => pointers[*at].to_le_bytes().to_vec(),
            Argument::Bytes(bytes) => bytes.clone(),
        };
        let arguments = Vec::from_iter(launch.arguments.iter().map(bytes));
        match &modules[launch.module] {
            Code::Device(module) => launch_kernel(&mut device, module, launch, &arguments)?,
            Code::Host(path) => device = host::call(device, path, launch, &arguments)?,
        }
    }
    let contents = |address: Option<u64>| {
        address.and_then(|address| device.memory.remove(address)).unwrap_or_default()
    };
    let buffers = results.into_iter().map(contents).collect();
    let Findings { depends_on_order, read_after_write, undefined, printed } = device.findings;
    Ok((Outcome { buffers, depends_on_order, read_after_write, printed }, undefined))
}

enum Code {
    Device(Box<LoadedModule>),
    /// The path of a library.
    Host(String),
}

fn launch_kernel(
    device: &mut Device,
    module: &LoadedModule,
    launch: &Launch,
    arguments: &[Vec<u8>],
) -> Result<(), Fault> {
    let Launch { symbol, name, grid, block, shared_bytes, .. } = launch;
    let dimensions =
        Dimensions { grid: *grid, block: *block, cluster: None, shared_bytes: *shared_bytes };
    let mut launch = KernelLaunch {
        module,
        kernel: module.kernel(symbol)?,
        name,
        dimensions,
        arguments,
        is_cooperative: false,
    };
    // A job does not say which launches are cooperative, so each is if it can be.
    launch.is_cooperative = launch.can_cooperate(&device.card);
    device.launch(launch)
}
