//! Tests PyTorch, `torch.compile` and ONNX Runtime with tensor-parity.
//!
//! [`Function`] takes your own PyTorch code, as the reference or as the code under test. [`Torch`] and
//! [`OnnxRuntime`] run any graph on those engines.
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
//! Python is the interpreter that `PARITY_PYTHON` names, or that of the active virtual environment,
//! or `python3`. The tests of a process share their workers, so that each package is imported once.
//! A worker that crashes, or takes longer than `PARITY_TIMEOUT`, fails that test and is replaced.
//!
//! A failed test of [`Torch`] or [`OnnxRuntime`] saves `reproduce.py` next to its tensors. That is
//! the script which the worker ran, and it needs only the engine.

#[cfg(feature = "command")]
#[allow(missing_docs, reason = "only `cargo parity` uses it")]
pub mod capture;
mod function;
mod onnx_runtime;
mod package;
mod script;
mod torch;
mod worker;

pub use function::Function;
pub use onnx_runtime::OnnxRuntime;
pub use torch::Torch;

/// Reads a file that the Python side has written.
fn read_json<T: serde::de::DeserializeOwned>(
    path: &std::path::Path,
) -> Result<T, tensor_parity::Error> {
    let bytes = std::fs::read(path).map_err(tensor_parity::Error::new)?;
    serde_json::from_slice(&bytes).map_err(tensor_parity::Error::new)
}
