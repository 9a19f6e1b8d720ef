//! Finds the elements of a sorted line that rounding may exchange with a given one, without reading
//! the whole line for each.

use super::SortOrder;
use crate::ops::prelude::*;
use crate::rounding::REACH;

/// A sorted line of `x`, as runs of copies: elements with the same value and the same errors.
pub(super) struct Neighbours<'a> {
    x: &'a Estimate,
    runs: Vec<Run<'a>>,
}

struct Run<'a> {
    /// The rank of the run's first element.
    start: usize,
    /// The row-major positions of the run's elements.
    positions: &'a [usize],
    /// An interval around the run's value, negated in a descending sort. The intervals of tied
    /// elements overlap.
    interval: [f64; 2],
    /// The highest end of the intervals of this run and all earlier ones.
    highest_so_far: f64,
    /// The lowest start of the intervals of this run and all later ones.
    lowest_from_here: f64,
}

impl<'a> Neighbours<'a> {
    /// `line` has the row-major positions of one slice of `x`, sorted by `order`.
    pub fn new(x: &'a Estimate, line: &'a [usize], order: SortOrder) -> Self {
        let (mut runs, mut start, mut highest_so_far) = (vec![], 0, f64::NEG_INFINITY);
        for positions in line.chunk_by(|&a, &b| x.at(a).is_copy_of(x.at(b))) {
            let value = x.value[positions[0]] * if order.descending { -1.0 } else { 1.0 };
            // Twice the reach of a tie leaves room for the rounding of these sums. An element that
            // is not finite is tied with nothing, which NaN expresses.
            let reach =
                if value.is_finite() { 2.0 * REACH * x.deviation(positions[0]) } else { f64::NAN };
            let interval = [value - reach, value + reach];
            highest_so_far = highest_so_far.max(interval[1]);
            runs.push(Run { start, positions, interval, highest_so_far, lowest_from_here: 0.0 });
            start += positions.len();
        }
        let mut lowest = f64::INFINITY;
        for run in runs.iter_mut().rev() {
            lowest = lowest.min(run.interval[0]);
            run.lowest_from_here = lowest;
        }
        Self { x, runs }
    }

    /// The elements before `rank` that are tied with the element there, or are copies of it. Each
    /// item has the positions of one or more copies.
    pub fn before(&self, rank: usize) -> impl Iterator<Item = &'a [usize]> {
        let (at, own) = self.run_at(rank);
        let earlier = self.runs[..at].iter().rev();
        let near = earlier.take_while(|run| run.highest_so_far >= own.interval[0]);
        self.tied(own, &own.positions[..rank - own.start], near)
    }

    /// Like [`before`](Self::before), for the element at `rank` and those after it.
    pub fn from(&self, rank: usize) -> impl Iterator<Item = &'a [usize]> {
        let (at, own) = self.run_at(rank);
        let later = self.runs[at + 1..].iter();
        let near = later.take_while(|run| run.lowest_from_here <= own.interval[1]);
        self.tied(own, &own.positions[rank - own.start..], near)
    }

    fn run_at(&self, rank: usize) -> (usize, &Run<'a>) {
        let at = self.runs.partition_point(|run| run.start <= rank) - 1;
        (at, &self.runs[at])
    }

    /// `copies`, which are a part of the run `own`, and then the runs of `near` that are tied with it.
    fn tied<'s>(
        &'s self,
        own: &Run<'a>,
        copies: &'a [usize],
        near: impl Iterator<Item = &'s Run<'a>>,
    ) -> impl Iterator<Item = &'a [usize]> {
        let this = self.x.at(own.positions[0]);
        let is_tied = move |positions: &&[usize]| {
            let other = positions.first().map(|&at| self.x.at(at));
            other.is_some_and(|other| other.is_tied_with(this) || other.is_copy_of(this))
        };
        [copies].into_iter().chain(near.map(|run| run.positions)).filter(is_tied)
    }
}
