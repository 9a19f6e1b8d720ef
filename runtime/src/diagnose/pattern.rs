//! Describes the pattern of an output's errors in words, such as "the last column: all zero".
//!
//! The output is treated as a matrix whose columns are its last axis.

use super::elements::Comparison;
use crate::host::env::threads;
use crate::report::number::{counted, index, short, value};
use std::collections::BTreeSet;
use std::ops::Range;
use tensor_parity_kernels::budget::measure::{
    ElementVerdict, ErrorTrend, FailingElements, distance,
};
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{DType, HostTensor};

/// The text of the `pattern` row: where the failing elements lie, and what their errors have in
/// common.
pub(crate) fn describe(comparison: &Comparison<'_>) -> Option<String> {
    let failing = comparison.ratios.failing();
    let shape = comparison.result.shape();
    let columns = shape.last().copied().unwrap_or(1);
    let (outside, rows) = (failing.count, &failing.rows);
    if let Some(swap) = misplaced_rows(comparison, rows, columns) {
        return Some(swap);
    }
    let place = region(&failing, shape);
    // A slight fault affects every element but pushes only a few over their limits, so look for a
    // trend in the whole tensor first.
    let all = 0..comparison.result.len();
    if (place.is_none() || outside > 1)
        && let Some(kind) = error_kind(comparison, std::slice::from_ref(&all))
    {
        return Some(kind);
    }
    let whole_rows = Vec::from_iter(rows.iter().map(|row| row * columns..(row + 1) * columns));
    let kind =
        error_kind(comparison, &whole_rows).or_else(|| error_kind(comparison, &failing.runs));
    let scattered =
        || if 2 * outside > all.len() { "most elements" } else { "scattered" }.to_owned();
    let place = place
        .or_else(|| (outside > 0).then(scattered))
        .unwrap_or("small errors, spread over the whole tensor".to_owned());
    Some(kind.map_or(place.clone(), |kind| format!("{place}: {kind}")))
}

/// Names the region that holds the failing elements, or returns `None` if they are scattered.
fn region(failing: &FailingElements, shape: &[usize]) -> Option<String> {
    let FailingElements { count: outside, ref runs, ref rows, ref columns } = *failing;
    let (first, last) = (runs.first()?.start, runs.last()?.end - 1);
    let (width, len) = (shape.last().copied().unwrap_or(1), shape.iter().product::<usize>());
    let height = len / width;
    let (&left, &right, &top) = (columns.first()?, columns.last()?, rows.first()?);
    let item_len = len / shape.first().copied().unwrap_or(1);
    // Whether a region of `count` out of `total` rows or columns, each of `size` elements, is worth
    // naming: it is at most half of them, and the failures fill at least a third of it.
    let fills =
        |count: usize, total: usize, size: usize| 2 * count <= total && 3 * outside >= count * size;
    let last_of = |count: usize, noun: &str| match count {
        1 => format!("the last {noun}"),
        _ => format!("the last {}", counted(count, noun)),
    };
    Some(match () {
        _ if outside == 1 && first + 1 == len && len > 1 => "one element, the last".to_owned(),
        _ if outside == 1 => format!("one element, {}", index(first, shape)),
        _ if height > 1 && rows.len() == 1 && last + 1 == len && fills(width - left, width, 1) => {
            last_of(width - left, "element")
        }
        _ if height > 1 && rows.len() == 1 => {
            format!("one row, {}", index(top, &shape[..shape.len() - 1]))
        }
        _ if right + 1 == width && fills(width - left, width, height) => {
            last_of(width - left, if height == 1 { "element" } else { "column" })
        }
        _ if columns.len() == 1 && width > 1 => format!("one column, {left}"),
        _ if fills(right + 1, width, height) => {
            format!("the first {}", counted(right + 1, "column"))
        }
        _ if shape.len() > 2 && item_len < len && first / item_len == last / item_len => {
            format!("one batch item, {}", first / item_len)
        }
        _ if last / width + 1 == height && fills(height - top, height, width) => {
            last_of(height - top, "row")
        }
        _ if right + 1 == width
            && 4 * left >= width
            && 10 * outside >= 9 * (width - left) * height =>
        {
            last_of(width - left, "column")
        }
        _ if 2 * rows.len() <= height && 2 * outside > rows.len() * width => {
            format!("{} whole rows of {height}", rows.len())
        }
        _ => return None,
    })
}

/// Describes what the errors in the ranges `among` have in common, if anything: all values are
/// zero, are biased toward zero, or are off by a constant factor or offset.
fn error_kind(comparison: &Comparison<'_>, among: &[Range<usize>]) -> Option<String> {
    let Comparison { reference, measured, result, .. } = comparison;
    let trend = ErrorTrend::new(result, reference, among, threads());
    if trend.count < 4 || !result.dtype().is_float() {
        return None;
    }
    if trend.zeros == trend.count {
        return Some("all zero".to_owned());
    }
    let is_low =
        |share: f64| trend.differing >= 16 && trend.low as f64 >= share * trend.differing as f64;
    if is_low(0.9)
        && distance(result, reference, FloatFormat::of(result.dtype()), threads()).max_ulp <= 1.5
    {
        let text = "a bias toward zero of up to 1 ulp, as from truncating instead of rounding";
        return Some(text.to_owned());
    }
    let passes = |undo: &dyn Fn(f64) -> f64| {
        let (mut corrected, reference) = (result.to_f64_vec(), reference.to_f64_vec());
        let numbers = among.iter().cloned().flatten().filter(|&flat| reference[flat].is_finite());
        numbers.for_each(|flat| corrected[flat] = undo(corrected[flat]));
        measured.accepts(&HostTensor::from_vec(corrected, result.shape()))
    };
    // `residual` is the fraction of the squared error that remains after `undo`. A factor or offset
    // explains the error if it leaves under 1/400, or if it leaves under a third and the corrected
    // tensor passes.
    let explains = |residual: f64, undo: &dyn Fn(f64) -> f64| {
        400.0 * residual < 1.0 || 3.0 * residual < 1.0 && passes(undo)
    };
    let ([factor, unscaled], [offset, unshifted]) = (trend.factor, trend.offset);
    if explains(unscaled, &|x| x / factor) {
        let digits = if (factor - 1.0).abs() < 1e-3 { DType::F32 } else { DType::F16 };
        return Some(format!("a constant factor of {}", value(factor, digits)));
    }
    if explains(unshifted, &|x| x - offset) {
        return Some(format!("a constant offset of {}", short(offset)));
    }
    is_low(0.95).then(|| "a bias toward zero".to_owned())
}

/// Describes swapped or repeated rows, if each failing row holds the correct values of another row.
/// Only the first `MAX_ROWS` failing rows are tested.
fn misplaced_rows(comparison: &Comparison<'_>, rows: &[usize], columns: usize) -> Option<String> {
    const MAX_ROWS: usize = 16;
    /// When a wrong row is matched against the reference's other rows, an element counts as
    /// evidence only if its magnitude is over this many times its allowed error.
    const MIN_RATIO: f64 = 8.0;
    const FEWEST_VALUES: usize = 4;
    let height = comparison.result.len() / columns.max(1);
    // Whether the values in `row` are correct for row `other`. A constant row, or one with wide
    // tolerances, would match many rows, so several distinct, significant values must match.
    let fits = |values: &[f64], other: usize| {
        let mut significant = BTreeSet::new();
        for (flat, &value) in (other * columns..).zip(values) {
            match comparison.measured.check.judge(flat, value) {
                verdict if verdict.is_outside() => return false,
                ElementVerdict::Number { allowed, .. } if MIN_RATIO * allowed < value.abs() => {
                    significant.insert(value.to_bits())
                }
                _ => false,
            };
        }
        significant.len() >= FEWEST_VALUES
    };
    let elements = raw::reshape(comparison.result, &[comparison.result.len()]);
    let source = |&row: &usize| {
        let values = raw::narrow(&elements, 0, row * columns..(row + 1) * columns).to_f64_vec();
        Some((row, rows.iter().copied().chain(0..height).find(|&other| fits(&values, other))?))
    };
    let moves: Vec<(usize, usize)> =
        rows.iter().take(MAX_ROWS).map(source).collect::<Option<_>>()?;
    match moves[..] {
        [] => None,
        [(a, b), (c, d)] if (a, b) == (d, c) => Some(format!("rows {a} and {b} are swapped")),
        [(row, source)] => Some(format!("one row, {row}, which holds the values of row {source}")),
        [(row, source), ..] => Some(format!(
            "{} rows are swapped or repeated: row {row} holds the values of row {source}",
            rows.len()
        )),
    }
}
