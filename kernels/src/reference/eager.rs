//! The eager reference: one operation at a time, computed in `f32` (`f64` for `f64`) and rounded
//! to the dtype after each.

use crate::graph::{Node, Program};
use crate::ops::operation::EagerStep;
use crate::ops::{Op, TensorType};
use crate::tensor::dtype;
use crate::{DType, HostTensor, Result};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// An eager run that is put off until its outputs are needed. Most verdicts from the rounding
/// budget never need them.
pub struct LazyEager {
    program: Arc<Program>,
    inputs: Vec<HostTensor>,
    outputs: OnceLock<Result<Vec<HostTensor>>>,
}

impl LazyEager {
    /// Keeps the program and its inputs, and runs nothing yet.
    pub fn new(program: &Arc<Program>, inputs: &[HostTensor]) -> Arc<Self> {
        let (program, inputs) = (Arc::clone(program), inputs.to_vec());
        Arc::new(Self { program, inputs, outputs: OnceLock::new() })
    }

    /// The program's outputs. The first thread to ask computes them.
    pub fn outputs(&self) -> Result<&[HostTensor]> {
        let outputs = self.outputs.get_or_init(|| run(&self.program, &self.inputs));
        outputs.as_deref().map_err(Clone::clone)
    }
}

/// Whether running the program can fail for some inputs: an index may be out of range, an integer
/// may be too large, or a user's closure may fail.
pub fn can_fail(program: &Program) -> bool {
    let can_fail =
        |node: &Node| dtype::is_integer(node.dtype()) || matches!(node.op(), Op::Custom(_));
    program.nodes().iter().any(can_fail)
}

/// Runs the program and returns its outputs.
pub fn run(program: &Program, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
    program.evaluate(|id, operands| step(&program.nodes()[id], operands, inputs))
}

/// Runs the program and returns the result of every node.
pub fn trace(program: &Program, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
    trace_from(program, inputs, BTreeMap::new())
}

/// Like [`trace`], but takes the results of some nodes from `given`. Later nodes are computed from
/// those.
pub fn trace_from(
    program: &Program,
    inputs: &[HostTensor],
    mut given: BTreeMap<usize, HostTensor>,
) -> Result<Vec<HostTensor>> {
    let mut values: Vec<HostTensor> = vec![];
    for (id, node) in program.nodes().iter().enumerate() {
        let operands: Vec<_> = node.operands().iter().map(|&operand| &values[operand]).collect();
        values.push(given.remove(&id).map_or_else(|| step(node, &operands, inputs), Ok)?);
    }
    Ok(values)
}

/// The result of one node.
pub(crate) fn step(
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
) -> Result<HostTensor> {
    step_as(node.dtype(), node, operands, inputs)
}

/// The result that a node would have if its dtype were `dtype`.
pub(crate) fn step_as(
    dtype: DType,
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
) -> Result<HostTensor> {
    let out = &TensorType { shape: node.shape().to_vec(), dtype };
    let call = EagerStep { operands, out, inputs };
    node.op().operation().eager(&call).map_err(|error| node.failed(error))
}
