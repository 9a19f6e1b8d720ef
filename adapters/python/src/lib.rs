//! Tests PyTorch, `torch.compile` and ONNX Runtime with tensor-parity.
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_python::{OnnxRuntime, Torch};
//!
//! #[parity_test(dtypes(f16, f32), backends(inductor = Torch::inductor(), ort = OnnxRuntime::cpu()))]
//! fn bias_gelu(g: &Graph) -> Expr {
//!     (g.randn("x", [8, 33]) + g.randn("bias", [33])).gelu()
//! }
//! ```
//!
//! The engines run in `python3`, or in the interpreter that `PARITY_PYTHON` names. All tests of a
//! process share one worker, so that each package is imported once. A worker that crashes, or takes
//! longer than `PARITY_TIMEOUT`, fails that test and is replaced.
//!
//! A failed test saves `reproduce.py` next to its tensors. That is the script which the worker ran,
//! and it needs only the engine.

mod onnx_runtime;
mod script;
mod torch;
mod worker;

pub use onnx_runtime::OnnxRuntime;
pub use torch::Torch;
