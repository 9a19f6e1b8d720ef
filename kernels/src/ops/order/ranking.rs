//! Decides which indices a correct sort or top-k may return.
//!
//! Two elements are *tied* if they are equal, or so close that rounding may swap them. A kernel's
//! order is correct if it differs from the f64 reference's only among tied elements. Where the
//! kernel's outputs show its indices, the reference follows them as far as they are correct.
//! Elsewhere a search tries the tied elements at each sorted position (*rank*), to find the order
//! that fits the kernel's outputs.

use super::SortOrder;
use crate::ops::lines::positions_along;
use crate::ops::prelude::*;
use crate::rounding::REACH;
use crate::rounding::jumps::DiscontinuousResult;
use crate::rounding::thresholds::MAX_BRANCHES;
use std::collections::VecDeque;

/// If at most this many nearly equal elements compete for a sorted position, the search for the
/// kernel's order tries every order of them.
const FEW_CANDIDATES: usize = 5;

/// An operation that sorts each slice along an axis and returns the indices of its first elements:
/// the index output of `sort`, `topk` or `topk_unsorted`.
#[derive(Clone, Copy)]
pub(crate) struct Ranking {
    pub(super) order: SortOrder,
    /// Whether the indices are returned in sorted order. Otherwise any order is correct.
    pub(super) is_sorted: bool,
}

/// A group of elements in the index output of a sort or top-k, and the indices that a correct
/// kernel may put there in any order.
pub(crate) struct InterchangeableRanks {
    /// The row-major positions of the group's elements in the index output.
    pub results: Vec<usize>,
    /// The indices that may appear at `results`. The list starts with the f64 reference's index for
    /// each of them, and may go on with those of nearly equal elements just outside the top k.
    pub ids: Vec<usize>,
}

impl Ranking {
    /// If `op` returns the indices of a sort or top-k: its description, and the operand index of
    /// the tensor that it sorts.
    pub fn from_op(op: &Op) -> Option<(Self, usize)> {
        match *op {
            Op::Sort { axis, descending, ids: true } => {
                Some((Self { order: SortOrder { axis, descending }, is_sorted: true }, 0))
            }
            Op::Composite(Composite::TopkUnsorted(axis)) => Some((Self::unsorted(axis), 1)),
            _ => None,
        }
    }

    /// Describes the indices of `topk_unsorted` along `axis`: those of the largest elements, in any
    /// order.
    pub fn unsorted(axis: usize) -> Self {
        Self { order: SortOrder { axis, descending: true }, is_sorted: false }
    }

    pub fn axis(self) -> usize {
        self.order.axis
    }

    fn lines<'a>(self, x: &'a Estimate, to: &[usize]) -> impl Iterator<Item = RankedLine<'a>> {
        let lines = self.order.lines(&x.value, &x.shape).zip(positions_along(to, self.order.axis));
        lines.map(move |(sorted, results)| RankedLine { x, order: self.order, sorted, results })
    }

    /// The reference indices for sorting `x`. They follow the order in the kernel's output, as far
    /// as that is known and correct. Elsewhere `step.choose` decides among nearly equal elements.
    pub fn positions(self, x: &Estimate, step: &ExactStep<'_>) -> Estimate {
        let mut out = DiscontinuousResult::new(vec![0.0; shape::count(&step.out.shape)]);
        for mut line in self.lines(x, &step.out.shape) {
            let is_resolved = self.is_sorted || line.arrange_results(step);
            line.fill(step, &mut out);
            if !is_resolved {
                let len = line.sorted.len() as f64;
                line.results.iter().for_each(|&result| out.allow_error(result, len));
            }
        }
        out.finish(&step.out.shape, step.precision)
    }

    /// The groups of consecutive sorted positions whose elements a kernel may exchange, because
    /// each is within rounding of the next. `to` is the result's shape. In an unsorted top-k, all
    /// `k` results of a slice are in one group.
    pub fn interchangeable(self, x: &Estimate, to: &[usize]) -> Vec<InterchangeableRanks> {
        let mut all = vec![];
        for line in self.lines(x, to) {
            let (mut start, kept) = (0, line.results.len());
            let is_free = |rank: usize| !self.is_sorted && rank < kept;
            for end in 1..=line.sorted.len() {
                let continues = end < line.sorted.len()
                    && (is_free(end) || line.are_tied(line.sorted[end - 1], line.sorted[end]));
                if continues {
                    continue;
                }
                if start < kept && end - start > 1 {
                    let ids = line.sorted[start..end].iter().map(|&flat| line.id(flat)).collect();
                    let results = line.results[start..end.min(kept)].to_vec();
                    all.push(InterchangeableRanks { results, ids });
                }
                start = end;
            }
        }
        all
    }
}

/// One slice of `x` along the sorted axis. Each sorted position (rank) in turn goes to the first
/// remaining element in sorted order, or to one that is within rounding of that element.
struct RankedLine<'a> {
    x: &'a Estimate,
    order: SortOrder,
    /// The row-major positions in `x` of the slice's elements, as the f64 reference sorts them.
    sorted: Vec<usize>,
    /// For each sorted position that is returned, the row-major position in the output that gets
    /// its index.
    results: Vec<usize>,
}

impl RankedLine<'_> {
    /// The index along the axis of the element at row-major position `flat`.
    fn id(&self, flat: usize) -> usize {
        self.order.position(flat, &self.x.shape)
    }

    fn are_tied(&self, a: usize, b: usize) -> bool {
        let (a, b) = (self.x.at(a), self.x.at(b));
        self.order.compare(a.exact(), b.exact()).is_eq() || a.is_tied_with(b)
    }

    /// For each index along the axis, that element's position in the f64 reference's sorted order.
    fn exact_ranks(&self) -> Vec<usize> {
        let mut ranks = vec![0; self.sorted.len()];
        self.sorted.iter().enumerate().for_each(|(rank, &flat)| ranks[self.id(flat)] = rank);
        ranks
    }

    /// The index that the kernel wrote at row-major position `result` of its output, if that is
    /// known and in range.
    fn observed_id(&self, step: &ExactStep<'_>, result: usize) -> Option<usize> {
        let is_position =
            |id: &f64| id.fract() == 0.0 && (0.0..self.sorted.len() as f64).contains(id);
        step.observed.get(result).copied().flatten().filter(is_position).map(|id| id as usize)
    }

    /// For an unsorted top-k: reorders `results` so that entry `i` is where the kernel put the
    /// `i`-th largest element. Where that is unknown, `step.choose` picks a place. Returns false if
    /// it declined to, because there are too many choices to try.
    fn arrange_results(&mut self, step: &ExactStep<'_>) -> bool {
        let (exact_ranks, kept) = (self.exact_ranks(), self.results.len());
        let (mut placed, mut beyond, mut free) = (vec![None; kept], vec![], vec![]);
        for &result in &self.results {
            match self.observed_id(step, result).map(|id| exact_ranks[id]) {
                Some(rank) if placed.get(rank) == Some(&None) => placed[rank] = Some(result),
                _ if step.observed.get(result).is_some_and(Option::is_some) => beyond.push(result),
                _ => free.push(result),
            }
        }
        // An element that is not in the f64 reference's top k can only replace one of the smallest
        // elements that are.
        for slot in placed.iter_mut().rev().filter(|slot| slot.is_none()) {
            *slot = beyond.pop();
        }
        let (mut is_resolved, first) = (true, shape::count(&step.out.shape));
        for (rank, slot) in placed.iter_mut().enumerate().filter(|(_, slot)| slot.is_none()) {
            // These choices are numbered from `first` on, so that they do not collide with the
            // choices among nearly equal elements, which are numbered by output position.
            let choose = || (step.choose)(first + self.results[rank], &self.results, free.len());
            let branch = if free.len() > 1 { choose() } else { Some(0) };
            is_resolved &= branch.is_some();
            *slot = Some(free.remove(branch.unwrap_or(0)));
        }
        self.results = placed.into_iter().flatten().collect();
        is_resolved
    }

    /// Lists the choices (branches) for the next sorted position, as indices into `left`, the
    /// elements that are not placed yet. `tied` has the indices in `left` of the nearly equal
    /// candidates, and `taken` the elements at the earlier positions.
    ///
    /// With many candidates, the search changes one position at a time, so a branch has to select
    /// the same element whatever the earlier positions took. Branch 0 is the f64 reference's
    /// element for this position. A branch whose element is already taken selects the first
    /// candidate instead.
    fn branches(&self, tied: &[usize], left: &VecDeque<usize>, taken: &[usize]) -> Vec<usize> {
        if tied.len() <= FEW_CANDIDATES {
            return tied.to_vec();
        }
        let recent = taken.iter().rev().take(MAX_BRANCHES);
        let gone =
            recent.filter(|&&flat| self.are_tied(left[0], flat)).map(|&flat| (flat, tied[0]));
        let mut all = Vec::from_iter(gone.chain(tied.iter().map(|&place| (left[place], place))));
        let (exact, value) = (self.sorted[taken.len()], |flat: usize| self.x.value[flat]);
        all.sort_by(|&(a, _), &(b, _)| {
            let exact_first = (a != exact).cmp(&(b != exact));
            exact_first.then(self.order.compare(value(a), value(b))).then(a.cmp(&b))
        });
        all.into_iter().map(|(_, place)| place).collect()
    }

    /// Chooses the element for each sorted position of this slice, and writes its index to `out`.
    /// No index is written twice, so a kernel that repeats one fails.
    fn fill(&self, step: &ExactStep<'_>, out: &mut DiscontinuousResult) {
        let (len, exact_ranks) = (self.sorted.len(), self.exact_ranks());
        let widest = self.sorted.iter().map(|&flat| self.x.deviation(flat)).fold(0.0, f64::max);
        let (mut is_taken, mut is_claimed) = (vec![false; len], vec![false; len]);
        for id in self.results.iter().filter_map(|&result| self.observed_id(step, result)) {
            is_claimed[id] = true;
        }
        // The elements that are not placed yet and whose index is not known to be in the kernel's
        // output, in sorted order.
        let mut left: VecDeque<usize> =
            self.sorted.iter().copied().filter(|&flat| !is_claimed[self.id(flat)]).collect();
        let (mut first, mut taken, mut earlier) = (0, vec![], EarlierTies::default());
        for (rank, &result) in self.results.iter().enumerate() {
            while is_taken[self.id(self.sorted[first])] {
                first += 1;
            }
            let best = self.sorted[first];
            let is_unknown = step.observed.get(result).is_none_or(Option::is_none);
            let observed = self.observed_id(step, result).filter(|&id| !is_taken[id]);
            let observed = observed.map(|id| self.sorted[exact_ranks[id]]);
            let chosen = observed.filter(|&flat| self.are_tied(best, flat)).unwrap_or_else(|| {
                let is_near = |&place: &usize| {
                    let gap = (self.x.value[left[place]] - self.x.value[best]).abs();
                    gap <= 2.0 * REACH * widest || self.are_tied(best, left[place])
                };
                let limit = left.len().min(if is_unknown { MAX_BRANCHES } else { 1 });
                let near = (0..limit).take_while(is_near);
                let tied = Vec::from_iter(near.filter(|&place| self.are_tied(best, left[place])));
                let place = match tied[..] {
                    [] => return best,
                    [only] => only,
                    _ => {
                        let branches = self.branches(&tied, &left, &taken);
                        let ids = tied.iter().map(|&place| self.id(left[place]));
                        branches[earlier.choose(self, step, rank, &tied, branches.len(), ids)]
                    }
                };
                left.remove(place).expect("a tied candidate is left")
            });
            let id = self.id(chosen);
            taken.push(chosen);
            (out.value[result], is_taken[id]) = (id as f64, true);
            if rank < earlier.open_until && is_unknown {
                let [low, high] = earlier.ids;
                out.allow_error(result, id.abs_diff(low).max(id.abs_diff(high)) as f64);
            }
        }
    }
}

/// How the choices among nearly equal elements at a slice's earlier sorted positions affect its
/// later positions.
#[derive(Default)]
struct EarlierTies {
    /// The sorted positions below this one have already been listed as affected by an earlier
    /// choice among nearly equal elements.
    grouped_until: usize,
    /// The sorted positions below this one have no definite index, because an earlier choice among
    /// nearly equal elements was left open.
    open_until: usize,
    /// The smallest and the largest index that a kernel may return at the sorted positions below
    /// `open_until`.
    ids: [usize; 2],
}

impl EarlierTies {
    /// Asks `step.choose` which of `branches` choices to take at the sorted position `rank`, whose
    /// nearly equal candidates (`tied`) have the indices `ids` along the axis. If there are too
    /// many choices to try, this records the positions that are left without a definite index, and
    /// returns 0.
    fn choose(
        &mut self,
        line: &RankedLine<'_>,
        step: &ExactStep<'_>,
        rank: usize,
        tied: &[usize],
        branches: usize,
        ids: impl Iterator<Item = usize>,
    ) -> usize {
        let is_observed = !step.observed.is_empty();
        let reached = if is_observed { usize::MAX } else { rank + 1 + tied[tied.len() - 1] };
        let (result, end) = (line.results[rank], line.results.len().min(reached));
        let moved =
            [&[result], &line.results[self.grouped_until.clamp(rank + 1, end)..end]].concat();
        self.grouped_until = self.grouped_until.max(end);
        (step.choose)(result, &moved, branches).unwrap_or_else(|| {
            let unlisted = (tied.len() == MAX_BRANCHES).then_some([0, line.sorted.len() - 1]);
            let start = if rank < self.open_until { self.ids } else { [usize::MAX, 0] };
            let ids = ids.chain(unlisted.into_iter().flatten());
            self.ids = ids.fold(start, |[low, high], id| [low.min(id), high.max(id)]);
            self.open_until = self.open_until.max(end);
            0
        })
    }
}
