//! The operations to evaluate, either of a whole graph or of one tile.

use super::masked_keys::MaskedKeys;
use crate::HostTensor;
use crate::graph::Program;
use crate::ops::{Op, TensorType};
use crate::tensor::{raw, shape};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

/// A node of the program, or one tile of it.
#[derive(Clone)]
pub(crate) struct ScheduledNode {
    /// The node's index in the program.
    pub id: usize,
    /// The positions in the schedule of the values that the node is computed from.
    pub(super) reads: Vec<usize>,
    pub(super) shape: Vec<usize>,
    /// The coordinates of the tile's first element.
    pub(super) start: Vec<usize>,
    /// The number of the node's elements that are in earlier tiles.
    pub earlier_elements: usize,
    /// For an input of the graph, its elements.
    pub(super) input: Option<HostTensor>,
    /// False if the evaluator needs the node's operands whole.
    pub(super) may_split: bool,
    /// For the product of attention's weights and values, its mask.
    pub(super) masked_keys: Option<MaskedKeys>,
    /// If this is set, the value is not computed. It is this range along this axis of the one value
    /// that the node reads.
    pub(super) window: Option<(usize, Range<usize>)>,
}

impl ScheduledNode {
    pub(super) fn len(&self) -> usize {
        shape::count(&self.shape)
    }

    /// Limits the node to `range` along `axis`.
    pub(super) fn narrow(&mut self, axis: usize, range: Range<usize>) {
        self.earlier_elements += self.len() / self.shape[axis] * range.start;
        (self.start[axis], self.shape[axis]) = (self.start[axis] + range.start, range.len());
        self.input = self.input.take().map(|input| raw::narrow(&input, axis, range));
    }

    /// A node that takes `range` along `axis` from this one, which is at position `at`.
    pub(super) fn window(&self, at: usize, axis: usize, range: Range<usize>) -> Self {
        let (reads, window) = (vec![at], Some((axis, range.clone())));
        let mut node = Self {
            reads,
            window,
            input: None,
            may_split: false,
            masked_keys: None,
            ..self.clone()
        };
        node.narrow(axis, range);
        node
    }

    /// What an evaluator passes to the node's operation: that operation, the type of the result,
    /// and the graph's inputs. An input's tile is passed as the only input.
    pub fn call<'a>(&'a self, program: &'a Program) -> (&'a Op, TensorType, &'a [HostTensor]) {
        let node = &program.nodes()[self.id];
        let op = if self.input.is_some() { &Op::Input(0) } else { node.op() };
        (op, node.result().with_shape(self.shape.clone()), self.input.as_slice())
    }
}

/// Nodes in an order in which they can run.
pub(crate) struct Schedule<'a> {
    pub(super) program: &'a Program,
    pub(super) nodes: Vec<ScheduledNode>,
    /// The positions of the nodes whose values are wanted.
    pub(super) results: Vec<usize>,
    readers: OnceLock<Vec<Vec<usize>>>,
}

impl<'a> Schedule<'a> {
    /// The nodes of `program` for which `reads` lists operands, with the values of `results`
    /// wanted. Those for which `may_split` is true may be evaluated in tiles.
    pub fn new<'b>(
        program: &'a Program,
        inputs: &[HostTensor],
        results: &[usize],
        reads: impl Fn(usize) -> Option<&'b [usize]>,
        may_split: impl Fn(usize) -> bool,
    ) -> Self {
        let (mut nodes, mut positions) = (vec![], vec![0; program.nodes().len()]);
        let masks = MaskedKeys::all(program);
        for (id, node) in program.nodes().iter().enumerate() {
            let Some(reads) = reads(id) else { continue };
            positions[id] = nodes.len();
            nodes.push(ScheduledNode {
                id,
                reads: reads.iter().map(|&read| positions[read]).collect(),
                shape: node.shape().to_vec(),
                start: vec![0; node.shape().len()],
                earlier_elements: 0,
                input: if let Op::Input(at) = *node.op() { Some(inputs[at].clone()) } else { None },
                may_split: may_split(id),
                masked_keys: masks.get(&id).copied(),
                window: None,
            });
        }
        Self::of_nodes(program, nodes, results.iter().map(|&id| positions[id]).collect())
    }

    pub(super) fn of_nodes(
        program: &'a Program,
        nodes: Vec<ScheduledNode>,
        results: Vec<usize>,
    ) -> Self {
        Self { program, nodes, results, readers: OnceLock::new() }
    }

    pub(super) fn op(&self, at: usize) -> &Op {
        self.program.nodes()[self.nodes[at].id].op()
    }

    pub(super) fn operand_shapes(&self, at: usize) -> Vec<&[usize]> {
        self.nodes[at].reads.iter().map(|&read| &self.nodes[read].shape[..]).collect()
    }

    /// The positions of the nodes that read the node at position `at`.
    pub(super) fn readers(&self, at: usize) -> &[usize] {
        let list = || {
            let mut readers = vec![vec![]; self.nodes.len()];
            for (reader, node) in self.nodes.iter().enumerate() {
                node.reads.iter().for_each(|&read| readers[read].push(reader));
            }
            readers
        };
        &self.readers.get_or_init(list)[at]
    }

    /// The ascending positions of `nodes` and of all that they depend on, as far as those are not
    /// done.
    pub(super) fn ancestors(&self, nodes: &[usize], is_done: &[bool]) -> Vec<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), nodes.to_vec());
        while let Some(at) = pending.pop() {
            if !is_done[at] && found.insert(at) {
                pending.extend(&self.nodes[at].reads);
            }
        }
        found.into_iter().collect()
    }

    /// For each node, how often its value is read, as an operand or as a result.
    pub(super) fn read_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        let reads = self.nodes.iter().flat_map(|node| &node.reads).chain(&self.results);
        reads.for_each(|&read| counts[read] += 1);
        counts
    }
}
