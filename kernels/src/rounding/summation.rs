//! The rounding error of a sum whose terms a kernel may add in any order.
//!
//! Each addition errs in proportion to its partial sum. Most of these errors are random, and add up
//! as variances. Equal terms, and terms too small to change the accumulator, err in one direction
//! instead, so their errors add up linearly.

use super::alike::{ComparedPairs, StridedLine, is_ramp};
use super::precision::{FormatRounding, MIN_VARIANCE, larger, rounded_square};
use super::samples::{BLOCK, ElementEstimate};
use crate::host::simd;
use crate::tensor::float::is_power_of_two;

/// Only the worst case of a sum's systematic error is known. To turn it into a variance, that worst
/// case is counted as this many standard deviations.
pub(crate) const BOUND_IN_DEVIATIONS: f64 = 3.0;
/// The share of the variance of a sum's systematic error that is modelled as common to all sums of
/// a tensor. The rest is modelled as independent from sum to sum.
const COMMON_SHARE: f64 = 0.75;
/// The worst error of a sum is this times `u * sqrt(len * partials)`, where `u` is the unit
/// roundoff and `partials` the sum of the squared partial sums. It assumes an error of half an ulp
/// at every addition, and partial sums that grow linearly.
const WORST_CASE: f64 = 0.65;
/// Equal terms of a sum round alike, so their errors add up. The standard deviation of that error
/// is this constant times the sum's worst-case error times the fraction of terms that are equal.
/// The 2 allows for padding, which comes at the end, where the partial sums are twice their mean.
const EQUAL_TERMS: f64 = 2.0 / BOUND_IN_DEVIATIONS;
/// As terms are added, the partial sums wander around a straight line from 0 to the total. On
/// average, their mean squared distance from that line is this times the sum of the squared terms.
const USUAL_EXCURSION: f64 = 1.0 / 6.0;
/// For all but a few sums, the partial sums' mean squared distance from a straight line between 0
/// and the total is at most this times the sum of the squared terms.
const MAX_EXCURSION: f64 = 0.5;
/// Small terms are lost when they are rounded to the accumulator's ulp. A sum that is split over
/// several lanes has smaller partial sums and so a smaller ulp, so the loss is measured for this
/// many ulp sizes, each half of the one before.
const STEP_SIZES: i32 = 4;

/// The statistics of a sum's terms that its error depends on.
#[derive(Clone, Copy, Default)]
pub(crate) struct SumProfile {
    pub len: f64,
    pub sum: f64,
    /// The sum of the squared terms.
    pub squares: f64,
    /// The sum of the squared partial sums from left to right, or the same for separate sums of the
    /// even and the odd terms if that is larger. Sorted or alternating signs make the partial sums
    /// far larger than the total.
    pub partials: f64,
    /// The probability that two terms are equal to within the accumulator's precision, and so have
    /// the same rounding error.
    pub alike: f64,
    /// The signed total that is lost because terms are too small to change the accumulator.
    pub absorbed: f64,
}

/// Statistics of `N` left-to-right sums, gathered side by side so that the loop vectorises.
#[derive(Clone, Copy)]
pub(crate) struct RunningSums<const N: usize> {
    /// Separate sums of the even and the odd terms. The one with the latest term is at index 1.
    alternate: [[f64; N]; 2],
    /// The sum of the squared terms.
    squares: [f64; N],
    /// The sum of the squared partial sums.
    partials: [f64; N],
    /// The sum of the squared partial sums when even and odd terms are summed separately.
    strided: [f64; N],
    /// The largest magnitude of a partial sum.
    pub largest: [f64; N],
    /// The smallest magnitude of a non-zero term.
    pub smallest: [f64; N],
}

impl<const N: usize> RunningSums<N> {
    #[inline(always)]
    pub fn new() -> Self {
        let zeros = [0.0; N];
        Self {
            alternate: [zeros; 2],
            squares: zeros,
            partials: zeros,
            strided: zeros,
            largest: zeros,
            smallest: [f64::INFINITY; N],
        }
    }

    /// Adds these further `terms`. The loop vectorises reliably only in a function of its own.
    #[inline(never)]
    pub fn extend(&mut self, terms: &[[f64; N]]) {
        simd::vectorised(
            #[inline(always)]
            || {
                let mut sums = *self;
                for terms in terms {
                    sums.push(terms);
                }
                *self = sums;
            },
        );
    }

    #[inline(always)]
    fn push(&mut self, terms: &[f64; N]) {
        for (i, term) in terms.iter().enumerate() {
            let (other, latest) = (self.alternate[1][i], self.alternate[0][i] + term);
            let (sum, size) = (other + latest, term.abs());
            (self.alternate[0][i], self.alternate[1][i]) = (other, latest);
            self.squares[i] += term * term;
            self.partials[i] += sum * sum;
            self.strided[i] += latest * latest;
            self.largest[i] = if sum.abs() > self.largest[i] { sum.abs() } else { self.largest[i] };
            let size = if size > 0.0 { size } else { f64::INFINITY };
            self.smallest[i] = if size < self.smallest[i] { size } else { self.smallest[i] };
        }
    }

    /// The statistics that decide the rounding error of sum `i`, whose terms are `line`. `pairs`
    /// says which terms to compare when looking for equal ones.
    pub fn profile(
        &self,
        i: usize,
        line: StridedLine<'_>,
        pairs: &ComparedPairs,
        accumulator: &FormatRounding,
    ) -> SumProfile {
        let step = accumulator.format.ulp(self.largest[i]);
        let is_absorbed = |term: f64| term.abs() <= step / 2.0;
        let mut profile = SumProfile {
            len: line.len as f64,
            sum: self.alternate[0][i] + self.alternate[1][i],
            squares: self.squares[i],
            partials: self.partials[i].max(self.strided[i]),
            alike: pairs.alike(line, step, |term| !is_absorbed(term)),
            absorbed: 0.0,
        };
        if is_absorbed(self.smallest[i]) {
            profile.absorbed = line.sum(|term| if is_absorbed(term) { term } else { 0.0 });
        }
        let is_ramp = is_ramp(line);
        if is_ramp || profile.absorbed.powi(2) > profile.random_variance(accumulator) {
            // Terms just above half an ulp are rounded up, which may offset the smaller terms that
            // are lost. Evenly rising terms (a ramp) may stay in phase with the multiples of the
            // accumulator's ulp, so that even halfway cases all round the same way. In both cases
            // the loss is measured, by rounding each term to such a multiple.
            let lost = |step: f64| match is_ramp {
                true => line.sum(|term| term - (term / step).round() * step),
                false => line.sum(|term| term - (term / step).round_ties_even() * step),
            };
            let losses = (0..STEP_SIZES).map(|halvings| lost(step / f64::from(1 << halvings)));
            profile.absorbed = losses.fold(0.0, larger);
            profile.alike = profile.alike.min(pairs.alike(line, step, |_| true));
        }
        profile
    }
}

impl RunningSums<1> {
    /// The statistics of one sum. Its terms are cut into segments that are summed side by side, each
    /// starting from the total of those before it.
    #[inline(always)]
    fn of_line(line: &[f64]) -> Self {
        const SEGMENTS: usize = 4;
        /// A segment's length is a multiple of this, and so even.
        const GROUP: usize = 8;
        let len = line.len() / (SEGMENTS * GROUP) * GROUP;
        let segments: [&[f64]; SEGMENTS] = std::array::from_fn(|i| &line[i * len..][..len]);
        let mut parts = RunningSums::<SEGMENTS>::new();
        for i in 1..SEGMENTS {
            let mut lanes = [0.0; GROUP];
            for group in segments[i - 1].as_chunks::<GROUP>().0 {
                lanes.iter_mut().zip(group).for_each(|(sum, term)| *sum += term);
            }
            for (parity, sums) in parts.alternate.iter_mut().enumerate() {
                sums[i] = sums[i - 1] + lanes[parity..].iter().step_by(2).sum::<f64>();
            }
        }
        let mut side_by_side = Vec::with_capacity(len.min(BLOCK));
        for start in (0..len).step_by(BLOCK) {
            let [a, b, c, d] = segments.map(|segment| &segment[start..len.min(start + BLOCK)]);
            side_by_side.clear();
            side_by_side
                .extend(a.iter().zip(b).zip(c).zip(d).map(|(((&a, &b), &c), &d)| [a, b, c, d]));
            parts.extend(&side_by_side);
        }
        let total = |lanes: [f64; SEGMENTS]| [lanes.iter().sum()];
        let mut joined = Self {
            alternate: parts.alternate.map(|sums| [sums[SEGMENTS - 1]]),
            squares: total(parts.squares),
            partials: total(parts.partials),
            strided: total(parts.strided),
            largest: [parts.largest.into_iter().fold(0.0, f64::max)],
            smallest: [parts.smallest.into_iter().fold(f64::INFINITY, f64::min)],
        };
        line[SEGMENTS * len..].iter().for_each(|&term| joined.push(&[term]));
        joined
    }
}

impl SumProfile {
    pub fn new(line: &[f64], pairs: &ComparedPairs, accumulator: &FormatRounding) -> Self {
        let sums = simd::vectorised(
            #[inline(always)]
            || RunningSums::of_line(line),
        );
        let line = StridedLine { data: line, len: line.len(), stride: 1 };
        sums.profile(0, line, pairs, accumulator)
    }

    /// The sum of the squared partial sums, but no less than if they grew linearly. Their mean
    /// square is then a third of the squared total.
    #[inline(always)]
    fn partial_squares(&self) -> f64 {
        self.partials.max(self.len * self.sum * self.sum / 3.0)
    }

    /// The variance of the random rounding errors in a typical sum with these statistics.
    #[inline(always)]
    fn random_variance(&self, accumulator: &FormatRounding) -> f64 {
        // A total of zero gives NaN here, which `min` replaces with 1.
        let rounded = (rounded_square(self.sum) / (self.sum * self.sum)).min(1.0);
        let shuffled =
            self.len * (self.sum * self.sum / 3.0 * rounded + USUAL_EXCURSION * self.squares);
        let squares = shuffled.max(self.partials * rounded) + self.squares;
        accumulator.relative * squares + self.len * accumulator.absolute
    }

    /// The variance of a sum's systematic errors, which come from equal terms that round alike and
    /// from terms that are too small to change the accumulator.
    #[inline(always)]
    fn bias_variance(&self, accumulator: &FormatRounding) -> f64 {
        let bounded = 1.0 / (BOUND_IN_DEVIATIONS * BOUND_IN_DEVIATIONS);
        // A rounding's variance is a third of the squared unit roundoff.
        let factor = WORST_CASE * WORST_CASE * 3.0 * accumulator.relative;
        let worst = factor * self.len * self.partial_squares();
        worst * (EQUAL_TERMS * EQUAL_TERMS * self.alike).min(bounded)
            + bounded * self.absorbed * self.absorbed
    }

    #[inline(always)]
    pub fn errors(&self, accumulator: &FormatRounding) -> SumErrors {
        let bias = self.bias_variance(accumulator);
        let extra_excursion = MAX_EXCURSION - USUAL_EXCURSION;
        SumErrors {
            variance: self.random_variance(accumulator) + (1.0 - COMMON_SHARE) * bias,
            margin: accumulator.relative * extra_excursion * self.len * self.squares,
            drift: if bias > 0.0 { -(COMMON_SHARE * bias).sqrt().copysign(self.sum) } else { 0.0 },
        }
    }
}

/// The error of a sum.
#[derive(Clone, Copy, Default)]
pub(crate) struct SumErrors {
    /// The variance of the error that is independent from sum to sum.
    pub variance: f64,
    /// Extra variance for a sum whose partial sums are unusually large. Any one sum may be like
    /// that, so this widens each element's standard deviation. Few sums are, so the simulated
    /// errors (the error samples) leave it out.
    pub margin: f64,
    /// The signed standard deviation of the systematic error that all sums of a tensor may share.
    pub drift: f64,
}

impl SumErrors {
    /// The errors of `scale` times the sum.
    #[inline(always)]
    pub fn times(self, scale: f64) -> Self {
        let Self { variance, margin, drift } = self;
        let square = scale * scale;
        Self { variance: square * variance, margin: square * margin, drift: scale * drift }
    }

    #[inline(always)]
    pub fn added_to(self, entry: ElementEstimate) -> ElementEstimate {
        let (carried, own) = (entry.carried + self.margin, entry.own + self.variance);
        ElementEstimate { carried, own, drift: entry.drift + self.drift, ..entry }
    }
}

/// How many times each squared term counts in the variance of a sum of `len` terms: once for the
/// term's own rounding, and once for each partial sum that contains it, which is half of them on
/// average.
#[inline]
pub(crate) fn term_weight(len: f64) -> f64 {
    1.0 + MAX_EXCURSION * len
}

/// The largest power of two that divides every value. Returns early, with a result below `enough`,
/// once the answer is known to be below `enough`.
pub(crate) fn grid(values: impl IntoIterator<Item = f64>, enough: f64) -> f64 {
    let mut grid = f64::INFINITY;
    for value in values {
        grid = grid.min(lowest_bit(value));
        if grid < enough {
            break;
        }
    }
    usable_grid(grid)
}

/// The [`grid`] of each of `N` lines whose elements lie side by side.
#[inline(always)]
pub(crate) fn grids<const N: usize>(elements: &[[f64; N]]) -> [f64; N] {
    let mut grids = [f64::INFINITY; N];
    for values in elements {
        for (grid, &value) in grids.iter_mut().zip(values) {
            *grid = if lowest_bit(value) < *grid { lowest_bit(value) } else { *grid };
        }
    }
    grids.map(usable_grid)
}

/// The largest power of two that divides `value`.
#[inline(always)]
fn lowest_bit(value: f64) -> f64 {
    let bits = value.abs().to_bits();
    let rest = if is_power_of_two(value) { 0 } else { bits & bits.wrapping_sub(1) };
    if value == 0.0 { f64::INFINITY } else { value.abs() - f64::from_bits(rest) }
}

#[inline(always)]
fn usable_grid(grid: f64) -> f64 {
    // Callers test whether a sum is exact with a bound from its squared terms. Those underflow for
    // values this small, so 0 is returned, which fails that test.
    if grid * grid < MIN_VARIANCE { 0.0 } else { grid }
}

/// Whether multiples of `grid` whose magnitudes add up to `bound` sum exactly, in any order.
#[inline]
pub(crate) fn is_lossless(grid: f64, bound: f64, accumulator: &FormatRounding) -> bool {
    (bound * accumulator.format.unit <= grid) & (grid >= accumulator.format.min_normal)
}
