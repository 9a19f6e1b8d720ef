//! Whether a stage of diagnosis fits in memory. An allocation that fails aborts the whole test binary, so each stage is
//! only started if its estimate fits beside what is in use.

use crate::Case;
use crate::host::memory;
use crate::report::Row;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tensor_parity_kernels::graph::Node;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::shape;

/// For each element of the node that is being computed: its operands, its result and a copy, each as a value, a
/// deviation and some samples.
const WORKING_BYTES: usize = 64;
/// For each element of each node that is kept: eager's value, a backend's, the exact one and its deviation.
const KEPT_BYTES: usize = 32;
/// For each element of an output that is looked at: its reading, its ratio, and several copies in `f64`.
const COMPARED_BYTES: usize = 100;
/// For each element that is saved: the result, eager's and exact's, once as tensors and once as a file's bytes.
const SAVED_BYTES: usize = 48;
/// A stage that takes less than this does not wait for those of other tests.
const SMALL: usize = 64 << 20;

/// A part of the work on a failure.
#[derive(Clone, Copy)]
pub(crate) enum DiagnosisStage {
    /// Comparing an output with eager's, and looking for a pattern.
    Elements,
    /// Running the graph again while holding each node's result.
    Inside,
    /// Saving the inputs and the outputs.
    Files,
}

impl DiagnosisStage {
    fn bytes(self, case: &Case) -> usize {
        let nodes = case.program().nodes();
        let count = |node: &Node| shape::count(node.shape());
        let outputs = || case.program().outputs().iter().map(|&id| count(&nodes[id]));
        let largest = nodes.iter().map(count).max().unwrap_or(0);
        let patches = nodes.iter().map(|node| patches(node, nodes)).max().unwrap_or(0);
        let of_eager = (largest + patches) * 2 * size_of::<f64>();
        let inputs = case.inputs().to_save().map(|(_, input)| input.len() * input.dtype().size());
        match self {
            Self::Elements => of_eager + COMPARED_BYTES * outputs().max().unwrap_or(0),
            Self::Inside => {
                let kept = KEPT_BYTES * nodes.iter().map(count).sum::<usize>();
                kept + WORKING_BYTES * (largest + patches)
                    + COMPARED_BYTES * outputs().max().unwrap_or(0)
            }
            Self::Files => {
                of_eager + SAVED_BYTES * outputs().sum::<usize>() + 2 * inputs.sum::<usize>()
            }
        }
    }

    pub fn fits(self, case: &Case) -> bool {
        memory::room().is_none_or(|room| self.bytes(case) <= room)
    }

    /// The row that says what the report lacks for want of this stage.
    pub fn left_out(self, case: &Case) -> Row {
        const MIB: usize = 1 << 20;
        let what = match self {
            Self::Elements => "the comparison with eager, the map and the search for a cause were",
            Self::Inside => "the search for a cause was",
            Self::Files => "saving the tensors was",
        };
        let (needed, room) = (self.bytes(case) / MIB, memory::room().unwrap_or(0) / MIB);
        let text = format!(
            "{what} left out: that may take {needed} MiB of memory, and {room} MiB are free"
        );
        Row::text("memory", text)
    }
}

/// Keeps other tests from diagnosing a large failure meanwhile, since each would count on the same free memory.
pub(crate) fn take_turn(case: &Case) -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    (DiagnosisStage::Inside.bytes(case) > SMALL)
        .then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The elements of a convolution's input, once each window of it is a column of a matrix.
fn patches(node: &Node, nodes: &[Node]) -> usize {
    let Op::Conv2d { window, .. } = node.op() else { return 0 };
    let channels = nodes[node.operands()[0]].shape()[1];
    shape::count(&shape::with_size(node.shape(), 1, channels)) * window.size[0] * window.size[1]
}
