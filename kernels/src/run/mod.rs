//! Builds and runs kernel source on the CPU, on a GPU and in the CUDA emulator. The compilers, the
//! cache of built kernels and the handling of child processes are here too.

mod cache;
pub mod cpu;
pub mod cuda;
pub mod fork;
pub mod process;
mod toolchain;

pub use toolchain::{InstructionSet, Toolchain};
