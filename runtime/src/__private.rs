//! Items that the expansions of this crate's macros refer to. Nothing here is public API.

pub use crate::Verdict;
pub use crate::checks::{Check, CheckResult};
pub use crate::config::modules::ModuleRule;
pub use crate::config::options::{
    Accumulate, Convolution, Family, Layout, Matmul, NonFinite, Options, Precision, Reference,
    Rounding, StressChoice, names,
};
pub use crate::harness::{BackendFactory, Dim, ParityTest, TestId, assert_parity};
pub use inventory;
pub use tensor_parity_macros::cargo_arguments;

use crate::{Error, Expr, GraphOutputs, Rule};

/// Converts a graph function's return value to a list of outputs. If the return type is
/// unsupported, the compiler reports it at this call.
pub fn graph_outputs<O: GraphOutputs>(outputs: O) -> Result<Vec<Expr>, Error> {
    outputs.into_outputs()
}

/// Makes the `Rule` of a `rule!` or an `assert_parity!`. Options that `options` leaves unset come
/// from the `tolerance!` settings that apply in `module`.
pub fn rule(module: &'static str, options: Options) -> Rule {
    Rule::in_module(module, &[options])
}

// A `#[cfg]` in a macro's expansion would test the features of the user's crate. The macros below
// are defined according to this crate's features instead.

/// Wraps a test that needs a GPU, and emits it unchanged.
#[cfg(all(feature = "cuda", not(gpu_off)))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { $($test)* };
}

/// Wraps a test that needs a GPU, and marks it as ignored.
#[cfg(all(feature = "cuda", gpu_off))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { #[ignore = "built with PARITY_GPU=off"] $($test)* };
}

/// Wraps a test that needs a GPU, and marks it as ignored.
#[cfg(not(feature = "cuda"))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_gpu {
    ($($test:tt)*) => { #[ignore = "needs the `cuda` feature"] $($test)* };
}

/// Wraps a test that needs the CUDA emulator, and emits it unchanged.
#[cfg(feature = "cuda-emulator")]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_emulator {
    ($mode:ident $($test:tt)*) => { $($test)* };
}

/// Wraps a test that needs the CUDA emulator. `if_present` drops the test, and `or_ignored` marks
/// it as ignored.
#[cfg(not(feature = "cuda-emulator"))]
#[macro_export]
#[doc(hidden)]
macro_rules! __with_emulator {
    (if_present $($test:tt)*) => {};
    (or_ignored $($test:tt)*) => { #[ignore = "needs the `cuda-emulator` feature"] $($test)* };
}
