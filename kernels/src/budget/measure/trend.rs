//! What the errors of some elements have in common.

use std::ops::Range;

/// How some elements differ from their reference, as far as both are finite.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorTrend {
    /// How many there are.
    pub count: usize,
    /// How many are zero.
    pub zeros: usize,
    /// How many differ at all.
    pub erring: usize,
    /// How many are nearer to zero than the reference.
    pub low: usize,
    /// The factor that fits best, and the share of the squared errors that is left without it.
    pub factor: [f64; 2],
    /// The same for an offset.
    pub offset: [f64; 2],
}

impl ErrorTrend {
    /// That of the elements in these ranges.
    pub fn of(values: &[f64], reference: &[f64], among: &[Range<usize>]) -> Self {
        let pairs = || {
            let pairs = among.iter().cloned().flatten().map(|flat| (values[flat], reference[flat]));
            pairs.filter(|(x, y)| x.is_finite() && y.is_finite())
        };
        let (mut trend, [mut products, mut squares, mut gaps]) = (Self::default(), [0.0; 3]);
        pairs().for_each(|(x, y)| {
            trend.count += 1;
            trend.zeros += usize::from(x == 0.0);
            trend.erring += usize::from(x != y);
            trend.low += usize::from(x.abs() < y.abs());
            (products, squares, gaps) = (products + x * y, squares + y * y, gaps + (x - y));
        });
        let (factor, offset) = (products / squares, gaps / trend.count as f64);
        let [whole, unscaled, unshifted] = pairs().fold([0.0; 3], |[a, b, c], (x, y)| {
            [a + (x - y).powi(2), b + (x / factor - y).powi(2), c + (x - offset - y).powi(2)]
        });
        Self { factor: [factor, unscaled / whole], offset: [offset, unshifted / whole], ..trend }
    }
}
