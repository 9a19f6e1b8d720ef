//! Estimates whether a stage of diagnosis fits in memory. A failed allocation aborts the whole test
//! binary, so a stage is started only if its estimate fits in the memory that is still free.

use crate::Case;
use crate::host::memory;
use crate::report::Row;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tensor_parity_kernels::graph::{Node, Program};
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::reference::largest_whole_tensor;
use tensor_parity_kernels::tensor::shape;

/// The memory that a diagnosis needs for each element of the node that it is computing: the
/// operands, the result and a copy, each with a value, a standard deviation and some simulated
/// rounding errors.
const WORKING_BYTES: usize = 64;
/// The memory that a diagnosis holds for each element of every node in the graph: the eager value,
/// the backend's value, the f64 value and its standard deviation.
const KEPT_BYTES: usize = 32;
/// The memory that a diagnosis needs for each element of the output that it examines: the eager
/// value, an error ratio, and two copies in `f64`.
const COMPARED_BYTES: usize = 32;
/// The memory needed to save one output element of a failed test: the kernel's, the eager and the
/// f64 result, once as tensors and once as the bytes of a file.
const SAVED_BYTES: usize = 48;
/// Large failures are diagnosed one at a time, so that memory does not run out. A diagnosis that
/// needs at most this many bytes does not wait for its turn.
const SMALL: usize = 64 << 20;

/// A part of the work of diagnosing a failure.
#[derive(Clone, Copy)]
pub(crate) enum DiagnosisStage {
    /// Comparing an output with the eager result, and looking for a pattern in the errors.
    Elements,
    /// Running the graph again and keeping every node's result.
    Nodes,
    /// Writing the inputs and the outputs to files.
    Files,
}

impl DiagnosisStage {
    /// An estimate of the memory that this stage needs.
    fn bytes(self, case: &Case) -> usize {
        let nodes = case.program().nodes();
        let count = |node: &Node| shape::count(node.shape());
        let outputs = || case.program().outputs().iter().map(|&id| count(&nodes[id]));
        let largest = || largest_whole_tensor(case.program(), case.inputs().tensors());
        let eager = || (largest() + most_patches(nodes)) * 2 * size_of::<f64>();
        let compared = COMPARED_BYTES * outputs().max().unwrap_or(0);
        let inputs = case.inputs().to_save().map(|(_, input)| input.len() * input.dtype().size());
        match self {
            Self::Elements => eager() + compared,
            Self::Nodes => for_all_nodes(case.program()) + compared,
            Self::Files => {
                eager() + SAVED_BYTES * outputs().sum::<usize>() + 2 * inputs.sum::<usize>()
            }
        }
    }

    pub fn fits(self, case: &Case) -> bool {
        memory::room().is_none_or(|room| self.bytes(case) <= room)
    }

    /// The report row that says what is missing because this stage did not fit in memory.
    pub fn left_out(self, case: &Case) -> Row {
        let what = match self {
            Self::Elements => "the comparison with eager, the map and the search for a cause were",
            Self::Nodes => "following the error through the graph was",
            Self::Files => "saving the tensors was",
        };
        left_out(what, self.bytes(case))
    }
}

/// An estimate of the memory that it takes to run a program and keep every node's result.
fn for_all_nodes(program: &Program) -> usize {
    let counts = || program.nodes().iter().map(|node| shape::count(node.shape()));
    let working = counts().max().unwrap_or(0) + most_patches(program.nodes());
    KEPT_BYTES * counts().sum::<usize>() + WORKING_BYTES * working
}

/// If the search for a known fault in `program` would not fit in memory, the report row that says
/// so.
pub(crate) fn search_left_out(program: &Program) -> Option<Row> {
    let bytes = for_all_nodes(program);
    memory::room()
        .filter(|&room| bytes > room)
        .map(|_| left_out("the search for a cause was", bytes))
}

/// The report row that says `what` was left out, because it needs this many `bytes`.
fn left_out(what: &str, bytes: usize) -> Row {
    const MIB: usize = 1 << 20;
    let (needed, room) = (bytes / MIB, memory::room().unwrap_or(0) / MIB);
    let text =
        format!("{what} left out: that may take {needed} MiB of memory, and {room} MiB are free");
    Row::text("memory", text)
}

/// Takes a lock that lets only one test at a time diagnose a large failure, since each would count
/// on the same free memory. A small case needs no lock and gets `None`.
pub(crate) fn take_turn(case: &Case) -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    (DiagnosisStage::Nodes.bytes(case) > SMALL)
        .then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The number of elements in the largest im2col matrix of a convolution.
fn most_patches(nodes: &[Node]) -> usize {
    let patches = |node: &Node| {
        let Op::Conv2d { window, .. } = node.op() else { return 0 };
        let channels = nodes[node.operands()[0]].shape()[1];
        shape::count(&shape::with_size(node.shape(), 1, channels)) * window.size[0] * window.size[1]
    };
    nodes.iter().map(patches).max().unwrap_or(0)
}
