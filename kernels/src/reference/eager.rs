//! The eager reference: one operation at a time, computed in `f32` (`f64` for `f64`) and rounded
//! to the dtype after each.

use super::tiles::{self, Joined, Schedule, ScheduledNode, TileEvaluator, Tiling};
use crate::graph::{Node, Program, reachable};
use crate::ops::operation::EagerStep;
use crate::ops::{Op, TensorType};
use crate::tensor::{dtype, raw};
use crate::{DType, HostTensor, Result};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// An eager run that is put off until its outputs are needed. Most verdicts from the rounding
/// budget never need them.
pub struct LazyEager {
    program: Arc<Program>,
    inputs: Vec<HostTensor>,
    threads: usize,
    outputs: OnceLock<Result<Vec<HostTensor>>>,
    validity: OnceLock<Result<()>>,
}

impl LazyEager {
    /// Keeps the program and its inputs, and runs nothing yet.
    pub fn new(program: &Arc<Program>, inputs: &[HostTensor], threads: usize) -> Arc<Self> {
        let (program, inputs) = (Arc::clone(program), inputs.to_vec());
        Arc::new(Self {
            program,
            inputs,
            threads,
            outputs: OnceLock::new(),
            validity: OnceLock::new(),
        })
    }

    /// The program's outputs. The first thread to ask computes them.
    pub fn outputs(&self) -> Result<&[HostTensor]> {
        let outputs = self.outputs.get_or_init(|| run(&self.program, &self.inputs, self.threads));
        outputs.as_deref().map_err(Clone::clone)
    }

    /// Fails if the program does for these inputs: an index may be out of range, an integer may be
    /// too large, or a user's closure may fail. Only the operations that can fail are run, with
    /// those that they depend on.
    pub fn validate(&self) -> Result<()> {
        self.validity.get_or_init(|| self.run_fallible_nodes()).clone()
    }

    fn run_fallible_nodes(&self) -> Result<()> {
        let nodes = self.program.nodes();
        // A closure may be slow, so its results are kept.
        if nodes.iter().any(|node| matches!(node.op(), Op::Custom(_))) {
            return self.outputs().map(drop);
        }
        let is_integer = |&id: &usize| dtype::is_integer(nodes[id].dtype());
        let can_fail = |id: usize| {
            let is_conversion = *nodes[id].op() == Op::Cast;
            is_integer(&id) || !is_conversion && reads(&nodes[id]).iter().any(is_integer)
        };
        let fallible = Vec::from_iter((0..nodes.len()).filter(|&id| can_fail(id)));
        let is_needed = reachable(nodes, &fallible, reads);
        run_nodes(&self.program, &self.inputs, &[], |id| is_needed[id], self.threads).map(drop)
    }
}

/// Runs the program and returns its outputs. They do not depend on the number of threads.
pub fn run(program: &Program, inputs: &[HostTensor], threads: usize) -> Result<Vec<HostTensor>> {
    run_nodes(program, inputs, program.outputs(), |_| true, threads)
}

/// Runs the nodes that are needed, and returns the values of `results`.
fn run_nodes(
    program: &Program,
    inputs: &[HostTensor],
    results: &[usize],
    is_needed: impl Fn(usize) -> bool,
    threads: usize,
) -> Result<Vec<HostTensor>> {
    let reads = |id: usize| is_needed(id).then(|| reads(&program.nodes()[id]));
    let (schedule, in_tiles) =
        (Schedule::new(program, inputs, results, reads, |_| true), EagerTiles(program));
    tiles::evaluate(
        &schedule,
        &in_tiles,
        &mut |node, operands| in_tiles.step(node, &operands),
        threads,
    )
}

/// The operands that a node's eager value is computed from. A composite operation only passes on
/// its first.
pub(super) fn reads(node: &Node) -> &[usize] {
    if let Op::Composite(_) = node.op() { &node.operands()[..1] } else { node.operands() }
}

struct EagerTiles<'a>(&'a Program);

impl EagerTiles<'_> {
    fn step(&self, node: &ScheduledNode, operands: &[HostTensor]) -> Result<HostTensor> {
        let (op, out, inputs) = node.call(self.0);
        let call = EagerStep { operands: &Vec::from_iter(operands), out: &out, inputs };
        op.operation().eager(&call).map_err(|error| self.0.nodes()[node.id].failed(error))
    }
}

/// The bytes of a tensor while its tiles are being written.
struct JoinedTensor {
    tiling: Tiling,
    bytes: OnceLock<(DType, Joined<u8>)>,
}

impl TileEvaluator for EagerTiles<'_> {
    type Value = HostTensor;
    type Joining = JoinedTensor;

    fn evaluate(
        &self,
        node: &ScheduledNode,
        operands: Vec<HostTensor>,
        _: usize,
    ) -> Result<Option<HostTensor>> {
        self.step(node, &operands).map(Some)
    }

    fn narrow(value: &HostTensor, axis: usize, range: Range<usize>) -> Option<HostTensor> {
        Some(raw::dense(&raw::narrow(value, axis, range)))
    }

    fn start_joining(&self, tiling: Tiling) -> JoinedTensor {
        JoinedTensor { tiling, bytes: OnceLock::new() }
    }

    fn join(whole: &JoinedTensor, tile: usize, part: &HostTensor) {
        let (_, bytes) = whole.bytes.get_or_init(|| {
            let shape = [&whole.tiling.shape[..], &[part.dtype().size()]].concat();
            (part.dtype(), Joined::new(Tiling { shape, ..whole.tiling }))
        });
        bytes.write(tile, raw::bytes(&raw::dense(part)));
    }

    fn finish_joining(whole: JoinedTensor) -> HostTensor {
        let (dtype, bytes) = whole.bytes.into_inner().expect("there is a tile");
        raw::from_bytes(&bytes.finish(), &whole.tiling.shape, dtype)
    }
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
