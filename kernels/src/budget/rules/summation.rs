//! The rounding error of adding up a line of terms, in any order.

use super::alike::Partners;
use crate::budget::precision::{Rounding, larger, rounded_square};
use crate::budget::samples::Entry;

/// An error that is no matter of chance has a bound, which counts as this many deviations.
const BOUND_IN_DEVIATIONS: f64 = 3.0;
/// The share of such an error's variance that all sums of a tensor may have in common.
const COMMON_SHARE: f64 = 0.75;
/// The worst error of a sum, over the unit roundoff and the root of `len * partials`. It is half a step
/// at each addition, for partial sums that grow evenly.
const WORST_CASE: f64 = 0.65;
/// The deviation of the error of equal terms, as a share of that worst case.
const EQUAL_TERMS: f64 = 0.5;
/// How much of the summed squares of the terms is in the mean square of the partial sums, besides what
/// the total explains: on average, and at most in all but a few sums.
const USUAL_STRAYING: f64 = 1.0 / 6.0;
const STRAYING: f64 = 0.5;
/// A sum in several lanes has smaller partial sums, and so finer steps. This many are tried.
const STEP_SIZES: i32 = 4;

/// What the error of a sum depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Profile {
    pub len: f64,
    pub sum: f64,
    pub squares: f64,
    /// The summed squares of the partial sums from left to right, or of those of the even and odd
    /// terms if that is more. Sorted or alternating signs make these far larger than the total.
    pub partials: f64,
    /// The chance that two terms are equal to within the accumulator's precision.
    pub alike: f64,
    /// What is lost of terms that are too small to change the accumulator at all.
    pub absorbed: f64,
}

impl Profile {
    pub fn of(line: &[f64], partners: &Partners, accumulator: &Rounding) -> Self {
        let (mut even, mut odd, mut squares) = (0.0, 0.0, 0.0);
        let (mut partials, mut strided, mut largest) = (0.0, 0.0, 0.0f64);
        for &term in line {
            (even, odd) = (odd, even + term);
            let sum = even + odd;
            squares += term * term;
            partials += sum * sum;
            strided += odd * odd;
            largest = if sum.abs() > largest { sum.abs() } else { largest };
        }
        let (len, step) = (line.len() as f64, accumulator.format.ulp(largest));
        let is_absorbed = |term: f64| term.abs() <= step / 2.0;
        let mut profile = Self {
            len,
            sum: even + odd,
            squares,
            partials: f64::max(partials, strided),
            alike: partners.alike(line, step, |term| !is_absorbed(term)),
            absorbed: total(line, |term| if is_absorbed(term) { term } else { 0.0 }),
        };
        if profile.absorbed.powi(2) > profile.random_variance(accumulator) {
            // Terms just above half a step are rounded up, which may make good what is lost below it.
            let lost =
                |step: f64| total(line, |term| term - (term / step).round_ties_even() * step);
            let losses = (0..STEP_SIZES).map(|halvings| lost(step / f64::from(1 << halvings)));
            profile.absorbed = losses.fold(0.0, larger);
            profile.alike = profile.alike.min(partners.alike(line, step, |_| true));
        }
        profile
    }

    #[inline]
    fn partial_squares(&self) -> f64 {
        self.partials.max(self.len * self.sum * self.sum / 3.0)
    }

    /// The variance of the errors that fall at random, in a usual sum like this one.
    #[inline]
    fn random_variance(&self, accumulator: &Rounding) -> f64 {
        // NaN, for a total of zero, gives way in `min`.
        let rounded = (rounded_square(self.sum) / (self.sum * self.sum)).min(1.0);
        let shuffled =
            self.len * (self.sum * self.sum / 3.0 * rounded + USUAL_STRAYING * self.squares);
        let squares = shuffled.max(self.partials * rounded) + self.squares;
        accumulator.relative * squares + self.len * accumulator.absolute
    }

    /// The variance of the errors that all fall one way: those of equal terms, and of absorbed ones.
    #[inline]
    fn steady_variance(&self, accumulator: &Rounding) -> f64 {
        let bounded = 1.0 / (BOUND_IN_DEVIATIONS * BOUND_IN_DEVIATIONS);
        let worst = WORST_CASE
            * WORST_CASE
            * 3.0
            * accumulator.relative
            * self.len
            * self.partial_squares();
        worst * (EQUAL_TERMS * EQUAL_TERMS * self.alike).min(bounded)
            + bounded * self.absorbed * self.absorbed
    }

    #[inline]
    pub fn errors(&self, accumulator: &Rounding) -> Errors {
        let steady = self.steady_variance(accumulator);
        Errors {
            variance: self.random_variance(accumulator) + (1.0 - COMMON_SHARE) * steady,
            caution: accumulator.relative * (STRAYING - USUAL_STRAYING) * self.len * self.squares,
            drift: -(COMMON_SHARE * steady).sqrt().copysign(self.sum),
        }
    }
}

/// The error of a sum.
#[derive(Clone, Copy, Default)]
pub(super) struct Errors {
    /// The variance of the sum's own error.
    pub variance: f64,
    /// What a sum that strays far on its way has on top. Any one element may, but the samples need not.
    pub caution: f64,
    /// The deviation of the error that all sums may share.
    pub drift: f64,
}

impl Errors {
    /// The errors of `scale` times the sum.
    #[inline]
    pub fn times(self, scale: f64) -> Self {
        let Self { variance, caution, drift } = self;
        Self {
            variance: scale * scale * variance,
            caution: scale * scale * caution,
            drift: scale * drift,
        }
    }

    #[inline]
    pub fn added_to(self, entry: Entry) -> Entry {
        let (carried, own) = (entry.carried + self.caution, entry.own + self.variance);
        Entry { carried, own, drift: entry.drift + self.drift, ..entry }
    }
}

/// The sum of a function of each term, in a fixed order that vectorises.
#[inline]
fn total(line: &[f64], function: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = line.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        (0..8).for_each(|lane| lanes[lane] += function(chunk[lane]));
    }
    rest.iter().fold(lanes.iter().sum(), |total, &term| total + function(term))
}

/// How often each term's square counts in the summed squares of the partial sums: once for its own
/// rounding, and in half of the partial sums.
#[inline]
pub(super) fn scatter(len: f64) -> f64 {
    1.0 + STRAYING * len
}

/// The largest power of two that divides every value.
pub(super) fn grid(line: &[f64]) -> f64 {
    let lowest_bit = |x: f64| {
        let bits = x.abs().to_bits();
        let rest = if bits << 12 == 0 { 0 } else { bits & (bits - 1) };
        if x == 0.0 { f64::INFINITY } else { x.abs() - f64::from_bits(rest) }
    };
    line.iter().map(|&x| lowest_bit(x)).fold(f64::INFINITY, |a, b| if b < a { b } else { a })
}

/// Whether multiples of `grid` whose sizes add up to `bound` sum without error in any order.
#[inline]
pub(super) fn is_lossless(grid: f64, bound: f64, accumulator: &Rounding) -> bool {
    bound * accumulator.format.unit <= grid && grid >= accumulator.format.min_normal
}
