//! The exact reference: one pass over the graph in `f64` that applies each node's rounding rule,
//! and so gives the exact outputs with their rounding budgets.
//!
//! A *tie* is a value so near a discontinuity that rounding may go either way. The caller chooses
//! which branch of each tie a pass takes, and `budget` reruns the pass to find the kernel's
//! choices.

mod block_sums;
mod in_tiles;
mod plan;
mod stores;

pub(crate) use plan::{can_tie, complements};
pub(crate) use stores::StoreChoices;

use super::tiles::{self, Schedule, ScheduledNode};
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
use in_tiles::ExactTiles;
use plan::{EvaluationPlan, NodeRole, only_copies};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use stores::{StorePoint, stored_type};

/// If several operations read a value, each may get it before or after it is rounded, so each adds
/// this share of one rounding's variance. Two readers see values that differ either by a whole
/// rounding or not at all. That is half of the variance on average, split between the two.
const READER_SHARE: f64 = 0.25;

/// Identifies a tie (a value near a discontinuity) by a node and a number within that node. Nodes
/// that compute the same thing share their ties, under the id of the first.
pub(crate) type TieId = (usize, usize);

/// A tie: one or more elements so near a discontinuity that rounding may go either way.
#[derive(Clone, Copy)]
pub(crate) struct Tie {
    pub key: TieId,
    /// The node that has the tie. `flat` is the row-major position of the tie's first element.
    pub node: usize,
    pub flat: usize,
    /// The number of possible outcomes.
    pub branches: usize,
    /// Whether the tie is about which element along an axis is the largest or the smallest.
    pub is_selection: bool,
}

/// Given a tie and the positions of all its elements, returns the branch (outcome) to take. Branch
/// 0 is that of the f64 reference. `None` leaves the tie unresolved, so that it counts as an error
/// as large as its discontinuity.
pub(crate) type BranchChooser<'a> =
    dyn FnMut(Tie, &mut dyn Iterator<Item = usize>) -> Option<usize> + 'a;

/// What a rounding budget leaves unchecked inside the graph.
#[derive(Clone, Debug, Default)]
pub struct Unchecked {
    /// For each node, how many ties (values that rounding may put on either side of a
    /// discontinuity) were left unresolved because there were too many to try. Each counts as an
    /// error as large as its discontinuity.
    pub unresolved: BTreeMap<usize, usize>,
    /// Whether none of the outcomes that were tried for the values near a discontinuity explains
    /// the kernel's outputs, though an untried one might.
    pub is_unexplained: bool,
    /// For each node, how many elements are so far out in the tail of a bounded function that none
    /// of their digits is checked.
    pub tails: BTreeMap<usize, usize>,
    /// The node of a scalar, such as `1 - beta`, that the kernel is taken to compute in `f32`.
    /// Other scalars that may derive from the same `beta` may then share its error.
    pub computed_scalar: Option<usize>,
}

/// The exact outputs of a graph with their rounding budgets.
#[derive(Clone)]
#[must_use]
pub struct Budgets {
    /// Each output's exact values and standard deviations.
    pub outputs: Vec<Arc<Estimate>>,
    /// What these budgets leave unchecked.
    pub unchecked: Unchecked,
}

/// Runs the exact reference under one set of assumptions about the kernel that is being judged. Its
/// public fields hold what is known or assumed about that kernel.
#[derive(Clone)]
pub(crate) struct ExactEvaluator<'a> {
    pub program: &'a Program,
    pub inputs: &'a [HostTensor],
    pub contract: Contract,
    pub threads: usize,
    plan: Arc<EvaluationPlan>,
    scalars: ScalarRelations,
    /// For operations such as `argmax` and `sort`: the index that the kernel chose for each element
    /// of the result, where that is known. The key is the first node that computes that result.
    pub observed: HashMap<usize, Arc<[Option<f64>]>>,
    /// Whether the kernel computes the sums in `Q8_1` blocks from the values before quantisation.
    pub has_unrounded_sums: bool,
    /// Which intermediate tensors the kernel stores in 16 bits. If `None`, that is not known, and
    /// each such rounding is modelled as a random error.
    pub stores: Option<StoreChoices>,
    /// How many times this evaluator and its clones have run the graph.
    runs: Arc<AtomicUsize>,
}

/// How an operation settles its ties (values near a discontinuity).
struct Choices<'a> {
    /// Works like a [`BranchChooser`].
    branch: &'a dyn Fn(Tie, &mut dyn Iterator<Item = usize>) -> Option<usize>,
    selections: &'a Selections,
}

type NodeVisitor<'a> = dyn FnMut(usize, &Estimate) + 'a;

impl<'a> ExactEvaluator<'a> {
    pub fn new(
        program: &'a Program,
        inputs: &'a [HostTensor],
        contract: Contract,
        threads: usize,
    ) -> Self {
        let plan = Arc::new(EvaluationPlan::new(program));
        let (scalars, observed) = (plan.scalars.clone(), HashMap::new());
        Self {
            program,
            inputs,
            contract,
            threads,
            plan,
            scalars,
            observed,
            has_unrounded_sums: false,
            stores: None,
            runs: Arc::default(),
        }
    }

    /// A copy of this evaluator for a kernel that computes the scalar `complement` in `f32`.
    pub fn with_f32_scalar(&self, complement: Complement) -> Self {
        let mut other = self.clone();
        other.scalars.f32_complement = Some(complement);
        other
    }

    /// The first node that computes the same thing as node `id`.
    pub fn original(&self, id: usize) -> usize {
        self.plan.roles[id].original
    }

    pub fn has_block_sums(&self) -> bool {
        self.plan.roles.iter().any(|role| role.block_sums.is_some())
    }

    /// The exact outputs with their budgets. `choose` picks the outcome of each value that rounding
    /// may put on either side of a discontinuity.
    pub fn budgets(&self, choose: &mut BranchChooser<'_>) -> Result<Budgets> {
        let (outputs, unchecked) = self.run(choose, None)?;
        let to_budget = |(output, &id): (Arc<Estimate>, &usize)| {
            Arc::new(match Arc::try_unwrap(self.as_read(output, id, None)) {
                Ok(last) => last.into_budget(),
                Err(shared) => shared.to_budget(),
            })
        };
        let outputs = outputs.into_iter().zip(self.program.outputs()).map(to_budget).collect();
        Ok(Budgets { outputs, unchecked })
    }

    /// Calls `visit` with each node's id and result. `choose` picks the outcome of each value that
    /// rounding may put on either side of a discontinuity.
    pub fn observe(
        &self,
        choose: &mut BranchChooser<'_>,
        visit: &mut NodeVisitor<'_>,
    ) -> Result<()> {
        self.run(choose, Some(visit)).map(drop)
    }

    /// Makes one pass over the graph, and returns its outputs. Large tensors are computed in tiles,
    /// unless `visit` needs them whole.
    fn run(
        &self,
        choose: &mut BranchChooser<'_>,
        mut visit: Option<&mut NodeVisitor<'_>>,
    ) -> Result<(Vec<Arc<Estimate>>, Unchecked)> {
        self.runs.fetch_add(1, Ordering::Relaxed);
        let (program, roles) = (self.program, &self.plan.roles);
        let uses_tiles = visit.is_none() && self.stores.is_none();
        let reads = |id: usize| Some(&roles[id].reads[..]);
        let may_split = |id: usize| uses_tiles && self.plan.may_split(program, id);
        let schedule = Schedule::new(program, self.inputs, program.outputs(), reads, may_split);

        let computed_scalar = self.scalars.f32_complement.map(|scalar| scalar.node);
        let unchecked = RefCell::new(Unchecked { computed_scalar, ..Unchecked::default() });
        let count_unresolved = |id: usize, count: usize| {
            *unchecked.borrow_mut().unresolved.entry(id).or_default() += count;
        };
        let choose = RefCell::new(choose);
        let branch = &|tie: Tie, flats: &mut dyn Iterator<Item = usize>| {
            let branch = (*choose.borrow_mut())(tie, flats);
            if branch.is_none() {
                count_unresolved(tie.node, 1);
            }
            branch
        };
        let choices = Choices { branch, selections: &Selections::default() };
        let mut whole = |node: &ScheduledNode, operands| {
            let (id, operands) = (node.id, self.as_read_by(node.id, operands));
            let mut result = self.apply(node, operands, &choices, self.threads)?;
            if can_tie(&program.nodes()[id]) {
                self.decide_ties(id, &mut result, &choices);
            }
            if result.unresolved > 0 {
                count_unresolved(id, std::mem::take(&mut result.unresolved));
            }
            if result.in_tails > 0 {
                unchecked.borrow_mut().tails.insert(id, std::mem::take(&mut result.in_tails));
            }
            result.drop_zero_errors();
            visit.iter_mut().for_each(|visit| visit(id, &result));
            Ok(Arc::new(result))
        };
        let in_tiles = ExactTiles { evaluator: self, tails: Mutex::default() };
        let outputs = tiles::evaluate(&schedule, &in_tiles, &mut whole, self.threads)?;
        // A node that was evaluated whole after some of its tiles keeps the count for the whole.
        let mut tails = in_tiles.tails.into_inner().unwrap_or_else(PoisonError::into_inner);
        tails.append(&mut unchecked.borrow_mut().tails);
        Ok((outputs, Unchecked { tails, ..unchecked.take() }))
    }

    /// The `values` of the nodes that node `id` reads, with the 16-bit roundings that it may see.
    fn as_read_by(&self, id: usize, values: Vec<Arc<Estimate>>) -> Vec<Arc<Estimate>> {
        let (reads, mut operands) = (&self.plan.roles[id].reads, vec![]);
        for (slot, (value, &from)) in values.into_iter().zip(reads).enumerate() {
            // An operation that reads a node twice gets the same rounding of it both times.
            operands.push(match reads[..slot].iter().position(|&other| other == from) {
                Some(earlier) => Arc::clone(&operands[earlier]),
                None => self.as_read(value, from, Some(id)),
            });
        }
        operands
    }

    /// If node `id` keeps its result in `f32`, so that each reader may get it rounded to 16 bits or
    /// not: the kernel's choices of where to round, and the 16-bit type.
    fn deferred_store(&self, id: usize) -> Option<(&StoreChoices, DType)> {
        let stores = self.stores.as_ref().filter(|stores| stores.is_unrounded(id));
        stores.zip(stored_type(&self.program.nodes()[id]))
    }

    /// The result of node `from` as node `to` reads it, or as an output if `to` is `None`. If
    /// `from` has kept its result in `f32`, this applies the 16-bit rounding that this reader may
    /// see.
    fn as_read(&self, value: Arc<Estimate>, from: usize, to: Option<usize>) -> Arc<Estimate> {
        match self.deferred_store(from) {
            Some((stores, dtype)) if to.is_some() || !self.contract.once => {
                let precision = self.precision(from).for_reader(to.unwrap_or(usize::MAX));
                let point = to.map(|to| StorePoint::Between { from, to });
                stores.as_read(value, point, dtype, &precision)
            }
            _ => value,
        }
    }

    /// The roundings that a correct kernel may make in node `id`.
    fn precision(&self, id: usize) -> NodePrecision {
        let node = &self.program.nodes()[id];
        let NodeRole { is_computed_with, is_deterministic, is_regrouped, readers, .. } =
            self.plan.roles[id];
        let is_deferred = self.deferred_store(id).is_some();
        let (name, are_read) = (node.op().name(), readers > 0 || is_deferred);
        let mut sampler = Sampler::new(id, name, self.plan.samples, are_read, self.threads);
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
        let storage = NodeStorage { dtype, is_narrow, is_computed_with, is_regrouped };
        NodePrecision::new(storage, Contract { once, ..self.contract }, sampler)
    }

    /// Computes the exact result of a node or of one of its tiles, and its errors, with the rounding
    /// rule of its operation.
    fn apply(
        &self,
        scheduled: &ScheduledNode,
        mut operands: Vec<Arc<Estimate>>,
        choices: &Choices<'_>,
        threads: usize,
    ) -> Result<Estimate> {
        let (id, (op, out, inputs)) = (scheduled.id, scheduled.call(self.program));
        let (node, role) = (&self.program.nodes()[id], &self.plan.roles[id]);
        let (operation, precision) = (op.operation(), self.precision(id));
        let sampler = precision.sampler.for_tile(scheduled.earlier_elements, threads);
        let precision = &precision.with_sampler(sampler);
        let origin = self.provenance(id, &operands, precision);
        let choose = &|number: usize, flats: &[usize], branches| {
            let key = (role.original, number);
            let tie = Tie { key, node: id, flat: flats[0], branches, is_selection: true };
            (choices.branch)(tie, &mut flats.iter().copied())
        };
        let inner_store = self.deferred_store(id).map(|(stores, dtype)| {
            move |step: usize, value: Estimate| {
                let point = Some(StorePoint::Inside { node: id, step });
                stores.as_read(Arc::new(value), point, dtype, &precision.for_reader(step))
            }
        });
        let step = ExactStep {
            out: &out,
            precision,
            context: &role.context,
            inputs,
            scalars: &self.scalars,
            choose,
            observed: self.observed.get(&role.original).map_or(&[], |positions| positions),
            selections: choices.selections,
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
        result.origin = Provenance { terms: result.origin.terms, ..origin };
        Ok(result)
    }

    /// What later operations need to know about how node `id` computes its result. The field
    /// `terms` is left at 0, because the node's rounding rule sets it.
    fn provenance(
        &self,
        id: usize,
        operands: &[Arc<Estimate>],
        precision: &NodePrecision,
    ) -> Provenance {
        let (node, dtype) = (&self.program.nodes()[id], precision.dtype);
        let keeps_width = matches!(ops::class(node.op()), OpClass::Move | OpClass::Conversion);
        let rounding =
            if dtype.is_float() && !dtype::is_fp8(dtype) { precision.store.relative } else { 0.0 };
        let per_reader =
            if self.plan.roles[id].readers > 1 { READER_SHARE * rounding } else { 0.0 };
        let sources = match node.op() {
            Op::Composite(_) => &operands[..1],
            _ if only_copies(self.program, node) => operands,
            _ => &[],
        };
        Provenance {
            lower_bound: node.op().operation().lower_bound(operands, node.result()),
            terms: 0,
            whole_len: shape::count(node.shape()),
            is_integer: !dtype.is_float(),
            is_narrow: dtype::is_low_precision(dtype)
                || matches!(node.op(), Op::Composite(Composite::Storable(_)))
                || keeps_width && operands.iter().all(|x| x.origin.is_narrow),
            is_double: dtype == DType::F64,
            rounding,
            per_reader: sources.iter().map(|x| x.origin.per_reader).fold(per_reader, f64::max),
        }
    }

    /// Gives each element of node `id` that is near a discontinuity the outcome that the caller
    /// chooses. If none is chosen, the element keeps its list of possible values, and an error as
    /// large as the discontinuity.
    fn decide_ties(&self, id: usize, result: &mut Estimate, choices: &Choices<'_>) {
        let is_selection = ops::singularity(self.program.nodes()[id].op()) == Singularity::Choice;
        for all in std::mem::take(&mut result.alternatives).chunk_by(|a, b| a.flat == b.flat) {
            let (flat, branches) = (all[0].flat, all.len());
            let key = (self.original(id), flat);
            let tie = Tie { key, node: id, flat, branches, is_selection };
            match (choices.branch)(tie, &mut [flat].into_iter()) {
                Some(branch) => result.take_branch(&all[branch]),
                None => result.alternatives.extend(all),
            }
        }
    }

    pub fn runs_so_far(&self) -> usize {
        self.runs.load(Ordering::Relaxed)
    }

    /// How many runs of the graph may be spent on searching for a kernel's outcomes at ties (values
    /// near a discontinuity): some seconds' worth, but at least as many as a few ties need.
    pub fn affordable_runs(&self) -> usize {
        /// The work that all runs together may do, in elements times simulated errors for each.
        /// Setting up a node costs as much as `OVERHEAD` more elements.
        const WORK: usize = 1 << 33;
        const OVERHEAD: usize = 200;
        /// The fewest and the most runs. A few ties need the first, and beyond the second a search
        /// finds nothing new.
        const RUNS: [usize; 2] = [40, 4000];
        let elements: usize =
            self.program.nodes().iter().map(|node| shape::count(node.shape()) + OVERHEAD).sum();
        (WORK / (elements * self.plan.samples)).clamp(RUNS[0], RUNS[1])
    }
}
