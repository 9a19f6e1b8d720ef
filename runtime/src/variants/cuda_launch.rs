//! A user's CUDA kernel as a backend.

use super::cuda::Processor;
use crate::Inputs;
use crate::backend::{Backend, Request};
use crate::report::number::counted;
use bytemuck::NoUninit;
use std::path::Path;
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch, Role, Source};
use tensor_parity_kernels::tensor::{dtype, shape};
use tensor_parity_kernels::{DType, HostTensor, Result, ensure};

/// How to launch a CUDA kernel on a graph's inputs, for `cuda_kernels`.
///
/// Arguments are given in the order of the kernel's parameters. Outputs have the graph's shapes and
/// dtypes, are row-major, and start out as a marker NaN.
///
/// ```
/// # use tensor_parity::prelude::*;
/// # const SOURCE: &str = "";
/// fn softmax(inputs: &Inputs) -> CudaLaunch {
///     let [rows, columns] = inputs["x"].shape() else { panic!("x is a matrix") };
///     CudaLaunch::new(SOURCE, "softmax")
///         .grid([*rows, 1, 1])
///         .block([256, 1, 1])
///         .input("x")
///         .output(0)
///         .scalar(*columns as i32)
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CudaLaunch {
    steps: Vec<LaunchStep>,
}

#[derive(Clone, Debug)]
struct LaunchStep {
    source: Source,
    kernel: String,
    grid: [usize; 3],
    block: [usize; 3],
    shared_bytes: usize,
    arguments: Vec<LaunchArgument>,
}

#[derive(Clone, Debug)]
enum LaunchArgument {
    Input(String),
    Output { position: usize, is_zeroed: bool },
    Scratch { name: String, len: usize, dtype: DType, is_zeroed: bool },
    InPlace { name: String, position: usize },
    Bytes(Vec<u8>),
    Scalar(Argument),
}

/// A value that a kernel takes by value: an integer, a float or a `bool`.
#[derive(Clone, Debug)]
pub struct CudaScalar(Argument);

macro_rules! scalars {
    ($($kind:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for CudaScalar {
            fn from(value: $type) -> Self {
                Self(Argument::$kind(value.to_le_bytes().to_vec()))
            }
        }
    )*)*};
}

scalars! {
    Integer: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize;
    Float: half::f16, half::bf16, f32, f64;
}

impl From<bool> for CudaScalar {
    fn from(value: bool) -> Self {
        u8::from(value).into()
    }
}

impl CudaLaunch {
    /// A launch of the `__global__` function `kernel` in `source`, on one thread until told otherwise.
    /// A template is named with its arguments, as in `"softmax<__half, 256>"`, and one of several overloads
    /// with its parameters' types, as in `"scale(float *, int)"`.
    pub fn new(source: &str, kernel: &str) -> Self {
        Self::of(source.into(), kernel)
    }

    /// The same for a kernel in a file as it is, with its includes and its host code. The path is relative to the
    /// package. Only the kernel and what it reaches have to build.
    ///
    /// ```
    /// # use tensor_parity::prelude::*;
    /// fn norm(_: &Inputs) -> CudaLaunch {
    ///     let launch = CudaLaunch::file("src/norm.cu", "norm<float, 256>").include_dir("include").define("FAST", "1");
    ///     launch.grid([4, 1, 1]).block([256, 1, 1]).in_place("x", 0).null()
    /// }
    /// ```
    pub fn file(path: impl AsRef<Path>, kernel: &str) -> Self {
        Self::of(Source::file(path.as_ref()), kernel)
    }

    fn of(source: Source, kernel: &str) -> Self {
        let kernel = kernel.to_owned();
        Self {
            steps: vec![LaunchStep {
                source,
                kernel,
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                arguments: vec![],
            }],
        }
    }

    /// The name of a dtype in CUDA, such as `float` or `__nv_bfloat16`, for a template argument.
    pub fn type_name(dtype: DType) -> &'static str {
        dtype::facts(dtype).cuda_name
    }

    /// Adds a folder to look for headers in, as `-I` does. It is relative to the package.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.change(|step| step.source.include_dir(folder.as_ref()))
    }

    /// Defines a macro, as `-D` does.
    pub fn define(self, name: &str, value: &str) -> Self {
        self.change(|step| step.source.define(name, value))
    }

    /// The number of blocks.
    pub fn grid(self, blocks: [usize; 3]) -> Self {
        self.change(|step| step.grid = blocks)
    }

    /// The number of threads in a block.
    pub fn block(self, threads: [usize; 3]) -> Self {
        self.change(|step| step.block = threads)
    }

    /// The bytes of `extern __shared__` memory.
    pub fn shared_memory(self, bytes: usize) -> Self {
        self.change(|step| step.shared_bytes = bytes)
    }

    /// Passes a pointer to an input's first element. Its offset is applied already, and its strides
    /// are those of `inputs[name]`. The kernel must not write to it. Of a quantised input it gets the blocks.
    pub fn input(self, name: &str) -> Self {
        self.argument(LaunchArgument::Input(name.to_owned()))
    }

    /// Passes a pointer to the graph's output at this position.
    pub fn output(self, position: usize) -> Self {
        self.argument(LaunchArgument::Output { position, is_zeroed: false })
    }

    /// As [`output`](Self::output), for a kernel that adds into it: it starts out as zeros.
    pub fn zeroed_output(self, position: usize) -> Self {
        self.argument(LaunchArgument::Output { position, is_zeroed: true })
    }

    /// Passes a pointer to one buffer that starts as the input of this name, in row-major order, and ends as the
    /// output at this position. Any other pointer to that output is to the same buffer.
    pub fn in_place(self, name: &str, position: usize) -> Self {
        self.argument(LaunchArgument::InPlace { name: name.to_owned(), position })
    }

    /// Passes a pointer to these bytes, such as a table or indices of a type that graphs lack. The kernel must not
    /// write to them.
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.argument(LaunchArgument::Bytes(bytes.as_ref().to_vec()))
    }

    /// Passes a null pointer.
    pub fn null(self) -> Self {
        self.argument(LaunchArgument::Scalar(Argument::Null))
    }

    /// Passes a `#[repr(C)]` struct, or an array for a type such as `uint3`. Only its size can be
    /// checked against the parameter.
    ///
    /// Rust may not read padding bytes, so the struct has to derive [`NoUninit`] and give its
    /// padding a field:
    ///
    /// ```
    /// # use tensor_parity::prelude::*;
    /// // In C: struct Affine { float scale; bool is_negated; };
    /// #[derive(Clone, Copy, bytemuck::NoUninit)]
    /// #[repr(C)]
    /// struct Affine { scale: f32, is_negated: bool, padding: [u8; 3] }
    ///
    /// let affine = Affine { scale: 0.5, is_negated: true, padding: [0; 3] };
    /// let launch = CudaLaunch::file("src/affine.cu", "affine").by_value(&affine);
    /// ```
    pub fn by_value<T: NoUninit>(self, value: &T) -> Self {
        self.argument(LaunchArgument::Scalar(Argument::Value(bytemuck::bytes_of(value).to_vec())))
    }

    /// Passes a pointer to `len` elements that start out as the marker. Launches that use the same
    /// name share them.
    pub fn scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.argument(LaunchArgument::Scratch {
            name: name.to_owned(),
            len,
            dtype,
            is_zeroed: false,
        })
    }

    /// As [`scratch`](Self::scratch), starting out as zeros.
    pub fn zeroed_scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.argument(LaunchArgument::Scratch {
            name: name.to_owned(),
            len,
            dtype,
            is_zeroed: true,
        })
    }

    /// Passes a value. Its Rust type must match the parameter's: `i32` for `int`, `f32` for `float`.
    pub fn scalar(self, value: impl Into<CudaScalar>) -> Self {
        self.argument(LaunchArgument::Scalar(value.into().0))
    }

    /// This launch, and then another.
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        self
    }

    fn argument(self, argument: LaunchArgument) -> Self {
        self.change(|step| step.arguments.push(argument))
    }

    fn change(mut self, change: impl FnOnce(&mut LaunchStep)) -> Self {
        change(self.steps.last_mut().expect("there is always a step"));
        self
    }

    fn job(self, inputs: &Inputs) -> Result<Job> {
        let output = |(at, (shape, dtype)): (usize, &(Vec<usize>, DType))| {
            Buffer::output(format!("output {at}"), shape, *dtype)
        };
        let buffers: Vec<Buffer> = inputs.outputs().iter().enumerate().map(output).collect();
        let mut job = Job {
            sources: vec![],
            is_generated: false,
            results: (0..buffers.len()).collect(),
            buffers,
            launches: vec![],
        };
        for LaunchStep { source, kernel, grid, block, shared_bytes, arguments } in self.steps {
            let arguments = arguments
                .into_iter()
                .map(|given| given.place(&mut job, inputs))
                .collect::<Result<_>>()?;
            let known = job.sources.iter().position(|other| *other == source);
            let launch = Launch {
                source: known.unwrap_or(job.sources.len()),
                kernel,
                grid,
                block,
                shared_bytes,
                arguments,
            };
            job.sources.extend(known.is_none().then_some(source));
            job.launches.push(launch);
        }
        Ok(job)
    }
}

impl LaunchArgument {
    /// The argument, whose buffer is added to the job unless it is there.
    fn place(self, job: &mut Job, inputs: &Inputs) -> Result<Argument> {
        let (buffer, is_zeroed) = match self {
            Self::Scalar(argument) => return Ok(argument),
            Self::Input(name) => match (format!("input `{name}`"), inputs.blocks(&name)) {
                (label, Some(blocks)) => (Buffer::raw(label, blocks.to_vec()), false),
                (label, None) => (Buffer::input(label, inputs.tensor(&name)?), false),
            },
            Self::Output { position, is_zeroed } => {
                inputs.require_output(position)?;
                job.buffers[position].is_zeroed |= is_zeroed;
                return Ok(Argument::Buffer(position));
            }
            Self::InPlace { name, position } => {
                let (start, buffer) =
                    (inputs.start_of_output(&name, position)?, &mut job.buffers[position]);
                let label = format!("output {position} (in place of `{name}`)");
                let is_other = matches!(buffer.role, Role::InPlace(_)) && buffer.name != label;
                ensure!(!is_other, "{} cannot also be in place of `{name}`", buffer.name);
                (buffer.name, buffer.role) = (label, Role::InPlace(start));
                return Ok(Argument::Buffer(position));
            }
            Self::Bytes(bytes) => {
                let earlier =
                    job.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Bytes(_)));
                (Buffer::raw(format!("buffer of bytes {}", earlier.count()), bytes), false)
            }
            Self::Scratch { name, len, dtype, is_zeroed } => (
                Buffer::scratch(format!("scratch `{name}`"), shape::checked_count(&[len])?, dtype),
                is_zeroed,
            ),
        };
        let at =
            job.buffers.iter().position(|other| other.name == buffer.name).unwrap_or_else(|| {
                job.buffers.push(buffer.clone());
                job.buffers.len() - 1
            });
        ensure!(job.buffers[at].bytes == buffer.bytes, "{} is given with two sizes", buffer.name);
        job.buffers[at].is_zeroed |= is_zeroed;
        Ok(Argument::Buffer(at))
    }
}

pub(crate) struct CudaKernel<F> {
    pub launch: F,
    pub is_emulated: bool,
}

impl<F: Fn(&Inputs) -> CudaLaunch> Backend for CudaKernel<F> {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let job = (self.launch)(request.inputs()).job(request.inputs())?;
        request.remark(counted(job.launches.len(), "kernel"));
        if self.is_emulated { Processor::Emulator } else { Processor::Device }.run(&job, request)
    }
}
