//! The numerics behind `tensor-parity`: tensors, graphs, the eager and exact references, a fusing
//! compiler, and its execution on the CPU and with CUDA.
//!
//! This crate is internal and its interface may change in any release. Use `tensor-parity`.

pub mod budget;
mod cache;
mod codegen;
pub mod cpu;
pub mod cuda;
pub mod dtype;
pub mod eager;
mod error;
pub mod faults;
pub mod float;
pub mod fuse;
pub mod graph;
pub mod marker;
mod movement;
mod pages;
pub mod process;
pub mod random;
mod real;
pub mod shape;
mod simd;
pub mod tensor;
mod threads;
mod toolchain;

pub use dtype::DType;
pub use error::{Error, Result};
pub use tensor::{Element, HostTensor};
pub use toolchain::{InstructionSet, Toolchain};

/// Whether this crate was built with optimisations, without which large tests are very slow.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
