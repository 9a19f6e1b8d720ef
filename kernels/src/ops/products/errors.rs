//! Computes the exact result of a matrix product, and the rounding errors that a kernel may have.
//!
//! Visiting every term of every dot product would be too slow. So the sums of squared terms, the
//! inherited variances and the error samples are computed as further matrix products. The other
//! statistics of a dot product are estimated from a [`FactorSummary`] of its row and of its column.

use super::dense;
use super::factors::{FactorSummary, factors};
use super::tensor_cores::{self, DotProductTerms};
use crate::host::{pages, simd};
use crate::ops::prelude::*;
use crate::rounding::alike::products_alike;
use crate::rounding::estimate::Deviation;
use crate::rounding::samples::{
    ElementEstimate, EstimateBlock, PIECE, SAMPLE_STEP, ThreadOutput, fill, narrowed,
};
use crate::rounding::summation::{self, SumProfile};
use std::ops::Range;

/// The unit roundoff of tf32. Hardware may truncate to tf32, which errs by up to twice as much.
const TF32_UNIT: f64 = 1.0 / 2048.0;

/// The operands' simulated errors go through the matmul in `f32`, with each row and column scaled
/// to norm 1. So they cannot represent an error below this fraction of the product of those norms.
const MIN_SAMPLED: f64 = 1e-14;

/// The number of result elements that are processed at once, so that their simulated errors stay in
/// the cache.
const BLOCK_LEN: usize = 512;

/// The exact batched product of `a` and `b`, with the errors that a correct kernel may have.
pub(crate) fn matmul([a, b]: [Arc<Estimate>; 2], precision: &NodePrecision) -> Estimate {
    let ((a_batch, m, k), (b_batch, _, n)) = (shape::matrices(&a.shape), shape::matrices(&b.shape));
    let batch = shape::broadcast(a_batch, b_batch).expect("the graph checked the shapes");
    let columns = factors(&b, b.shape.len() - 2, precision);
    let mut right_scaled = vec![];
    if !a.is_exact() {
        right_scaled = pages::with_capacity(b.value.len());
        for (matrix, columns) in b.value.chunks((k * n).max(1)).zip(columns.chunks(n.max(1))) {
            let scales: Vec<f64> = columns.iter().map(|column| reciprocal(column.norm)).collect();
            for row in matrix.chunks(n) {
                right_scaled.extend(row.iter().zip(&scales).map(|(x, scale)| narrowed(x * scale)));
            }
        }
    }
    let on_tensor_cores = dtype::working(precision.dtype) == DType::F32
        && (precision.tf32 || tensor_cores::can_take(&a) && tensor_cores::can_take(&b));
    // If `b` is a single matrix, all matrices of `a` are stacked into one.
    let is_stacked = b_batch.is_empty();
    let product = ProductErrors {
        operands: [&a, &b],
        sizes: if is_stacked { [shape::count(a_batch) * m, k, n] } else { [m, k, n] },
        pairs: if is_stacked { vec![(0, 0)] } else { dense::batch_pairs(&a.shape, &b.shape) },
        rows: factors(&a, a.shape.len() - 1, precision),
        columns,
        right_scaled,
        on_tensor_cores,
        precision,
    };
    let rows = rows_at_once(n);
    let to = [&batch[..], &[m, n]].concat();
    let mut out = fill(&to, precision, rows * n, None, |piece| product.write(piece));
    out.origin.terms = k;
    out
}

/// How many rows of a matmul's result a thread computes at a time, if the result has this many
/// `columns`.
fn rows_at_once(columns: usize) -> usize {
    /// The usual range for the number of rows in one task. The lower end is enough to pay for
    /// packing the right operand. More are taken while the result fits the L2 cache (`CACHED`
    /// elements), and fewer if it would exceed `MOST_ELEMENTS`.
    const WORTHWHILE: [usize; 2] = [64, 128];
    const CACHED: usize = 1 << 16;
    const MOST_ELEMENTS: usize = 1 << 20;
    const FEWEST: usize = 16;
    let rows_of = |elements: usize| elements / columns.max(1);
    let rows = rows_of(CACHED).clamp(WORTHWHILE[0], WORTHWHILE[1]).min(rows_of(MOST_ELEMENTS));
    rows.max(FEWEST).max(rows_of(PIECE))
}

/// `1 / norm`, or 0 if the norm is zero, subnormal or not finite.
#[inline(always)]
fn reciprocal(norm: f64) -> f64 {
    if norm.is_normal() { 1.0 / norm } else { 0.0 }
}

/// What the threads share while they compute the errors of one batched product.
struct ProductErrors<'a> {
    operands: [&'a Estimate; 2],
    /// `[m, k, n]` of one matrix product.
    sizes: [usize; 3],
    /// For each matrix of the result, the indices of its left and right matrices.
    pairs: Vec<(usize, usize)>,
    rows: Vec<FactorSummary>,
    columns: Vec<FactorSummary>,
    /// The right operand with each column scaled to norm 1. Empty if the left operand has no error.
    right_scaled: Vec<f32>,
    on_tensor_cores: bool,
    precision: &'a NodePrecision,
}

/// The intermediate products for consecutive rows of one matrix of a matmul's result. `carried` and
/// `samples` have an entry for each operand, which is empty if that operand has no error.
struct RowBand<'a> {
    rows: &'a [FactorSummary],
    columns: &'a [FactorSummary],
    value: Vec<f64>,
    /// For each result element, the sum of the squares of its dot product's terms.
    squares: Vec<f64>,
    /// For the left and the right operand: the variance that each result element would inherit from
    /// it if its errors were independent.
    carried: [Vec<f64>; 2],
    /// For the left and the right operand: the effect of its simulated errors on each result
    /// element, divided by [`error_scale`] to stay within the range of `f32`.
    samples: [Vec<f32>; 2],
}

impl ProductErrors<'_> {
    fn write(&self, piece: &mut ThreadOutput<'_>) {
        let [m, _, n] = self.sizes;
        let (mut at, mut block) = (0, EstimateBlock::default());
        block.may_correlate = self.operands.iter().any(|x| !x.is_exact());
        while at < piece.len() {
            let row = (piece.first + at) / n;
            let count = (m - row % m).min((piece.len() - at) / n);
            let (left, right) = self.pairs[row / m];
            let band = self.band(left * m + row % m..left * m + row % m + count, right);
            let at_once = BLOCK_LEN.div_ceil(n);
            for first in (0..count).step_by(at_once) {
                simd::vectorised(
                    #[inline(always)]
                    || self.write_rows(&band, first..count.min(first + at_once), &mut block),
                );
                piece.commit(at + first * n, &mut block);
            }
            at += count * n;
        }
    }

    /// Multiplies these rows of the left operand by matrix number `matrix` of the right operand.
    /// Also computes the products of their squares, variances and simulated errors.
    fn band(&self, rows: Range<usize>, matrix: usize) -> RowBand<'_> {
        let ([a, b], [_, k, n]) = (self.operands, self.sizes);
        let (left, right) = (rows.start * k..rows.end * k, matrix * k * n..(matrix + 1) * k * n);
        let (a_values, b_values) = (&a.value[left.clone()], &b.value[right.clone()]);
        let mut value = vec![0.0; rows.len() * n];
        f64::gemm(a_values, b_values, [rows.len(), k, n], &mut value);
        // The variances of `a` are stacked below its squares, so that one product serves both.
        let mut squares: Vec<f64> = a_values.iter().map(|x| x * x).collect();
        let variance = |deviation: Deviation| deviation.get().powi(2);
        let deviations = a.deviation.get(left.clone()).unwrap_or_default();
        squares.extend(deviations.iter().copied().map(variance));
        let stacked_rows = if a.is_exact() { rows.len() } else { 2 * rows.len() };
        let mut band = RowBand {
            rows: &self.rows[rows.clone()],
            columns: &self.columns[matrix * n..][..n],
            value,
            squares: dense::times_each(&squares, b_values, |x| x * x, [stacked_rows, k, n]),
            carried: Default::default(),
            samples: Default::default(),
        };
        let left_variances = squares.split_off(left.len());
        if !a.is_exact() {
            band.carried[0] = band.squares.split_off(band.value.len());
            band.samples[0] = self.left_samples(&band, [left.clone(), right.clone()]);
        }
        if !b.is_exact() {
            squares.iter_mut().zip(left_variances).for_each(|(sum, variance)| *sum += variance);
            let deviations = &b.deviation[right.clone()];
            band.carried[1] = dense::times_each(&squares, deviations, variance, [rows.len(), k, n]);
            band.samples[1] = self.right_samples(&band, [left, right]);
        }
        band
    }

    /// The left operand's simulated errors times the right operand's values, all in one matrix
    /// product. `left` and `right` are the ranges of the operands' elements that the rows in `band`
    /// read.
    fn left_samples(&self, band: &RowBand<'_>, [left, right]: [Range<usize>; 2]) -> Vec<f32> {
        let (a, [_, k, n]) = (self.operands[0], self.sizes);
        let scale = |row: &FactorSummary| reciprocal(row.error_norm);
        let steps = scaled(band.rows, k, |row, at| a.deviation(left.start + at) * scale(row));
        let mut errors = Vec::with_capacity(a.samples.len() * left.len());
        for sample in &a.samples {
            let each = steps.iter().zip(&sample[left.clone()]);
            errors.extend(each.map(|(step, &x)| step * SAMPLE_STEP * f32::from(x)));
        }
        let rows = a.samples.len() * band.rows.len();
        let mut out = vec![0.0; rows * n];
        f32::gemm(&errors, &self.right_scaled[right], [rows, k, n], &mut out);
        out
    }

    /// The left operand, perturbed by its own errors, times the right operand's errors. That takes
    /// one matrix product for each simulated set of errors.
    fn right_samples(&self, band: &RowBand<'_>, [left, right]: [Range<usize>; 2]) -> Vec<f32> {
        let ([a, b], [_, k, n]) = (self.operands, self.sizes);
        let scale = |row: &FactorSummary| reciprocal(row.norm + row.error_norm);
        let values = scaled(band.rows, k, |row, at| a.value[left.start + at] * scale(row));
        let left_steps = scaled(band.rows, k, |row, at| a.deviation(left.start + at) * scale(row));
        let scales = Vec::from_iter(band.columns.iter().map(|x| reciprocal(x.error_norm)));
        let mut steps = Vec::with_capacity(right.len());
        for row in b.deviation[right.clone()].chunks(n) {
            let each = row.iter().zip(&scales);
            steps.extend(each.map(|(x, scale)| narrowed(x.get() * scale) * SAMPLE_STEP));
        }

        let (len, mut perturbed, mut errors) = (band.value.len(), values.clone(), steps.clone());
        let mut out = vec![0.0; b.samples.len() * len];
        for (at, (sample, out)) in b.samples.iter().zip(out.chunks_mut(len)).enumerate() {
            let left_sample = a.samples.get(at).map_or(&[][..], |all| &all[left.clone()]);
            for (i, &x) in left_sample.iter().enumerate() {
                perturbed[i] = values[i] + left_steps[i] * SAMPLE_STEP * f32::from(x);
            }
            for ((error, step), &x) in errors.iter_mut().zip(&steps).zip(&sample[right.clone()]) {
                *error = step * f32::from(x);
            }
            f32::gemm(&perturbed, &errors, [band.rows.len(), k, n], out);
        }
        out
    }

    /// Writes the exact values, the error variances and the inherited simulated errors of these
    /// `rows` of `band` to `block`.
    #[inline(always)]
    fn write_rows(&self, band: &RowBand<'_>, rows: Range<usize>, block: &mut EstimateBlock) {
        let n = band.columns.len();
        let (start, len) = (rows.start * n, rows.len() * n);
        let (mut row, mut column) = (rows.start, 0);
        block.write(
            len,
            self.precision,
            #[inline(always)]
            |at| {
                let entry = self.entry(band, start + at, [&band.rows[row], &band.columns[column]]);
                (row, column) = if column + 1 == n { (row + 1, 0) } else { (row, column + 1) };
                (entry, f64::NAN)
            },
        );
        for (slot, samples) in band.samples.iter().enumerate().filter(|slot| !slot.1.is_empty()) {
            let (weights, errors) = block.errors(self.precision.sampler.count);
            let mut factors = Vec::with_capacity(len);
            for (row, weights) in band.rows[rows.clone()].iter().zip(weights.chunks(n)) {
                let factor = |(column, weight)| narrowed(error_scale(slot, [row, column]) * weight);
                factors.extend(band.columns.iter().zip(weights).map(factor));
            }
            for (errors, sample) in errors.zip(samples.chunks(band.value.len())) {
                for ((error, factor), x) in errors.iter_mut().zip(&factors).zip(&sample[start..]) {
                    *error += factor * x;
                }
            }
        }
    }

    /// The exact value and the error of element `at` of `band`. `lines` summarises the row and the
    /// column whose dot product it is.
    #[inline(always)]
    fn entry(&self, band: &RowBand<'_>, at: usize, lines: [&FactorSummary; 2]) -> ElementEstimate {
        let [row, column] = lines;
        let NodePrecision { accumulator, store, tf32, .. } = self.precision;
        let (value, squares) = (band.value[at], band.squares[at]);
        let mut entry =
            ElementEstimate { value, own: store.variance(value), ..ElementEstimate::default() };
        let inflation = if self.on_tensor_cores { row.inflation * column.inflation } else { 1.0 };
        let (grid, bound) = (row.grid * column.grid, row.norm * column.norm * inflation);
        if !tf32 && summation::is_lossless(grid, bound, accumulator) {
            let own = if store.represents(value) { 0.0 } else { entry.own };
            return ElementEstimate { own, ..entry };
        }

        let (p, q) = (&row.profile, &column.profile);
        let absorbed = (p.absorbed * column.mean).abs().max((q.absorbed * row.mean).abs());
        let partials =
            (p.partials * column.mean * column.mean).max(q.partials * row.mean * row.mean);
        let (len, alike) = (p.len, products_alike(p.alike, q.alike));
        let absorbed = absorbed.copysign(value);
        let terms = SumProfile { len, sum: value, squares, partials, alike, absorbed };
        entry = terms.errors(accumulator).added_to(entry);
        if *tf32 {
            // Both operands are truncated by up to an ulp. Half an ulp of that is systematic, and
            // the rest is random.
            entry.own += TF32_UNIT * TF32_UNIT * (2.0 * squares / 3.0 + value * value);
            entry.drift -= TF32_UNIT * value;
        }
        if self.on_tensor_cores {
            let squares = squares * inflation * inflation;
            let balance = row.balance * column.balance;
            let terms = DotProductTerms { len, sum: value, squares, partials, balance };
            entry.own += terms.variance();
            entry.drift += terms.drift();
        }
        for (slot, carried) in band.carried.iter().enumerate().filter(|slot| !slot.1.is_empty()) {
            let least = MIN_SAMPLED * error_scale(slot, lines);
            // An inherited error that is too small to survive the `f32` product of the simulated
            // errors counts as a new, independent error instead.
            let is_sampled = least > 0.0 && carried[at] > least * least;
            *(if is_sampled { &mut entry.carried } else { &mut entry.own }) += carried[at];
        }
        entry.unbounded_if(row.error_norm + column.error_norm == f64::INFINITY)
    }
}

/// The factor that undoes the scaling in `left_samples` (`slot` 0) or `right_samples` (`slot` 1),
/// for the result element at `row` and `column`. Those functions multiply simulated rounding errors
/// in `f32`, and first divide each row and column by a norm so that the products stay in range.
#[inline(always)]
fn error_scale(slot: usize, [row, column]: [&FactorSummary; 2]) -> f64 {
    match slot {
        0 => row.error_norm * column.norm,
        _ => (row.norm + row.error_norm) * column.error_norm,
    }
}

/// Computes `element(row, position)` as `f32` for each element of `rows`, which have `len` elements
/// each.
#[inline(always)]
fn scaled<R>(rows: &[R], len: usize, element: impl Fn(&R, usize) -> f64) -> Vec<f32> {
    let mut out = Vec::with_capacity(rows.len() * len);
    for (number, row) in rows.iter().enumerate() {
        out.extend((number * len..(number + 1) * len).map(|at| narrowed(element(row, at))));
    }
    out
}
