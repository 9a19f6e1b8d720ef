//! Statistics that reveal a systematic error, such as a constant factor, an offset or a bias.

use super::{pieces, with_values};
use crate::HostTensor;
use crate::host::{simd, sums, threads};
use crate::tensor::raw;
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
    pub fn new(
        tensor: &HostTensor,
        reference: &HostTensor,
        among: &[Range<usize>],
        threads: usize,
    ) -> Self {
        let (tensors, pieces) = ([tensor, reference].map(raw::dense), pieces(among));
        let [count, zeros, differing, low, products, squares, gaps] =
            totals(&tensors, &pieces, threads, |x, y| {
                let [count, zeros, differing, low] = keep_finite(x, y).map(|count| count as f64);
                let (products, squares) = (sums::dot(x, y), sums::dot(y, y));
                x.iter_mut().zip(y).for_each(|(x, y)| *x -= *y);
                [count, zeros, differing, low, products, squares, sums::total(x)]
            });
        let (factor, offset) = (products / squares, gaps / count);
        let [whole, unscaled, unshifted] = totals(&tensors, &pieces, threads, |x, y| {
            let left = |factor: f64, offset: f64| {
                let gap = |(x, y): (&f64, &f64)| match x.is_finite() & y.is_finite() {
                    true => x * factor - offset - y,
                    false => 0.0,
                };
                let gaps = Vec::from_iter(x.iter().zip(&*y).map(gap));
                sums::dot(&gaps, &gaps)
            };
            [left(1.0, 0.0), left(1.0 / factor, 0.0), left(1.0, offset)]
        });
        let [count, zeros, differing, low] = [count, zeros, differing, low].map(|x| x as usize);
        let (factor, offset) = ([factor, unscaled / whole], [offset, unshifted / whole]);
        Self { count, zeros, differing, low, factor, offset }
    }
}

/// Zeroes each pair of a value `x` and a reference `y` unless both are finite. Returns the number of
/// the finite pairs, and of those with `x = 0`, with `x != y` and with `|x| < |y|`.
fn keep_finite(values: &mut [f64], reference: &mut [f64]) -> [usize; 4] {
    simd::vectorised(
        #[inline(always)]
        || {
            let (mut count, mut zeros, mut differing, mut low) = (0, 0, 0, 0);
            for (x, y) in values.iter_mut().zip(reference) {
                let counts = x.is_finite() & y.is_finite();
                count += usize::from(counts);
                zeros += usize::from(counts & (*x == 0.0));
                differing += usize::from(counts & (x != y));
                low += usize::from(counts & (x.abs() < y.abs()));
                (*x, *y) = if counts { (*x, *y) } else { (0.0, 0.0) };
            }
            [count, zeros, differing, low]
        },
    )
}

/// The sums of what `work` gives for each of the `pieces` of two dense tensors.
fn totals<const N: usize>(
    tensors: &[HostTensor; 2],
    pieces: &[Vec<Range<usize>>],
    threads: usize,
    work: impl Fn(&mut [f64], &mut [f64]) -> [f64; N] + Sync,
) -> [f64; N] {
    let parts = threads::map(threads, pieces.len(), |at| with_values(tensors, &pieces[at], &work));
    std::array::from_fn(|at| parts.iter().map(|part| part[at]).sum())
}
