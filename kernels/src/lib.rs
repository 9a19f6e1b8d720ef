//! The numerics behind `tensor-parity`: tensors, graphs, the eager and exact references, a fusing
//! compiler, and its execution on the CPU and with CUDA.
//!
//! This crate is internal and its interface may change in any release. Use `tensor-parity`.
//!
//! Its folders depend one way, in the order that docs/architecture.md gives.

pub mod budget;
pub mod compile;
mod error;
pub mod faults;
pub mod graph;
mod host;
mod named;
pub mod ops;
mod primitives;
pub mod reference;
pub mod rounding;
pub mod run;
pub mod tensor;

pub use error::{Error, Result};
pub use tensor::dtype::DType;
pub use tensor::{Element, HostTensor};

/// Whether this crate was built with optimisations, without which large tests are very slow.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
