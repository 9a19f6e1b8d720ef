//! Computes the exact result of a matrix product, and the rounding errors that a kernel may have.
//!
//! Visiting every term of every dot product would be too slow. So the sums of squared terms, the
//! inherited variances and the error samples are computed as further matrix products. The other
//! statistics of a dot product are estimated from a [`FactorSummary`] of its row and of its column.

use super::factors::{FactorSummary, factors, table};
use super::sums::SumRule;
use super::{dense, squares, tensor_cores};
use crate::host::simd;
use crate::ops::prelude::*;
use crate::rounding::estimate::Deviation;
use crate::rounding::samples::{
    Entries, EntryColumns, EstimateBlock, PIECE, SAMPLE_STEP, ThreadOutput, fill, narrowed,
};
use crate::tensor::gemm::{self, AHEAD, product};
use std::ops::Range;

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
    let on_tensor_cores = dtype::working(precision.dtype) == DType::F32
        && (precision.tf32 || tensor_cores::can_take(&a) && tensor_cores::can_take(&b));
    // If `b` is a single matrix, all matrices of `a` are stacked into one.
    let is_stacked = b_batch.is_empty();
    let product = ProductErrors {
        operands: [&a, &b],
        sizes: if is_stacked { [shape::count(a_batch) * m, k, n] } else { [m, k, n] },
        pairs: if is_stacked { vec![(0, 0)] } else { dense::batch_pairs(&a.shape, &b.shape) },
        rows: factors(&a, a.shape.len() - 1, on_tensor_cores, precision),
        columns: table(&factors(&b, b.shape.len() - 2, on_tensor_cores, precision)),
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
    columns: FactorSummary<Vec<f64>>,
    on_tensor_cores: bool,
    precision: &'a NodePrecision,
}

/// The intermediate products for consecutive rows of one matrix of a matmul's result. `carried` and
/// `samples` have an entry for each operand, which is empty if that operand has no error.
struct RowBand<'a> {
    rows: &'a [FactorSummary],
    columns: FactorSummary<&'a [f64]>,
    value: Vec<f64>,
    /// For each result element, the sum of the squares of its dot product's terms.
    squares: Vec<f64>,
    /// For the left and the right operand: the variance that each result element would inherit from
    /// it if its errors were independent.
    carried: [Vec<f64>; 2],
    /// For the left and the right operand: the effect of its simulated errors on each result
    /// element, divided by [`error_scales`] to stay within the range of `f32`.
    samples: [Vec<f32>; 2],
}

impl ProductErrors<'_> {
    fn write(&self, piece: &mut ThreadOutput<'_>) {
        let [m, _, n] = self.sizes;
        let (mut at, mut block, mut entries) = (0, EstimateBlock::default(), Default::default());
        block.may_correlate = self.operands.iter().any(|x| !x.is_exact());
        while at < piece.len() {
            let row = (piece.first + at) / n;
            let count = (m - row % m).min((piece.len() - at) / n);
            let (left, right) = self.pairs[row / m];
            let band = self.band(left * m + row % m..left * m + row % m + count, right);
            let at_once = BLOCK_LEN.div_ceil(n);
            for first in (0..count).step_by(at_once) {
                let rows = first..count.min(first + at_once);
                simd::vectorised(
                    #[inline(always)]
                    || self.write_rows(&band, rows, &mut entries, &mut block),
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
        let (columns, sizes) =
            (self.columns.map(|field| &field[matrix * n..][..n]), [rows.len(), k, n]);
        let variance = |deviation: Deviation| deviation.get().powi(2);
        let deviations = a.deviation.get(left.clone()).unwrap_or_default();
        let left_variances = Vec::from_iter(deviations.iter().copied().map(variance));
        // An operand of zeros stands for a pure error, as that of attention's scaled queries.
        let is_zero =
            a_values.iter().all(|&x| x == 0.0) && columns.norm.iter().all(|x| x.is_finite());
        let (summaries, zeros) = (&self.rows[rows.clone()], || vec![0.0; rows.len() * n]);
        let (value, squares) = match is_zero {
            true => (zeros(), zeros()),
            false => (
                product(a_values, &gemm::mapped(b_values, n, |x| x), sizes),
                squares::of_terms([a_values, b_values], summaries, columns),
            ),
        };
        let (carried, samples) = Default::default();
        let mut band = RowBand { rows: summaries, columns, value, squares, carried, samples };
        if !a.is_exact() {
            band.carried[0] =
                product(&left_variances, &gemm::mapped(b_values, n, |x| x * x), sizes);
            band.samples[0] = self.left_samples(&band, [left.clone(), right.clone()]);
        }
        if !b.is_exact() {
            let mut squares = Vec::from_iter(a_values.iter().map(|x| x * x));
            squares.iter_mut().zip(left_variances).for_each(|(sum, variance)| *sum += variance);
            let variances = gemm::mapped(&b.deviation[right.clone()], n, variance);
            band.carried[1] = product(&squares, &variances, sizes);
            band.samples[1] = self.right_samples(&band, [left, right]);
        }
        band
    }

    /// The left operand's simulated errors times the right operand's values, all in one matrix
    /// product. `left` and `right` are the ranges of the operands' elements that the rows in `band`
    /// read.
    fn left_samples(&self, band: &RowBand<'_>, [left, right]: [Range<usize>; 2]) -> Vec<f32> {
        let ([a, b], [_, k, n]) = (self.operands, self.sizes);
        let scale = |row: &FactorSummary| reciprocal(row.error_norm);
        let steps = scaled(band.rows, scale, &a.deviation[left.clone()], Deviation::get);
        let mut errors = Vec::with_capacity(a.samples.len() * left.len());
        for sample in &a.samples {
            let each = steps.iter().zip(&sample[left.clone()]);
            errors.extend(each.map(|(step, &x)| step * SAMPLE_STEP * f32::from(x)));
        }
        let scales = Vec::from_iter(band.columns.norm.iter().copied().map(reciprocal));
        let unit_columns = |row: usize, columns: Range<usize>, to: &mut [f32]| {
            simd::prefetch(&b.value, right.start + (row + AHEAD) * n + columns.start, to.len());
            let values = &b.value[right.start + row * n..][columns.clone()];
            let each = to.iter_mut().zip(values).zip(&scales[columns]);
            simd::vectorised(
                #[inline(always)]
                || each.for_each(|((to, x), scale)| *to = narrowed(x * scale)),
            );
        };
        product(&errors, &unit_columns, [a.samples.len() * band.rows.len(), k, n])
    }

    /// The left operand, perturbed by its own errors, times the right operand's errors. That takes
    /// one matrix product for each simulated set of errors.
    fn right_samples(&self, band: &RowBand<'_>, [left, right]: [Range<usize>; 2]) -> Vec<f32> {
        let ([a, b], [_, k, n]) = (self.operands, self.sizes);
        let scale = |row: &FactorSummary| reciprocal(row.norm + row.error_norm);
        let values = scaled(band.rows, scale, &a.value[left.clone()], |x| x);
        let deviations = a.deviation.get(left.clone()).unwrap_or_default();
        let left_steps = scaled(band.rows, scale, deviations, Deviation::get);
        let scales = Vec::from_iter(band.columns.error_norm.iter().copied().map(reciprocal));
        let mut steps = Vec::with_capacity(right.len());
        for row in b.deviation[right.clone()].chunks(n) {
            let each = row.iter().zip(&scales);
            steps.extend(each.map(|(x, scale)| narrowed(x.get() * scale) * SAMPLE_STEP));
        }

        let (len, mut perturbed) = (band.value.len(), values.clone());
        let mut out = vec![0.0; b.samples.len() * len];
        for (at, (sample, out)) in b.samples.iter().zip(out.chunks_mut(len)).enumerate() {
            let left_sample = a.samples.get(at).map_or(&[][..], |all| &all[left.clone()]);
            for (i, &x) in left_sample.iter().enumerate() {
                perturbed[i] = values[i] + left_steps[i] * SAMPLE_STEP * f32::from(x);
            }
            let errors = |row: usize, columns: Range<usize>, to: &mut [f32]| {
                let errors = &sample[right.start + row * n..][columns.clone()];
                let each = to.iter_mut().zip(errors).zip(&steps[row * n..][columns]);
                simd::vectorised(
                    #[inline(always)]
                    || each.for_each(|((to, &x), step)| *to = step * f32::from(x)),
                );
            };
            f32::gemm(&perturbed, &errors, [band.rows.len(), k, n], out);
        }
        out
    }

    /// Writes the exact values, the error variances and the inherited simulated errors of these
    /// `rows` of `band` to `block`.
    #[inline(always)]
    fn write_rows(
        &self,
        band: &RowBand<'_>,
        rows: Range<usize>,
        entries: &mut Entries,
        block: &mut EstimateBlock,
    ) {
        let n = band.columns.norm.len();
        let (start, len) = (rows.start * n, rows.len() * n);
        entries.resize(len);
        for row in rows.clone() {
            self.write_row(band, row, entries.columns((row - rows.start) * n, n));
        }
        block.write_all(entries, self.precision);
        for (slot, samples) in band.samples.iter().enumerate().filter(|slot| !slot.1.is_empty()) {
            let (weights, errors) = block.errors(self.precision.sampler.count);
            let mut factors = Vec::with_capacity(len);
            for (row, weights) in band.rows[rows.clone()].iter().zip(weights.chunks(n)) {
                let (of_row, of_columns) = error_scales(slot, row, &band.columns);
                let factor = |(column, weight)| narrowed(of_row * column * weight);
                factors.extend(of_columns.iter().zip(weights).map(factor));
            }
            for (errors, sample) in errors.zip(samples.chunks(band.value.len())) {
                for ((error, factor), x) in errors.iter_mut().zip(&factors).zip(&sample[start..]) {
                    *error += factor * x;
                }
            }
        }
    }

    /// Writes the exact values and the errors of one row of `band`.
    #[inline(always)]
    fn write_row(&self, band: &RowBand<'_>, number: usize, mut out: EntryColumns<'_>) {
        let (row, n) = (&band.rows[number], out.value.len());
        let (values, squares) = (&band.value[number * n..][..n], &band.squares[number * n..][..n]);
        let columns = band.columns.map(|field| &field[..n]);
        let precision = *self.precision;
        let sums = SumRule { len: self.sizes[1] as f64, row: *row, precision: &precision };
        // With a constant for each kind of product, the loop has no branches.
        macro_rules! each_column {
            ($on_tensor_cores:literal) => {
                for at in 0..n {
                    let column = columns.map(
                        #[inline(always)]
                        |field| field[at],
                    );
                    out.set(at, sums.entry(values[at], squares[at], column, $on_tensor_cores));
                }
            };
        }
        if self.on_tensor_cores {
            each_column!(true)
        } else {
            each_column!(false)
        }

        for (slot, carried) in band.carried.iter().enumerate().filter(|slot| !slot.1.is_empty()) {
            let (of_row, of_columns) = error_scales(slot, row, &columns);
            let each = out.carried.iter_mut().zip(&mut *out.own).zip(&carried[number * n..]);
            for (((carried, own), &inherited), of_column) in each.zip(*of_columns) {
                let least = MIN_SAMPLED * (of_row * of_column);
                // An inherited error that is too small to survive the `f32` product of the
                // simulated errors counts as a new, independent error instead.
                let is_sampled = (least > 0.0) & (inherited > least * least);
                *carried += if is_sampled { inherited } else { 0.0 };
                *own += if is_sampled { 0.0 } else { inherited };
            }
        }
        for at in 0..n {
            let is_unbounded = row.error_norm + columns.error_norm[at] == f64::INFINITY;
            out.carried[at] = out.get(at).unbounded_if(is_unbounded).carried;
        }
    }
}

/// The factors of `row` and of `columns` whose product undoes the scaling in `left_samples` (`slot`
/// 0) or `right_samples` (`slot` 1). Those functions multiply simulated rounding errors in `f32`,
/// and first divide each row and column by a norm so that the products stay in range.
#[inline(always)]
fn error_scales<'a, T>(
    slot: usize,
    row: &FactorSummary,
    columns: &'a FactorSummary<T>,
) -> (f64, &'a T) {
    match slot {
        0 => (row.error_norm, &columns.norm),
        _ => (row.norm + row.error_norm, &columns.error_norm),
    }
}

/// The `value` of each of `elements`, which make up `rows`, times its row's `scale`.
fn scaled<T: Copy>(
    rows: &[FactorSummary],
    scale: impl Fn(&FactorSummary) -> f64,
    elements: &[T],
    value: impl Fn(T) -> f64,
) -> Vec<f32> {
    let mut out = Vec::with_capacity(elements.len());
    for (row, elements) in rows.iter().zip(elements.chunks((elements.len() / rows.len()).max(1))) {
        let scale = scale(row);
        out.extend(elements.iter().map(|&x| narrowed(value(x) * scale)));
    }
    out
}
