//! The rounding error of adding up a line of terms, in any order.

use super::alike::{ComparedPairs, StridedLine, is_ramp};
use super::precision::MIN_VARIANCE;
use super::precision::{FormatRounding, larger, rounded_square};
use super::samples::ElementEstimate;

use crate::tensor::float::is_power_of_two;

/// An error that is no matter of chance has a bound, which counts as this many deviations.
pub(crate) const BOUND_IN_DEVIATIONS: f64 = 3.0;
/// The share of such an error's variance that all sums of a tensor may have in common.
const COMMON_SHARE: f64 = 0.75;
/// The worst error of a sum, over the unit roundoff and the root of `len * partials`. It is half a step
/// at each addition, for partial sums that grow evenly.
const WORST_CASE: f64 = 0.65;
/// The deviation of the error of equal terms, over that worst case and their share of the terms. As padding they
/// stand at the end, where the partial sums are twice their mean.
const EQUAL_TERMS: f64 = 2.0 / BOUND_IN_DEVIATIONS;
/// How much of the summed squares of the terms is in the mean square of the partial sums, besides what
/// the total explains: on average, and at most in all but a few sums.
const USUAL_STRAYING: f64 = 1.0 / 6.0;
const STRAYING: f64 = 0.5;
/// A sum in several lanes has smaller partial sums, and so finer steps. This many are tried.
const STEP_SIZES: i32 = 4;

/// What the error of a sum depends on.
#[derive(Clone, Copy, Default)]
pub(crate) struct SumProfile {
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

/// `N` sums that run side by side, from left to right.
pub(crate) struct RunningSums<const N: usize> {
    /// Of the terms in every other place, with the latest one in the second.
    alternate: [[f64; N]; 2],
    squares: [f64; N],
    partials: [f64; N],
    strided: [f64; N],
    pub largest: [f64; N],
    /// The size of the smallest term that is not zero.
    smallest: [f64; N],
    /// The number of positive terms less that of the negative ones.
    pub signs: [f64; N],
}

impl<const N: usize> RunningSums<N> {
    #[inline(always)]
    pub fn over(terms: impl Iterator<Item = [f64; N]>) -> Self {
        let zeros = [0.0; N];
        let mut sums = Self {
            alternate: [zeros; 2],
            squares: zeros,
            partials: zeros,
            strided: zeros,
            largest: zeros,
            smallest: [f64::INFINITY; N],
            signs: zeros,
        };
        for terms in terms {
            for (i, term) in terms.into_iter().enumerate() {
                let (other, own) = (sums.alternate[1][i], sums.alternate[0][i] + term);
                let (sum, size) = (other + own, term.abs());
                (sums.alternate[0][i], sums.alternate[1][i]) = (other, own);
                sums.squares[i] += term * term;
                sums.partials[i] += sum * sum;
                sums.strided[i] += own * own;
                sums.largest[i] =
                    if sum.abs() > sums.largest[i] { sum.abs() } else { sums.largest[i] };
                let size = if size > 0.0 { size } else { f64::INFINITY };
                sums.smallest[i] = if size < sums.smallest[i] { size } else { sums.smallest[i] };
                sums.signs[i] += if term == 0.0 { 0.0 } else { 1f64.copysign(term) };
            }
        }
        sums
    }

    /// The profile of sum `i`, whose terms are `line`.
    pub fn profile(
        &self,
        i: usize,
        line: StridedLine<'_>,
        partners: &ComparedPairs,
        accumulator: &FormatRounding,
    ) -> SumProfile {
        let step = accumulator.format.ulp(self.largest[i]);
        let is_absorbed = |term: f64| term.abs() <= step / 2.0;
        let mut profile = SumProfile {
            len: line.len as f64,
            sum: self.alternate[0][i] + self.alternate[1][i],
            squares: self.squares[i],
            partials: self.partials[i].max(self.strided[i]),
            alike: partners.alike(line, step, |term| !is_absorbed(term)),
            absorbed: 0.0,
        };
        if is_absorbed(self.smallest[i]) {
            profile.absorbed = line.iter().filter(|&term| is_absorbed(term)).sum();
        }
        let is_ramp = is_ramp(line);
        if is_ramp || profile.absorbed.powi(2) > profile.random_variance(accumulator) {
            // Terms just above half a step are rounded up, which may make good what is lost below it. And a
            // ramp may keep in step with the grid, even in how its ties fall. So the loss is measured.
            let round = if is_ramp { f64::round } else { f64::round_ties_even };
            let lost = |step: f64| line.iter().map(|term| term - round(term / step) * step).sum();
            let losses = (0..STEP_SIZES).map(|halvings| lost(step / f64::from(1 << halvings)));
            profile.absorbed = losses.fold(0.0, larger);
            profile.alike = profile.alike.min(partners.alike(line, step, |_| true));
        }
        profile
    }
}

impl SumProfile {
    pub fn of(line: &[f64], partners: &ComparedPairs, accumulator: &FormatRounding) -> Self {
        let sums = RunningSums::over(line.iter().map(|&term| [term]));
        sums.profile(
            0,
            StridedLine { data: line, len: line.len(), stride: 1 },
            partners,
            accumulator,
        )
    }

    /// Partial sums that grow evenly have a third of the total's square on average.
    #[inline]
    fn partial_squares(&self) -> f64 {
        self.partials.max(self.len * self.sum * self.sum / 3.0)
    }

    /// The variance of the errors that fall at random, in a usual sum like this one.
    #[inline]
    fn random_variance(&self, accumulator: &FormatRounding) -> f64 {
        // NaN, for a total of zero, gives way in `min`.
        let rounded = (rounded_square(self.sum) / (self.sum * self.sum)).min(1.0);
        let shuffled =
            self.len * (self.sum * self.sum / 3.0 * rounded + USUAL_STRAYING * self.squares);
        let squares = shuffled.max(self.partials * rounded) + self.squares;
        accumulator.relative * squares + self.len * accumulator.absolute
    }

    /// The variance of the errors that all fall one way: those of equal terms, and of absorbed ones.
    #[inline]
    fn steady_variance(&self, accumulator: &FormatRounding) -> f64 {
        let bounded = 1.0 / (BOUND_IN_DEVIATIONS * BOUND_IN_DEVIATIONS);
        // A rounding's variance is a third of the squared unit roundoff.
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
    pub fn errors(&self, accumulator: &FormatRounding) -> SumErrors {
        let steady = self.steady_variance(accumulator);
        SumErrors {
            variance: self.random_variance(accumulator) + (1.0 - COMMON_SHARE) * steady,
            caution: accumulator.relative * (STRAYING - USUAL_STRAYING) * self.len * self.squares,
            drift: if steady > 0.0 {
                -(COMMON_SHARE * steady).sqrt().copysign(self.sum)
            } else {
                0.0
            },
        }
    }
}

/// The error of a sum.
#[derive(Clone, Copy, Default)]
pub(crate) struct SumErrors {
    /// The variance of the sum's own error.
    pub variance: f64,
    /// What a sum that strays far on its way has on top. Any one element may, but the samples need not.
    pub caution: f64,
    /// The deviation of the error that all sums may share.
    pub drift: f64,
}

impl SumErrors {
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
    pub fn added_to(self, entry: ElementEstimate) -> ElementEstimate {
        let (carried, own) = (entry.carried + self.caution, entry.own + self.variance);
        ElementEstimate { carried, own, drift: entry.drift + self.drift, ..entry }
    }
}

/// How often each term's square counts in the summed squares of the partial sums: once for its own
/// rounding, and in half of the partial sums.
#[inline]
pub(crate) fn scatter(len: f64) -> f64 {
    1.0 + STRAYING * len
}

/// The largest power of two that divides every value.
/// It stops at one below `enough`.
pub(crate) fn grid(values: impl IntoIterator<Item = f64>, enough: f64) -> f64 {
    let mut grid = f64::INFINITY;
    for value in values.into_iter().filter(|&value| value != 0.0) {
        let bits = value.abs().to_bits();
        let rest = if is_power_of_two(value) { 0 } else { bits & (bits - 1) };
        grid = grid.min(value.abs() - f64::from_bits(rest));
        if grid < enough {
            break;
        }
    }
    // The bound on a sum comes from squares, which underflow below this.
    if grid * grid < MIN_VARIANCE { 0.0 } else { grid }
}

/// Whether multiples of `grid` whose sizes add up to `bound` sum without error in any order.
#[inline]
pub(crate) fn is_lossless(grid: f64, bound: f64, accumulator: &FormatRounding) -> bool {
    bound * accumulator.format.unit <= grid && grid >= accumulator.format.min_normal
}
