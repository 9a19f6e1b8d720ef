//! Summarises each row of a matrix product's left operand and each column of its right operand, for
//! the rounding rule in `errors`. A *line* is such a row or column.

use super::tensor_cores;
use crate::host::{simd, threads};
use crate::ops::prelude::*;
use crate::rounding::alike::{ComparedPairs, PAIRS, StridedLine};
use crate::rounding::samples::PIECE;
use crate::rounding::summation::{self, RunningSums, SumProfile};
use std::array::from_fn;

/// Elements within this many positions of each other are compared to find equal values, whose
/// rounding errors add up. A block of quantised weights has many of those, which pairs drawn from a
/// whole long row would miss.
const NEARBY: usize = 16;

/// The number of rows or columns that are summed side by side, so that the loop vectorises.
const BAND: usize = 8;

/// The statistics of a row of a matmul's left operand, or of a column of its right one. The
/// rounding error of a dot product is estimated from one of each.
pub(super) struct FactorSummary {
    pub profile: SumProfile,
    pub mean: f64,
    /// The fraction of positive elements minus the fraction of negative ones.
    pub balance: f64,
    /// The Euclidean norm of the elements.
    pub norm: f64,
    /// The Euclidean norm of the standard deviations of the elements' errors. It is infinite if a
    /// correct kernel may have any value in some element.
    pub error_norm: f64,
    /// The largest power of two that divides every element. It tells whether a dot product can be
    /// summed without rounding, and is only an upper bound once it is too small for that. It is 0
    /// if the operand carries rounding errors from earlier operations.
    pub grid: f64,
    /// The factor by which a tensor core's truncation error grows because the elements are `f16`
    /// subnormals, or 1. See [`tensor_cores::inflation`].
    pub inflation: f64,
}

/// Summarises each slice of a matmul's operand along the summed `axis`, in row-major order of the
/// other axes.
pub(super) fn factors(x: &Estimate, axis: usize, precision: &NodePrecision) -> Vec<FactorSummary> {
    let (outer, len, stride) = shape::around(&x.shape, axis);
    let (count, accumulator) = (outer * stride, &precision.accumulator);
    let pairs = ComparedPairs::at_most(PAIRS, len);
    let neighbours = ComparedPairs::within(NEARBY, PAIRS, len);
    let of_band = |band: usize| {
        // If fewer than `BAND` slices are left, the last one is repeated.
        let start = |line: usize| line / stride * len * stride + line % stride;
        let starts: [usize; BAND] = from_fn(|i| start((band * BAND + i).min(count - 1)));
        let is_adjacent = (0..BAND).all(|i| starts[i] == starts[0] + i);
        let terms = |at: usize| match x.value[starts[0] + at * stride..].first_chunk() {
            Some(&terms) if is_adjacent => terms,
            _ => starts.map(|start| x.value[start + at * stride]),
        };
        let sums = simd::vectorised(
            #[inline(always)]
            || RunningSums::over((0..len).map(terms)),
        );
        let lines = starts.into_iter().enumerate().take(count - band * BAND);
        let (pairs, neighbours) = (&pairs, &neighbours);
        lines.map(move |(i, start)| {
            let line = StridedLine { data: x.value.get(start..).unwrap_or_default(), len, stride };
            let mut profile = sums.profile(i, line, pairs, accumulator);
            let nearby = neighbours.on_one_grid(line, accumulator.format.ulp(sums.largest[i]));
            profile.alike = profile.alike.max(nearby * (2.0 * NEARBY as f64 / len as f64).min(1.0));
            let norm = profile.squares.sqrt();
            // If no power of two this large divides all elements, a dot product with them is only
            // free of rounding if the other factors are zeros.
            let too_fine = norm * accumulator.format.unit;
            let with_errors = if x.is_exact() { 0..0 } else { 0..len };
            let variance: f64 = with_errors.map(|at| x.variance(start + at * stride)).sum();
            let factor = FactorSummary {
                profile,
                mean: profile.sum / profile.len.max(1.0),
                balance: sums.signs[i] / profile.len.max(1.0),
                norm,
                error_norm: variance.abs().sqrt(),
                grid: if x.is_exact() { summation::grid(line.iter(), too_fine) } else { 0.0 },
                inflation: 1.0,
            };
            FactorSummary { inflation: tensor_cores::inflation(&factor), ..factor }
        })
    };
    let (bands, at_once) = (count.div_ceil(BAND), PIECE.div_ceil(BAND * len.max(1)));
    let of_piece = |piece: usize| -> Vec<FactorSummary> {
        (piece * at_once..bands.min((piece + 1) * at_once)).flat_map(of_band).collect()
    };
    let pieces = threads::map(precision.sampler.threads, bands.div_ceil(at_once), of_piece);
    pieces.into_iter().flatten().collect()
}
