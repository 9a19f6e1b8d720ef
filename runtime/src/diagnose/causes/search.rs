//! Trying each suspect, and choosing among those that reproduce the error.

use super::suspects::{self, Suspect};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::{FaultInjector, Residual, WeightedOutput, WorstRows};
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::ops::fault::Fault;

/// The search may do the work of this many runs of the graph, or else this much: about half a second.
const MAX_RUNS: usize = 16;
const MAX_WORK: usize = 1 << 26;

/// A cause leaves at most this share of the error's squares.
const LEFT: f64 = 0.5;
/// Or at most this share of the misplaced Inf and NaN, which are all or nothing and so show a cause more sharply.
const CLASSES_LEFT: f64 = 0.25;
/// A wrong formula leaves only rounding, whose mean square in deviations is about 1. With a fault a kernel
/// rounds other values than the budget is for.
const ROUNDING: f64 = 4.0;
/// A fault of rounding is reproduced only roughly where its operands differ by a last place. Then it leaves
/// at most this share.
const ROUGHLY_LEFT: f64 = 0.05;
/// A number can be fitted to any few values.
const FEWEST_VALUES: usize = 8;
/// A suspect is followed up if a first look leaves less than this share: a linear guess of its number, or a run of
/// the worst rows.
const PROMISING: f64 = 0.9;
/// A first guess changes a number by this share, over which its effect is linear. An epsilon of zero becomes one
/// that is smaller than any in use.
const NUDGE: f64 = 1.0 / 1024.0;
const NUDGE_OF_ZERO: f64 = 1e-9;
/// The fits that are refined, and the steps that each takes at most.
const REFINED: usize = 4;
const STEPS: usize = 8;
/// By how much two misfits must differ to be told apart: this share, and this over the number of elements.
const MARGIN: [f64; 2] = [0.02, 8.0];

pub(super) struct CauseSearch<'a> {
    pub program: &'a Program,
    pub rerun: FaultInjector<'a>,
    /// The node whose result was observed.
    pub output: usize,
    pub observed: &'a WeightedOutput,
    pub exact: &'a [f64],
    pub eager: Residual,
    /// What the graph leaves when it is run as for a suspect, with no fault. No cast overflows in such a run.
    pub faultless: Residual,
    /// Then any change may happen to flip the tie that the kernel flipped, and so seem to explain much.
    pub has_ties: bool,
}

/// A suspect that has been run.
struct TriedSuspect {
    suspect: Suspect,
    misfit: Residual,
}

/// Whether `misfit` leaves little of `whole`.
pub(super) fn explains(misfit: Residual, whole: Residual) -> bool {
    match whole.classes {
        0 => misfit.classes == 0 && misfit.squares < LEFT * whole.squares,
        classes => misfit.classes as f64 <= CLASSES_LEFT * classes as f64,
    }
}

impl CauseSearch<'_> {
    /// The best suspect of each kind that reproduces the error about as well as any, the best first.
    pub fn run(&self) -> Result<Vec<Suspect>> {
        let everything: Vec<usize> = (0..=self.output).collect();
        let work =
            MAX_WORK.max(MAX_RUNS * self.rerun.work(Fault::Truncated, &everything, self.output));
        let suspects = suspects::all(self.program, &self.rerun, self.output)?.into_iter();
        // Sums by hand are slow, and a formula that leaves only rounding leaves nothing for them to explain.
        // A fitted number does: an accumulator that stalls looks like a wrong scale.
        let (slow, quick): (Vec<_>, Vec<_>) =
            suspects.partition(|x| matches!(x.fault, Fault::NarrowSums(..)));
        let width = self.program.nodes()[self.output].shape().last().map_or(1, |&width| width);
        let excerpt = WorstRows::of(self.observed, self.exact, width);
        let is_promising = |x: &Suspect| excerpt.as_ref().is_none_or(|rows| self.helps(rows, x));
        let mut tried = self.try_all(self.affordable(quick, work).filter(is_promising));
        let is_formula = |x: &Suspect| !x.fault.is_of_rounding() && number(x.fault).is_none();
        let chosen = self.choose(&tried);
        if chosen.first().is_some_and(is_formula) {
            return Ok(chosen);
        }
        tried.extend(self.try_all(self.affordable(slow, work).filter(is_promising)));
        Ok(self.choose(&tried))
    }

    /// Those that reach the output, as far as they fit into so much `work`.
    fn affordable(&self, suspects: Vec<Suspect>, mut work: usize) -> impl Iterator<Item = Suspect> {
        suspects.into_iter().filter(move |suspect| {
            let needed = self.rerun.work(suspect.fault, &suspect.sites, self.output);
            let is_affordable = (1..=work).contains(&needed);
            work -= if is_affordable { needed } else { 0 };
            is_affordable
        })
    }

    /// Whether a suspect may explain a part of the worst rows' error. One with a number has yet to be fitted.
    fn helps(&self, rows: &WorstRows, Suspect { fault, sites }: &Suspect) -> bool {
        let bar = Residual { squares: PROMISING * rows.whole.squares, ..rows.whole };
        number(*fault).is_some()
            || rows.misfit(&self.rerun, *fault, sites, self.output).is_none_or(|left| left < bar)
    }

    fn try_all(&self, suspects: impl Iterator<Item = Suspect>) -> Vec<TriedSuspect> {
        let can_fit = self.observed.distinct(FEWEST_VALUES) == FEWEST_VALUES;
        let (mut tried, mut to_fit) = (vec![], vec![]);
        for suspect in suspects {
            match number(suspect.fault) {
                None => tried.extend(self.try_out(suspect).map(|(tried, _)| tried)),
                Some(_) if can_fit => to_fit.extend(self.first_step(suspect)),
                Some(_) => {}
            }
        }
        to_fit.retain(|fit| fit.0 < PROMISING);
        to_fit.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (scales, epsilons): (Vec<_>, Vec<_>) =
            to_fit.into_iter().partition(|fit| matches!(fit.1.fault, Fault::Scale(_)));
        let promising = scales.iter().take(REFINED).chain(epsilons.iter().take(REFINED));
        tried.extend(promising.filter_map(|(_, suspect, guess)| self.fit(suspect, *guess)));
        tried
    }

    /// A graph that cannot run with the fault, as when an index leaves its range, is not the kernel's.
    fn try_out(&self, suspect: Suspect) -> Option<(TriedSuspect, Vec<f64>)> {
        let values = self.rerun.with(suspect.fault, &suspect.sites, self.output).ok()?;
        Some((TriedSuspect { suspect, misfit: self.observed.misfit(&values) }, values))
    }

    /// What a slight change of the suspect's number says: the share of the error that would be left if its
    /// effect were linear, and the number for that.
    fn first_step(&self, suspect: Suspect) -> Option<(f64, Suspect, f64)> {
        let own = number(suspect.fault)?;
        let change = if own == 0.0 { NUDGE_OF_ZERO } else { own * NUDGE };
        let (_, values) = self.try_out(with_number(&suspect, own + change))?;
        let (steps, left) = self.observed.step(self.exact, &values);
        left.is_finite().then_some((left, suspect, own + steps * change))
    }

    /// The number that fits best, by the secant method from `guess`, and from the usual slips in a scale.
    fn fit(&self, suspect: &Suspect, guess: f64) -> Option<TriedSuspect> {
        let at = |number: f64| self.try_out(with_number(suspect, number));
        let factor = suspects::factor(self.program, &self.program.nodes()[suspect.sites[0]]);
        let slips = factor
            .into_iter()
            .flat_map(|factor| [1.0 / factor, factor, factor.abs().sqrt() / factor]);
        let mut best = [guess]
            .into_iter()
            .chain(slips)
            .filter_map(at)
            .reduce(|a, b| if b.0.misfit < a.0.misfit { b } else { a })?;
        let mut other = (number(suspect.fault)?, self.exact.to_vec());
        for _ in 0..STEPS {
            let present = number(best.0.suspect.fault)?;
            let (steps, left) = self.observed.step(&best.1, &other.1);
            if left.is_nan() || left > 1.0 - MARGIN[0] / 4.0 {
                break;
            }
            let mut next = at(present + steps * (other.0 - present))?;
            if next.0.misfit < best.0.misfit {
                std::mem::swap(&mut best, &mut next);
            }
            other = (number(next.0.suspect.fault)?, next.1);
        }
        Some(best.0)
    }

    /// Whether a suspect accounts for nearly all of the error, which is `whole`.
    fn reproduces(
        &self,
        &TriedSuspect { ref suspect, misfit }: &TriedSuspect,
        whole: Residual,
    ) -> bool {
        let leaves_rounding = misfit.squares <= ROUNDING;
        if !suspect.fault.is_of_rounding() {
            return explains(misfit, whole) && explains(misfit, self.faultless) && leaves_rounding;
        }
        let is_roughly_right = !self.has_ties && misfit.squares <= ROUGHLY_LEFT * whole.squares;
        // Eager's own roundings explain a part of any kernel that rounds as it does.
        explains(misfit, whole)
            && explains(misfit, self.eager)
            && (leaves_rounding || is_roughly_right)
    }

    fn choose(&self, tried: &[TriedSuspect]) -> Vec<Suspect> {
        let whole = self.observed.misfit(self.exact);
        let margin = MARGIN[0] + MARGIN[1] / self.exact.len() as f64;
        let mut tried: Vec<&TriedSuspect> =
            tried.iter().filter(|tried| self.reproduces(tried, whole)).collect();
        // A fitted number has to do clearly better than a fault that has none.
        let score = |TriedSuspect { suspect, misfit }: &&TriedSuspect| {
            let handicap = if number(suspect.fault).is_some() { 1.0 + 2.0 * margin } else { 1.0 };
            Residual { squares: handicap * misfit.squares, ..*misfit }
        };
        tried.sort_by(|a, b| score(a).partial_cmp(&score(b)).expect("it explains the error"));
        let Some(best) = tried.first().map(score) else { return vec![] };
        let bar = Residual { squares: (1.0 + margin) * best.squares, ..best };
        let mut chosen: Vec<Suspect> = vec![];
        for TriedSuspect { suspect, .. } in tried.iter().filter(|tried| score(tried) <= bar) {
            if chosen.iter().all(|earlier| earlier.kind() != suspect.kind()) {
                chosen.push(suspect.clone());
            }
        }
        chosen
    }
}

fn number(fault: Fault) -> Option<f64> {
    if let Fault::Scale(number) | Fault::Epsilon(number) = fault { Some(number) } else { None }
}

fn with_number(suspect: &Suspect, number: f64) -> Suspect {
    let fault = match suspect.fault {
        Fault::Epsilon(_) => Fault::Epsilon(number.max(0.0)),
        _ => Fault::Scale(number),
    };
    Suspect { fault, sites: suspect.sites.clone() }
}
