//! What `tensor-parity-conformance` and this repository's own tests and benchmarks use to drive the
//! harness without a macro. Nothing here is public API, so that crate pins this one exactly.

pub use crate::__private::rule;
pub use crate::config::options::{Family, Layout, Options, StressChoice};
pub use crate::harness::{BackendFactory, ParityTest, TestEnding, TestId, verdict};
pub use tensor_parity_kernels::tensor::random::RandomStream;
pub use tensor_parity_macros::options_table;

use crate::{Backend, CudaLaunch, Error, Inputs};

/// A backend that is created and run in a fork of this process each time. No other thread may be
/// running at that moment.
pub fn isolated(name: &str, make: fn() -> Box<dyn Backend>) -> impl Backend + use<> {
    crate::variants::Isolated { name: format!("`{name}`"), make }
}

/// A CUDA kernel on the emulator.
pub fn emulated(launch: fn(&Inputs) -> CudaLaunch) -> impl Backend {
    crate::variants::CudaKernel { launch, is_emulated: true }
}

/// The compilers, the cache and the threads that the environment chooses.
pub fn toolchain() -> Result<&'static tensor_parity_kernels::run::Toolchain, Error> {
    Ok(&crate::host::env::env()?.toolchain)
}
