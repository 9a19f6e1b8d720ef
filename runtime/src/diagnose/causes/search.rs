//! Runs the graph with each suspected fault, and picks those that reproduce the kernel's error.
//!
//! The *residual* of a run is its difference from the kernel's output, in units of each element's
//! standard deviation. Faults in a scale or an epsilon have a numeric *parameter*, which is fitted
//! to minimise the residual.

use super::suspects::{self, Suspect};
use crate::host::env::threads;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::{FaultInjector, Residual, WeightedOutput};
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::ops::fault::Fault;

/// Each of the two stages of the search for a failure's cause may cost as much as `MAX_RUNS` runs of
/// the graph, or `MAX_WORK` elementwise operations (about half a second), whichever is more.
const MAX_RUNS: usize = 16;
const MAX_WORK: usize = 1 << 26;

/// A simulated fault explains a kernel's error if less than this fraction of the squared error
/// remains when the kernel is compared with the faulty run.
const MAX_RESIDUAL: f64 = 0.5;
/// If a kernel's output has misplaced Inf or NaN, a simulated fault explains it if at most this
/// fraction of them remain unmatched. They either match or do not, so they identify a cause more
/// sharply than the squared error does.
const MAX_NONFINITE_LEFT: f64 = 0.25;
/// A run with a simulated fault matches the kernel up to rounding if their mean squared difference,
/// in standard deviations of the rounding error, is at most this. A correct kernel has about 1, but
/// a faulty kernel rounds other values than the budget was computed for.
const ROUNDING_RESIDUAL: f64 = 4.0;
/// A fault in rounding is reproduced only roughly if the kernel's operands differ from the graph's
/// by an ulp. It is still accepted if it leaves at most this fraction of the squared error.
const MAX_ROUGH_RESIDUAL: f64 = 0.05;
/// A wrong scale or epsilon is fitted to a kernel's output only if that has at least this many
/// distinct magnitudes, since a fit to fewer would prove nothing.
const MIN_VALUES: usize = 8;
/// A wrong scale or epsilon is fitted only if a linear estimate of it leaves less than this fraction
/// of the kernel's squared error.
const PROMISING: f64 = 0.9;
/// To estimate a wrong scale or epsilon, the graph is run with that value changed by this fraction,
/// which is small enough for the effect to be linear.
const NUDGE: f64 = 1.0 / 1024.0;
/// The step that is used in place of the relative `NUDGE` to estimate a wrong epsilon if the
/// graph's own is zero. It is smaller than any epsilon in use.
const NUDGE_OF_ZERO: f64 = 1e-9;
/// Only this many of the most promising wrong scales, and as many wrong epsilons, are fitted to the
/// kernel's output.
const MAX_FITS: usize = 4;
/// The most secant steps that are taken to fit one wrong scale or epsilon.
const MAX_STEPS: usize = 8;
/// Two suspected faults explain an output of `n` elements equally well if the squared errors that
/// they leave differ by a fraction of at most `MARGIN[0] + MARGIN[1] / n`.
const MARGIN: [f64; 2] = [0.02, 8.0];

/// The data for diagnosing one wrong output.
pub(super) struct CauseSearch<'a> {
    pub program: &'a Program,
    pub rerun: FaultInjector<'a>,
    /// The node that computes the output.
    pub output: usize,
    /// The kernel's output.
    pub observed: &'a WeightedOutput,
    /// The f64 reference for the output.
    pub exact: &'a [f64],
    /// How far the kernel's output is from the eager reference.
    pub eager: Residual,
    /// How far the kernel's output is from the graph run in `f64` with no fault injected. No cast
    /// overflows in such a run.
    pub faultless: Residual,
    /// True if the graph has ties: values so near a discontinuity that rounding may go either way.
    /// Any small change may then flip the same tie as the kernel did, and so seem to explain much.
    pub has_ties: bool,
}

/// A suspected fault, and how far the kernel's output is from a run of the graph with that fault.
struct TriedSuspect {
    suspect: Suspect,
    residual: Residual,
}

/// True if a simulated fault explains most of a kernel's error. `residual` is the kernel's
/// difference from a run with the fault, and `whole` its difference from a run without it.
pub(super) fn explains(residual: Residual, whole: Residual) -> bool {
    match whole.classes {
        0 => residual.classes == 0 && residual.squares < MAX_RESIDUAL * whole.squares,
        classes => residual.classes as f64 <= MAX_NONFINITE_LEFT * classes as f64,
    }
}

impl CauseSearch<'_> {
    /// Returns the suspected faults that reproduce the kernel's error about as well as the best one
    /// does. They are sorted with the best first, and there is at most one of each kind.
    pub fn run(&self) -> Result<Vec<Suspect>> {
        let everything: Vec<usize> = (0..=self.output).collect();
        let work =
            MAX_WORK.max(MAX_RUNS * self.rerun.work(Fault::Truncated, &everything, self.output));
        let suspects = suspects::all(self.program, &self.rerun, self.output)?.into_iter();
        // Emulating a 16-bit accumulator is slow, so it is skipped if a wrong formula already
        // explains the error. A fitted scale or epsilon is not enough for that, since an
        // accumulator that stalls looks like a wrong scale.
        let (slow, quick): (Vec<_>, Vec<_>) =
            suspects.partition(|x| matches!(x.fault, Fault::NarrowSums(..)));
        let mut tried = self.try_all(self.affordable(quick, work));
        let is_formula = |x: &Suspect| !x.fault.changes_rounding() && parameter(x.fault).is_none();
        let chosen = self.choose(&tried);
        if chosen.first().is_some_and(is_formula) {
            return Ok(chosen);
        }
        tried.extend(self.try_all(self.affordable(slow, work)));
        Ok(self.choose(&tried))
    }

    /// Keeps the suspected faults that affect the output, for as long as the total cost of
    /// simulating them fits into `work`.
    fn affordable(&self, suspects: Vec<Suspect>, mut work: usize) -> impl Iterator<Item = Suspect> {
        suspects.into_iter().filter(move |suspect| {
            let needed = self.rerun.work(suspect.fault, &suspect.sites, self.output);
            let is_affordable = (1..=work).contains(&needed);
            work -= if is_affordable { needed } else { 0 };
            is_affordable
        })
    }

    /// Runs the graph with each suspected fault. A wrong scale or epsilon needs its value fitted,
    /// so only the most promising of those are fitted and returned.
    fn try_all(&self, suspects: impl Iterator<Item = Suspect>) -> Vec<TriedSuspect> {
        let can_fit = self.observed.distinct(MIN_VALUES) == MIN_VALUES;
        let (to_fit, fixed): (Vec<_>, Vec<_>) =
            suspects.partition(|x| parameter(x.fault).is_some());
        let mut tried = self.each(&fixed, |suspect| Some(self.try_out(suspect.clone())?.0));
        let to_fit = if can_fit { &to_fit[..] } else { &[] };
        let mut to_fit = self.each(to_fit, |suspect| self.first_step(suspect.clone()));
        to_fit.retain(|fit| fit.0 < PROMISING);
        to_fit.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (scales, epsilons): (Vec<_>, Vec<_>) =
            to_fit.into_iter().partition(|fit| matches!(fit.1.fault, Fault::Scale(_)));
        let promising = scales.iter().take(MAX_FITS).chain(epsilons.iter().take(MAX_FITS));
        let promising = Vec::from_iter(promising);
        tried.extend(self.each(&promising, |(_, suspect, guess)| self.fit(suspect, *guess)));
        tried
    }

    /// What `work` gives for each of `tasks`, on several threads.
    fn each<T: Sync, R: Send + Sync>(
        &self,
        tasks: &[T],
        work: impl Fn(&T) -> Option<R> + Sync,
    ) -> Vec<R> {
        let results = self.rerun.each(tasks.len(), threads(), |at| work(&tasks[at]));
        results.into_iter().flatten().collect()
    }

    /// Runs the graph with a suspected fault, and returns how well that matches the kernel, with
    /// the run's output. Returns `None` if the run fails, as when an index goes out of range, since
    /// the kernel then cannot have this fault.
    fn try_out(&self, suspect: Suspect) -> Option<(TriedSuspect, Vec<f64>)> {
        let values = self.rerun.with_fault(suspect.fault, &suspect.sites, self.output).ok()?;
        Some((TriedSuspect { suspect, residual: self.observed.residual(&values) }, values))
    }

    /// Estimates the value of a suspected wrong scale or epsilon from one small change to it,
    /// assuming that the effect is linear. Returns the fraction of the kernel's squared error that
    /// would be left, `suspect`, and the estimate.
    fn first_step(&self, suspect: Suspect) -> Option<(f64, Suspect, f64)> {
        let start = parameter(suspect.fault)?;
        let change = if start == 0.0 { NUDGE_OF_ZERO } else { start * NUDGE };
        let (_, values) = self.try_out(with_parameter(&suspect, start + change))?;
        let (steps, left) = self.observed.project(self.exact, &values);
        left.is_finite().then_some((left, suspect, start + steps * change))
    }

    /// Fits a suspected wrong scale or epsilon to the kernel's output by the secant method. The
    /// starting point is the best of `guess` and the common mistakes in a scale: omitting it,
    /// applying it twice, or taking its square root.
    fn fit(&self, suspect: &Suspect, guess: f64) -> Option<TriedSuspect> {
        let at = |parameter: f64| self.try_out(with_parameter(suspect, parameter));
        let factor = suspects::factor(self.program, &self.program.nodes()[suspect.sites[0]]);
        let mistakes = factor.map(|factor| [1.0 / factor, factor, factor.abs().sqrt() / factor]);
        let starts = [guess].into_iter().chain(mistakes.into_iter().flatten()).filter_map(at);
        let mut best = starts.reduce(|a, b| if b.0.residual < a.0.residual { b } else { a })?;
        let mut other = (parameter(suspect.fault)?, self.exact.to_vec());
        for _ in 0..MAX_STEPS {
            let present = parameter(best.0.suspect.fault)?;
            let (steps, left) = self.observed.project(&best.1, &other.1);
            if left.is_nan() || left > 1.0 - MARGIN[0] / 4.0 {
                break;
            }
            let mut next = at(present + steps * (other.0 - present))?;
            if next.0.residual < best.0.residual {
                std::mem::swap(&mut best, &mut next);
            }
            other = (parameter(next.0.suspect.fault)?, next.1);
        }
        Some(best.0)
    }

    /// True if a simulated fault accounts for nearly all of `whole`, the kernel's difference from
    /// the f64 reference.
    fn reproduces(&self, tried: &TriedSuspect, whole: Residual) -> bool {
        let residual = tried.residual;
        let leaves_rounding = residual.squares <= ROUNDING_RESIDUAL;
        if !explains(residual, whole) {
            return false;
        }
        if !tried.suspect.fault.changes_rounding() {
            return explains(residual, self.faultless) && leaves_rounding;
        }
        let is_roughly_right =
            !self.has_ties && residual.squares <= MAX_ROUGH_RESIDUAL * whole.squares;
        // The fault must also beat the eager reference, whose own rounding errors explain a part of
        // the error of any kernel that rounds as it does.
        explains(residual, self.eager) && (leaves_rounding || is_roughly_right)
    }

    /// Of the faults that have been simulated, picks those that reproduce the kernel's error about
    /// as well as the best one does: best first, and at most one of each kind.
    fn choose(&self, tried: &[TriedSuspect]) -> Vec<Suspect> {
        let whole = self.observed.residual(self.exact);
        let margin = MARGIN[0] + MARGIN[1] / self.exact.len() as f64;
        let mut tried: Vec<&TriedSuspect> =
            tried.iter().filter(|tried| self.reproduces(tried, whole)).collect();
        // A fitted scale or epsilon can match by chance, so it has to do clearly better than a
        // fault with nothing to fit.
        let score = |TriedSuspect { suspect, residual }: &&TriedSuspect| {
            let handicap =
                if parameter(suspect.fault).is_some() { 1.0 + 2.0 * margin } else { 1.0 };
            Residual { squares: handicap * residual.squares, ..*residual }
        };
        tried.sort_by(|a, b| score(a).partial_cmp(&score(b)).expect("it explains the error"));
        let Some(best) = tried.first().map(score) else { return vec![] };
        let limit = Residual { squares: (1.0 + margin) * best.squares, ..best };
        let mut chosen: Vec<Suspect> = vec![];
        for TriedSuspect { suspect, .. } in tried.iter().filter(|tried| score(tried) <= limit) {
            if chosen.iter().all(|earlier| earlier.kind() != suspect.kind()) {
                chosen.push(suspect.clone());
            }
        }
        chosen
    }
}

/// The value of a wrong scale or epsilon, which has to be fitted. `None` for any other fault.
fn parameter(fault: Fault) -> Option<f64> {
    if let Fault::Scale(value) | Fault::Epsilon(value) = fault { Some(value) } else { None }
}

fn with_parameter(suspect: &Suspect, parameter: f64) -> Suspect {
    let fault = match suspect.fault {
        Fault::Epsilon(_) => Fault::Epsilon(parameter.max(0.0)),
        _ => Fault::Scale(parameter),
    };
    Suspect { fault, sites: suspect.sites.clone() }
}
