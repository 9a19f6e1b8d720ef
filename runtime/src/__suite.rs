//! Access to the test harness without the macros, for `tensor-parity-conformance`, `cargo-parity` and
//! this repository's own tests and benchmarks. Nothing here is public API, so those crates have to
//! depend on this exact version.

pub use crate::__private::rule;
pub use crate::config::options::{Family, Layout, Options, StressChoice};
pub use crate::harness::{BackendFactory, ParityTest, TestEnding, TestId, verdict};
pub use tensor_parity_kernels::tensor::random::RandomStream;
pub use tensor_parity_macros::options_table;

use crate::{Backend, CudaLaunch, Error, Inputs};

/// A backend that calls `make` and runs the result in a forked process, anew for each run. No other
/// thread may be running at the time of a run.
pub fn isolated(name: &str, make: fn() -> Box<dyn Backend>) -> impl Backend + use<> {
    crate::variants::Isolated { name: format!("`{name}`"), make }
}

/// A backend that runs a CUDA kernel in the emulator.
pub fn emulated(launch: fn(&Inputs) -> CudaLaunch) -> impl Backend {
    crate::variants::CudaKernel { launch, is_emulated: true }
}

/// The compilers, cache folder and number of threads that the environment variables select.
pub fn toolchain() -> Result<&'static tensor_parity_kernels::run::Toolchain, Error> {
    Ok(&crate::host::env::env()?.toolchain)
}

#[cfg(feature = "cuda-emulator")]
pub use {
    crate::variants::{on_stand_in, stand_in_for},
    tensor_parity_kernels::run::cuda::stand_in::{Event, FaultKind, Session},
};
