//! ONNX support for tensor-parity: exports a graph as a model, imports a model file as a graph, and
//! runs models on inference engines.
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_onnx::{Command, Model};
//!
//! #[parity_test(backends(mine = Command::new("./run-my-engine")))]
//! fn classifier(g: &Graph) -> Result<Vec<Expr>, Error> {
//!     Model::load("classifier.onnx")?.import(g)
//! }
//! ```
//!
//! The feature `tract` adds the backend `Tract`.

/// Returns early with a formatted error.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err(tensor_parity::Error::new(format_args!($($message)*)))
    };
}

/// Returns early with a formatted error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            bail!($($message)*);
        }
    }};
}

mod command;
pub mod engine;
mod export;
mod import;
mod model;
mod order;
mod proto;
mod tensor;
#[cfg(feature = "tract")]
mod tract;

use std::fmt::Display;
use std::path::Path;
use tensor_parity::Error;

pub use command::Command;
pub use model::Model;
#[cfg(feature = "tract")]
pub use tract::Tract;

/// For `map_err`: turns the cause into the error "cannot `verb` `path`: cause".
fn cannot<E: Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::new(format!("cannot {verb} {}: {cause}", path.display()))
}
