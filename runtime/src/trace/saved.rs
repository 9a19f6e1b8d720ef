//! Intermediate values of the graph that a kernel gets as extra inputs, through `Expr::save_as`. A
//! backward kernel uses them for what its forward pass would have saved.

use std::sync::{Arc, OnceLock};
use tensor_parity_kernels::faults::FaultInjector;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{HostTensor, Result};

/// An intermediate value that the graph passes to kernels with `Expr::save_as`. It is the only
/// output of `program`, and is computed when it is first read.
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

    /// The value for these inputs of the graph, computed in f64 and rounded once to its dtype.
    pub fn value(&self, inputs: &[HostTensor]) -> Result<&HostTensor> {
        let (program, output) = (&*self.program, self.program.outputs()[0]);
        let compute = || {
            let dtype = program.nodes()[output].dtype();
            Ok(raw::aligned(
                &FaultInjector::new(program, inputs).faultless(output)?.to_dtype(dtype),
            ))
        };
        self.value.get_or_init(compute).as_ref().map_err(Clone::clone)
    }
}
