//! Finding equal and nearly equal values. They round the same way, so their errors add up like
//! `n` instead of `sqrt(n)`.

use super::Estimate;
use crate::tensor::random::scramble;

/// The pairs of a line's elements that are compared at the least, which is enough to notice that each term equals a few others.
pub(crate) const PAIRS: usize = 64;
/// A sum of correlations within this many deviations of zero is put down to chance.
const BY_CHANCE: f64 = 2.0;

/// A position in `0..len` that follows no pattern in `key`.
#[inline]
fn pick(key: usize, len: usize) -> usize {
    ((u128::from(scramble(key as u64)) * len as u128) >> 64) as usize
}

/// `count` positions in `0..len`, or all if there are no more.
fn positions(count: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..len.min(count)).map(move |i| if len <= count { i } else { pick(!i, len) })
}

/// A row or a column.
#[derive(Clone, Copy)]
pub(crate) struct StridedLine<'a> {
    pub data: &'a [f64],
    pub len: usize,
    pub stride: usize,
}

impl StridedLine<'_> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = f64> {
        (0..self.len).map(move |at| self.data[at * self.stride])
    }
}

/// Whether a line rises or falls in nearly equal steps, as positions do. Those round alike too.
pub(crate) fn is_ramp(line: StridedLine<'_>) -> bool {
    /// The stretches that are looked at, of which most must be straight, and their length.
    const STRETCHES: usize = 4;
    const LEN: usize = 16;
    /// The middle of a straight stretch is within this share of its rise from halfway.
    const SAG: f64 = 0.25;
    let is_straight = |stretch: &usize| {
        let at =
            |i: usize| line.data[((line.len - LEN - 1) * stretch / STRETCHES + i) * line.stride];
        let (rise, middle) = (at(LEN) - at(0), (at(0) + at(LEN)) / 2.0);
        let is_between = |i: usize| (at(i + 1) - at(i)) * rise >= 0.0;
        rise != 0.0 && (at(LEN / 2) - middle).abs() <= SAG * rise.abs() && (0..LEN).all(is_between)
    };
    line.len > STRETCHES * LEN && 2 * (0..STRETCHES).filter(is_straight).count() > STRETCHES
}

/// Pairs of positions in a line, whose elements are compared.
pub(crate) struct ComparedPairs {
    pairs: Vec<[usize; 2]>,
    /// The share of the line's elements that have a partner.
    coverage: f64,
}

impl ComparedPairs {
    /// Enough to notice where each term is equal to a few others.
    pub fn new(len: usize) -> Self {
        /// One element in this many gets a partner, which keeps the cost below that of the sum.
        const SPARSITY: usize = 8;
        Self::at_most(PAIRS.max(len / SPARSITY), len)
    }

    pub fn at_most(count: usize, len: usize) -> Self {
        Self::within(len.saturating_sub(1), count, len)
    }

    /// Each partner is up to `reach` positions further on.
    pub fn within(reach: usize, count: usize, len: usize) -> Self {
        let count = if len < 2 { 0 } else { count };
        let pair = |(key, i)| [i, (i + 1 + pick(key, reach.min(len - 1))) % len];
        let pairs: Vec<_> = positions(count, len).enumerate().map(pair).collect();
        Self { coverage: pairs.len() as f64 / len.max(1) as f64, pairs }
    }

    /// The mean correlation of two terms' errors when they are rounded to a grid of `step`, counting only
    /// those that `count`.
    ///
    /// Two values a fraction `f` of a step apart have errors that correlate by `1 - 6 f (1 - f)`.
    /// That averages to nothing over scattered values, so what chance explains is taken off.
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
        // One equal pair among a few would stand for many that are not there.
        (f64::max(equal - (1.0 - self.coverage), 0.0) + f64::max(near - chance, 0.0)) / pairs
    }

    /// The share of pairs that are equal. If there are any, the line may be quantised. Its values then lie on a grid
    /// that starts at an offset, so those that are whole steps apart count too.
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

/// The chance that two products are alike, from that chance for each line of factors. A few equal factors
/// meet by luck. Many are taken to stand at the same places, as padding does.
#[inline]
pub(crate) fn in_both(a: f64, b: f64) -> f64 {
    /// Random 16-bit values stay well below this chance, and a line that is a quarter padding reaches it.
    const MANY: f64 = 1.0 / 16.0;
    a.min(b) * (a.max(b) / MANY).min(1.0)
}

/// The elements of a tensor that stand for all.
const LOOKED_AT: usize = 512;

/// Those of the elements that are looked at which have an error.
pub(crate) fn looked_at(x: &Estimate) -> impl Iterator<Item = usize> {
    positions(LOOKED_AT, x.value.len()).filter(|&flat| x.errs(flat))
}

/// The chance that two elements which have an error have the same size.
pub(crate) fn equal_share(x: &Estimate) -> f64 {
    let mut drawn: Vec<(u64, usize)> =
        looked_at(x).map(|flat| (x.value[flat].abs().to_bits(), flat)).collect();
    drawn.sort_unstable();
    drawn.dedup();
    let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
    let equal: f64 = drawn.chunk_by(|a, b| a.0 == b.0).map(|group| pairs(group.len())).sum();
    equal / pairs(drawn.len()).max(1.0)
}
