//! Statistics that reveal a systematic error, such as a constant factor, an offset or a bias.

use std::ops::Range;

/// How a set of elements differs from the reference. Only pairs of finite values are counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorTrend {
    /// The number of elements.
    pub count: usize,
    /// The number of elements that are zero.
    pub zeros: usize,
    /// The number of elements that differ from the reference.
    pub differing: usize,
    /// The number of elements that are nearer to zero than the reference.
    pub low: usize,
    /// The least-squares factor from the reference to the values, and the fraction of the squared
    /// error that remains after dividing by it.
    pub factor: [f64; 2],
    /// The mean offset from the reference, and the fraction of the squared error that remains after
    /// subtracting it.
    pub offset: [f64; 2],
}

impl ErrorTrend {
    /// The statistics of the elements at the positions in `among`.
    pub fn new(values: &[f64], reference: &[f64], among: &[Range<usize>]) -> Self {
        let pairs = || {
            let pairs = among.iter().cloned().flatten().map(|flat| (values[flat], reference[flat]));
            pairs.filter(|(x, y)| x.is_finite() && y.is_finite())
        };
        let (mut trend, [mut products, mut squares, mut gaps]) = (Self::default(), [0.0; 3]);
        pairs().for_each(|(x, y)| {
            trend.count += 1;
            trend.zeros += usize::from(x == 0.0);
            trend.differing += usize::from(x != y);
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
