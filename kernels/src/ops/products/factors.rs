//! Summarises each row of a matrix product's left operand and each column of its right operand, for
//! the rounding rule in `errors`. A *line* is such a row or column.

use super::tensor_cores;
use crate::host::{simd, sums, threads};
use crate::ops::prelude::*;
use crate::rounding::alike::{ComparedPairs, PAIRS, StridedLine};
use crate::rounding::samples::PIECE;
use crate::rounding::summation::{self, RunningSums};
use std::array::from_fn;

/// Elements within this many positions of each other are compared to find equal values, whose
/// rounding errors add up. A block of quantised weights has many of those, which pairs drawn from a
/// whole long row would miss.
const NEARBY: usize = 16;

/// The number of rows or columns that are summed side by side, so that the loop vectorises.
const BAND: usize = 8;

/// A column's elements are far apart in memory, so each is requested this many elements early.
const PREFETCHED: usize = 16;

/// The statistics of a row of a matmul's left operand, or of a column of its right one. The
/// rounding error of a dot product is estimated from one of each.
#[derive(Clone, Copy, Default)]
pub(super) struct FactorSummary<T = f64> {
    /// These three are as in the [`SumProfile`](summation::SumProfile) of the elements' sum.
    pub partials: T,
    pub alike: T,
    pub absorbed: T,
    pub mean: T,
    /// The fraction of positive elements minus the fraction of negative ones. Only the rule for
    /// tensor cores reads it.
    pub balance: T,
    /// The Euclidean norm of the elements.
    pub norm: T,
    /// The smallest magnitude of a non-zero element.
    pub smallest: T,
    /// The Euclidean norm of the standard deviations of the elements' errors. It is infinite if a
    /// correct kernel may have any value in some element.
    pub error_norm: T,
    /// The largest power of two that divides every element. It tells whether a dot product can be
    /// summed without rounding. It is 0 if the operand carries rounding errors from earlier operations.
    pub grid: T,
    /// The factor by which a tensor core's truncation error grows because the elements are `f16`
    /// subnormals, or 1. See [`tensor_cores::inflation`].
    pub inflation: T,
}

impl<T> FactorSummary<T> {
    #[inline(always)]
    pub fn map<'a, U>(&'a self, mut change: impl FnMut(&'a T) -> U) -> FactorSummary<U> {
        FactorSummary {
            partials: change(&self.partials),
            alike: change(&self.alike),
            absorbed: change(&self.absorbed),
            mean: change(&self.mean),
            balance: change(&self.balance),
            norm: change(&self.norm),
            smallest: change(&self.smallest),
            error_norm: change(&self.error_norm),
            grid: change(&self.grid),
            inflation: change(&self.inflation),
        }
    }
}

/// The summaries of `lines` as one array for each field, so that a loop over them vectorises.
pub(super) fn table(lines: &[FactorSummary]) -> FactorSummary<Vec<f64>> {
    let field = |get: fn(&FactorSummary) -> f64| lines.iter().map(get).collect();
    FactorSummary {
        partials: field(|x| x.partials),
        alike: field(|x| x.alike),
        absorbed: field(|x| x.absorbed),
        mean: field(|x| x.mean),
        balance: field(|x| x.balance),
        norm: field(|x| x.norm),
        smallest: field(|x| x.smallest),
        error_norm: field(|x| x.error_norm),
        grid: field(|x| x.grid),
        inflation: field(|x| x.inflation),
    }
}

/// Summarises each slice of a matmul's operand along the summed `axis`, in row-major order of the
/// other axes.
pub(super) fn factors(
    x: &Estimate,
    axis: usize,
    on_tensor_cores: bool,
    precision: &NodePrecision,
) -> Vec<FactorSummary> {
    let (outer, len, stride) = shape::around(&x.shape, axis);
    let (count, accumulator) = (outer * stride, &precision.accumulator);
    let pairs = ComparedPairs::at_most(PAIRS, len);
    let neighbours = ComparedPairs::within(NEARBY, PAIRS, len);
    let of_band = |band: usize| {
        // If fewer than `BAND` slices are left, the last one is repeated.
        let start = |line: usize| line / stride * len * stride + line % stride;
        let starts: [usize; BAND] = from_fn(|i| start((band * BAND + i).min(count - 1)));
        let is_adjacent = (0..BAND).all(|i| starts[i] == starts[0] + i);
        // A copy with the slices side by side is read from the cache in all later passes.
        let terms =
            Vec::from_iter((0..len).map(
                |at| match x.value[starts[0] + at * stride..].first_chunk() {
                    Some(&terms) if is_adjacent => {
                        simd::prefetch(&x.value, starts[0] + (at + PREFETCHED) * stride, BAND);
                        terms
                    }
                    _ => starts.map(|start| x.value[start + at * stride]),
                },
            ));
        let mut sums = RunningSums::new();
        sums.extend(&terms);
        let (grids, balances) = simd::vectorised(
            #[inline(always)]
            || {
                let grids = if x.is_exact() { summation::grids(&terms) } else { [0.0; BAND] };
                let balances =
                    if on_tensor_cores { tensor_cores::balances(&terms) } else { [0.0; BAND] };
                (grids, balances)
            },
        );
        let lines = starts.into_iter().enumerate().take(count - band * BAND);
        let of_line = |(i, start): (usize, usize)| {
            let data = terms.as_flattened().get(i..).unwrap_or_default();
            let line = StridedLine { data, len, stride: BAND };
            let mut profile = sums.profile(i, line, &pairs, accumulator);
            let nearby = neighbours.on_one_grid(line, accumulator.format.ulp(sums.largest[i]));
            profile.alike = profile.alike.max(nearby * (2.0 * NEARBY as f64 / len as f64).min(1.0));
            let norm = profile.squares.sqrt();
            let variance = match (x.is_exact(), stride) {
                (true, _) => 0.0,
                (false, 1) => sums::total_of(&x.deviation[start..][..len], |x| x.get().powi(2)),
                (false, _) => (0..len).map(|at| x.variance(start + at * stride)).sum(),
            };
            FactorSummary {
                partials: profile.partials,
                alike: profile.alike,
                absorbed: profile.absorbed,
                mean: profile.sum / profile.len.max(1.0),
                balance: balances[i],
                norm,
                smallest: sums.smallest[i],
                error_norm: variance.abs().sqrt(),
                grid: grids[i],
                inflation: tensor_cores::inflation(profile.len, norm, grids[i]),
            }
        };
        Vec::from_iter(lines.map(of_line))
    };
    let (bands, at_once) = (count.div_ceil(BAND), PIECE.div_ceil(BAND * len.max(1)));
    let of_piece = |piece: usize| -> Vec<FactorSummary> {
        (piece * at_once..bands.min((piece + 1) * at_once)).flat_map(of_band).collect()
    };
    let pieces = threads::map(precision.sampler.threads, bands.div_ceil(at_once), of_piece);
    pieces.into_iter().flatten().collect()
}
