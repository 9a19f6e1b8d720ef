//! Searches for the branches that a kernel took in one group of ties (values so near a
//! discontinuity that rounding may go either way).
//!
//! The search is a state machine. The caller runs the graph with the branches from
//! [`TieSearch::choose`] and reports the fit to [`TieSearch::advance`]. A few combinations are
//! tried exhaustively. With more, the search climbs by moves, each of which changes one tie's
//! branch.

use super::residuals::GroupResiduals;
use super::{Tie, TieId};
use crate::rounding::thresholds::MAX_BRANCHES;
use TieSearchStage::{
    BaselineOnly, Climb, Exhaustive, LastResort, Plateau, Settled, Survey, Unresolved,
};

/// A group of ties with up to this many combinations of branches has them all tried from the start.
/// With more, the search first changes one tie at a time.
const MAX_EXHAUSTIVE: usize = 32;
/// Changing one tie's branch counts as an improvement if it reduces the sum of squared differences
/// from the kernel's outputs by this fraction.
const GAIN: f64 = 0.01;

/// The branch (outcome) to take at each tie. A tie that is not listed takes branch 0, as the f64
/// reference does.
type Branches = Vec<(TieId, usize)>;
/// One move of the search: a tie, and the branch (outcome) to take there.
type BranchChange = (TieId, usize);

/// The search for the branches that a kernel took in one group of ties, which are values near a
/// discontinuity that affect the same elements.
#[derive(Clone)]
pub(super) struct TieSearch {
    stage: TieSearchStage,
    /// The branches to take in the next run, or the final ones once the search has settled.
    taken: Branches,
    /// The ties that have come up so far in the run that takes the branches in `taken`.
    ties: Vec<Tie>,
    best: Option<ScoredRun>,
    /// True if changing one tie has changed most of the group's output elements. The effects of the
    /// ties then overlap, so the kernel may have taken other branches even if no change of a single
    /// tie improves the fit.
    overlaps: bool,
    /// The changes of one tie's branch that the current `Survey` stage has found to leave the fit
    /// unchanged. `None` once the `Plateau` stage has tried them.
    neutral: Option<Vec<BranchChange>>,
    /// True if the search stopped before trying every combination of branches, and even its best
    /// one leaves an element of the reference far from the kernel's output.
    is_guess: bool,
}

/// One run of the graph: the branches taken, the ties that came up, and how well its outputs fit
/// the kernel's.
#[derive(Clone)]
struct ScoredRun {
    taken: Branches,
    ties: Vec<Tie>,
    residuals: GroupResiduals,
}

#[derive(Clone)]
enum TieSearchStage {
    /// There are too many combinations to search, so only the f64 reference's branches are tried.
    BaselineOnly,
    /// Tries every combination, depth first, since a later tie may exist on only one branch of an
    /// earlier one.
    Exhaustive {
        runs: usize,
    },
    /// Tries every combination of branches, after changing one tie at a time has failed. Such
    /// changes can cancel each other where their effects overlap.
    LastResort,
    /// Starting from the best run, tries each change of a single tie's branch. `gains` collects the
    /// changes that improve the fit, each with its sum of squared residuals.
    Survey {
        untried: Vec<BranchChange>,
        gains: Vec<(f64, BranchChange)>,
    },
    /// Applies the changes that improved the fit in `Survey` on top of each other, and keeps those
    /// that still help. They are popped from the end, best first.
    Climb {
        untried: Vec<BranchChange>,
    },
    /// Applies the changes that left the fit unchanged in `Survey`, once for each search. A wrong
    /// element at one position of a sort can displace another position's element to the right one,
    /// and correcting the first position then gains nothing by itself.
    Plateau {
        untried: Vec<BranchChange>,
    },
    Settled,
    /// The search has given up, so each tie counts as an error as large as its discontinuity. Many
    /// ties together, as in a sum of rounded values, do behave like such errors.
    Unresolved,
}

impl TieSearch {
    /// Starts a search for a group that has these ties in the f64 reference.
    pub fn new(ties: &[Tie]) -> Self {
        let stage = match Self::survey(ties, &[]) {
            _ if are_few(ties) => Exhaustive { runs: 0 },
            Unresolved => BaselineOnly,
            survey => survey,
        };
        let ties = if matches!(stage, BaselineOnly) { vec![] } else { ties.to_vec() };
        let neutral = Some(vec![]);
        Self { stage, taken: vec![], ties, best: None, overlaps: false, neutral, is_guess: false }
    }

    /// The stage that tries each change of a single tie from the branches `taken`. Returns
    /// `Unresolved` if there are too many such changes, or if no tie is in an argmax, a sort or a
    /// similar selection. Changing one tie at a time only works if each change has a large effect
    /// of its own, as it has in a selection.
    fn survey(ties: &[Tie], taken: &[BranchChange]) -> TieSearchStage {
        let move_count: usize = ties.iter().map(|tie| tie.branches - 1).sum();
        if !ties.iter().any(|tie| tie.is_selection) || move_count > MAX_BRANCHES {
            return Unresolved;
        }
        let all = ties.iter().flat_map(|tie| (0..tie.branches).map(|branch| (tie.key, branch)));
        let untried = all.filter(|&(key, branch)| branch != branch_in(taken, key)).collect();
        Survey { untried, gains: vec![] }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.stage, Settled | Unresolved)
    }

    fn is_unresolved(&self) -> bool {
        matches!(self.stage, Unresolved)
    }

    /// True if the search has ended with every tie on the same branch as in the `f64` reference.
    pub fn is_baseline(&self) -> bool {
        matches!(self.stage, Settled) && self.taken.iter().all(|&(_, branch)| branch == 0)
    }

    /// Ends the search. An unfinished `LastResort` keeps its best run as a guess, and any other
    /// unfinished stage leaves the ties unresolved.
    pub fn give_up(&mut self) {
        match (&self.stage, self.best.take()) {
            (Settled, _) => {}
            (LastResort, Some(best)) => self.guess(best),
            _ => self.stage = Unresolved,
        }
    }

    /// The branch to take at `tie` in the current run. `None` if the search has given up, so that
    /// the tie counts as an error as large as its discontinuity.
    pub fn choose(&mut self, tie: Tie) -> Option<usize> {
        if self.is_active() && self.ties.iter().all(|other| other.key != tie.key) {
            self.ties.push(tie);
        }
        (!self.is_unresolved()).then(|| branch_in(&self.taken, tie.key).min(tie.branches - 1))
    }

    /// Records how well the current run fits the kernel's outputs, and picks the branches of the
    /// next run.
    pub fn advance(&mut self, residuals: GroupResiduals) {
        if !self.is_active() {
            return;
        }
        let (taken, ties) = (std::mem::take(&mut self.taken), std::mem::take(&mut self.ties));
        let current = ScoredRun { taken, ties, residuals };
        self.overlaps |= current.taken.len() == 1 && residuals.moves_most();
        let best = self.best.take().unwrap_or_else(|| current.clone());
        let (sum, best_sum) = (residuals.sum, best.residuals.sum);
        let is_gain = sum < (1.0 - GAIN) * best_sum;
        // Only the two exhaustive stages get past this `match`.
        let may_continue = match &mut self.stage {
            _ if residuals.is_rounding() => return self.settle(current),
            BaselineOnly => return self.stage = Unresolved,
            Exhaustive { runs } => {
                *runs += 1;
                *runs < MAX_EXHAUSTIVE
            }
            LastResort => true,
            Survey { gains, .. } => {
                if let Some(neutral) = self.neutral.as_mut().filter(|_| sum == best_sum) {
                    neutral.extend(current.taken.last());
                }
                gains.extend(current.taken.last().filter(|_| is_gain).map(|&last| (sum, last)));
                return self.make_move(best);
            }
            Climb { .. } => return self.make_move(if is_gain { current } else { best }),
            Plateau { .. } => return self.make_move(if sum <= best_sum { current } else { best }),
            Settled | Unresolved => unreachable!("it is active"),
        };
        let next = next_combination(&current);
        let best = if residuals.beats(best.residuals) { current } else { best };
        match next {
            None => self.settle(best),
            Some(next) if may_continue => (self.taken, self.best) = (next, Some(best)),
            Some(_) => {
                self.stage = Self::survey(&best.ties, &best.taken);
                self.make_move(best);
            }
        }
    }

    /// Prepares a run that differs from `best` in one tie's branch, or goes on to the next stage if
    /// no such change is left to try.
    fn make_move(&mut self, best: ScoredRun) {
        let has_too_many = combinations(&best.ties) > MAX_BRANCHES;
        loop {
            let has_neutral = self.neutral.as_ref().is_some_and(|moves| !moves.is_empty());
            self.stage = match &mut self.stage {
                Survey { untried, .. } | Climb { untried } | Plateau { untried }
                    if !untried.is_empty() =>
                {
                    let next = untried.pop().expect("it is not empty");
                    let others = best.taken.iter().copied().filter(|other| other.0 != next.0);
                    self.taken = others.chain([next]).collect();
                    self.best = Some(best);
                    return;
                }
                Survey { gains, .. } if !gains.is_empty() => {
                    self.neutral.iter_mut().for_each(Vec::clear);
                    gains.sort_by(|a, b| b.0.total_cmp(&a.0));
                    Climb { untried: gains.iter().map(|gain| gain.1).collect() }
                }
                // The remaining `Survey` arms are reached when no change of one tie improved the
                // fit.
                Survey { .. } if !best.ties.iter().all(|tie| tie.is_selection) => Unresolved,
                Survey { .. } if has_too_many && has_neutral => {
                    Plateau { untried: self.neutral.take().unwrap_or_default() }
                }
                Survey { .. } if has_too_many && self.overlaps => Unresolved,
                Survey { .. } if has_too_many => return self.guess(best),
                Survey { .. } => {
                    (self.stage, self.best) = (LastResort, Some(best));
                    return;
                }
                Climb { .. } | Plateau { .. } => Self::survey(&best.ties, &best.taken),
                BaselineOnly | Exhaustive { .. } | LastResort | Settled | Unresolved => return,
            };
        }
    }

    /// Gives up on the ties if the branches found are only a guess, which does not fit the kernel's
    /// outputs. Returns true if so.
    pub fn drop_guess(&mut self) -> bool {
        if self.is_guess {
            self.stage = Unresolved;
        }
        self.is_guess
    }

    fn guess(&mut self, found: ScoredRun) {
        self.is_guess = found.residuals.has_outlier();
        self.settle(found);
    }

    fn settle(&mut self, found: ScoredRun) {
        (self.stage, self.taken) = (Settled, found.taken);
    }
}

/// True if these ties have few enough combinations of branches to try them all from the start.
pub(super) fn are_few(ties: &[Tie]) -> bool {
    combinations(ties) <= MAX_EXHAUSTIVE
}

fn combinations(ties: &[Tie]) -> usize {
    ties.iter().fold(1, |product, tie| product.saturating_mul(tie.branches))
}

fn branch_in(taken: &[BranchChange], key: TieId) -> usize {
    taken.iter().find(|other| other.0 == key).map_or(0, |other| other.1)
}

/// The next combination of branches in depth-first order. The last tie with a further branch takes
/// it, and the ties after it go back to branch 0.
fn next_combination(ScoredRun { taken, ties, .. }: &ScoredRun) -> Option<Branches> {
    let last = ties.iter().rposition(|tie| branch_in(taken, tie.key) + 1 < tie.branches)?;
    let kept = ties[..=last].iter().map(|tie| (tie.key, branch_in(taken, tie.key)));
    let mut next: Branches = kept.collect();
    next[last].1 += 1;
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The squared residual that the tests use for a run that changes all elements.
    const OVERLAPPING: f64 = 12345.0;

    /// Searches `count` ties with two branches each. Returns the branches found, or `None` if the
    /// ties stay unresolved, and the number of runs.
    fn search(
        count: usize,
        is_selection: bool,
        residuals: impl Fn(&[usize]) -> f64,
    ) -> (Option<Vec<usize>>, usize) {
        let ties = || {
            (0..count).map(move |at| Tie {
                key: (0, at),
                node: 0,
                flat: at,
                branches: 2,
                is_selection,
            })
        };
        let (mut search, mut branches, mut runs) =
            (TieSearch::new(&Vec::from_iter(ties())), vec![0; count], 0);
        while search.is_active() {
            let square = residuals(&branches);
            search.advance(GroupResiduals::new(square, square, square == OVERLAPPING));
            let Some(next) = ties().map(|tie| search.choose(tie)).collect() else {
                return (None, runs);
            };
            (branches, runs) = (next, runs + 1);
        }
        ((!search.is_unresolved()).then_some(branches), runs)
    }

    fn differences(a: &[usize], b: &[usize]) -> f64 {
        a.iter().zip(b).map(|(a, b)| 100.0 * a.abs_diff(*b) as f64).sum()
    }

    #[test]
    fn a_result_that_fits_the_baseline_needs_no_other_run() {
        assert_eq!(search(3, false, |_| 1.0), (Some(vec![0; 3]), 1));
    }

    #[test]
    fn few_combinations_are_all_tried_even_where_no_single_move_helps() {
        let residuals = |branches: &[usize]| if branches == [1, 0, 1, 1, 1] { 0.0 } else { 100.0 };
        assert_eq!(search(5, false, residuals).0, Some(vec![1, 0, 1, 1, 1]));
        assert_eq!(
            search(9, true, |branches| residuals(&branches[4..])).0.unwrap()[4..],
            [1, 0, 1, 1, 1]
        );
    }

    #[test]
    fn the_best_combination_is_kept_where_none_fits() {
        assert_eq!(
            search(2, false, |branches| 50.0 + differences(branches, &[1, 0])),
            (Some(vec![1, 0]), 4)
        );
    }

    #[test]
    fn many_choices_are_found_one_at_a_time() {
        let taken: Vec<usize> = (0..30).map(|at| usize::from(at % 7 == 3)).collect();
        assert_eq!(
            search(30, true, |branches| differences(branches, &taken)),
            (Some(taken.clone()), 35)
        );
        assert_eq!(
            search(30, true, |branches| 50.0 + differences(branches, &taken)).0,
            Some(taken)
        );
    }

    #[test]
    fn many_other_jumps_and_too_many_choices_count_as_errors() {
        assert_eq!(search(6, false, |_| 100.0).0, None);
        assert_eq!(search(30, true, |_| OVERLAPPING).0, None);
        assert_eq!(search(MAX_BRANCHES + 1, true, |_| 100.0).0, None);
    }
}
