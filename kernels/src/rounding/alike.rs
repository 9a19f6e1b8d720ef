//! Estimates how many values are equal or nearly equal. Such values round the same way, so `n` of
//! their errors add up like `n` instead of `sqrt(n)`.
//!
//! A *line* is a row, a column or another slice along one axis.

use super::Estimate;
use crate::host::sums;
use crate::tensor::random::scramble;

/// The base number of pairs of a sum's terms that are compared to estimate how many terms are
/// equal. It is enough to notice when each term equals a few others.
pub(crate) const PAIRS: usize = 64;
/// When the correlations between pairs of rounding errors are added up, a total within this many
/// standard deviations of zero is put down to chance.
const BY_CHANCE: f64 = 2.0;

/// A pseudo-random position in `0..len`, determined by `key`.
#[inline]
fn pick(key: usize, len: usize) -> usize {
    ((u128::from(scramble(key as u64)) * len as u128) >> 64) as usize
}

/// `count` pseudo-random positions in `0..len`, or all positions if `len <= count`.
fn positions(count: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..len.min(count)).map(move |i| if len <= count { i } else { pick(!i, len) })
}

/// A row or a column: `len` elements of `data`, `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct StridedLine<'a> {
    pub data: &'a [f64],
    pub len: usize,
    pub stride: usize,
}

impl StridedLine<'_> {
    /// The sum of `term` over the elements.
    #[inline(always)]
    pub fn sum(self, term: impl Fn(f64) -> f64) -> f64 {
        let Self { data, len, stride } = self;
        match stride {
            1 => sums::total_of(&data[..len], term),
            _ => (0..len).map(|at| term(data[at * stride])).sum(),
        }
    }
}

/// Whether a row or column rises or falls in nearly equal steps, as position indices do. When such
/// terms are summed, their rounding errors are correlated.
pub(crate) fn is_ramp(line: StridedLine<'_>) -> bool {
    /// `WINDOWS` windows of `LEN` steps each are tested, and most of them must be straight.
    const WINDOWS: usize = 4;
    const LEN: usize = 16;
    /// A window is straight if it is monotonic, and its middle element is within this fraction of
    /// its rise from the mean of its ends.
    const SAG: f64 = 0.25;
    let is_straight = |window: &usize| {
        let at = |i: usize| line.data[((line.len - LEN - 1) * window / WINDOWS + i) * line.stride];
        let (rise, middle) = (at(LEN) - at(0), (at(0) + at(LEN)) / 2.0);
        let is_between = |i: usize| (at(i + 1) - at(i)) * rise >= 0.0;
        rise != 0.0 && (at(LEN / 2) - middle).abs() <= SAG * rise.abs() && (0..LEN).all(is_between)
    };
    line.len > WINDOWS * LEN && 2 * (0..WINDOWS).filter(is_straight).count() > WINDOWS
}

/// A pseudo-random choice of pairs of positions in a row or column. Their elements are compared to
/// estimate how many are equal, and so round alike.
pub(crate) struct ComparedPairs {
    pairs: Vec<[usize; 2]>,
    /// The number of pairs divided by the length of the row or column.
    coverage: f64,
}

impl ComparedPairs {
    /// Enough pairs to notice when each of `len` terms equals a few others.
    pub fn new(len: usize) -> Self {
        /// One pair is compared for this many terms, which keeps the cost below that of the sum.
        const SPARSITY: usize = 8;
        Self::at_most(PAIRS.max(len / SPARSITY), len)
    }

    pub fn at_most(count: usize, len: usize) -> Self {
        Self::within(len.saturating_sub(1), count, len)
    }

    /// Up to `count` pairs, each with its second element at most `reach` positions after its first.
    pub fn within(reach: usize, count: usize, len: usize) -> Self {
        let count = if len < 2 { 0 } else { count };
        let pair = |(key, i)| [i, (i + 1 + pick(key, reach.min(len - 1))) % len];
        let pairs: Vec<_> = positions(count, len).enumerate().map(pair).collect();
        Self { coverage: pairs.len() as f64 / len.max(1) as f64, pairs }
    }

    /// The mean correlation of two terms' errors when they are rounded to multiples of `step`.
    /// Pairs with a term that `counts` rejects are taken as uncorrelated.
    ///
    /// Two values a fraction `f` of a step apart have errors with the correlation
    /// `1 - 6 f (1 - f)`. That averages to zero over scattered values, so the part that chance
    /// explains is subtracted.
    #[inline]
    pub fn alike(&self, line: StridedLine<'_>, step: f64, counts: impl Fn(f64) -> bool) -> f64 {
        let (mut equal, mut near, mut squares, mut near_count) = (0.0, 0.0, 0.0, 0.0);
        for &[i, j] in &self.pairs {
            let [a, b] = [i, j].map(|at| line.data[at * line.stride]);
            let gap = (a - b).abs();
            if !(gap < step && counts(a) && counts(b)) {
                continue;
            }
            if gap == 0.0 {
                equal += 1.0;
            } else {
                let correlation = 1.0 - 6.0 * gap / step * (1.0 - gap / step);
                near += correlation;
                squares += correlation * correlation;
                near_count += 1.0;
            }
        }
        let pairs = self.pairs.len().max(1) as f64;
        let chance = BY_CHANCE * f64::sqrt(squares * (1.0 - near_count / pairs));
        // Discount up to one equal pair: if few pairs are compared, one that is equal by chance
        // would be extrapolated to many that do not exist.
        (f64::max(equal - (1.0 - self.coverage), 0.0) + f64::max(near - chance, 0.0)) / pairs
    }

    /// The fraction of pairs that round alike in a row or column that may be quantised, or 0 if no
    /// pair is equal and non-zero. Quantised values lie on a grid with an offset, so besides equal
    /// pairs this counts those that are a whole number of `step`s apart.
    pub fn on_one_grid(&self, line: StridedLine<'_>, step: f64) -> f64 {
        let pairs = self.pairs.iter().map(|pair| pair.map(|at| line.data[at * line.stride]));
        let equal = pairs.clone().filter(|&[a, b]| a == b && a != 0.0).count();
        if equal == 0 {
            return 0.0;
        }
        let is_whole = |x: f64| (x / step).fract() == 0.0;
        let apart = pairs.filter(|&[a, b]| a != b && is_whole(a - b) && !is_whole(a)).count();
        ((equal + apart) as f64 - (1.0 - self.coverage)) / self.pairs.len() as f64
    }
}

/// The probability that two products in a dot product are equal, from the probabilities `a` and `b`
/// that two elements of each operand are. If equal elements are few, they only line up by chance.
/// If they are many, they are assumed to be at the same positions, as padding is.
#[inline]
pub(crate) fn products_alike(a: f64, b: f64) -> f64 {
    /// From this probability on, equal elements count as many. Random 16-bit values stay well below
    /// it, and a row that is a quarter padding reaches it.
    const MANY: f64 = 1.0 / 16.0;
    a.min(b) * (a.max(b) / MANY).min(1.0)
}

/// The size of the pseudo-random subset from which statistics of a whole tensor are estimated.
const SUBSET_LEN: usize = 512;

/// The positions in a pseudo-random subset of `x` whose standard deviation is neither zero nor
/// infinite.
pub(crate) fn error_subset(x: &Estimate) -> impl Iterator<Item = usize> {
    positions(SUBSET_LEN, x.value.len()).filter(|&flat| x.has_error(flat))
}

/// The probability that two elements with an error have exact values of the same magnitude.
pub(crate) fn equal_share(x: &Estimate) -> f64 {
    let mut drawn: Vec<(u64, usize)> =
        error_subset(x).map(|flat| (x.value[flat].abs().to_bits(), flat)).collect();
    drawn.sort_unstable();
    drawn.dedup();
    let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
    let equal: f64 = drawn.chunk_by(|a, b| a.0 == b.0).map(|group| pairs(group.len())).sum();
    equal / pairs(drawn.len()).max(1.0)
}
