//! Support for crates that connect an engine, a kernel language or a model format to tensor-parity.
//!
//! Most adapters need only [`Backend`](crate::Backend). This module has the rest of what the
//! project's own adapters use, and it is as stable as any other part of the crate.
//!
//! | To | Use |
//! |---|---|
//! | Copy tensors to and from a device | [`from_bytes`], [`storage_bytes`], [`dense`], [`as_strided`] |
//! | Fill a kernel's buffers | [`stored_input`], [`output_buffer`], [`unwritten`] |
//! | Run an engine | [`Process`], [`python`], [`timeout`], [`with_progress`], [`ran_wgsl`] |
//! | Import a model | [`weight`], [`shared_weight`], [`constant_value`], [`current_values`], [`input_position`], [`at_source_line`], [`expect_change`], [`memory_limit`] |
//! | Pass data from an importer to its backend | [`mark_model`], [`model_of`], [`note`], [`notes`] |
//! | Name a model's wrong layer | [`LayerCheck`], [`trace`] |

mod layers;

pub use crate::backend::LayerCheck;
pub use crate::backend::shaders::ran_wgsl;
pub use crate::host::env::{python, timeout};
pub use crate::host::memory::limit as memory_limit;
pub use crate::host::ticker::with_progress;
pub use crate::trace::imported::{
    at_source_line, constant_value, current_values, expect_change, mark_model, model_of, note,
    notes, shared_weight, weight,
};
pub use tensor_parity_kernels::graph::trace::input_position;
pub use tensor_parity_kernels::run::process::{Process, ProcessOutput, ProcessStatus};
pub use tensor_parity_kernels::tensor::marker::tensor as unwritten;
pub use tensor_parity_kernels::tensor::raw::{
    bytes as storage_bytes, dense, from_bytes, view as as_strided,
};

use crate::{Case, DType, Error, Expr, Graph, HostTensor, Inputs};

/// Makes a [`Case`] from a graph function, in `f32` with seed 0. Unlike [`Case::new`], it returns
/// the function's error instead of panicking.
pub fn trace(graph: impl FnOnce(&Graph) -> Result<Vec<Expr>, Error>) -> Result<Case, Error> {
    Case::trace(DType::F32, 0, graph)
}

/// The input `name` in the form that a kernel reads. For a quantised input, that is its packed
/// blocks.
pub fn stored_input<'a>(inputs: &'a Inputs, name: &str) -> Result<&'a HostTensor, Error> {
    inputs.blocks(name).map_or_else(|| inputs.tensor(name), Ok)
}

/// The contents that the buffer of an output should have before a kernel runs: the values of the
/// input `in_place_of`, or else the marker that shows which elements stay [`unwritten`].
///
/// # Errors
/// If the graph has no such output or input, or if the two differ in size or dtype.
pub fn output_buffer(
    inputs: &Inputs,
    position: usize,
    in_place_of: Option<&str>,
) -> Result<HostTensor, Error> {
    match in_place_of {
        Some(name) => inputs.start_of_output(name, position),
        None => inputs.require_output(position).map(|(shape, dtype)| unwritten(shape, *dtype)),
    }
}
