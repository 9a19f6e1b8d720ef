//! The finished plan: kernels in order, and the memory that they work in.

use super::ir::{IrBuffer, IrKernel};
use crate::primitives::{PrimitiveGraph, PrimitiveKind};
use crate::tensor::{raw, shape};
use crate::{DType, HostTensor, Result, ensure};
use std::collections::{BTreeMap, HashMap};

/// A block of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemorySlot {
    /// The program's input at this position, with its number of elements and its dtype.
    Input(usize, usize, DType),
    /// An output of this many elements, all of which a kernel writes.
    Output(usize, DType),
    /// A tap of this many elements. What no kernel computes stays unwritten.
    Tap(usize, DType),
    /// Room of this many bytes, for one intermediate after another.
    Scratch(usize),
}

impl MemorySlot {
    /// The elements that have to be allocated for it. Scratch memory counts in `f16`, whose marker is a NaN in
    /// the wider float types too.
    pub fn own_elements(self) -> (usize, DType) {
        match self {
            Self::Input(_, _, dtype) => (0, dtype),
            Self::Output(count, dtype) | Self::Tap(count, dtype) => (count, dtype),
            Self::Scratch(bytes) => (bytes.div_ceil(DType::F16.size()), DType::F16),
        }
    }

    /// The inputs as kernels read them. Native code trusts their sizes, so those are checked.
    pub fn dense_inputs(slots: &[Self], inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        for slot in slots {
            if let Self::Input(position, len, dtype) = *slot {
                let fits = inputs
                    .get(position)
                    .is_some_and(|input| (input.len(), input.dtype()) == (len, dtype));
                ensure!(fits, "input {position} should be {len} elements of {dtype}");
            }
        }
        Ok(inputs.iter().map(raw::dense).collect())
    }
}

/// A result of a plan.
#[derive(Clone, Debug)]
pub(crate) struct PlannedTensor {
    pub(crate) slot: usize,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
}

/// A compiled program, for any machine.
pub struct CompiledPlan {
    pub(crate) kernels: Vec<IrKernel>,
    pub(crate) slots: Vec<MemorySlot>,
    /// Each buffer's slot, and its number of elements.
    pub(crate) buffers: HashMap<IrBuffer, (usize, usize)>,
    /// The program's outputs, and then the taps.
    pub(crate) results: Vec<PlannedTensor>,
    taps: Vec<usize>,
    stored: Vec<usize>,
}

impl CompiledPlan {
    /// The program's nodes that each kernel computes, in the order that the kernels run.
    pub fn groups(&self) -> Vec<&[usize]> {
        self.kernels.iter().map(|kernel| &kernel.origins[..]).collect()
    }

    /// The node that each result after the program's outputs shows.
    pub fn taps(&self) -> &[usize] {
        &self.taps
    }

    /// Whether a node's result is stored, and so rounded to its dtype.
    pub fn stores(&self, node: usize) -> bool {
        self.stored.contains(&node)
    }
}

/// Gives each buffer a slot. An intermediate's slot is used again once its last reader has run.
pub(super) fn place(graph: &PrimitiveGraph, kernels: Vec<IrKernel>) -> CompiledPlan {
    let mut plan = CompiledPlan {
        kernels: vec![],
        slots: vec![],
        buffers: HashMap::new(),
        results: vec![],
        taps: vec![],
        stored: vec![],
    };
    let add = |plan: &mut CompiledPlan, slot| {
        plan.slots.push(slot);
        plan.slots.len() - 1
    };
    let count = |id: usize| shape::count(&graph.nodes[id].shape);
    for (id, node) in graph.nodes.iter().enumerate() {
        let slot = match node.kind {
            PrimitiveKind::Input(position) => MemorySlot::Input(position, count(id), node.dtype),
            _ if graph.outputs.contains(&id) => MemorySlot::Output(count(id), node.dtype),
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
    let last_reader: HashMap<IrBuffer, usize> = reads
        .iter()
        .enumerate()
        .flat_map(|(at, reads)| reads.iter().map(move |read| (read.0, at)))
        .collect();
    let mut free: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (at, kernel) in kernels.iter().enumerate() {
        for (buffer, dtype) in kernel.writes() {
            let (IrBuffer::Value(id) | IrBuffer::Tap(id)) = buffer;
            let bytes = count(id) * dtype.size();
            if buffer == IrBuffer::Value(id) && graph.nodes[id].is_result {
                plan.stored.push(graph.nodes[id].origin);
            }
            let slot = match buffer {
                _ if plan.buffers.contains_key(&buffer) => continue,
                IrBuffer::Value(_) => {
                    match free.range_mut(bytes..).find_map(|(_, slots)| slots.pop()) {
                        Some(slot) => slot,
                        None => add(&mut plan, MemorySlot::Scratch(bytes)),
                    }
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
