//! The matrix product that the references use.
//!
//! It is here and not in a dependency, because `cargo test` optimises only the crates that a user's
//! profile names. Each element is summed in an order that depends on nothing but the depth.

use super::real::Real;
use crate::host::simd;
use std::ops::Range;

/// The rows of the result that are accumulated in registers. Each takes two vectors, and AVX2 has
/// 16 of those.
const ROWS: usize = 6;
/// The depth and the number of panels of a block of the right operand. The block stays in the L2
/// cache, and the `ROWS` rows of the left operand in the L1 cache.
const DEPTH: usize = 256;
const PANELS: usize = 16;

/// Rows of the right operand are far apart in memory, so each is requested this many rows early.
pub(crate) const AHEAD: usize = 4;

/// Writes the elements of the right operand in a row and a range of columns.
pub(crate) type RightOperand<'a, T> = dyn Fn(usize, Range<usize>, &mut [T]) + 'a;

/// The right operand that has `element(x)` for each `x` of a row-major `matrix` with `n` columns.
pub(crate) fn mapped<'a, X: Copy, T>(
    matrix: &'a [X],
    n: usize,
    element: impl Fn(X) -> T + 'a,
) -> impl Fn(usize, Range<usize>, &mut [T]) + 'a {
    move |row, columns, to| {
        simd::prefetch(matrix, (row + AHEAD) * n + columns.start, to.len());
        let pairs = to.iter_mut().zip(&matrix[row * n..][columns]);
        simd::vectorised(
            #[inline(always)]
            || pairs.for_each(|(to, &x)| *to = element(x)),
        );
    }
}

/// The product of `a` (`m` by `k`) and `b` (`k` by `n`), where `sizes` is `[m, k, n]`.
pub(crate) fn product<T: Real>(a: &[T], b: &RightOperand<'_, T>, sizes: [usize; 3]) -> Vec<T> {
    let mut out = vec![T::ZERO; sizes[0] * sizes[2]];
    T::gemm(a, b, sizes, &mut out);
    out
}

/// Adds the product of `a` (`m` by `k`) and `b` (`k` by `n`) to `out`. `a` and `out` are row-major.
/// A *panel* is `WIDTH` columns of `b`, which should fill two vectors.
pub(super) fn add_product<T: Real, const WIDTH: usize>(
    a: &[T],
    b: &RightOperand<'_, T>,
    [m, k, n]: [usize; 3],
    out: &mut [T],
) {
    assert!(a.len() == m * k && out.len() == m * n);
    let mut row = vec![[T::ZERO; WIDTH]; PANELS.min(n.div_ceil(WIDTH))];
    // The extra row keeps the panels from starting in the same set of the cache.
    let stride = DEPTH.min(k) + 1;
    let mut block = vec![[T::ZERO; WIDTH]; row.len() * stride];
    for left in (0..n).step_by(PANELS * WIDTH).filter(|_| m > 0) {
        let columns = left..n.min(left + PANELS * WIDTH);
        for top in (0..k).step_by(DEPTH) {
            let depth = DEPTH.min(k - top);
            for at in 0..depth {
                b(top + at, columns.clone(), &mut row.as_flattened_mut()[..columns.len()]);
                block[at..].iter_mut().step_by(stride).zip(&row).for_each(|(to, from)| *to = *from);
            }
            for first in (0..m).step_by(ROWS) {
                // If fewer than `ROWS` rows are left, the last one is repeated.
                let rows = std::array::from_fn(|i| &a[(first + i).min(m - 1) * k + top..][..depth]);
                let out = &mut out[first * n..m.min(first + ROWS) * n];
                for (panel, column) in block.chunks(stride).zip(columns.clone().step_by(WIDTH)) {
                    add_panel(rows, &panel[..depth], &mut out[column..], n, WIDTH.min(n - column));
                }
            }
        }
    }
}

/// Adds the products of `rows` with the first `width` columns of `panel` to `out`, whose rows start
/// `n` apart.
#[inline(never)]
fn add_panel<T: Real, const WIDTH: usize>(
    rows: [&[T]; ROWS],
    panel: &[[T; WIDTH]],
    out: &mut [T],
    n: usize,
    width: usize,
) {
    #[inline(always)]
    fn sums<T: Real, const WIDTH: usize>(
        rows: [&[T]; ROWS],
        panel: &[[T; WIDTH]],
        add_product: impl Fn(T, T, T) -> T,
    ) -> [[T; WIDTH]; ROWS] {
        let mut sums = [[T::ZERO; WIDTH]; ROWS];
        assert!(rows.iter().all(|row| row.len() == panel.len()));
        for (at, factors) in panel.iter().enumerate() {
            for (sums, row) in sums.iter_mut().zip(rows) {
                // Iterators would take most of the time where this crate is not optimised.
                let (x, mut lane) = (row[at], 0);
                while lane < WIDTH {
                    sums[lane] = add_product(sums[lane], x, factors[lane]);
                    lane += 1;
                }
            }
        }
        sums
    }
    let sums = match simd::has_fma() {
        true => simd::vectorised(
            #[inline(always)]
            || {
                sums(
                    rows,
                    panel,
                    #[inline(always)]
                    |sum, x, y| x.mul_add(y, sum),
                )
            },
        ),
        false => sums(rows, panel, |sum, x, y| sum + x * y),
    };
    for (row, sums) in out.chunks_mut(n).zip(&sums) {
        match row.first_chunk_mut::<WIDTH>().filter(|_| width == WIDTH) {
            Some(row) => *row = std::array::from_fn(|at| row[at] + sums[at]),
            None => row[..width].iter_mut().zip(sums).for_each(|(to, &sum)| *to = *to + sum),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_edge_of_a_block_gives_the_plain_sums() {
        let whole = |len: usize| Vec::from_iter((0..len).map(|at| (at * at % 17) as f64 - 8.0));
        for (m, k, n) in [0, 1, ROWS, 2 * ROWS + 1].into_iter().flat_map(|m| {
            let sizes =
                [0, 1, DEPTH, DEPTH + 1].map(|k| [0, 1, 8, 9, 8 * PANELS + 3].map(|n| (m, k, n)));
            sizes.into_iter().flatten()
        }) {
            let (a, b, mut out) = (whole(m * k), whole(k * n), vec![1.0; m * n]);
            add_product::<f64, 8>(&a, &mapped(&b, n, |x| x), [m, k, n], &mut out);
            let sum =
                |at: usize| (0..k).fold(1.0, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
            assert_eq!(out, Vec::from_iter((0..m * n).map(sum)), "{m} x {k} x {n}");
        }
    }
}
