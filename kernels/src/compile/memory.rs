//! Memory planning, and the finished plan: the kernels in execution order, and their buffers.

use super::ir::{IrBuffer, IrKernel};
use crate::primitives::{PrimitiveGraph, PrimitiveKind};
use crate::tensor::{raw, shape};
use crate::{DType, HostTensor, Result, ensure};
use std::collections::{BTreeMap, HashMap, HashSet};

/// One block of memory that a compiled program needs when it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemorySlot {
    /// A program input: its position among the inputs, its number of elements and its dtype.
    Input(usize, usize, DType),
    /// An output of this many elements. The kernels write all of them.
    Output(usize, DType),
    /// A tap (an intermediate result kept for diagnosis) of this many elements. Elements that no
    /// kernel computes stay unwritten.
    Tap(usize, DType),
    /// Scratch memory of this many bytes, reused for one intermediate after another.
    Scratch(usize),
}

impl MemorySlot {
    /// The number and dtype of the elements to allocate for this slot. An input needs none. Scratch
    /// memory is allocated as `f16`, because the NaN that marks unwritten `f16` memory (the marker)
    /// also reads as NaN in `bf16`, `f32` and `f64`.
    pub fn allocation(self) -> (usize, DType) {
        match self {
            Self::Input(_, _, dtype) => (0, dtype),
            Self::Output(count, dtype) | Self::Tap(count, dtype) => (count, dtype),
            Self::Scratch(bytes) => (bytes.div_ceil(DType::F16.size()), DType::F16),
        }
    }

    /// Dense row-major versions of the inputs, as kernels read them. Their sizes and dtypes are
    /// checked here, since native code trusts them.
    pub fn dense_inputs(slots: &[Self], inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        for slot in slots {
            if let Self::Input(position, len, dtype) = *slot {
                let found = inputs.get(position).map(|input| (input.len(), input.dtype()));
                let fits = found == Some((len, dtype));
                ensure!(fits, "input {position} should be {len} elements of {dtype}");
            }
        }
        Ok(inputs.iter().map(raw::dense).collect())
    }
}

/// An output of a compiled program, or an intermediate result that it keeps for diagnosis, with the
/// index of the [`MemorySlot`] that holds it.
#[derive(Clone, Debug)]
pub(crate) struct PlannedTensor {
    pub(crate) slot: usize,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
}

/// A compiled program, independent of the target machine.
pub struct CompiledPlan {
    pub(crate) kernels: Vec<IrKernel>,
    pub(crate) slots: Vec<MemorySlot>,
    /// For each buffer, the index of its memory in `slots`, and its number of elements.
    pub(crate) buffers: HashMap<IrBuffer, (usize, usize)>,
    /// The program's outputs, and then any intermediate results that are kept for diagnosis (taps).
    pub(crate) results: Vec<PlannedTensor>,
    taps: Vec<usize>,
    /// The program nodes whose results are stored in memory.
    stored: HashSet<usize>,
}

impl CompiledPlan {
    /// For each kernel in execution order, the program nodes that it computes.
    pub fn groups(&self) -> Vec<&[usize]> {
        self.kernels.iter().map(|kernel| &kernel.origins[..]).collect()
    }

    /// For each intermediate result that is kept for diagnosis (a tap), the program node whose
    /// value it holds. A run returns these results after the program's outputs.
    pub fn taps(&self) -> &[usize] {
        &self.taps
    }

    /// Whether a node's result is stored in memory, and therefore rounded to its dtype.
    pub fn stores(&self, node: usize) -> bool {
        self.stored.contains(&node)
    }
}

/// Assigns each buffer a block of memory, which completes the compiled program. An intermediate's
/// block is reused once its last reader has run.
pub(super) fn place(graph: &PrimitiveGraph, kernels: Vec<IrKernel>) -> CompiledPlan {
    let mut plan = CompiledPlan {
        kernels: vec![],
        slots: vec![],
        buffers: HashMap::new(),
        results: vec![],
        taps: vec![],
        stored: HashSet::new(),
    };
    let add = |plan: &mut CompiledPlan, slot| {
        plan.slots.push(slot);
        plan.slots.len() - 1
    };
    let count = |id: usize| shape::count(&graph.nodes[id].shape);
    let outputs: HashSet<usize> = graph.outputs.iter().copied().collect();
    for (id, node) in graph.nodes.iter().enumerate() {
        let slot = match node.kind {
            PrimitiveKind::Input(position) => MemorySlot::Input(position, count(id), node.dtype),
            _ if outputs.contains(&id) => MemorySlot::Output(count(id), node.dtype),
            _ => continue,
        };
        let slot = add(&mut plan, slot);
        plan.buffers.insert(IrBuffer::Value(id), (slot, count(id)));
    }
    let result = |slot, id: usize, dtype| PlannedTensor { slot, shape: graph.shape(id), dtype };
    let output =
        |&id: &usize| result(plan.buffers[&IrBuffer::Value(id)].0, id, graph.nodes[id].dtype);
    plan.results = graph.outputs.iter().map(output).collect();

    let reads: Vec<_> = kernels.iter().map(IrKernel::reads).collect();
    let mut last_reader = HashMap::new();
    for (at, reads) in reads.iter().enumerate() {
        last_reader.extend(reads.iter().map(|read| (read.0, at)));
    }
    // The scratch slots that are free for reuse, by size in bytes.
    let mut free: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (at, kernel) in kernels.iter().enumerate() {
        for (buffer, dtype) in kernel.writes() {
            let (IrBuffer::Value(id) | IrBuffer::Tap(id)) = buffer;
            let bytes = count(id) * dtype.size();
            if buffer == IrBuffer::Value(id) && graph.nodes[id].is_result {
                plan.stored.insert(graph.nodes[id].origin);
            }
            let slot = match buffer {
                _ if plan.buffers.contains_key(&buffer) => continue,
                IrBuffer::Value(_) => {
                    let reused = free.range_mut(bytes..).find_map(|(_, slots)| slots.pop());
                    reused.unwrap_or_else(|| add(&mut plan, MemorySlot::Scratch(bytes)))
                }
                IrBuffer::Tap(_) => {
                    let slot = add(&mut plan, MemorySlot::Tap(count(id), dtype));
                    plan.results.push(result(slot, id, dtype));
                    plan.taps.push(graph.nodes[id].origin);
                    slot
                }
            };
            plan.buffers.insert(buffer, (slot, count(id)));
        }
        for (buffer, _) in reads[at].iter().filter(|read| last_reader[&read.0] == at) {
            let Some(&(slot, _)) = plan.buffers.get(buffer) else { continue };
            if let MemorySlot::Scratch(bytes) = plan.slots[slot] {
                free.entry(bytes).or_default().push(slot);
            }
        }
    }
    CompiledPlan { kernels, ..plan }
}
