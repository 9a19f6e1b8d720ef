//! The eager reference as a backend.

use super::{Backend, BuiltIn, Request};
use crate::host::env::threads;
use crate::report::number::counted;
use tensor_parity_kernels::reference::eager;
use tensor_parity_kernels::{HostTensor, Result};

/// The `eager` variant. It runs the graph one operation at a time, and rounds each result to its
/// dtype.
#[derive(Clone, Copy, Debug, Default)]
pub struct Eager;

impl Backend for Eager {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>> {
        let operations =
            request.program().nodes().iter().filter(|node| !node.operands().is_empty());
        request.remark(counted(operations.count(), "operation"));
        eager::run(request.program(), request.inputs().tensors(), threads())
    }

    fn built_in(&self) -> Option<BuiltIn> {
        Some(BuiltIn::Eager)
    }
}
