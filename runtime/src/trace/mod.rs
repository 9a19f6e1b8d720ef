//! Runs a user's graph function and records its operations. [`Graph`] is the handle from which the
//! function gets its inputs, and [`Inputs`] holds their values for the kernels.

mod blocks;
mod fill;
mod graph;
pub(crate) mod imported;
pub(crate) mod inputs;
mod outputs;
pub(crate) mod saved;

pub use fill::Fill;
pub use graph::Graph;
pub use outputs::GraphOutputs;
pub(crate) use outputs::collections_of_outputs;

use crate::host::unwind::or_panic;
use crate::{Expr, Inputs};
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::graph::trace::{self, Recorder};
use tensor_parity_kernels::{DType, Error, Result};

/// An element of an input that was finite until it was converted to the input's dtype.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflowed {
    /// The input's position among the graph's inputs.
    pub input: usize,
    /// The element's row-major position.
    pub flat: usize,
    /// The value before the conversion.
    pub from: f64,
}

/// The result of running a graph function.
pub(crate) struct Traced {
    pub program: Program,
    pub inputs: Inputs,
    pub overflowed: Vec<Overflowed>,
}

/// Runs a graph function, and records its operations and inputs.
pub(crate) fn trace(
    dtype: DType,
    seed: u64,
    function: impl FnOnce(&Graph) -> Result<Vec<Expr>>,
) -> Result<Traced> {
    let recorder = Recorder::start(dtype, memory())?;
    let graph = Graph { recorder, dtype, seed, given: Default::default() };
    let outputs = function(&graph)?;
    let recording = graph.recorder.recording(&outputs)?;
    let graph::GivenSoFar { inputs, overflowed, models } = std::mem::take(&mut *graph.given());
    let imported = models.into_iter().find_map(|model| model.with_outputs(&outputs));
    let inputs = inputs.completed(recording.masks, recording.saved, imported);
    let program = recording.program;
    Ok(Traced { inputs: inputs.for_program(&program), program, overflowed })
}

/// Unwraps `result`, or panics at the user's line with an error about the input `name`.
#[track_caller]
fn or_refuse_input<T>(name: &str, result: Result<T>) -> T {
    or_panic(result.map_err(|error| Error::new(format_args!("input {name:?}: {error}"))))
}

fn memory() -> usize {
    crate::host::memory::limit().unwrap_or(usize::MAX)
}

/// Returns the number of elements of a shape, or an error if such a tensor is too large for this
/// process to judge. Call it before allocating the tensor.
pub(crate) fn check_size(shape: &[usize]) -> Result<usize> {
    trace::check_size(shape, memory())
}
