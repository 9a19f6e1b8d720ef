//! Looking for the way in which one group's ties fell in a kernel.

use super::misfit::GroupMisfit;
use super::{Tie, TieId};
use crate::rounding::thresholds::MAX_SIDES;

/// The most ways that are all tried: at once. More are only tried after single moves have led nowhere.
const FEW_WAYS: usize = 32;
/// A move counts if it takes this share off the misfit.
const GAIN: f64 = 0.01;

/// The ties that do not fall as in exact, each with its side.
type Branches = Vec<(TieId, usize)>;
type BranchChange = (TieId, usize);

#[derive(Clone)]
pub(super) struct TieSearch {
    stage: TieSearchStage,
    /// The way of the next run, and the ties that it has met.
    way: Branches,
    met: Vec<Tie>,
    best: Option<BestBranches>,
    /// Whether some tie alone moves most elements. Then their effects overlap, and single moves may miss
    /// the way even where none of them helps.
    overlaps: bool,
    /// The moves of the present survey that change nothing in the fit, until they have been tried.
    level: Option<Vec<BranchChange>>,
    /// Whether it has settled on the best of only some ways, and that leaves errors of the size of a jump.
    is_guess: bool,
}

#[derive(Clone)]
struct BestBranches {
    way: Branches,
    met: Vec<Tie>,
    misfit: GroupMisfit,
}

#[derive(Clone)]
enum TieSearchStage {
    /// The ways are too many to search, but exact's own may fit.
    OwnWayOnly,
    /// Every way in turn, depth first: a later tie may exist on only one side of an earlier one.
    All {
        runs: usize,
    },
    /// The same after single moves, which may undo one another where their effects overlap.
    LastResort,
    /// Each single move away from the best way, noting those that fit better.
    Survey {
        untried: Vec<BranchChange>,
        gains: Vec<(f64, BranchChange)>,
    },
    /// Those moves on top of one another, the most promising last.
    Climb {
        untried: Vec<BranchChange>,
    },
    /// The moves that fit no worse, once. A rank's wrong element may displace another's to the right one, and mending
    /// the first then gains nothing by itself.
    Level {
        untried: Vec<BranchChange>,
    },
    Settled,
    /// The sides are too many to follow, so each jump counts as an error of its size. That is also what many
    /// of them, as in a sum of rounded values, amount to.
    Blurred,
}

impl TieSearch {
    /// For a group that has these ties on exact's own way.
    pub fn new(met: &[Tie]) -> Self {
        let stage = match Self::survey(met, &[]) {
            _ if are_few(met) => TieSearchStage::All { runs: 0 },
            TieSearchStage::Blurred => TieSearchStage::OwnWayOnly,
            survey => survey,
        };
        let met = if matches!(stage, TieSearchStage::OwnWayOnly) { vec![] } else { met.to_vec() };
        Self {
            stage,
            way: vec![],
            met,
            best: None,
            overlaps: false,
            level: Some(vec![]),
            is_guess: false,
        }
    }

    /// Single moves find their way only where each has a large effect of its own, as a choice has.
    fn survey(met: &[Tie], way: &[BranchChange]) -> TieSearchStage {
        if !met.iter().any(|tie| tie.is_choice)
            || met.iter().map(|tie| tie.sides - 1).sum::<usize>() > MAX_SIDES
        {
            return TieSearchStage::Blurred;
        }
        let moves = met.iter().flat_map(|tie| (0..tie.sides).map(|side| (tie.key, side)));
        TieSearchStage::Survey {
            untried: moves.filter(|&(key, side)| side != side_in(way, key)).collect(),
            gains: vec![],
        }
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.stage, TieSearchStage::Settled | TieSearchStage::Blurred)
    }

    fn is_blurred(&self) -> bool {
        matches!(self.stage, TieSearchStage::Blurred)
    }

    /// True if every tie was resolved as in the `f64` reference.
    pub fn is_unmoved(&self) -> bool {
        matches!(self.stage, TieSearchStage::Settled) && self.way.iter().all(|&(_, side)| side == 0)
    }

    pub fn give_up(&mut self) {
        match (&self.stage, self.best.take()) {
            (TieSearchStage::Settled, _) => {}
            (TieSearchStage::LastResort, Some(best)) => self.guess(best),
            _ => self.stage = TieSearchStage::Blurred,
        }
    }

    /// The side that the present run takes.
    pub fn choose(&mut self, tie: Tie) -> Option<usize> {
        if self.is_active() && self.met.iter().all(|other| other.key != tie.key) {
            self.met.push(tie);
        }
        (!self.is_blurred()).then(|| side_in(&self.way, tie.key).min(tie.sides - 1))
    }

    /// Takes in how well the present run fits, and sets up the next.
    pub fn advance(&mut self, misfit: GroupMisfit) {
        if !self.is_active() {
            return;
        }
        let present = BestBranches {
            way: std::mem::take(&mut self.way),
            met: std::mem::take(&mut self.met),
            misfit,
        };
        self.overlaps |= present.way.len() == 1 && misfit.moves_most();
        let best = self.best.take().unwrap_or_else(|| present.clone());
        let is_gain = misfit.sum < (1.0 - GAIN) * best.misfit.sum;
        let next = match &mut self.stage {
            _ if misfit.is_rounding() => return self.settle(present),
            TieSearchStage::OwnWayOnly => return self.stage = TieSearchStage::Blurred,
            TieSearchStage::All { runs } => {
                *runs += 1;
                next_way(&present).map(|way| (way, *runs < FEW_WAYS))
            }
            TieSearchStage::LastResort => next_way(&present).map(|way| (way, true)),
            TieSearchStage::Survey { gains, .. } => {
                if let Some(level) = &mut self.level
                    && misfit.sum == best.misfit.sum
                {
                    level.extend(present.way.last());
                }
                gains
                    .extend(present.way.last().filter(|_| is_gain).map(|&last| (misfit.sum, last)));
                return self.make_move(best);
            }
            TieSearchStage::Climb { .. } => {
                return self.make_move(if is_gain { present } else { best });
            }
            TieSearchStage::Level { .. } => {
                return self.make_move(if misfit.sum <= best.misfit.sum { present } else { best });
            }
            TieSearchStage::Settled | TieSearchStage::Blurred => unreachable!("it is active"),
        };
        let best = if misfit.beats(best.misfit) { present } else { best };
        match next {
            None => self.settle(best),
            Some((way, true)) => (self.way, self.best) = (way, Some(best)),
            Some((_, false)) => {
                self.stage = Self::survey(&best.met, &best.way);
                self.make_move(best);
            }
        }
    }

    /// Sets up the next single move from `best`, if any is left.
    fn make_move(&mut self, best: BestBranches) {
        loop {
            self.stage = match &mut self.stage {
                TieSearchStage::Survey { untried, .. }
                | TieSearchStage::Climb { untried }
                | TieSearchStage::Level { untried }
                    if !untried.is_empty() =>
                {
                    let next = untried.pop().expect("it is not empty");
                    self.way = best
                        .way
                        .iter()
                        .copied()
                        .filter(|other| other.0 != next.0)
                        .chain([next])
                        .collect();
                    self.best = Some(best);
                    return;
                }
                TieSearchStage::Survey { gains, .. } if !gains.is_empty() => {
                    self.level.iter_mut().for_each(Vec::clear);
                    gains.sort_by(|a, b| b.0.total_cmp(&a.0));
                    TieSearchStage::Climb { untried: gains.iter().map(|gain| gain.1).collect() }
                }
                TieSearchStage::Survey { .. } if !best.met.iter().all(|tie| tie.is_choice) => {
                    TieSearchStage::Blurred
                }
                TieSearchStage::Survey { .. }
                    if ways(&best.met) > MAX_SIDES
                        && self.level.as_ref().is_some_and(|level| !level.is_empty()) =>
                {
                    TieSearchStage::Level { untried: self.level.take().unwrap_or_default() }
                }
                TieSearchStage::Survey { .. } if ways(&best.met) > MAX_SIDES && self.overlaps => {
                    TieSearchStage::Blurred
                }
                TieSearchStage::Survey { .. } if ways(&best.met) > MAX_SIDES => {
                    return self.guess(best);
                }
                TieSearchStage::Survey { .. } => {
                    (self.stage, self.best) = (TieSearchStage::LastResort, Some(best));
                    return;
                }
                TieSearchStage::Climb { .. } | TieSearchStage::Level { .. } => {
                    Self::survey(&best.met, &best.way)
                }
                TieSearchStage::OwnWayOnly
                | TieSearchStage::All { .. }
                | TieSearchStage::LastResort
                | TieSearchStage::Settled
                | TieSearchStage::Blurred => return,
            };
        }
    }

    /// Gives up a way that is only a guess, and tells whether it had one.
    pub fn drop_guess(&mut self) -> bool {
        if self.is_guess {
            self.stage = TieSearchStage::Blurred;
        }
        self.is_guess
    }

    fn guess(&mut self, found: BestBranches) {
        self.is_guess = found.misfit.has_jump();
        self.settle(found);
    }

    fn settle(&mut self, found: BestBranches) {
        (self.stage, self.way) = (TieSearchStage::Settled, found.way);
    }
}

/// Whether every way of these ties is tried.
pub(super) fn are_few(met: &[Tie]) -> bool {
    ways(met) <= FEW_WAYS
}

fn ways(met: &[Tie]) -> usize {
    met.iter().fold(1, |ways, tie| ways.saturating_mul(tie.sides))
}

fn side_in(way: &[BranchChange], key: TieId) -> usize {
    way.iter().find(|other| other.0 == key).map_or(0, |other| other.1)
}

/// The way after this one: its last tie that has a further side takes that, and later ones start again.
fn next_way(BestBranches { way, met, .. }: &BestBranches) -> Option<Branches> {
    let last = met.iter().rposition(|tie| side_in(way, tie.key) + 1 < tie.sides)?;
    let mut next: Branches =
        met[..=last].iter().map(|tie| (tie.key, side_in(way, tie.key))).collect();
    next[last].1 += 1;
    Some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The misfit of a way that moves all elements.
    const OVERLAPPING: f64 = 12345.0;

    /// Searches `count` ties of two sides for the kernel's. Gives the sides found, and the runs that took.
    fn search(
        count: usize,
        is_choice: bool,
        misfit: impl Fn(&[usize]) -> f64,
    ) -> (Option<Vec<usize>>, usize) {
        let ties = || {
            (0..count).map(move |at| Tie { key: (0, at), node: 0, flat: at, sides: 2, is_choice })
        };
        let (mut search, mut sides, mut runs) =
            (TieSearch::new(&Vec::from_iter(ties())), vec![0; count], 0);
        while search.is_active() {
            let square = misfit(&sides);
            search.advance(GroupMisfit::of(square, square, square == OVERLAPPING));
            let Some(next) = ties().map(|tie| search.choose(tie)).collect() else {
                return (None, runs);
            };
            (sides, runs) = (next, runs + 1);
        }
        ((!search.is_blurred()).then_some(sides), runs)
    }

    fn differences(a: &[usize], b: &[usize]) -> f64 {
        a.iter().zip(b).map(|(a, b)| 100.0 * a.abs_diff(*b) as f64).sum()
    }

    #[test]
    fn a_result_that_fits_exacts_way_needs_no_other_run() {
        assert_eq!(search(3, false, |_| 1.0), (Some(vec![0; 3]), 1));
    }

    #[test]
    fn few_ways_are_all_tried_even_where_no_single_move_helps() {
        let misfit = |sides: &[usize]| if sides == [1, 0, 1, 1, 1] { 0.0 } else { 100.0 };
        assert_eq!(search(5, false, misfit).0, Some(vec![1, 0, 1, 1, 1]));
        assert_eq!(search(9, true, |sides| misfit(&sides[4..])).0.unwrap()[4..], [1, 0, 1, 1, 1]);
    }

    #[test]
    fn the_best_way_stands_where_none_fits() {
        assert_eq!(
            search(2, false, |sides| 50.0 + differences(sides, &[1, 0])),
            (Some(vec![1, 0]), 4)
        );
    }

    #[test]
    fn many_choices_are_found_one_at_a_time() {
        let taken: Vec<usize> = (0..30).map(|at| usize::from(at % 7 == 3)).collect();
        assert_eq!(search(30, true, |sides| differences(sides, &taken)), (Some(taken.clone()), 35));
        assert_eq!(search(30, true, |sides| 50.0 + differences(sides, &taken)).0, Some(taken));
    }

    #[test]
    fn many_other_jumps_and_too_many_choices_count_as_errors() {
        assert_eq!(search(6, false, |_| 100.0).0, None);
        assert_eq!(search(30, true, |_| OVERLAPPING).0, None);
        assert_eq!(search(MAX_SIDES + 1, true, |_| 100.0).0, None);
    }
}
