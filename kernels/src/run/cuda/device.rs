//! Runs a sequence of CUDA kernel launches on a GPU, through cudarc.

use super::nvcc::{self, Architecture, Built, Code};
use super::{Argument, Buffer, Job, Launch, nvrtc};
use crate::run::Toolchain;
use crate::{Error, HostTensor, Result, bail, ensure};
use cudarc::driver::sys::{CUfunction_attribute, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DriverError,
    LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The size in bytes of the guard region on each side of every buffer. It is filled with the
/// marker, a NaN in float types, so an out-of-bounds read of floats gives NaN, and an out-of-bounds
/// write is detected.
const GUARD: usize = 16 << 10;

/// The first GPU.
pub struct Device {
    context: Arc<CudaContext>,
    /// The card's name.
    pub name: String,
    /// The card's compute capability, as major and minor version.
    pub capability: (i32, i32),
    /// Lets one test use the GPU at a time, since a fault ends all work in a context. It holds a
    /// description of the first fault, after which the context is unusable.
    turn: Mutex<Option<String>>,
}

/// Opens the first GPU on first use. The error says what is missing.
pub fn device() -> Result<&'static Device> {
    static DEVICE: OnceLock<Result<Device>> = OnceLock::new();
    DEVICE.get_or_init(open).as_ref().map_err(Error::clone)
}

fn open() -> Result<Device> {
    const OR_SKIP: &str = "or build with PARITY_GPU=off to have GPU tests ignored";
    // cudarc panics if it finds no driver, so look for the library first.
    // SAFETY: this is NVIDIA's driver library, which is designed to be loaded at run time.
    let is_present = |name: &&str| unsafe { Library::new(*name) }.is_ok();
    if !["libcuda.so.1", "libcuda.so"].iter().any(is_present) {
        bail!("no NVIDIA driver (libcuda) was found: install one, {OR_SKIP}");
    }
    let no_gpu = |DriverError(code)| {
        Error::new(format!("the NVIDIA driver has no usable GPU ({code:?}): attach one, {OR_SKIP}"))
    };
    let context = CudaContext::new(0).map_err(no_gpu)?;
    let name = context.name().map_err(failed)?;
    let capability = context.compute_capability().map_err(failed)?;
    Ok(Device { context, name, capability, turn: Mutex::new(None) })
}

/// Converts a driver error. An illegal or misaligned address counts as a memory fault.
fn failed(DriverError(code): DriverError) -> Error {
    let reported = format!("the GPU reported {code:?}");
    match code {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS => {
            Error::memory_fault(format!("{reported}; the emulator can tell which access it was"))
        }
        _ => Error::new(reported),
    }
}

/// The error for a module that the driver cannot load. The usual cause is that the compiler is newer
/// than the driver.
fn refused(DriverError(code): DriverError) -> Error {
    let mut driver = 0;
    // SAFETY: the pointer to `driver` is valid.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut driver) };
    Error::new(format_args!(
        "the driver, which is for CUDA {}.{}, refused the compiled code ({code:?}): if the compiler is newer, update the \
         driver, or name an earlier toolkit in CUDA_HOME and an earlier NVRTC in PARITY_NVRTC",
        driver / 1000,
        driver % 1000 / 10
    ))
}

/// One of a job's sources, built for the card.
enum Compiled {
    /// Generated code, whose kernels have their own names as symbols, without their namespaces.
    Generated(Ptx),
    Kernels(Ptx, Built),
    Host(Built),
}

/// What a launch runs.
enum Function {
    Kernel(CudaFunction),
    /// A function that takes an array of pointers to its arguments, and returns a `cudaError_t`.
    Host(unsafe extern "C" fn(*const *const c_void) -> c_int),
}

impl Device {
    /// True if the card has the tensor core instructions that generated code uses.
    pub fn has_tensor_cores(&self) -> bool {
        self.capability.0 >= 8
    }

    /// Runs a job, and returns its results.
    pub fn run(&self, job: &Job, toolchain: &Toolchain) -> Result<Vec<HostTensor>> {
        let mut loaded = self.load(job, toolchain)?;
        loaded.launch()?;
        loaded.results()
    }

    /// Builds a job's kernels and copies its buffers to the device. No other job can run until the
    /// result is dropped.
    pub fn load<'a>(&'a self, job: &'a Job, toolchain: &Toolchain) -> Result<LoadedJob<'a>> {
        job.check()?;
        let compiled = (0..job.sources.len())
            .map(|at| self.compile(job, at, toolchain))
            .collect::<Result<Vec<_>>>()?;
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(fault) = &*turn {
            bail!(
                "the GPU is unusable in this process since {fault}; run this test alone, or under cargo-nextest"
            );
        }
        let load = |compiled: &Compiled| match compiled {
            Compiled::Generated(code) | Compiled::Kernels(code, _) => {
                self.context.load_module(code.clone()).map(Some).map_err(refused)
            }
            Compiled::Host(_) => Ok(None),
        };
        let modules = compiled.iter().map(load).collect::<Result<Vec<_>>>()?;
        let function = |launch: &Launch| {
            let symbol = match &compiled[launch.source] {
                Compiled::Generated(_) => &launch.kernel,
                Compiled::Kernels(_, built) | Compiled::Host(built) => {
                    &built.symbols[&launch.kernel]
                }
            };
            match (&modules[launch.source], &compiled[launch.source]) {
                (Some(module), _) => self.kernel(module, symbol, launch, job),
                (None, Compiled::Host(Built { code: Code::Library(entry), .. })) => {
                    host_function(&entry.path, symbol)
                }
                _ => unreachable!("only a library has no module"),
            }
        };
        let functions = job.launches.iter().map(function).collect::<Result<_>>()?;
        let stream = self.context.default_stream();

        let upload = |buffer: &Buffer| {
            let guard = buffer.unwritten(GUARD);
            stream.clone_htod(&[&guard[..], &buffer.initial(), &guard].concat()).map_err(failed)
        };
        let memory: Vec<CudaSlice<u8>> = job.buffers.iter().map(upload).collect::<Result<_>>()?;
        let pointer = |(memory, buffer): (&CudaSlice<u8>, &Buffer)| {
            memory.device_ptr(&stream).0 + (GUARD + buffer.start()) as u64
        };
        let pointers: Vec<u64> = memory.iter().zip(&job.buffers).map(pointer).collect();
        let words = |argument: &Argument| {
            let word = |bytes: &[u8]| {
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
            };
            argument.bytes(|buffer| pointers[buffer]).chunks(size_of::<u64>()).map(word).collect()
        };
        let arguments_of = |launch: &Launch| launch.arguments.iter().map(words).collect();
        let arguments = job.launches.iter().map(arguments_of).collect();
        Ok(LoadedJob { job, stream, functions, arguments, memory, turn })
    }

    fn compile(&self, job: &Job, source: usize, toolchain: &Toolchain) -> Result<Compiled> {
        let card = 10 * self.capability.0 + self.capability.1;
        if let Some(text) = job.generated_text(source) {
            let known = nvrtc::architecture_for(card, toolchain)?;
            let module = nvrtc::build(text, &format!("sm_{known}"), toolchain)?;
            // If NVRTC is too old to know this card, the driver compiles the PTX instead.
            return Ok(Compiled::Generated(if known == card {
                Ptx::from_binary(module.cubin)
            } else {
                Ptx::from_src(module.ptx)
            }));
        }
        let mut architecture = Architecture::of_card(card as u32, job)?;
        // Under `cargo parity emulate`, host code has to use the emulator's runtime library.
        architecture.is_emulated = self.name == "tensor-parity emulator";
        let built = nvcc::build(job, source, &architecture, toolchain)?;
        Ok(match built.ptx() {
            Some(ptx) => Compiled::Kernels(
                Ptx::from_binary(nvcc::assemble(ptx, &architecture, toolchain)?),
                built,
            ),
            None => Compiled::Host(built),
        })
    }

    /// Finds a kernel, and allows it the most dynamic shared memory that any of its launches has.
    fn kernel(
        &self,
        module: &Arc<CudaModule>,
        symbol: &str,
        launch: &Launch,
        job: &Job,
    ) -> Result<Function> {
        let function = module.load_function(symbol).map_err(failed)?;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let launches = job.launches.iter().filter(|other| other.kernel == launch.kernel);
        let most = launches.map(|launch| launch.shared_bytes).max().unwrap_or(0);
        if function.set_attribute(limit, most as i32).is_err() {
            bail!("{} has too little shared memory for `{}`", self.name, launch.kernel);
        }
        Ok(Function::Kernel(function))
    }
}

/// Finds a function in a library from nvcc. Its runtime uses the same primary context as cudarc does.
fn host_function(path: &std::path::Path, symbol: &str) -> Result<Function> {
    // SAFETY: running the user's code is the purpose of the test. The symbol was defined with this
    // type, and the library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path).map_err(Error::new)?));
        Ok(Function::Host(*library.get(symbol).map_err(Error::new)?))
    }
}

/// A job whose kernels and buffers are on the device.
pub struct LoadedJob<'a> {
    job: &'a Job,
    stream: Arc<CudaStream>,
    functions: Vec<Function>,
    /// For each launch, the bytes of each argument as 8-byte words. The driver gets a pointer to
    /// the first word, and reads as many bytes as the parameter has.
    arguments: Vec<Vec<Vec<u64>>>,
    memory: Vec<CudaSlice<u8>>,
    turn: MutexGuard<'a, Option<String>>,
}

impl LoadedJob<'_> {
    /// Runs all launches and waits for them.
    pub fn launch(&mut self) -> Result<()> {
        let launches = self.job.launches.iter().zip(&self.functions).zip(&self.arguments);
        for ((launch, function), arguments) in launches {
            let function = match function {
                Function::Kernel(function) => function,
                Function::Host(function) => {
                    let pointers =
                        Vec::from_iter(arguments.iter().map(|words| words.as_ptr().cast()));
                    // SAFETY: the arguments match the function's parameters in number and size.
                    let status = unsafe { function(pointers.as_ptr()) };
                    ensure!(status == 0, "`{}` ended with the CUDA error {status}", launch.kernel);
                    continue;
                }
            };
            let mut builder = self.stream.launch_builder(function);
            arguments.iter().for_each(|argument| _ = builder.arg(&argument[0]));
            let [grid_dim, block_dim] =
                [launch.grid, launch.block].map(|sizes| sizes.map(|size| size as u32).into());
            let shared_mem_bytes = launch.shared_bytes as u32;
            let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes };
            // SAFETY: the arguments match the kernel's parameters in number and size, and the
            // kernel cannot touch host memory.
            if let Err(DriverError(code)) = unsafe { builder.launch(config) } {
                bail!("the GPU refused to launch `{}`: {code:?}", launch.kernel);
            }
        }
        // Host code may have used streams of its own.
        self.stream.context().synchronize().map_err(|error| {
            *self.turn = Some(format!("an earlier test's kernel failed with {:?}", error.0));
            failed(error)
        })
    }

    /// Copies the results back. Fails if a kernel wrote just outside a buffer, or to a read-only
    /// one.
    pub fn results(&self) -> Result<Vec<HostTensor>> {
        let mut contents = vec![];
        for (buffer, memory) in self.job.buffers.iter().zip(&self.memory) {
            let bytes = self.stream.clone_dtoh(memory).map_err(failed)?;
            let inside = &bytes[GUARD..][..buffer.bytes];
            let initial = (!buffer.is_writable()).then(|| buffer.initial());
            let wanted = initial.as_deref().unwrap_or(inside);
            let guard = buffer.unwritten(GUARD);
            let expected = guard.iter().chain(wanted).chain(&guard);
            let difference = bytes.iter().zip(expected).position(|(a, b)| a != b);
            if let Some(at) = difference {
                let (size, name) = (buffer.dtype.size() as i64, &buffer.name);
                let element = (at as i64 - GUARD as i64).div_euclid(size);
                let len = buffer.bytes as i64 / size;
                return Err(Error::memory_fault(match (0..len).contains(&element) {
                    true => format!("a kernel changed element {element} of {name}"),
                    false => format!(
                        "a kernel wrote out of bounds: element {element} of {name}, which has {len}"
                    ),
                }));
            }
            contents.push(bytes);
        }
        let result = |&at: &usize| {
            self.job.buffers[at].result(&contents[at][GUARD..][..self.job.buffers[at].bytes])
        };
        self.job.results.iter().map(result).collect()
    }
}
