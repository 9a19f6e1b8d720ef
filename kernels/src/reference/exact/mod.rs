//! The exact reference: one pass over the graph in `f64`, applying each node's rule of rounding.

mod block_sums;
pub(crate) mod patterns;
mod plan;

use crate::graph::{Node, Program};
use crate::ops::operation::{Step, array};
use crate::ops::{self, Class, Composite, Edge, Op};
use crate::rounding::estimate::Traits;
use crate::rounding::precision::Storing;
use crate::rounding::samples::Sampler;
use crate::rounding::{Contract, Estimate, Precision};
use crate::tensor::{dtype, shape};
use crate::{DType, HostTensor, Result};
use plan::{Plan, Role};
use std::cell::RefCell;
use std::sync::Arc;

/// A node, and the number of a tie among that node's. Nodes that compute the same share their ties.
pub(crate) type Key = (usize, usize);

/// One or more elements near a jump.
#[derive(Clone, Copy)]
pub(crate) struct Tie {
    pub key: Key,
    /// The node and the position of its first element.
    pub node: usize,
    pub flat: usize,
    pub sides: usize,
    /// Whether it is about which element of a line is the largest, or the smallest.
    pub is_choice: bool,
}

/// Given a tie and all of its elements' positions: the side to take, if any. Exact's own is side 0.
pub(crate) type Choose<'a> = dyn FnMut(Tie, &mut dyn Iterator<Item = usize>) -> Option<usize> + 'a;

/// Whether a node's rule can give alternatives.
pub(crate) fn can_tie(node: &Node) -> bool {
    matches!(ops::edge(node.op()), Edge::Jump | Edge::Choice)
}

pub(crate) struct Walk<'a> {
    pub program: &'a Program,
    inputs: &'a [HostTensor],
    contract: Contract,
    threads: usize,
    plan: Plan,
    /// The elements of a kernel's outputs, if it takes that kernel's order among the ties which those show.
    pub shown: Vec<Vec<f64>>,
    /// Whether the sums in blocks of activations are of their values before quantising.
    pub has_unrounded_sums: bool,
}

/// The results that later nodes still need. The last reader gets a result for its own, and may
/// reuse its memory.
struct Live {
    results: Vec<Option<Arc<Estimate>>>,
    readers: Vec<usize>,
}

impl Live {
    fn read(&mut self, id: usize) -> Arc<Estimate> {
        self.readers[id] -= 1;
        let result =
            if self.readers[id] == 0 { self.results[id].take() } else { self.results[id].clone() };
        result.expect("it is kept until its last reader")
    }
}

impl<'a> Walk<'a> {
    pub fn new(
        program: &'a Program,
        inputs: &'a [HostTensor],
        contract: Contract,
        threads: usize,
    ) -> Self {
        Self {
            program,
            inputs,
            contract,
            threads,
            plan: Plan::of(program),
            shown: vec![],
            has_unrounded_sums: false,
        }
    }

    /// The positions of the outputs that hold the ids of an order.
    pub fn shown_outputs(&self) -> impl Iterator<Item = usize> {
        self.plan.shown.values().copied()
    }

    pub fn has_block_sums(&self) -> bool {
        self.plan.roles.iter().any(|role| role.block_sums.is_some())
    }

    /// The outputs, with the sides of ties that `choose` takes.
    pub fn outputs(&self, choose: &mut Choose<'_>) -> Result<Vec<Estimate>> {
        let mut live = self.run(choose, &mut |_, _| {})?;
        let conclude = |&id: &usize| match Arc::try_unwrap(live.read(id)) {
            Ok(last) => last.concluded(),
            Err(shared) => shared.conclusion(),
        };
        Ok(self.program.outputs().iter().map(conclude).collect())
    }

    pub fn observe(&self, visit: &mut dyn FnMut(usize, Arc<Estimate>)) -> Result<()> {
        let mut conclude = |id, result: &Estimate| visit(id, Arc::new(result.conclusion()));
        self.run(&mut |_, _| None, &mut conclude).map(drop)
    }

    fn run(
        &self,
        choose: &mut Choose<'_>,
        visit: &mut dyn FnMut(usize, &Estimate),
    ) -> Result<Live> {
        let mut readers: Vec<usize> = self.plan.roles.iter().map(|role| role.readers).collect();
        self.program.outputs().iter().for_each(|&id| readers[id] += 1);
        let mut live = Live { results: vec![None; readers.len()], readers };
        for id in self.order() {
            let operands = self.plan.roles[id].reads.iter().map(|&read| live.read(read)).collect();
            let mut result = self.apply(id, operands, choose)?;
            if can_tie(&self.program.nodes()[id]) {
                self.decide_ties(id, &mut result, choose);
            }
            result.tidy();
            visit(id, &result);
            live.results[id] = Some(Arc::new(result));
        }
        Ok(live)
    }

    /// The nodes that the outputs need. An input comes just before its first reader, so that a model's
    /// weights are never all in `f64` at once.
    fn order(&self) -> Vec<usize> {
        let nodes = self.program.nodes();
        let is_input = |id: usize| matches!(nodes[id].op(), Op::Input(_));
        let with_reads = |id: usize| self.plan.roles[id].reads.iter().copied().chain([id]);
        let needed = (0..nodes.len()).filter(|&id| !is_input(id)).flat_map(with_reads);
        let mut is_listed = vec![false; nodes.len()];
        let is_new = |&id: &usize| !std::mem::replace(&mut is_listed[id], true);
        needed.chain(self.program.outputs().iter().copied()).filter(is_new).collect()
    }

    fn apply(
        &self,
        id: usize,
        mut operands: Vec<Arc<Estimate>>,
        choose: &mut Choose<'_>,
    ) -> Result<Estimate> {
        let (node, role) = (&self.program.nodes()[id], &self.plan.roles[id]);
        let sampler =
            Sampler::new(id, node.op().name(), self.plan.samples, role.readers > 0, self.threads);
        let narrowed = self.contract.precision.filter(|_| node.dtype() == DType::F32);
        let (class, dtype) = (ops::class(node.op()), narrowed.unwrap_or(node.dtype()));
        let precision = &Precision::new(self.storing(class, dtype, role), self.contract, sampler);
        let (to, operation) = (node.result(), node.op().operation());
        let passes_on = matches!(class, Class::Move | Class::Conversion);
        let traits = Traits {
            floor: operation.floor(&operands, to),
            terms: 0,
            is_integer: !dtype.is_float(),
            is_narrow: dtype::is_narrow(dtype)
                || matches!(node.op(), Op::Composite(Composite::Storable(_)))
                || passes_on && operands.iter().all(|x| x.traits.is_narrow),
            rounding: if dtype.is_float() && !dtype::is_fp8(dtype) {
                precision.store.relative
            } else {
                0.0
            },
            is_shared: role.is_shared,
        };
        let (setting, inputs, scalars) = (&role.setting, self.inputs, &self.plan.scalars);
        let choose = RefCell::new(choose);
        let choose = &|flats: &[usize], sides| {
            let tie = Tie {
                key: (role.original, flats[0]),
                node: id,
                flat: flats[0],
                sides,
                is_choice: true,
            };
            choose.borrow_mut()(tie, &mut flats.iter().copied())
        };
        let shown = self
            .plan
            .shown
            .get(&role.original)
            .map(|&at| self.shown.get(at).map_or(&[][..], Vec::as_slice));
        let step = Step { to, precision, setting, inputs, scalars, choose, shown };
        let mut result = match &role.block_sums {
            None => operation.rounding(&step, operands),
            Some(sums) => {
                let (reads, earlier) = (array(operands.split_off(2)), precision.earlier());
                operation.rounding(&Step { precision: &earlier, ..step }, operands).and_then(
                    |product| {
                        sums.applied(
                            self.program,
                            product,
                            reads,
                            self.has_unrounded_sums,
                            precision,
                        )
                    },
                )
            }
        }
        .map_err(|error| node.failed(error))?;
        result.traits = Traits { terms: result.traits.terms, ..traits };
        Ok(result)
    }

    fn storing(&self, class: Class, dtype: DType, role: &Role) -> Storing {
        let Role { is_computed_with, is_recurrent, .. } = *role;
        let is_narrow = match class {
            Class::Input => true,
            Class::Conversion => !self.contract.once || is_computed_with,
            Class::Constant | Class::Move | Class::Elementwise | Class::Combination => {
                !self.contract.once
            }
        };
        Storing { dtype, is_narrow, is_computed_with, is_recurrent }
    }

    /// Puts each of a jump's ties on the side that `choose` takes. Where it takes none, the elements keep
    /// the error of their jump, and their alternatives.
    fn decide_ties(&self, id: usize, result: &mut Estimate, choose: &mut Choose<'_>) {
        let is_choice = ops::edge(self.program.nodes()[id].op()) == Edge::Choice
            || self.plan.roles[id].setting.extreme.is_some();
        for all in std::mem::take(&mut result.alternatives).chunk_by(|a, b| a.tie == b.tie) {
            let side = |side: usize| all.iter().filter(move |x| x.side == side);
            let tie = Tie {
                key: (self.plan.roles[id].original, all[0].tie),
                node: id,
                flat: all[0].flat,
                sides: all[all.len() - 1].side + 1,
                is_choice,
            };
            match choose(tie, &mut side(0).map(|x| x.flat)) {
                Some(chosen) => side(chosen).for_each(|x| result.take(x)),
                None => result.alternatives.extend(all),
            }
        }
    }

    /// How often the graph may be run to find a kernel's sides of its ties: for some seconds, or else for
    /// as long as a few ties need.
    pub fn affordable_runs(&self) -> usize {
        /// In samples of one element. A node costs some more for being set up.
        const WORK: usize = 1 << 33;
        const OVERHEAD: usize = 200;
        /// The fewest are what a few ties need. Beyond the most, a search finds nothing new.
        const RUNS: [usize; 2] = [40, 4000];
        let elements: usize =
            self.program.nodes().iter().map(|node| shape::count(node.shape()) + OVERHEAD).sum();
        (WORK / (elements * self.plan.samples)).clamp(RUNS[0], RUNS[1])
    }
}
