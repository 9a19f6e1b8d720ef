//! Values from inside the graph that a kernel is handed, as a backward kernel is handed what its forward pass saved.

use super::{Expr, with_trace};
use std::sync::{Arc, OnceLock};
use tensor_parity_kernels::faults::FaultInjector;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{HostTensor, Result};

impl Expr {
    /// Lets kernels read this tensor as `inputs[name]`.
    ///
    /// It is the exact value rounded once to its dtype, and follows the inputs under `stress`. So a backward kernel
    /// gets the output, the mean or the log-sum-exp that a sound forward pass would have saved.
    #[track_caller]
    pub fn save_as(self, name: &str) {
        with_trace(self.graph, |trace| {
            trace
                .inputs
                .push_saved(SavedValue::new(name, trace.builder.clone().finish(&[self.node])))
        });
    }
}

/// The one output of a program on the graph's inputs, computed when it is first read.
#[derive(Clone, Debug)]
pub(crate) struct SavedValue {
    pub name: String,
    pub program: Arc<Program>,
    value: OnceLock<Result<HostTensor>>,
}

impl SavedValue {
    pub fn new(name: &str, program: impl Into<Arc<Program>>) -> Self {
        Self { name: name.to_owned(), program: program.into(), value: OnceLock::new() }
    }

    pub fn value(&self, inputs: &[HostTensor]) -> Result<&HostTensor> {
        let (program, output) = (&*self.program, self.program.outputs()[0]);
        let compute = || {
            Ok(raw::aligned(
                &FaultInjector::new(program, inputs)
                    .sound(output)?
                    .to_dtype(program.nodes()[output].dtype()),
            ))
        };
        self.value.get_or_init(compute).as_ref().map_err(Clone::clone)
    }
}
