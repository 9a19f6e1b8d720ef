//! The numerics behind `tensor-parity`: tensors, graphs, the eager and f64 references, the rounding
//! budget, a fusing compiler, and the code that runs kernels on the CPU and with CUDA.
//!
//! This crate is internal and its interface may change in any release. Use `tensor-parity`.
//!
//! The modules form layers without cycles. docs/contributing/architecture.md lists them in order.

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
