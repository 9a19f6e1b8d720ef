//! Random graphs over all operations.
//!
//! A graph is a list of seeds, one for each step. A step picks an operation, and takes its operands
//! from the results of earlier steps or from new inputs. Any sublist is therefore a valid graph
//! too, which is how a failing graph is shrunk.
//!
//! Lists of known failures name graphs by their seed, so the order of random draws must not change.

mod beyond_dense;
mod draw;
mod source;
mod step;
mod ties;

pub use beyond_dense::chain;

use draw::Distribution;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};
use step::{RandomStep, is_small};
use tensor_parity::__suite::{RandomStream, verdict};
use tensor_parity::graph::Program;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Rule};

/// Random graphs from this seed on also use 8-bit and 32-bit integers, fp8, quantisation, scatters,
/// sorting, attention and gradients. Those with lower seeds have none of these.
pub const BEYOND_DENSE: u64 = 1_000_000;
/// Graphs from this seed on also have steps that provoke ties (values so near a discontinuity that
/// rounding may go either way): top-k filters, ranks, histograms and quantisers with computed
/// scales.
pub const WITH_TIES: u64 = 1_000_000_000;
/// The limit on the steps of a random graph, each of which adds an operation. Step `i` of graph
/// `seed` has the seed `seed * MAX_STEPS + i`.
const MAX_STEPS: u64 = 100;
/// The time limit for shrinking a failing random graph to a smaller one that still fails.
const SHRINKING_TIME: Duration = Duration::from_secs(120);

/// The seeds of the random graphs that `PARITY_GRAPHS` selects. If it is unset, there are `usual`
/// seeds: half from 0, and half from [`BEYOND_DENSE`], whose graphs use more kinds of operation.
pub fn seeds(usual: u64) -> Result<Vec<u64>, Error> {
    const MAX_SEEDS: u64 = 1_000_000;
    let Some(text) = std::env::var_os("PARITY_GRAPHS").filter(|text| !text.is_empty()) else {
        return Ok((0..usual / 2).chain(BEYOND_DENSE..BEYOND_DENSE + usual / 2).collect());
    };
    let range = |part: &str| {
        let (first, end) = part.trim().split_once("..")?;
        Some(u64::from(first.parse::<u32>().ok()?)..u64::from(end.parse::<u32>().ok()?))
            .filter(|range| range.start <= range.end)
    };
    let ranges: Option<Vec<Range<u64>>> = text.to_string_lossy().split(',').map(range).collect();
    let total = |all: &[Range<u64>]| all.iter().map(|range| range.end - range.start).sum::<u64>();
    match ranges.filter(|ranges| total(ranges) <= MAX_SEEDS) {
        Some(ranges) => Ok(Vec::from_iter(BTreeSet::from_iter(ranges.into_iter().flatten()))),
        None => Err(Error::new(format!(
            "PARITY_GRAPHS is {text:?}, but must be ranges such as 0..500,1000000..1000500, with at most {MAX_SEEDS} seeds"
        ))),
    }
}

/// The recipe for a random graph, which may have been shrunk.
#[derive(Clone)]
pub struct RandomGraph {
    pub seed: u64,
    pub dtype: DType,
    /// The seed of each step, from which it draws an operation and its operands.
    steps: Vec<u64>,
    /// The upper limit on the length of a new axis. It is lowered to make a failing graph smaller.
    largest: usize,
    /// The position of the only output to keep, or `None` to keep all of them.
    only: Option<usize>,
}

impl RandomGraph {
    /// The dtype of a random graph, indexed by its seed modulo 5. `f32` is listed twice so that it
    /// is twice as common.
    pub const DTYPES: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::F32, DType::F64];

    /// The graph for a seed. Most graphs have up to 15 steps, and one in ten has 40 to 99.
    pub fn new(seed: u64) -> Self {
        let lengths = if seed / 5 % 10 == 9 { 40..MAX_STEPS as usize } else { 2..16 };
        let length = lengths.start + RandomStream::new(seed, "length").below(lengths.len());
        let steps = (0..length as u64).map(|step| seed * MAX_STEPS + step).collect();
        let dtype = Self::DTYPES[seed as usize % 5];
        Self { seed, dtype, steps, largest: usize::MAX, only: None }
    }

    /// This graph without the steps (random operations) that would make `is_allowed` false. Returns
    /// `None` if no step is left.
    pub fn keeping(&self, is_allowed: impl Fn(&Program) -> bool) -> Option<Self> {
        if is_allowed(self.case().program()) {
            return Some(self.clone());
        }
        let mut kept = Self { steps: vec![], ..self.clone() };
        for &step in &self.steps {
            kept.steps.push(step);
            if !is_allowed(kept.case().program()) {
                kept.steps.pop();
            }
        }
        (!kept.steps.is_empty()).then_some(kept)
    }

    /// Builds the graph. Its outputs are the last step's result, and some earlier results.
    pub fn graph(&self, g: &Graph) -> Vec<Expr> {
        self.trace(g, &mut BTreeMap::new())
    }

    /// Builds the graph, and records the distribution of each input in `draws`.
    fn trace(&self, g: &Graph, draws: &mut BTreeMap<String, Distribution>) -> Vec<Expr> {
        let (mut pool, mut outputs) = (vec![], vec![]);
        for (at, &seed) in self.steps.iter().enumerate() {
            let random = RandomStream::new(seed, "step");
            let mut step = RandomStep::new(g, random, &pool, format!("{seed}."));
            step.largest = self.largest;
            let is_output = step.chance(6);
            let x = step.operand();
            let result = if self.seed >= WITH_TIES && step.chance(4) {
                step.with_ties(x)
            } else if self.seed >= BEYOND_DENSE && step.chance(3) {
                step.beyond_dense(x)
            } else {
                step.operation(x)
            };
            draws.extend(step.draws);
            if is_small(result) {
                pool.push(result);
            }
            outputs.extend((is_output || at + 1 == self.steps.len()).then_some(result));
        }
        self.only.map_or(outputs.clone(), |at| vec![outputs[at]])
    }

    pub fn case(&self) -> Case {
        Case::with_seed(self.dtype, self.seed, |g| self.graph(g))
    }

    /// Judges `backend` on this graph. Returns `None` if the graph overflows even when it is run
    /// one operation at a time, in a float or an integer, since it then has no single right answer.
    pub fn verdict(&self, backend: &dyn Backend, rule: &Rule) -> Option<Verdict> {
        let case = self.case();
        let is_in_range =
            case.outputs_of(&Eager).is_ok() && verdict(&case, &Eager, rule) != Verdict::Overflow;
        is_in_range.then(|| verdict(&case, backend, rule))
    }

    /// Shrinks the graph to fewer steps, shorter axes and fewer outputs, for as long as `fails`
    /// stays true.
    pub fn shrunk(mut self, fails: impl Fn(&Self) -> bool) -> Self {
        let start = Instant::now();
        let fails = |other: &Self| start.elapsed() < SHRINKING_TIME && fails(other);
        self = self.with_fewer_steps(&fails);
        let mut shorter =
            [2, 3, 5, 9, 17, 33].into_iter().map(|largest| Self { largest, ..self.clone() });
        self = shorter.find(fails).map_or(self.clone(), |shorter| shorter.with_fewer_steps(&fails));
        let count = self.case().program().outputs().len();
        let mut single =
            (0..count).filter(|_| count > 1).map(|at| Self { only: Some(at), ..self.clone() });
        single.find(fails).unwrap_or(self.clone())
    }

    /// Removes steps (random operations) from the graph for as long as `fails` stays true: long
    /// runs of them first, then shorter ones, and finally single steps.
    fn with_fewer_steps(mut self, fails: &dyn Fn(&Self) -> bool) -> Self {
        let mut run = self.steps.len().div_ceil(2);
        loop {
            let before = self.steps.len();
            for start in (0..before).step_by(run).rev() {
                let mut other = self.clone();
                other.steps.drain(start..(start + run).min(self.steps.len()));
                if !other.steps.is_empty() && fails(&other) {
                    self = other;
                }
            }
            if run == 1 && self.steps.len() == before {
                return self;
            }
            run = run.div_ceil(2);
        }
    }

    /// The Rust source of a graph function that builds this graph with the same inputs.
    pub fn function(&self) -> String {
        let mut draws = BTreeMap::new();
        let case = Case::with_seed(self.dtype, self.seed, |g| self.trace(g, &mut draws));
        source::function(&format!("graph_{}", self.seed), case.program(), &draws)
    }

    /// The Rust source of a `#[parity_test]` of this graph. `subject` is the text of the
    /// attribute's options that select what to test, such as `backends(..)`.
    pub fn as_test(&self, subject: &str) -> String {
        let Self { dtype, seed, .. } = self;
        format!("#[parity_test(dtypes({dtype}), seed = {seed}, {subject})]\n{}", self.function())
    }
}
