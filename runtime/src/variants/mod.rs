//! The backends that compile or start processes: the fused variants, a user's CUDA kernels, and `isolate`. Only this
//! folder knows the compiler.

mod cuda;
mod cuda_launch;
mod fused;
mod isolated;
mod reply;

pub(crate) use cuda_launch::CudaKernel;
pub use cuda_launch::{CudaLaunch, CudaScalar};
pub use fused::Fused;
pub(crate) use isolated::Isolated;
