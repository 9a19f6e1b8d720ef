//! What the macros' expansions and this project's adapters use. Nothing here is public API.

pub use crate::Verdict;

pub use crate::backend::Judge;
pub use crate::backend::shaders::ran_wgsl;
pub use crate::checks::{Check, CheckResult};
pub use crate::config::modules::ModuleRule;
pub use crate::config::options::{
    Accumulate, Convolution, Family, Layout, Matmul, NonFinite, Options, Precision, Reference,
    Rounding, StressChoice, names,
};
pub use crate::harness::{
    BackendFactory, Dim, ParityTest, TestEnding, TestId, assert_parity, verdict,
};
pub use crate::host::ticker::during;
pub use crate::report::layers::Layers;
pub use crate::trace::imported::{Imported, fixed_value, input_position, mark_imported, weight};
pub use inventory;
pub use tensor_parity_kernels::budget::measure::conversion::{damage, lowest_alike};
pub use tensor_parity_kernels::run::process;
pub use tensor_parity_kernels::tensor::file::to_safetensors;
pub use tensor_parity_kernels::tensor::{marker, random, raw};
pub use tensor_parity_macros::{cargo_arguments, options_table};

use crate::{Backend, Case, DType, Error, Expr, Graph, GraphOutputs, HostTensor, Inputs, Rule};

/// A graph function's result as a list. A wrong return type is reported here.
pub fn graph_outputs<O: GraphOutputs>(outputs: O) -> Result<Vec<Expr>, Error> {
    outputs.into_outputs()
}

/// These options, and then those of the module.
pub fn rule(module: &'static str, options: Options) -> Rule {
    Rule::in_module(module, &[options])
}

/// The model that a graph is, if it is one.
pub fn imported(inputs: &Inputs) -> Option<&Imported> {
    inputs.imported.as_ref()
}

/// An input as a kernel reads it: of a quantised one, the blocks.
pub fn stored_input<'a>(inputs: &'a Inputs, name: &str) -> Result<&'a HostTensor, Error> {
    inputs.blocks(name).map_or_else(|| inputs.tensor(name), Ok)
}

/// An output before a kernel runs: the marker, or the input that it takes the place of.
pub fn start_of_output(
    inputs: &Inputs,
    input: Option<&str>,
    position: usize,
) -> Result<HostTensor, Error> {
    match input {
        Some(name) => inputs.start_of_output(name, position),
        None => inputs.require_output(position).map(|(shape, dtype)| marker::tensor(shape, *dtype)),
    }
}

/// A backend that is made and run in a fork of this process each time. No other thread may be at work.
pub fn isolated(name: &str, make: fn() -> Box<dyn Backend>) -> impl Backend + use<> {
    crate::variants::Isolated { name: format!("`{name}`"), make }
}

/// A CUDA kernel on the emulator.
pub fn emulated(launch: fn(&Inputs) -> crate::CudaLaunch) -> impl Backend {
    crate::variants::CudaKernel { launch, is_emulated: true }
}

/// `PARITY_TIMEOUT`.
pub fn timeout() -> std::time::Duration {
    crate::host::env::timeout()
}

/// As [`Case::new`], with an error in the place of a panic.
pub fn trace(graph: impl FnOnce(&Graph) -> Result<Vec<Expr>, Error>) -> Result<Case, Error> {
    Case::trace(DType::F32, 0, graph)
}

/// The bytes that this process may use, if the system tells.
pub fn memory_limit() -> Option<usize> {
    crate::host::memory::limit()
}

/// How tests build and run generated code, for this repository's benchmarks.
pub fn toolchain() -> Result<&'static tensor_parity_kernels::run::Toolchain, Error> {
    Ok(&crate::host::env::env()?.toolchain)
}

// A `#[cfg]` in an expansion would test the user's features. These macros test ours.

/// A test that needs a GPU.
#[cfg(all(feature = "cuda", not(gpu_off)))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { $($test)* };
}

/// A test that needs a GPU.
#[cfg(all(feature = "cuda", gpu_off))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { #[ignore = "built with PARITY_GPU=off"] $($test)* };
}

/// A test that needs a GPU.
#[cfg(not(feature = "cuda"))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { #[ignore = "needs the `cuda` feature"] $($test)* };
}

/// A test that needs the emulator.
#[cfg(feature = "cuda-emulator")]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_emulator {
    ($mode:ident $($test:tt)*) => { $($test)* };
}

/// A test that needs the emulator.
#[cfg(not(feature = "cuda-emulator"))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_emulator {
    (if_present $($test:tt)*) => {};
    (or_ignored $($test:tt)*) => { #[ignore = "needs the `cuda-emulator` feature"] $($test)* };
}
