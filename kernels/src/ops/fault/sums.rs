//! The ways in which a faulty kernel may compute a sum: the order of its additions, and the terms
//! that it may drop.

use crate::DType;
use crate::host::simd;
use crate::tensor::float::FloatFormat;
use std::array::from_fn;
use std::ops::Range;

/// An order in which a kernel may add up the terms of a sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SummationOrder {
    /// This many interleaved partial sums, as in SIMD lanes, which are then added from left to
    /// right. `Lanes(1)` is a plain loop.
    Lanes(usize),
    /// This many interleaved partial sums, which are then combined by repeated halving, as a warp's
    /// shuffles do.
    Warp(usize),
    /// Groups of this many terms are summed exactly, and each group is added to the total in one
    /// step.
    Tiles(usize),
    /// The two halves are summed recursively, and then added.
    Pairwise,
}

impl SummationOrder {
    /// The orders that are tried when simulating a kernel's faulty sum, the likeliest first.
    pub const ALL: [Self; 12] = [
        Self::Lanes(1),
        Self::Lanes(2),
        Self::Warp(32),
        Self::Tiles(16),
        Self::Lanes(8),
        Self::Lanes(4),
        Self::Lanes(16),
        Self::Lanes(32),
        Self::Tiles(8),
        Self::Tiles(32),
        Self::Tiles(64),
        Self::Pairwise,
    ];

    /// The sum of `terms`, with each addition rounded to `dtype`.
    pub(crate) fn total(self, terms: &[f64], dtype: DType) -> f64 {
        self.totals::<1>(terms.as_chunks().0, FloatFormat::of(dtype))[0]
    }

    /// Computes `N` independent sums side by side, with each addition rounded to `format`. This
    /// hides the latency of the additions.
    pub(crate) fn totals<const N: usize>(
        self,
        terms: &[[f64; N]],
        format: FloatFormat,
    ) -> [f64; N] {
        let add = |a: [f64; N], b: [f64; N]| from_fn(|at| format.nearest(a[at] + b[at]));
        let in_lanes = |lanes: usize| {
            let mut sums = vec![[0.0; N]; lanes];
            simd::vectorised(
                #[inline(always)]
                || {
                    for group in terms.chunks(lanes) {
                        let pairs = sums.as_flattened_mut().iter_mut().zip(group.as_flattened());
                        pairs.for_each(|(sum, term)| *sum = format.nearest(*sum + term));
                    }
                },
            );
            sums
        };
        match self {
            Self::Lanes(lanes) => in_lanes(lanes).into_iter().fold([0.0; N], add),
            Self::Warp(lanes) => {
                let mut sums = in_lanes(lanes);
                while sums.len() > 1 {
                    let upper = sums.split_off(sums.len() / 2);
                    sums.iter_mut().zip(upper).for_each(|(sum, other)| *sum = add(*sum, other));
                }
                sums[0]
            }
            Self::Tiles(size) => {
                let exact = |tile: &[[f64; N]]| from_fn(|at| tile.iter().map(|x| x[at]).sum());
                terms.chunks(size).map(exact).fold([0.0; N], add)
            }
            Self::Pairwise if terms.len() <= 1 => terms.iter().copied().fold([0.0; N], add),
            Self::Pairwise => {
                let (left, right) = terms.split_at(terms.len() / 2);
                add(self.totals(left, format), self.totals(right, format))
            }
        }
    }
}

/// A range of the terms of a sum, which a faulty kernel drops or masks out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TermRange {
    /// This many terms at the start.
    First(usize),
    /// This many terms at the end.
    Last(usize),
    /// The terms after the last full tile of this size.
    Remainder(usize),
}

impl TermRange {
    /// The ranges of [`all`](Self::all) that cover some but not all of `len` terms, the likeliest
    /// first.
    pub(crate) fn within(len: usize) -> impl Iterator<Item = Self> {
        Self::all().filter(move |range| !range.range(len).is_empty())
    }

    /// The terms that a faulty kernel is suspected of leaving out: the first or last one, and then
    /// the usual widths of vectors and tiles at either end.
    pub fn all() -> impl Iterator<Item = Self> {
        let tiles =
            [4, 8, 16, 32, 64, 128].map(|n| [Self::Remainder(n), Self::Last(n), Self::First(n)]);
        [Self::Last(1), Self::First(1)].into_iter().chain(tiles.into_iter().flatten())
    }

    /// The positions of the range among `len` terms. Empty if it would cover all of them.
    pub fn range(self, len: usize) -> Range<usize> {
        let part = match self {
            Self::First(count) => 0..count,
            Self::Last(count) => len.saturating_sub(count)..len,
            Self::Remainder(size) => len - len % size..len,
        };
        if part.len() < len { part } else { 0..0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_order_stalls_where_its_own_sums_do() {
        let orders = [
            SummationOrder::Lanes(1),
            SummationOrder::Lanes(2),
            SummationOrder::Warp(2),
            SummationOrder::Tiles(4),
            SummationOrder::Pairwise,
        ];
        let totals = orders.map(|order| order.total(&[1.0; 2048], DType::BF16));
        assert_eq!(totals, [256.0, 512.0, 512.0, 1024.0, 2048.0]);
    }

    #[test]
    fn a_part_is_never_the_whole() {
        let parts = [
            TermRange::First(2),
            TermRange::Last(3),
            TermRange::Remainder(4),
            TermRange::Last(10),
            TermRange::Remainder(16),
        ];
        assert_eq!(parts.map(|part| part.range(10)), [0..2, 7..10, 8..10, 0..0, 0..0]);
    }
}
