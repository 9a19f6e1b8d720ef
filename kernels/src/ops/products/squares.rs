//! Sums the squared terms of a matrix product's dot products.
//!
//! These sums need only a few digits. So they are computed in `f32`, which is twice as fast, unless
//! the magnitudes within a row or a column are too far apart for its range.

use super::factors::FactorSummary;
use crate::host::simd;
use crate::ops::prelude::*;
use crate::tensor::gemm;
use std::ops::Range;

/// Each row and column is scaled to this norm, so a sum of squared terms is at most 2^120.
const NORM: f64 = float::power_of_two(30);
/// No scaled element may be smaller than this, so a squared term is at least 2^-120.
const SMALLEST: f64 = float::power_of_two(-30);

/// For each element of the product of `a` and `b`, the sum of its squared terms. `rows` and
/// `columns` describe those row-major matrices.
pub(super) fn of_terms(
    [a, b]: [&[f64]; 2],
    rows: &[FactorSummary],
    columns: FactorSummary<&[f64]>,
) -> Vec<f64> {
    let (m, n) = (rows.len(), columns.norm.len());
    let k = a.len() / m;
    let of_rows = Option::<Vec<f64>>::from_iter(rows.iter().map(|x| scale(x.norm, x.smallest)));
    let of_columns = columns.norm.iter().zip(columns.smallest).map(|(&x, &least)| scale(x, least));
    let Some((of_rows, of_columns)) = of_rows.zip(Option::<Vec<f64>>::from_iter(of_columns)) else {
        let squares = Vec::from_iter(a.iter().map(|x| x * x));
        return gemm::product(&squares, &gemm::mapped(b, n, |x| x * x), [m, k, n]);
    };

    let square = |x: f64| (x * x) as f32;
    let mut left = Vec::with_capacity(a.len());
    for (row, scale) in a.chunks(k.max(1)).zip(&of_rows) {
        left.extend(row.iter().map(|x| square(x * scale)));
    }
    let right = |row: usize, range: Range<usize>, to: &mut [f32]| {
        simd::prefetch(b, (row + gemm::AHEAD) * n + range.start, to.len());
        let each = to.iter_mut().zip(&b[row * n..][range.clone()]).zip(&of_columns[range]);
        simd::vectorised(
            #[inline(always)]
            || each.for_each(|((to, x), scale)| *to = square(x * scale)),
        );
    };
    let mut sums = Vec::with_capacity(m * n);
    for (scaled, row) in gemm::product(&left, &right, [m, k, n]).chunks(n).zip(rows) {
        let unit = row.norm / (NORM * NORM);
        let unscaled = |(&sum, norm): (&f32, &f64)| f64::from(sum) * (unit * norm) * (unit * norm);
        sums.extend(scaled.iter().zip(columns.norm).map(unscaled));
    }
    sums
}

/// The factor that gives a row or column of this `norm` the norm [`NORM`], if its `smallest`
/// non-zero element then stays within range.
fn scale(norm: f64, smallest: f64) -> Option<f64> {
    if norm == 0.0 {
        return Some(0.0);
    }
    Some(NORM / norm).filter(|scale| smallest * scale >= SMALLEST)
}

#[cfg(test)]
mod tests {
    use super::super::factors::table;
    use super::*;

    fn summary(line: [f64; 2]) -> FactorSummary {
        let norm = line[0].hypot(line[1]);
        let smallest = line.into_iter().filter(|&x| x > 0.0).fold(f64::INFINITY, f64::min);
        FactorSummary { norm, smallest, ..FactorSummary::default() }
    }

    #[test]
    fn the_sums_keep_their_digits_however_far_apart_the_magnitudes_are() {
        let sizes = [0.0, 1e-60, 1e-19, 3e-18, 1e-9, 1.0, 7e17, 1e60];
        let lines = sizes.map(|first| sizes.map(|second| [first, second])).concat();
        for (a, b) in lines.iter().flat_map(|&a| lines.iter().map(move |&b| (a, b))) {
            let columns = table(&[summary(b)]);
            let found = of_terms([&a, &b], &[summary(a)], columns.map(Vec::as_slice))[0];
            let wanted = (a[0] * b[0]).powi(2) + (a[1] * b[1]).powi(2);
            assert!((found - wanted).abs() <= 1e-6 * wanted, "{a:?} {b:?}: {found:e}");
        }
    }
}
