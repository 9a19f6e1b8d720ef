//! Chooses the operations that are evaluated together in tiles, their axis and the size of a tile.

use super::masked_keys::without_masked_keys;
use super::{Schedule, ScheduledNode, Tiling};
use crate::graph::split::{OperandAxes, gcd, operand_axes};
use crate::ops::{self, Composite, Op, OpClass};
use crate::tensor::shape;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// The number of elements in the largest tensor of a tile. With their errors they stay in the L2
/// cache, and they are enough to outweigh the cost of setting up an operation.
const TILE: usize = 1 << 14;
/// A region starts at an operation that reads or writes at least this many elements.
const LARGE: usize = 8 * TILE;
/// The fewest consecutive elements of a tensor that a tile should have, so that it is quick to copy.
const RUN: usize = 256;
/// Each tile of a matrix product analyses and packs the operand that is not split. So a tile has at
/// least as many elements as that operand, and the product is split only into at least this many.
const MIN_PRODUCT_TILES: usize = 8;

type IsOpen<'a> = dyn Fn(usize) -> bool + 'a;

/// A node of a region.
struct Member {
    axis: usize,
    operands: OperandAxes,
}

/// A value from outside a region that its tiles read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TileOperand {
    /// Its position in the schedule.
    pub from: usize,
    /// The axis along which it is split, if it is.
    pub axis: Option<usize>,
}

/// Connected nodes of a schedule that are all split along one axis.
pub(super) struct Region {
    /// The nodes, by their position in the schedule.
    members: BTreeMap<usize, Member>,
    /// What the members read from outside, in ascending order.
    pub operands: Vec<TileOperand>,
    /// The members that are read from outside.
    pub results: Vec<usize>,
    /// The operands that must have a value before the tiles run.
    pub needed: Vec<usize>,
    /// The axis consists of this many units, a number that divides its size in every member.
    units: usize,
    units_per_tile: usize,
    /// The number of elements in the largest tensor that is split.
    largest: usize,
    /// The number of elements that never exist as parts of a whole tensor, and the number that are
    /// copied into or out of the tiles.
    saved: usize,
    copied: usize,
}

/// Looks for regions at the nodes of a schedule, in ascending order.
#[derive(Default)]
pub(super) struct RegionFinder {
    /// No region starts before this position.
    first_seed: usize,
}

impl RegionFinder {
    /// The region around node `seed` that saves the most memory, if any is worthwhile. It has only
    /// nodes that are open, which means that they are waiting to be evaluated.
    pub fn find(
        &mut self,
        schedule: &Schedule<'_>,
        seed: usize,
        is_open: &IsOpen<'_>,
    ) -> Option<Region> {
        /// If a region is not worthwhile, only this many of its last members are tried as seeds. To
        /// try all members of a long one would take quadratic time.
        const RETRIED: usize = 64;
        let is_large = largest_tensor(schedule, seed) >= LARGE;
        if seed < self.first_seed || !is_open(seed) || !is_large {
            return None;
        }
        let along = |axis| Region::along(schedule, seed, axis, is_open);
        let regions = (0..schedule.nodes[seed].shape.len()).rev().filter_map(along);
        let (worthwhile, rejected): (Vec<_>, Vec<_>) =
            regions.partition(|x| x.tiles() > 1 && x.saved >= x.copied);
        if worthwhile.is_empty() {
            let retried = rejected.iter().filter_map(|x| x.members.keys().nth_back(RETRIED));
            self.first_seed = retried.min().copied().unwrap_or(seed);
        }
        worthwhile.into_iter().max_by_key(|region| region.saved - region.saved / region.tiles())
    }
}

impl Region {
    fn along(
        schedule: &Schedule<'_>,
        seed: usize,
        axis: usize,
        is_open: &IsOpen<'_>,
    ) -> Option<Self> {
        let (mut members, units) = connected(schedule, seed, axis, is_open)?;
        drop_late_members(schedule, &mut members, is_open);
        let nodes = &schedule.nodes;
        let reads = members.iter().flat_map(|(&at, x)| nodes[at].reads.iter().zip(&x.operands));
        let outside = reads.filter(|(from, _)| !members.contains_key(from));
        let operands =
            BTreeSet::from_iter(outside.map(|(&from, &axis)| TileOperand { from, axis }));
        let is_read_outside = |at: &usize| {
            schedule.results.contains(at)
                || schedule.readers(*at).iter().any(|reader| !members.contains_key(reader))
        };
        let (results, inner): (Vec<_>, Vec<_>) = members.keys().copied().partition(is_read_outside);
        // A tile reads its part of an input straight from the tensor.
        let (inputs, needed): (Vec<&TileOperand>, Vec<_>) = operands
            .iter()
            .partition(|x| x.axis.is_some() && nodes[x.from].input.is_some() && is_open(x.from));

        let split = operands.iter().filter_map(|x| Some((x.from, x.axis?)));
        let split = members.iter().map(|(&at, member)| (at, member.axis)).chain(split);
        let (widest, axis) = split.max_by_key(|&(at, _)| nodes[at].len())?;
        let (largest, run) = (nodes[widest].len(), shape::count(&nodes[widest].shape[axis..]));
        let shared = members.iter().map(|(&at, member)| shared_factor(schedule, at, member));
        let elements = shared.fold(TILE, usize::max);
        let units_for = |wanted: usize, all: usize| wanted.div_ceil((all / units).max(1));
        let count = |all: &mut dyn Iterator<Item = usize>| all.map(|at| nodes[at].len()).sum();
        let narrowed = &mut needed.iter().filter(|x| x.axis.is_some()).map(|x| x.from);
        Some(Self {
            units,
            units_per_tile: units_for(elements, largest).max(units_for(RUN, run)),
            largest,
            saved: count(&mut inputs.iter().map(|x| x.from).chain(inner)),
            copied: count(&mut narrowed.chain(results.iter().copied())),
            needed: needed.iter().map(|operand| operand.from).collect(),
            operands: operands.into_iter().collect(),
            members,
            results,
        })
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.members.keys().copied()
    }

    pub fn tiles(&self) -> usize {
        self.units.div_ceil(self.units_per_tile)
    }

    /// The number of elements in the largest tensor of a tile.
    pub fn tile_elements(&self) -> usize {
        self.largest / self.units * self.units_per_tile
    }

    /// The positions that a tile has on an axis of this `size`.
    pub fn range(&self, size: usize, tile: usize) -> Range<usize> {
        let len = size / self.units * self.units_per_tile;
        tile * len..size.min((tile + 1) * len)
    }

    /// How the member at position `at` is split.
    pub fn tiling(&self, schedule: &Schedule<'_>, at: usize) -> Tiling {
        let (shape, axis) = (schedule.nodes[at].shape.clone(), self.members[&at].axis);
        Tiling { len: self.range(shape[axis], 0).len(), shape, axis }
    }

    /// The schedule of one tile of `whole`. It starts with the region's `operands`.
    pub fn schedule<'a>(&self, whole: &Schedule<'a>, tile: usize) -> Schedule<'a> {
        let part = |at: usize, axis: Option<usize>, reads| {
            let mut node = ScheduledNode { reads, ..whole.nodes[at].clone() };
            if let Some(axis) = axis {
                node.narrow(axis, self.range(node.shape[axis], tile));
            }
            node
        };
        let members = Vec::from_iter(self.members());
        let position = |from: usize, axis| match members.binary_search(&from) {
            Ok(member) => self.operands.len() + member,
            Err(_) => self.operands.partition_point(|&x| x < TileOperand { from, axis }),
        };
        let mut nodes = Vec::from_iter(self.operands.iter().map(|x| part(x.from, x.axis, vec![])));
        for (&at, member) in &self.members {
            let reads = whole.nodes[at].reads.iter().zip(&member.operands);
            let reads = reads.map(|(&from, &axis)| position(from, axis)).collect();
            nodes.push(part(at, Some(member.axis), reads));
        }
        let results = self.results.iter().map(|&at| position(at, None)).collect();
        without_masked_keys(Schedule::of_nodes(whole.program, nodes, results))
    }
}

/// The number of elements in the largest tensor that node `at` reads or writes.
fn largest_tensor(schedule: &Schedule<'_>, at: usize) -> usize {
    let node = &schedule.nodes[at];
    node.reads.iter().map(|&read| schedule.nodes[read].len()).fold(node.len(), usize::max)
}

/// The number of elements in the largest operand that every tile of a matrix product or a look-up
/// works through. An operand that is merely broadcast does not count.
fn shared_factor(schedule: &Schedule<'_>, at: usize, member: &Member) -> usize {
    let op = schedule.op(at);
    let is_product = ops::class(op) == OpClass::Combination
        || matches!(op, Op::Composite(Composite::Logits(_)))
        || matches!(op, Op::Gather { .. } | Op::IndexSelect { .. });
    let operands = schedule.nodes[at].reads.iter().zip(&member.operands);
    let whole = operands.filter(|(_, axis)| is_product && axis.is_none());
    whole.map(|(&read, _)| schedule.nodes[read].len()).max().unwrap_or(0)
}

/// Node `at` as a member of a region that splits its result along `axis`, if it can be one.
fn member(schedule: &Schedule<'_>, at: usize, axis: usize) -> Option<Member> {
    let (node, from) = (&schedule.nodes[at], schedule.operand_shapes(at));
    if !node.may_split || from.is_empty() || node.shape[axis] == 1 {
        return None;
    }
    let (op, to, _) = node.call(schedule.program);
    let member = Member { axis, operands: operand_axes(op, &from, &to, axis)? };
    let shared = shared_factor(schedule, at, &member);
    (MIN_PRODUCT_TILES * shared <= largest_tensor(schedule, at)).then_some(member)
}

/// Follows `axis` of node `seed` to operands and readers, for as long as they can be split along
/// it. Returns those nodes, and the greatest common divisor of the axis's sizes in them.
fn connected(
    schedule: &Schedule<'_>,
    seed: usize,
    axis: usize,
    is_open: &IsOpen<'_>,
) -> Option<(BTreeMap<usize, Member>, usize)> {
    let (nodes, mut members, mut units) = (&schedule.nodes, BTreeMap::new(), 0);
    let mut found = VecDeque::from([(seed, member(schedule, seed, axis)?)]);
    while let Some((at, this)) = found.pop_front() {
        let reads = || nodes[at].reads.iter().zip(&this.operands);
        let split = || reads().filter_map(|(&read, axis)| Some((read, (*axis)?)));
        let sizes = split().chain([(at, this.axis)]).map(|(at, axis)| nodes[at].shape[axis]);
        let common = sizes.fold(units, gcd);
        if !is_open(at) || members.contains_key(&at) || common == 1 {
            continue;
        }
        let mut neighbours = vec![(at, this.axis)];
        for (read, axis) in split() {
            found.extend(member(schedule, read, axis).map(|member| (read, member)));
            // The other readers of a large operand can share its tiles.
            neighbours.extend((nodes[read].len() >= LARGE).then_some((read, axis)));
        }
        for (from, axis) in neighbours {
            let new = |&&reader: &&usize| reader != at && !members.contains_key(&reader);
            for &reader in schedule.readers(from).iter().filter(new) {
                let is_split_alike = |member: &Member| {
                    let mut reads = nodes[reader].reads.iter().zip(&member.operands);
                    reads.any(|read| read == (&from, &Some(axis)))
                };
                let each = (0..nodes[reader].shape.len()).map(|x| member(schedule, reader, x));
                found.extend(each.flatten().find(is_split_alike).map(|member| (reader, member)));
            }
        }
        units = common;
        members.insert(at, this);
    }
    Some((members, units))
}

/// Removes the members that need more than their own tile of another member, whether directly or
/// through nodes outside the region. They can only run after all tiles.
fn drop_late_members(
    schedule: &Schedule<'_>,
    members: &mut BTreeMap<usize, Member>,
    is_open: &IsOpen<'_>,
) {
    let (Some(&first), Some(&last)) = (members.keys().next(), members.keys().last()) else {
        return;
    };
    let mut late = BTreeSet::new();
    for at in (first..=last).filter(|&at| is_open(at)) {
        let wanted = |slot: usize| members.get(&at).and_then(|member| member.operands[slot]);
        let is_late = |(slot, read): (usize, &usize)| {
            late.contains(read) || members.get(read).is_some_and(|x| wanted(slot) != Some(x.axis))
        };
        if schedule.nodes[at].reads.iter().enumerate().any(is_late) {
            late.insert(at);
            members.remove(&at);
        }
    }
}
