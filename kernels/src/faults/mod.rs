//! Runs the graph with a known kernel bug (a *fault*) injected, to see whether that reproduces a
//! kernel's wrong output. If it does, the report names the fault as the cause of the failure. The
//! faults themselves are listed in `ops::fault`.

mod plant;
mod residual;

pub use residual::{Residual, WeightedOutput};

use crate::graph::{self, PRODUCTS_PER_STEP, Program};
use crate::host::threads;
use crate::ops::fault::Fault;
use crate::ops::{Composite, Op, is_arithmetic};
use crate::tensor::shape;
use crate::{HostTensor, Result};
use std::collections::HashSet;
use std::sync::OnceLock;

/// Runs a graph repeatedly, each time with one simulated kernel bug (a fault). Only the nodes that
/// the fault affects are recomputed.
pub struct FaultInjector<'a> {
    program: &'a Program,
    inputs: &'a [HostTensor],
    /// Every node's result with no bug injected, computed on first use. Entry 0 is in `f64`, and
    /// entry 1 has each node rounded to its dtype, as in the eager reference.
    faultless: [OnceLock<Result<Vec<HostTensor>>>; 2],
    /// The indices of the casts whose rounding is a part of the formula, such as that of a
    /// quantiser's scale to `f16`. They round even when the rest of the graph runs in `f64`.
    quantisers: HashSet<usize>,
}

impl<'a> FaultInjector<'a> {
    /// Prepares to run `program` on `inputs`.
    pub fn new(program: &'a Program, inputs: &'a [HostTensor]) -> Self {
        let rounded =
            program.nodes().iter().filter(|node| *node.op() == Op::Composite(Composite::Rounded));
        let quantisers = rounded.map(|node| node.operands()[0]).collect();
        Self { program, inputs, faultless: Default::default(), quantisers }
    }

    /// Calls `work`, which runs the graph, for each of `0..count`, and returns the results in order.
    /// Runs of a small graph go side by side.
    pub fn each<T: Send + Sync>(
        &self,
        count: usize,
        threads: usize,
        work: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        /// The runs that go side by side may have this many elements in use.
        const ELEMENTS: usize = 1 << 24;
        let affordable = ELEMENTS / graph::live_elements(self.program).max(1);
        threads::map(threads.min(affordable), count, work)
    }

    /// A node's result in `f64`, without any fault.
    pub fn faultless(&self, id: usize) -> Result<&HostTensor> {
        Ok(&self.all_faultless(false)?[id])
    }

    /// The result of node `id` on these operands, without any fault. It is rounded to the node's
    /// dtype if `as_eager`, and otherwise kept in `f64`.
    pub fn step(&self, id: usize, operands: &[&HostTensor], as_eager: bool) -> Result<HostTensor> {
        let node = &self.program.nodes()[id];
        plant::faultless(node, operands, self.inputs, self.rounds(id, as_eager))
    }

    /// Whether the result of node `id` is rounded to its dtype. With `as_eager` every node's is,
    /// and otherwise only that of a cast which is part of a quantiser.
    fn rounds(&self, id: usize, as_eager: bool) -> bool {
        as_eager || self.quantisers.contains(&id)
    }

    fn all_faultless(&self, as_eager: bool) -> Result<&[HostTensor]> {
        let trace = || {
            let mut values: Vec<HostTensor> = vec![];
            for (id, node) in self.program.nodes().iter().enumerate() {
                let operands: Vec<_> = node.operands().iter().map(|&id| &values[id]).collect();
                values.push(self.step(id, &operands, as_eager)?);
            }
            Ok(values)
        };
        self.faultless[usize::from(as_eager)].get_or_init(trace).as_deref().map_err(Clone::clone)
    }

    /// For each node up to `output`, whether it has to be recomputed when the nodes `sites` change:
    /// whether it lies on a path from one of them to `output`.
    fn affected(&self, sites: &[usize], output: usize) -> Vec<bool> {
        let nodes = &self.program.nodes()[..=output];
        let (mut is_reached, mut is_needed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
        sites.iter().filter(|&&site| site <= output).for_each(|&site| is_reached[site] = true);
        for (id, node) in nodes.iter().enumerate() {
            is_reached[id] |= node.operands().iter().any(|&operand| is_reached[operand]);
        }
        is_needed[output] = true;
        for (id, node) in nodes.iter().enumerate().rev() {
            node.operands().iter().for_each(|&operand| is_needed[operand] |= is_needed[id]);
        }
        (0..=output).map(|id| is_reached[id] && is_needed[id]).collect()
    }

    /// Estimates the cost of recomputing node `output` with `fault` injected at the nodes `sites`.
    /// The unit is one elementwise operation on one element. The cost is 0 if the fault does not
    /// reach the output.
    pub fn work(&self, fault: Fault, sites: &[usize], output: usize) -> usize {
        /// The cost of one multiply-add of a matmul whose 16-bit accumulator is simulated in
        /// software, in elementwise operations on one element.
        const EMULATED: usize = 2;
        /// The fixed cost of running any node, in elementwise operations on one element.
        const OVERHEAD: usize = 200;
        let nodes = self.program.nodes();
        let of_node = |id: usize| {
            let node = &nodes[id];
            let read: usize =
                node.operands().iter().map(|&id| shape::count(nodes[id].shape())).sum();
            let terms = shape::count(node.shape()) * graph::products(self.program, node);
            let is_emulated = matches!(fault, Fault::NarrowSums(..)) && is_arithmetic(node.op());
            OVERHEAD + read + if is_emulated { EMULATED * terms } else { terms / PRODUCTS_PER_STEP }
        };
        let affected = self.affected(sites, output);
        (0..affected.len()).filter(|&id| affected[id]).map(of_node).sum()
    }

    /// The elements of node `output`, with `fault` injected at each of the nodes `sites`, which
    /// must be sorted.
    pub fn with_fault(&self, fault: Fault, sites: &[usize], output: usize) -> Result<Vec<f64>> {
        self.replacing(sites, output, fault.changes_rounding(), &|id, operands| {
            plant::faulty(fault, self.program, &self.program.nodes()[id], operands, self.inputs)
        })
    }

    /// The elements of node `output`, if the result of each of the nodes `sites` is replaced with
    /// `change(id, operands)`. `sites` must be sorted. The other nodes are rounded to their dtypes
    /// if `as_eager`, and otherwise kept in `f64`.
    pub fn replacing(
        &self,
        sites: &[usize],
        output: usize,
        as_eager: bool,
        change: &dyn Fn(usize, &[&HostTensor]) -> Result<HostTensor>,
    ) -> Result<Vec<f64>> {
        let affected = self.affected(sites, output);
        let faultless = self.all_faultless(as_eager)?;
        let mut changed: Vec<Option<HostTensor>> = vec![None; affected.len()];
        let last_uses = graph::last_uses(self.program);
        for id in (0..affected.len()).filter(|&id| affected[id]) {
            let value = |&id: &usize| changed[id].as_ref().unwrap_or(&faultless[id]);
            let operands: Vec<_> = self.program.nodes()[id].operands().iter().map(value).collect();
            changed[id] = Some(match sites.binary_search(&id) {
                Ok(_) => change(id, &operands)?,
                Err(_) => self.step(id, &operands, as_eager)?,
            });
            let read = self.program.nodes()[id].operands().iter();
            read.filter(|&&at| last_uses[at] == id).for_each(|&at| changed[at] = None);
        }
        Ok(changed[output].as_ref().unwrap_or(&faultless[output]).to_f64_vec())
    }
}
