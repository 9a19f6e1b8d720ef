//! Running a graph function: the [`Graph`] that it gets its inputs from, and those inputs.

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

use crate::{Expr, Inputs};
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::graph::trace::{self, Recorder};
use tensor_parity_kernels::{DType, Result};

/// An input's element that was finite until it was converted to the input's dtype.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflowed {
    pub input: usize,
    pub flat: usize,
    pub from: f64,
}

/// What a graph function made.
pub(crate) struct Traced {
    pub program: Program,
    pub inputs: Inputs,
    pub overflowed: Vec<Overflowed>,
}

/// Runs a graph function.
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

fn memory() -> usize {
    crate::host::memory::limit().unwrap_or(usize::MAX)
}

/// Refuses a tensor that is too large to judge in this process, before it is allocated.
pub(crate) fn check_size(shape: &[usize]) -> Result<usize> {
    trace::check_size(shape, memory())
}
