//! The finished plan: kernels in order, and the memory that they work in.

use super::ir::{Buffer, Kernel};
use crate::primitives::{Graph, Kind};
use crate::tensor::{raw, shape};
use crate::{DType, HostTensor, Result, ensure};
use std::collections::{BTreeMap, HashMap};

/// A block of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// The program's input at this position, with its number of elements and its dtype.
    Input(usize, usize, DType),
    /// An output of this many elements, all of which a kernel writes.
    Output(usize, DType),
    /// A tap of this many elements. What no kernel computes stays unwritten.
    Tap(usize, DType),
    /// Room of this many bytes, for one intermediate after another.
    Scratch(usize),
}

impl Slot {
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
pub(crate) struct Tensor {
    pub(crate) slot: usize,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
}

/// A compiled program, for any machine.
pub struct Plan {
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) slots: Vec<Slot>,
    /// Each buffer's slot, and its number of elements.
    pub(crate) buffers: HashMap<Buffer, (usize, usize)>,
    /// The program's outputs, and then the taps.
    pub(crate) results: Vec<Tensor>,
    taps: Vec<usize>,
    stored: Vec<usize>,
}

impl Plan {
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
pub(super) fn place(graph: &Graph, kernels: Vec<Kernel>) -> Plan {
    let mut plan = Plan {
        kernels: vec![],
        slots: vec![],
        buffers: HashMap::new(),
        results: vec![],
        taps: vec![],
        stored: vec![],
    };
    let add = |plan: &mut Plan, slot| {
        plan.slots.push(slot);
        plan.slots.len() - 1
    };
    let count = |id: usize| shape::count(&graph.nodes[id].shape);
    for (id, node) in graph.nodes.iter().enumerate() {
        let slot = match node.kind {
            Kind::Input(position) => Slot::Input(position, count(id), node.dtype),
            _ if graph.outputs.contains(&id) => Slot::Output(count(id), node.dtype),
            _ => continue,
        };
        let slot = add(&mut plan, slot);
        plan.buffers.insert(Buffer::Value(id), (slot, count(id)));
    }
    let result = |slot, id: usize, dtype| Tensor { slot, shape: graph.shape(id), dtype };
    let output =
        |&id: &usize| result(plan.buffers[&Buffer::Value(id)].0, id, graph.nodes[id].dtype);
    plan.results = graph.outputs.iter().map(output).collect();

    let reads: Vec<_> = kernels.iter().map(Kernel::reads).collect();
    let last_reader: HashMap<Buffer, usize> = reads
        .iter()
        .enumerate()
        .flat_map(|(at, reads)| reads.iter().map(move |read| (read.0, at)))
        .collect();
    let mut free: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (at, kernel) in kernels.iter().enumerate() {
        for (buffer, dtype) in kernel.writes() {
            let (Buffer::Value(id) | Buffer::Tap(id)) = buffer;
            let bytes = count(id) * dtype.size();
            if buffer == Buffer::Value(id) && graph.nodes[id].is_result {
                plan.stored.push(graph.nodes[id].origin);
            }
            let slot = match buffer {
                _ if plan.buffers.contains_key(&buffer) => continue,
                Buffer::Value(_) => {
                    match free.range_mut(bytes..).find_map(|(_, slots)| slots.pop()) {
                        Some(slot) => slot,
                        None => add(&mut plan, Slot::Scratch(bytes)),
                    }
                }
                Buffer::Tap(_) => {
                    let slot = add(&mut plan, Slot::Tap(count(id), dtype));
                    plan.results.push(result(slot, id, dtype));
                    plan.taps.push(graph.nodes[id].origin);
                    slot
                }
            };
            plan.buffers.insert(buffer, (slot, count(id)));
        }
        for (buffer, _) in reads[at].iter().filter(|read| last_reader[&read.0] == at) {
            let Some(&(slot, _)) = plan.buffers.get(buffer) else { continue };
            if let Slot::Scratch(bytes) = plan.slots[slot] {
                free.entry(bytes).or_default().push(slot);
            }
        }
    }
    Plan { kernels, ..plan }
}
