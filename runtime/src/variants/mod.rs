//! The backends that compile code or start processes: the fused variants, a user's CUDA kernels,
//! and the wrapper for `isolate`. The checks and the diagnosis do not depend on the fusing
//! compiler, which only these backends call.

mod cuda;
mod cuda_launch;
mod fused;
mod isolated;
mod reply;
#[cfg(feature = "cuda-emulator")]
pub(crate) mod stand_in;

pub(crate) use cuda::Processor;
pub use cuda::{on_stand_in, stand_in_for};
pub(crate) use cuda_launch::CudaKernel;
pub use cuda_launch::{CudaLaunch, CudaScalar};
pub use fused::Fused;
pub(crate) use isolated::Isolated;
