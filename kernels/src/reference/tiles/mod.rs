//! Evaluates a graph in tiles, so that its large intermediate tensors never exist as a whole.
//!
//! A *region* is a connected group of operations that can all be split along one axis, such as the
//! rows of a softmax or the heads of attention. A *tile* is a range along that axis. All operations
//! of the region are evaluated for one tile before the next, and only the results that later
//! operations read are joined into whole tensors. A tile that is still large is split again.
//!
//! The tiles depend only on the graph's shapes, and never on the number of threads.

mod joined;
mod masked_keys;
mod region;
mod schedule;

pub(crate) use joined::{Joined, Tiling};
pub(crate) use schedule::{Schedule, ScheduledNode};

use super::eager;
use crate::graph::Program;
use crate::host::{pages, threads};
use crate::{HostTensor, Result};
use region::{Region, RegionFinder, TileOperand};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Tiles of up to this many elements run side by side, one on each thread. Larger ones run one
/// after another on all threads, so that the memory in use does not grow with the number of cores.
const MAX_CONCURRENT_TILE: usize = 1 << 21;

/// Computes one kind of value, such as a tensor, for the tiles of a graph.
pub(crate) trait TileEvaluator: Sync {
    type Value: Clone + Send + Sync;
    /// A whole value, while its tiles are being written.
    type Joining: Sync;

    /// The value of `node`. Returns `None` if it turns out that the node cannot be evaluated in
    /// tiles.
    fn evaluate(
        &self,
        node: &ScheduledNode,
        operands: Vec<Self::Value>,
        threads: usize,
    ) -> Result<Option<Self::Value>>;

    /// The part of `value` in `range` along `axis`, or `None` if it cannot be split.
    fn narrow(value: &Self::Value, axis: usize, range: Range<usize>) -> Option<Self::Value>;

    fn start_joining(&self, tiling: Tiling) -> Self::Joining;
    fn join(whole: &Self::Joining, tile: usize, part: &Self::Value);
    fn finish_joining(whole: Self::Joining) -> Self::Value;
}

/// Computes the value of a node that is not split into tiles, from the values of its operands.
pub(crate) type WholeEvaluator<'a, V> = dyn FnMut(&ScheduledNode, Vec<V>) -> Result<V> + 'a;

/// Returns the values of the schedule's results. Large operations are evaluated by `in_tiles`, as
/// far as it can. The others are evaluated by `whole`, on the caller's thread.
pub(crate) fn evaluate<E: TileEvaluator>(
    schedule: &Schedule<'_>,
    in_tiles: &E,
    whole: &mut WholeEvaluator<'_, E::Value>,
    threads: usize,
) -> Result<Vec<E::Value>> {
    pages::keep_freed_memory();
    let run = ScheduleRun { falls_back: true, ..ScheduleRun::new(schedule, in_tiles, threads) };
    let results = run.results(&mut |node, operands| whole(node, operands).map(Some))?;
    Ok(results.expect("a whole node always has a value"))
}

/// The number of elements in the largest tensor that a run of `program` has in memory as a whole,
/// if all that can be is evaluated in tiles.
pub fn largest_whole_tensor(program: &Program, inputs: &[HostTensor]) -> usize {
    let reads = |id: usize| Some(eager::reads(&program.nodes()[id]));
    let schedule = Schedule::new(program, inputs, program.outputs(), reads, |_| true);
    let (mut sizes, mut is_done) =
        (vec![None; schedule.nodes.len()], vec![false; schedule.nodes.len()]);
    let mut finder = RegionFinder::default();
    for at in (0..schedule.nodes.len()).filter(|&at| schedule.nodes[at].input.is_none()) {
        let is_open = |at: usize| !is_done[at];
        if let Some(region) = finder.find(&schedule, at, &is_open) {
            for member in region.members() {
                let size = (!region.results.contains(&member)).then(|| region.tile_elements());
                (sizes[member], is_done[member]) = (size, true);
            }
        }
        is_done[at] = true;
    }
    schedule
        .nodes
        .iter()
        .zip(sizes)
        .map(|(node, size)| size.unwrap_or(node.len()))
        .max()
        .unwrap_or(0)
}

type NodeEvaluator<'a, V> = dyn FnMut(&ScheduledNode, Vec<V>) -> Result<Option<V>> + 'a;

/// One evaluation of a schedule. A value is handed over to its last reader, which may reuse its
/// memory.
struct ScheduleRun<'a, E: TileEvaluator> {
    schedule: &'a Schedule<'a>,
    in_tiles: &'a E,
    threads: usize,
    /// Whether a region that cannot be evaluated in tiles is evaluated whole. Otherwise the run
    /// stops, with no result.
    falls_back: bool,
    values: Vec<Option<E::Value>>,
    is_done: Vec<bool>,
    /// For each node, how many reads of its value are still to come.
    reads_left: Vec<usize>,
}

impl<'a, E: TileEvaluator> ScheduleRun<'a, E> {
    fn new(schedule: &'a Schedule<'a>, in_tiles: &'a E, threads: usize) -> Self {
        let (len, reads_left) = (schedule.nodes.len(), schedule.read_counts());
        let (values, is_done) = (vec![None; len], vec![false; len]);
        Self { schedule, in_tiles, threads, falls_back: false, values, is_done, reads_left }
    }

    /// Evaluates all nodes that have no value yet, and returns the schedule's results.
    fn results(mut self, whole: &mut NodeEvaluator<'_, E::Value>) -> Result<Option<Vec<E::Value>>> {
        let schedule = self.schedule;
        let all = Vec::from_iter(0..schedule.nodes.len());
        if !(self.evaluate(&all, whole)? && self.convert_inputs(&schedule.results, whole)?) {
            return Ok(None);
        }
        Ok(Some(schedule.results.iter().map(|&at| self.read(at)).collect()))
    }

    /// Evaluates the nodes at these ascending `positions`, which include all that they depend on
    /// and that has no value yet. Returns false if the run has to stop.
    fn evaluate(
        &mut self,
        positions: &[usize],
        whole: &mut NodeEvaluator<'_, E::Value>,
    ) -> Result<bool> {
        let (schedule, mut finder, mut must_be_whole) =
            (self.schedule, RegionFinder::default(), BTreeSet::new());
        for &at in positions.iter().filter(|&&at| schedule.nodes[at].input.is_none()) {
            let is_open = |at: usize| !self.is_done[at] && positions.binary_search(&at).is_ok();
            if !must_be_whole.contains(&at)
                && let Some(region) = finder.find(schedule, at, &is_open)
            {
                let earlier = schedule.ancestors(&region.needed, &self.is_done);
                if !(self.evaluate(&earlier, whole)?
                    && self.convert_inputs(&region.needed, whole)?)
                {
                    return Ok(false);
                }
                match self.tiles(&region)? {
                    Some(results) => self.finish_region(&region, results),
                    None if self.falls_back => must_be_whole.extend(region.members()),
                    None => return Ok(false),
                }
            }
            let reads = &schedule.nodes[at].reads;
            if !(self.is_done[at] || self.convert_inputs(reads, whole)? && self.node(at, whole)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Evaluates those of `positions` that have no value yet, all of which are inputs. An input is
    /// converted only when it is read, so that a model's weights are never all in `f64` at once.
    fn convert_inputs(
        &mut self,
        positions: &[usize],
        whole: &mut NodeEvaluator<'_, E::Value>,
    ) -> Result<bool> {
        for &at in positions {
            if !(self.is_done[at] || self.node(at, whole)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn node(&mut self, at: usize, whole: &mut NodeEvaluator<'_, E::Value>) -> Result<bool> {
        let node = &self.schedule.nodes[at];
        let operands = Vec::from_iter(node.reads.iter().map(|&read| self.read(read)));
        let value = match node.window.clone() {
            Some((axis, range)) => E::narrow(&operands[0], axis, range),
            None => whole(node, operands)?,
        };
        Ok(value.map(|value| self.set(at, Some(value))).is_some())
    }

    fn set(&mut self, at: usize, value: Option<E::Value>) {
        (self.values[at], self.is_done[at]) = (value.filter(|_| self.reads_left[at] > 0), true);
    }

    fn read(&mut self, at: usize) -> E::Value {
        self.take_read(at).expect("a value is kept until its last reader")
    }

    fn take_read(&mut self, at: usize) -> Option<E::Value> {
        self.reads_left[at] -= 1;
        if self.reads_left[at] == 0 { self.values[at].take() } else { self.values[at].clone() }
    }

    fn finish_region(&mut self, region: &Region, results: Vec<E::Value>) {
        for at in region.members() {
            self.schedule.nodes[at].reads.iter().for_each(|&read| drop(self.take_read(read)));
            self.is_done[at] = true;
        }
        region.results.iter().zip(results).for_each(|(&at, value)| self.set(at, Some(value)));
    }

    /// The region's results, or `None` if some tile cannot be evaluated alone.
    fn tiles(&self, region: &Region) -> Result<Option<Vec<E::Value>>> {
        let start = |&at: &usize| self.in_tiles.start_joining(region.tiling(self.schedule, at));
        let wholes = Vec::from_iter(region.results.iter().map(start));
        let is_concurrent =
            region.tile_elements() <= MAX_CONCURRENT_TILE && region.tiles() >= self.threads;
        let [outer, inner] = if is_concurrent { [self.threads, 1] } else { [1, self.threads] };
        // Tiles before one that fails still run, so that the same failure is always found first.
        let first_failure = AtomicUsize::new(usize::MAX);
        let outcomes = threads::map(outer, region.tiles(), |tile| {
            if tile > first_failure.load(Relaxed) {
                return Ok(false);
            }
            let parts = self.tile(region, tile, inner);
            match &parts {
                Ok(Some(parts)) => wholes.iter().zip(parts).for_each(|(x, y)| E::join(x, tile, y)),
                _ => _ = first_failure.fetch_min(tile, Relaxed),
            }
            parts.map(|parts| parts.is_some())
        });
        match outcomes.into_iter().find(|outcome| !matches!(outcome, Ok(true))) {
            Some(failure) => failure.map(|_| None),
            None => Ok(Some(wholes.into_iter().map(E::finish_joining).collect())),
        }
    }

    fn tile(&self, region: &Region, tile: usize, threads: usize) -> Result<Option<Vec<E::Value>>> {
        let schedule = region.schedule(self.schedule, tile);
        let mut run = ScheduleRun::new(&schedule, self.in_tiles, threads);
        for (at, &TileOperand { from, axis }) in region.operands.iter().enumerate() {
            // A part of an input that has no value yet is read from its tensor.
            let Some(whole) = &self.values[from] else { continue };
            let range = |axis| region.range(self.schedule.nodes[from].shape[axis], tile);
            match axis.map_or_else(|| Some(whole.clone()), |at| E::narrow(whole, at, range(at))) {
                None => return Ok(None),
                part => run.set(at, part),
            }
        }
        run.results(&mut |node, operands| self.in_tiles.evaluate(node, operands, threads))
    }
}
