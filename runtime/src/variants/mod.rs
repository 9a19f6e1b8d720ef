//! The backends that compile: the fused variants, and a user's CUDA kernels. Only this folder knows the compiler.

mod cuda;
mod cuda_launch;
mod fused;

pub(crate) use cuda_launch::CudaKernel;
pub use cuda_launch::{CudaLaunch, CudaScalar};
pub use fused::Fused;
