//! The exact reference: one pass over the graph in `f64`, applying each node's rule of rounding.

mod block_sums;
mod plan;
mod stores;

pub(crate) use plan::{can_tie, complements};
pub(crate) use stores::StoreChoices;

use crate::graph::Program;
use crate::ops::operation::{ExactStep, array};
use crate::ops::sources::{Complement, ScalarRelations};
use crate::ops::{self, Composite, Op, OpClass, Singularity};
use crate::rounding::estimate::Provenance;
use crate::rounding::identity::Selections;
use crate::rounding::precision::NodeStorage;
use crate::rounding::samples::Sampler;
use crate::rounding::{Contract, Estimate, NodePrecision};
use crate::tensor::{dtype, shape};
use crate::{DType, HostTensor, Result};
use plan::{EvaluationPlan, NodeRole, passes_on};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use stores::{StorePoint, stored_type};

/// If several operations read a value, each adds this share of a rounding's variance. Two readers differ by a whole
/// rounding or not at all, which is half of its variance on average, and they share that.
const DISAGREEMENT: f64 = 0.25;

/// A node, and the number of a tie among that node's. Nodes that compute the same share their ties.
pub(crate) type TieId = (usize, usize);

/// One or more elements near a jump.
#[derive(Clone, Copy)]
pub(crate) struct Tie {
    pub key: TieId,
    /// The node and the position of its first element.
    pub node: usize,
    pub flat: usize,
    pub sides: usize,
    /// Whether it is about which element of a line is the largest, or the smallest.
    pub is_choice: bool,
}

/// Given a tie and all of its elements' positions: the side to take, if any. Exact's own is side 0.
pub(crate) type BranchChooser<'a> =
    dyn FnMut(Tie, &mut dyn Iterator<Item = usize>) -> Option<usize> + 'a;

/// What a budget leaves unchecked inside its graph.
#[derive(Clone, Debug, Default)]
pub struct Unchecked {
    /// By node, how many ties were too many to follow. Each counts as an error of the size of its jump.
    pub blurred: BTreeMap<usize, usize>,
    /// Whether none of the ways that were tried for those ties explains the outputs, though an untried one might.
    pub is_unexplained: bool,
    /// By node, how many elements are so far out in a bounded function's tail that no digit of them is checked.
    pub tails: BTreeMap<usize, usize>,
    /// The node of a scalar that the kernel computes in `f32`. The other scalars may then be off as far as that is.
    pub computed_scalar: Option<usize>,
}

/// The outputs of a graph with their budgets.
#[derive(Clone)]
#[must_use]
pub struct Budgets {
    /// The exact values and their deviations.
    pub outputs: Vec<Arc<Estimate>>,
    /// What those leave unchecked.
    pub leeway: Unchecked,
}

/// One way to run a graph. Its public fields are what is known, or supposed, of the kernel that is being judged.
#[derive(Clone)]
pub(crate) struct ExactEvaluator<'a> {
    pub program: &'a Program,
    pub inputs: &'a [HostTensor],
    pub contract: Contract,
    pub threads: usize,
    plan: Arc<EvaluationPlan>,
    scalars: ScalarRelations,
    /// By the first node that makes a choice, the position that the kernel chose for each element, where that is known.
    pub shown: HashMap<usize, Arc<[Option<f64>]>>,
    /// Whether the sums in blocks of activations are of their values before quantising.
    pub has_unrounded_sums: bool,
    pub stores: Option<StoreChoices>,
    /// How often this and its clones have run the graph.
    runs: Arc<AtomicUsize>,
}

/// The state of one pass. The last reader gets a result for its own, and may reuse its memory.
struct EvaluationState<'a, 'b> {
    results: Vec<Option<Arc<Estimate>>>,
    readers: Vec<usize>,
    choose: RefCell<(&'a mut BranchChooser<'b>, Unchecked)>,
    contests: Selections,
}

impl EvaluationState<'_, '_> {
    fn read(&mut self, id: usize) -> Arc<Estimate> {
        self.readers[id] -= 1;
        let result =
            if self.readers[id] == 0 { self.results[id].take() } else { self.results[id].clone() };
        result.expect("it is kept until its last reader")
    }

    /// The side to take. A tie that is not followed is counted.
    fn side(&self, tie: Tie, flats: &mut dyn Iterator<Item = usize>) -> Option<usize> {
        let (choose, leeway) = &mut *self.choose.borrow_mut();
        let side = choose(tie, flats);
        if side.is_none() {
            *leeway.blurred.entry(tie.node).or_default() += 1;
        }
        side
    }
}

impl<'a> ExactEvaluator<'a> {
    pub fn new(
        program: &'a Program,
        inputs: &'a [HostTensor],
        contract: Contract,
        threads: usize,
    ) -> Self {
        let plan = Arc::new(EvaluationPlan::of(program));
        let (scalars, shown) = (plan.scalars.clone(), HashMap::new());
        Self {
            program,
            inputs,
            contract,
            threads,
            plan,
            scalars,
            shown,
            has_unrounded_sums: false,
            stores: None,
            runs: Arc::default(),
        }
    }

    /// The same for a kernel that computes this scalar in `f32`.
    pub fn computing(&self, complement: Complement) -> Self {
        let mut other = self.clone();
        other.scalars.computed = Some(complement);
        other
    }

    /// The first node that computes what this one does.
    pub fn original(&self, id: usize) -> usize {
        self.plan.roles[id].original
    }

    pub fn has_block_sums(&self) -> bool {
        self.plan.roles.iter().any(|role| role.block_sums.is_some())
    }

    /// The outputs, with the sides of ties that `choose` takes.
    pub fn budgets(&self, choose: &mut BranchChooser<'_>) -> Result<Budgets> {
        let mut pass = self.run(choose, &mut |_, _| {})?;
        let conclude = |&id: &usize| {
            Arc::new(match Arc::try_unwrap(self.handed_on(pass.read(id), id, None)) {
                Ok(last) => last.concluded(),
                Err(shared) => shared.conclusion(),
            })
        };
        let outputs = self.program.outputs().iter().map(conclude).collect();
        Ok(Budgets { outputs, leeway: pass.choose.into_inner().1 })
    }

    /// Shows each node's result to `visit`, with the sides of ties that `choose` takes.
    pub fn observe(
        &self,
        choose: &mut BranchChooser<'_>,
        visit: &mut dyn FnMut(usize, &Estimate),
    ) -> Result<()> {
        self.run(choose, visit).map(drop)
    }

    fn run<'c, 'd>(
        &self,
        choose: &'c mut BranchChooser<'d>,
        visit: &mut dyn FnMut(usize, &Estimate),
    ) -> Result<EvaluationState<'c, 'd>> {
        self.runs.fetch_add(1, Ordering::Relaxed);
        let mut readers: Vec<usize> = self.plan.roles.iter().map(|role| role.readers).collect();
        self.program.outputs().iter().for_each(|&id| readers[id] += 1);
        let leeway = Unchecked {
            computed_scalar: self.scalars.computed.map(|scalar| scalar.node),
            ..Unchecked::default()
        };
        let (results, choose) = (vec![None; readers.len()], RefCell::new((choose, leeway)));
        let mut pass =
            EvaluationState { results, readers, choose, contests: Selections::default() };
        for id in self.order() {
            let mut operands: Vec<(usize, Arc<Estimate>)> = vec![];
            for &from in &self.plan.roles[id].reads {
                let (value, earlier) =
                    (pass.read(from), operands.iter().find(|operand| operand.0 == from));
                let handed_on = || self.handed_on(value, from, Some(id));
                operands
                    .push((from, earlier.map_or_else(handed_on, |earlier| Arc::clone(&earlier.1))));
            }
            let mut result =
                self.apply(id, operands.into_iter().map(|operand| operand.1).collect(), &pass)?;
            if can_tie(&self.program.nodes()[id]) {
                self.decide_ties(id, &mut result, &pass);
            }
            let leeway = &mut pass.choose.get_mut().1;
            for (count, counts) in [
                (&mut result.blurred, &mut leeway.blurred),
                (&mut result.in_tails, &mut leeway.tails),
            ] {
                if *count > 0 {
                    *counts.entry(id).or_default() += std::mem::take(count);
                }
            }
            result.tidy();
            visit(id, &result);
            pass.results[id] = Some(Arc::new(result));
        }
        Ok(pass)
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

    /// The stores of the kernel and the type of this one, if node `id` leaves its rounding to its readers.
    fn deferred_store(&self, id: usize) -> Option<(&StoreChoices, DType)> {
        self.stores
            .as_ref()
            .filter(|stores| stores.is_unrounded(id))
            .zip(stored_type(&self.program.nodes()[id]))
    }

    /// The result of node `from` as node `to` gets it, or else as an output.
    fn handed_on(&self, value: Arc<Estimate>, from: usize, to: Option<usize>) -> Arc<Estimate> {
        match self.deferred_store(from) {
            Some((stores, dtype)) if to.is_some() || !self.contract.once => {
                let precision = self.precision(from);
                let precision =
                    precision.with_sampler(precision.sampler.for_reader(to.unwrap_or(usize::MAX)));
                stores.handed_on(
                    value,
                    to.map(|to| StorePoint::Between { from, to }),
                    dtype,
                    &precision,
                )
            }
            _ => value,
        }
    }

    fn precision(&self, id: usize) -> NodePrecision {
        let node = &self.program.nodes()[id];
        let NodeRole { is_computed_with, is_deterministic, is_regrouped, readers, .. } =
            self.plan.roles[id];
        let is_deferred = self.deferred_store(id).is_some();
        let mut sampler = Sampler::new(
            id,
            node.op().name(),
            self.plan.samples,
            readers > 0 || is_deferred,
            self.threads,
        );
        sampler.is_deterministic = is_deterministic;
        let dtype =
            self.contract.precision.filter(|_| node.dtype() == DType::F32).unwrap_or(node.dtype());
        let once = self.contract.once || is_deferred;
        let is_narrow = match ops::class(node.op()) {
            OpClass::Input => true,
            OpClass::Conversion => !once || is_computed_with && !is_deferred,
            OpClass::Constant | OpClass::Move | OpClass::Elementwise | OpClass::Combination => {
                !once
            }
        };
        let storing = NodeStorage { dtype, is_narrow, is_computed_with, is_regrouped };
        NodePrecision::new(storing, Contract { once, ..self.contract }, sampler)
    }

    fn apply(
        &self,
        id: usize,
        mut operands: Vec<Arc<Estimate>>,
        pass: &EvaluationState<'_, '_>,
    ) -> Result<Estimate> {
        let (node, role, precision) =
            (&self.program.nodes()[id], &self.plan.roles[id], &self.precision(id));
        let (to, operation, traits) =
            (node.result(), node.op().operation(), self.traits(id, &operands, precision));
        let choose = &|number: usize, flats: &[usize], sides| {
            let tie = Tie {
                key: (role.original, number),
                node: id,
                flat: flats[0],
                sides,
                is_choice: true,
            };
            pass.side(tie, &mut flats.iter().copied())
        };
        let inner_store = self.deferred_store(id).map(|(stores, dtype)| {
            move |step: usize, value: Estimate| {
                let precision = precision.with_sampler(precision.sampler.for_reader(step));
                stores.handed_on(
                    Arc::new(value),
                    Some(StorePoint::Inside { node: id, step }),
                    dtype,
                    &precision,
                )
            }
        });
        let step = ExactStep {
            to,
            precision,
            setting: &role.setting,
            inputs: self.inputs,
            scalars: &self.scalars,
            choose,
            shown: self.shown.get(&role.original).map_or(&[], |shown| shown),
            contests: &pass.contests,
            inner_store: inner_store.as_ref().map(|store| store as _),
        };
        let mut result = match &role.block_sums {
            None => operation.rounding(&step, operands),
            Some(sums) => {
                let (reads, earlier) = (array(operands.split_off(2)), precision.earlier());
                let product =
                    operation.rounding(&ExactStep { precision: &earlier, ..step }, operands);
                product.and_then(|product| {
                    sums.applied(self.program, product, reads, self.has_unrounded_sums, precision)
                })
            }
        }
        .map_err(|error| node.failed(error))?;
        result.traits = Provenance { terms: result.traits.terms, ..traits };
        Ok(result)
    }

    /// Those of node `id`, but for the length of its sums.
    fn traits(
        &self,
        id: usize,
        operands: &[Arc<Estimate>],
        precision: &NodePrecision,
    ) -> Provenance {
        let (node, dtype) = (&self.program.nodes()[id], precision.dtype);
        let keeps_width = matches!(ops::class(node.op()), OpClass::Move | OpClass::Conversion);
        let rounding =
            if dtype.is_float() && !dtype::is_fp8(dtype) { precision.store.relative } else { 0.0 };
        let own_dispute =
            if self.plan.roles[id].readers > 1 { DISAGREEMENT * rounding } else { 0.0 };
        let sources = match node.op() {
            Op::Composite(_) => &operands[..1],
            _ if passes_on(self.program, node) => operands,
            _ => &[],
        };
        Provenance {
            floor: node.op().operation().floor(operands, node.result()),
            terms: 0,
            is_integer: !dtype.is_float(),
            is_narrow: dtype::is_narrow(dtype)
                || matches!(node.op(), Op::Composite(Composite::Storable(_)))
                || keeps_width && operands.iter().all(|x| x.traits.is_narrow),
            is_double: dtype == DType::F64,
            rounding,
            disputed: sources.iter().map(|x| x.traits.disputed).fold(own_dispute, f64::max),
        }
    }

    /// Puts each of a jump's ties on the side that is chosen. Where none is, the elements keep the error of their
    /// jump, and their alternatives.
    fn decide_ties(&self, id: usize, result: &mut Estimate, pass: &EvaluationState<'_, '_>) {
        let is_choice = ops::edge(self.program.nodes()[id].op()) == Singularity::Choice;
        for all in std::mem::take(&mut result.alternatives).chunk_by(|a, b| a.flat == b.flat) {
            let (flat, sides) = (all[0].flat, all.len());
            let tie = Tie { key: (self.original(id), flat), node: id, flat, sides, is_choice };
            match pass.side(tie, &mut [flat].into_iter()) {
                Some(side) => result.take(&all[side]),
                None => result.alternatives.extend(all),
            }
        }
    }

    pub fn runs_so_far(&self) -> usize {
        self.runs.load(Ordering::Relaxed)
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
