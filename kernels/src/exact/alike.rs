//! Finding equal and nearly equal values. They round the same way, so their errors add up like
//! `n` instead of `sqrt(n)`.

use crate::random::scramble;

/// The positions of a fixed sample of a tensor: all of a small one.
pub(super) fn sample(len: usize) -> impl Iterator<Item = usize> {
    const SIZE: usize = 512;
    (0..len.min(SIZE)).map(move |i| if len <= SIZE { i } else { pick(i, len) })
}

/// A position in `0..len` that follows no pattern in `key`.
#[inline]
fn pick(key: usize, len: usize) -> usize {
    ((u128::from(scramble(key as u64)) * len as u128) >> 64) as usize
}

/// For each position of a line, another one to compare it with.
pub(super) struct Partners(Vec<usize>);

impl Partners {
    pub fn new(len: usize) -> Self {
        let pairs = if len < 2 { 0 } else { len };
        Self((0..pairs).map(|i| (i + 1 + pick(i, len - 1)) % len).collect())
    }

    /// Estimates the summed covariance of the rounding errors of all pairs in a line. Element `i`
    /// is rounded to a grid of `step(i)`, and its error has a deviation of `deviation(i)`.
    ///
    /// Two values a fraction `f` of a step apart have errors that correlate by `1 - 6 f (1 - f)`.
    /// That averages to nothing over scattered values, so what chance explains is taken off.
    #[inline]
    pub fn covariance(
        &self,
        line: &[f64],
        step: impl Fn(usize) -> f64,
        deviation: impl Fn(usize) -> f64,
    ) -> f64 {
        let (mut equal, mut near, mut squares, mut near_count) = (0.0, 0.0, 0.0, 0.0);
        for (i, &j) in self.0.iter().enumerate() {
            let (gap, step) = ((line[i] - line[j]).abs(), step(i));
            if gap == 0.0 {
                equal += deviation(i) * deviation(j);
            } else if gap < step {
                let fraction = gap / step;
                let term = deviation(i) * deviation(j) * (1.0 - 6.0 * fraction * (1.0 - fraction));
                near += term;
                squares += term * term;
                near_count += 1.0;
            }
        }
        let others = self.0.len().saturating_sub(1) as f64;
        let chance = 2.0 * (squares * (1.0 - near_count / (others + 1.0))).sqrt();
        others * (equal + (near - chance).max(0.0))
    }

    /// The variance that equal values add to the sum of a line whose elements have these variances.
    pub fn echo(&self, line: &[f64], variance: &[f64]) -> f64 {
        if variance.is_empty() {
            return 0.0;
        }
        self.covariance(line, |i| (12.0 * variance[i]).sqrt(), |i| variance[i].sqrt())
    }
}

/// One over the root of the number of distinct values among those that have an error.
pub(super) fn spread(values: &[f64], variance: &[f64]) -> f64 {
    let mut drawn: Vec<(u64, usize)> = sample(values.len())
        .filter(|&flat| variance[flat] > 0.0)
        .map(|flat| (values[flat].abs().to_bits(), flat))
        .collect();
    let erring = values.len() as f64 * drawn.len() as f64 / sample(values.len()).count() as f64;
    drawn.sort_unstable();
    drawn.dedup();
    let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
    let equal: f64 = drawn.chunk_by(|a, b| a.0 == b.0).map(|group| pairs(group.len())).sum();
    (equal / pairs(drawn.len()).max(1.0) + 1.0 / erring.max(1.0)).sqrt().min(1.0)
}
