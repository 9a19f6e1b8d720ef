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

/// Describes how to launch a CUDA kernel on a graph's inputs. The functions that a test lists in
/// its `cuda_kernels` option return one.
///
/// Start with [`new`](Self::new), [`file`](Self::file), [`host`](Self::host) or [`ptx`](Self::ptx),
/// and add the arguments in the order of the parameters. Output buffers are row-major, and have the shapes and dtypes of the graph's
/// outputs. They start filled with a marker value (a special NaN for floats), so the report can
/// point out elements that the kernel never wrote.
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

/// One kernel launch. `CudaLaunch::then` chains several.
#[derive(Clone, Debug)]
struct LaunchStep {
    source: Source,
    kernel: String,
    grid: [usize; 3],
    block: [usize; 3],
    shared_bytes: usize,
    arguments: Vec<LaunchArgument>,
}

/// A kernel argument as the user describes it, before any buffer is allocated for it.
#[derive(Clone, Debug)]
enum LaunchArgument {
    Input(String),
    Output { position: usize, is_zeroed: bool },
    Scratch { name: String, len: usize, dtype: DType, is_zeroed: bool },
    InPlace { name: String, position: usize },
    Bytes(Vec<u8>),
    Scalar(Argument),
}

/// A scalar argument of a CUDA kernel: an integer, a float or a `bool`. See [`CudaLaunch::scalar`].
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
    /// Launches the `__global__` function `kernel` from the CUDA C++ text `source`. The default is
    /// one block of one thread.
    ///
    /// Name a template with its arguments, as in `"softmax<__half, 256>"`. Name one of several
    /// overloads with its parameter types, as in `"scale(float *, int)"`.
    pub fn new(source: &str, kernel: &str) -> Self {
        Self::from_source(source.into(), kernel)
    }

    /// Works like [`new`](Self::new), but reads the source from a file, whose path is relative to
    /// the package under test.
    ///
    /// nvcc compiles the whole file unchanged, so it needs the headers that its own build has.
    ///
    /// ```
    /// # use tensor_parity::prelude::*;
    /// fn norm(_: &Inputs) -> CudaLaunch {
    ///     CudaLaunch::file("src/norm.cu", "norm<float, 256>")
    ///         .include_dir("include")
    ///         .define("FAST", "1")
    ///         .grid([4, 1, 1])
    ///         .block([256, 1, 1])
    ///         .in_place("x", 0)
    ///         .null()
    /// }
    /// ```
    pub fn file(path: impl AsRef<Path>, kernel: &str) -> Self {
        Self::from_source(Source::file(path.as_ref()), kernel)
    }

    /// Calls the host function `function` from a file. The function launches the kernels itself, so
    /// its choice of grid and its parameter structs are tested too.
    ///
    /// The arguments are those of the host function. [`null`](Self::null) also stands for the
    /// default stream. If the function returns a `cudaError_t`, any value but success is an error.
    ///
    /// ```
    /// # use tensor_parity::prelude::*;
    /// // In C++: template <class T> void run_scan(const T *x, T *y, int n, cudaStream_t stream)
    /// fn scan(inputs: &Inputs) -> CudaLaunch {
    ///     let launch = CudaLaunch::host("src/scan.cu", "run_scan<float>");
    ///     launch.input("x").output(0).scalar(inputs["x"].len() as i32).null()
    /// }
    /// ```
    pub fn host(path: impl AsRef<Path>, function: &str) -> Self {
        Self::from_source(Source::host(path.as_ref()), function)
    }

    /// Launches the `.entry` named `kernel` from the text of a PTX module, which may come from any
    /// compiler. Only the number and the sizes of the arguments can be checked.
    pub fn ptx(text: &str, kernel: &str) -> Self {
        Self::from_source(Source::ptx(text), kernel)
    }

    fn from_source(source: Source, kernel: &str) -> Self {
        let (kernel, grid, block) = (kernel.to_owned(), [1; 3], [1; 3]);
        let step = LaunchStep { source, kernel, grid, block, shared_bytes: 0, arguments: vec![] };
        Self { steps: vec![step] }
    }

    /// The name of a dtype in CUDA, such as `float` or `__nv_bfloat16`, for a template argument.
    pub fn type_name(dtype: DType) -> &'static str {
        dtype::facts(dtype).cuda_name
    }

    /// Adds a folder to search for headers, as `-I` does. The path is relative to the package under
    /// test.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.change(|step| step.source.include_dir(folder.as_ref()))
    }

    /// Defines a macro, as `-D` does.
    pub fn define(self, name: &str, value: &str) -> Self {
        self.change(|step| step.source.define(name, value))
    }

    /// Adds a flag of nvcc, such as `--use_fast_math` or `-std c++20`. The text is split into words
    /// as a shell would split it.
    pub fn flag(self, flag: &str) -> Self {
        self.change(|step| step.source.flag(flag))
    }

    /// Adds the flags that the project's own build gives this file, from its
    /// `compile_commands.json`. The path is relative to the package under test. Flags that choose
    /// the card or the kind of output are left out.
    pub fn flags_from(self, path: impl AsRef<Path>) -> Self {
        self.change(|step| step.source.flags_from(path.as_ref()))
    }

    /// Chooses the emulated card: `sm_75`, `sm_80`, `sm_86`, `sm_89`, `sm_90` (the default), or
    /// `sm_90a` for `wgmma`. A real card gets code for its own architecture.
    pub fn arch(self, architecture: &str) -> Self {
        self.change(|step| step.source.set_architecture(architecture))
    }

    /// Sets the number of blocks along x, y and z.
    pub fn grid(self, blocks: [usize; 3]) -> Self {
        self.change(|step| step.grid = blocks)
    }

    /// Sets the number of threads in a block along x, y and z.
    pub fn block(self, threads: [usize; 3]) -> Self {
        self.change(|step| step.block = threads)
    }

    /// Sets the size in bytes of dynamic (`extern __shared__`) memory.
    pub fn shared_memory(self, bytes: usize) -> Self {
        self.change(|step| step.shared_bytes = bytes)
    }

    /// Passes a pointer to the first element of the input `name`, which the kernel must not write
    /// to.
    ///
    /// The pointer already includes the tensor's offset, and the strides are those of
    /// `inputs[name]`. For a quantised input, it points to the packed blocks.
    pub fn input(self, name: &str) -> Self {
        self.argument(LaunchArgument::Input(name.to_owned()))
    }

    /// Passes a pointer to the graph's output number `position`.
    pub fn output(self, position: usize) -> Self {
        self.argument(LaunchArgument::Output { position, is_zeroed: false })
    }

    /// Works like [`output`](Self::output), but the buffer starts as zeros, for a kernel that
    /// accumulates into it.
    pub fn zeroed_output(self, position: usize) -> Self {
        self.argument(LaunchArgument::Output { position, is_zeroed: true })
    }

    /// Passes a pointer to a buffer that the kernel changes in place. It starts as a row-major copy
    /// of the input `name`, and ends as the graph's output number `position`. Any other pointer to
    /// that output refers to the same buffer.
    pub fn in_place(self, name: &str, position: usize) -> Self {
        self.argument(LaunchArgument::InPlace { name: name.to_owned(), position })
    }

    /// Passes a pointer to a copy of these bytes, which the kernel must not write to. Use it for a
    /// lookup table, or for indices of a type that graphs do not have.
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.argument(LaunchArgument::Bytes(bytes.as_ref().to_vec()))
    }

    /// Passes a null pointer.
    pub fn null(self) -> Self {
        self.argument(LaunchArgument::Scalar(Argument::Null))
    }

    /// Passes a `#[repr(C)]` struct by value, or an array for a type such as `uint3`. Only its size
    /// can be checked against the parameter.
    ///
    /// Rust may not read padding bytes, so the struct has to derive [`NoUninit`] and declare any
    /// padding as a field:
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

    /// Passes a pointer to `len` elements of scratch memory. They start as the marker for unwritten
    /// memory (a special NaN for floats). Launches that use the same `name` share the buffer.
    pub fn scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.argument(LaunchArgument::Scratch { name: name.into(), len, dtype, is_zeroed: false })
    }

    /// Works like [`scratch`](Self::scratch), but the buffer starts as zeros.
    pub fn zeroed_scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.argument(LaunchArgument::Scratch { name: name.into(), len, dtype, is_zeroed: true })
    }

    /// Passes a scalar. Its Rust type must match the parameter's type: `i32` for `int`, `f32` for
    /// `float`.
    pub fn scalar(self, value: impl Into<CudaScalar>) -> Self {
        self.argument(LaunchArgument::Scalar(value.into().0))
    }

    /// Adds a launch that runs after this one, on the same inputs, outputs and scratch buffers.
    /// Further method calls apply to the added launch.
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        self
    }

    fn argument(self, argument: LaunchArgument) -> Self {
        self.change(|step| step.arguments.push(argument))
    }

    /// Applies `change` to the last launch.
    fn change(mut self, change: impl FnOnce(&mut LaunchStep)) -> Self {
        change(self.steps.last_mut().expect("there is always a step"));
        self
    }

    /// Builds the `Job` that a GPU or the emulator runs: the launches, and a buffer for each
    /// pointer argument. The graph's outputs are the first buffers.
    fn job(self, inputs: &Inputs) -> Result<Job> {
        let output = |(at, (shape, dtype)): (usize, &(Vec<usize>, DType))| {
            Buffer::output(format!("output {at}"), shape, *dtype)
        };
        let buffers: Vec<Buffer> = inputs.outputs().iter().enumerate().map(output).collect();
        let results = (0..buffers.len()).collect();
        let mut job =
            Job { sources: vec![], is_generated: false, buffers, launches: vec![], results };
        for LaunchStep { source, kernel, grid, block, shared_bytes, arguments } in self.steps {
            let has_sizes = (grid, block, shared_bytes) != ([1; 3], [1; 3], 0);
            ensure!(
                !(source.is_host() && has_sizes),
                "`{kernel}` is a host function, which chooses its own grid, block and shared memory"
            );
            let arguments = arguments.into_iter().map(|given| given.resolve(&mut job, inputs));
            let arguments = arguments.collect::<Result<_>>()?;
            let source = position_or_push(&mut job.sources, source, Source::eq);
            job.launches.push(Launch { source, kernel, grid, block, shared_bytes, arguments });
        }
        Ok(job)
    }
}

impl LaunchArgument {
    /// Converts this to an argument of a launch in `job`. For a pointer, it adds the buffer to
    /// `job` unless that already has it.
    fn resolve(self, job: &mut Job, inputs: &Inputs) -> Result<Argument> {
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
                let start = inputs.start_of_output(&name, position)?;
                let buffer = &mut job.buffers[position];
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
            Self::Scratch { name, len, dtype, is_zeroed } => {
                let len = shape::checked_count(&[len])?;
                (Buffer::scratch(format!("scratch `{name}`"), len, dtype), is_zeroed)
            }
        };
        let bytes = buffer.bytes;
        let at = position_or_push(&mut job.buffers, buffer, |a, b| a.name == b.name);
        ensure!(job.buffers[at].bytes == bytes, "{} is given with two sizes", job.buffers[at].name);
        job.buffers[at].is_zeroed |= is_zeroed;
        Ok(Argument::Buffer(at))
    }
}

/// The position of the element of `list` that `is_same` as `item`. If there is none, adds `item`.
fn position_or_push<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|other| is_same(other, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// A function that is listed in a test's `cuda_kernels` option.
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
