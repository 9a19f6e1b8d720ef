//! What the macros' expansions and this project's adapters use. Nothing here is public API.

pub use crate::Verdict;

pub use crate::checks::{Check, CheckResult};
pub use crate::config::modules::ModuleRule;
pub use crate::config::options::{
    Accumulate, Layout, Matmul, NonFinite, Options, Reference, Rounding, StressChoice, names,
};
pub use crate::harness::{Dim, Identity, Subject, Test, assert_parity};
pub use inventory;
pub use tensor_parity_kernels::run::process;
pub use tensor_parity_macros::options_table;

use crate::trace::inputs::Origin;
use crate::{Error, Expr, Graph, GraphOutputs, HostTensor, Rule};

/// A graph function's result as a list. A wrong return type is reported here.
pub fn graph_outputs<O: GraphOutputs>(outputs: O) -> Result<Vec<Expr>, Error> {
    outputs.into_outputs()
}

/// These options, and then those of the module.
pub fn rule(module: &'static str, options: Options) -> Rule {
    Rule::in_module(module, &[options])
}

/// An input whose values no run of a test changes, for the adapters that import a model.
#[track_caller]
pub fn weight(g: &Graph, name: &str, values: HostTensor) -> Expr {
    g.input_from(Origin::Weight, name, values)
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
