//! The rounding error of adding up a line of terms, in any order.

use super::alike::Partners;
use super::precision::Rounding;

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
    /// The sum of the terms that are too small to change the accumulator at all.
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
        let pairs = partners.covariance(line, |_| step, |i| f64::from(!is_absorbed(line[i])));
        Self {
            len,
            sum: even + odd,
            squares,
            partials: f64::max(partials, strided),
            alike: pairs / (len * (len - 1.0)).max(1.0),
            absorbed: line.iter().map(|&term| if is_absorbed(term) { term } else { 0.0 }).sum(),
        }
    }

    /// The variance of the sum's error.
    #[inline]
    pub fn variance(&self, accumulator: &Rounding) -> f64 {
        let partials = self.partials.max(self.len * self.sum * self.sum / 3.0);
        // Equal terms err alike while the sum stays between two powers of two, which leaves about
        // a third of the pairs' covariance.
        let repeats = 1.0 + self.len * self.alike / 3.0;
        accumulator.relative * (partials * repeats + scatter(self.len) * self.squares)
            + self.absorbed * self.absorbed / 3.0
            + self.len * accumulator.absolute
    }
}

/// How often each term's square counts in the summed squares of the partial sums: once for its own
/// rounding, and in half of the partial sums.
#[inline]
pub(super) fn scatter(len: f64) -> f64 {
    1.0 + len / 2.0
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
