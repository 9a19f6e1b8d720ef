//! Tries deliberately wrong outputs against a tolerance check, to learn which faults it would
//! catch.

use super::{ElementVerdict, ErrorSummary, Tolerance, ToleranceCheck, screen};
use crate::HostTensor;
use crate::rounding::precision::MIN_VARIANCE;
use crate::rounding::thresholds::REGIONS;
use crate::tensor::{float, raw};
use std::ops::Range;

/// The resolution is the smallest relative error that would fail a check. For a large output it is
/// estimated from this many evenly spaced blocks of elements.
const SAMPLED_BLOCKS: usize = 16;
/// This many bisections of `EXPONENTS` find the smallest relative error that would fail a check to
/// within 1%.
const HALVINGS: usize = 13;
/// The range that is searched for the smallest relative error that would fail a check, as base-2
/// exponents. It starts at the unit roundoff of `f64`.
const EXPONENTS: [f64; 2] = [-53.0, 11.0];

/// A kernel's result and its tolerance check. Each probe corrupts the result in a simple way and
/// reports whether the check still passes.
pub struct SensitivityProbes<'a> {
    check: &'a ToleranceCheck,
    result: HostTensor,
    /// True if the result itself fails the check, so that the probes corrupt the reference instead.
    is_replaced: bool,
}

impl<'a> SensitivityProbes<'a> {
    /// Prepares to try corrupted versions of a kernel's `result` against `check`. `is_within` says
    /// whether `result` itself passes.
    pub fn new(check: &'a ToleranceCheck, result: &HostTensor, is_within: bool) -> Self {
        Self { check, result: raw::dense(result), is_replaced: !is_within }
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let len = self.result.len();
        (0..len).step_by(screen::BLOCK).map(move |start| start..len.min(start + screen::BLOCK))
    }

    /// True if these ranges of the result pass the check after each element is replaced by
    /// `change(position, value)`.
    fn passes(
        &self,
        blocks: impl Iterator<Item = Range<usize>>,
        change: impl Fn(usize, f64) -> f64,
    ) -> bool {
        let (mut summary, mut measures) = (ErrorSummary::default(), screen::BlockMeasures::new());
        for block in blocks {
            let values = &mut [0.0; screen::BLOCK][..block.len()];
            raw::read(&self.result, block.start, values);
            for (flat, value) in block.clone().zip(values.iter_mut()) {
                let correct = if self.is_replaced { self.check.reference(flat) } else { *value };
                *value = change(flat, correct);
            }
            if !measures.add(&mut summary, self.check, block.start, values) {
                let add = |flat, value, verdict| summary.add(flat, value, verdict);
                self.check.judge_all(block.start, values, add);
            }
            if summary.outside + summary.wrong_class.count + summary.as_eager.count > 0 {
                return false;
            }
        }
        self.check.rms_share(&summary) <= 1.0
    }

    fn scaled(&self, share: f64) -> impl Fn(usize, f64) -> f64 + use<> {
        let dtype = self.result.dtype();
        move |_, value| float::round(value * (1.0 + share), dtype)
    }

    /// The smallest `e` for which the result times `1 + e` fails, or infinity if there is none.
    ///
    /// Only some blocks of a large result are used, which may miss the element with the tightest
    /// tolerance. If they give more than `coarse`, the search is repeated on all elements.
    pub fn resolution(&self, coarse: f64) -> f64 {
        let step = self.blocks().count().div_ceil(SAMPLED_BLOCKS).max(1);
        match self.resolution_of_every(step) {
            sampled if step > 1 && sampled > coarse => self.resolution_of_every(1),
            sampled => sampled,
        }
    }

    fn resolution_of_every(&self, step: usize) -> f64 {
        let passes =
            |exponent: f64| self.passes(self.blocks().step_by(step), self.scaled(exponent.exp2()));
        let [mut low, mut high] = EXPONENTS;
        if passes(high) {
            return f64::INFINITY;
        }
        for _ in 0..HALVINGS {
            let middle = low.midpoint(high);
            *(if passes(middle) { &mut low } else { &mut high }) = middle;
        }
        high.exp2()
    }

    /// True if the reference is zero in every element that is not skipped as Inf or NaN.
    pub fn is_reference_zero(&self) -> bool {
        let is_left_out = |flat| self.check.judge(flat, 0.0) == ElementVerdict::Skipped;
        (0..self.result.len()).all(|flat| self.check.is_zero(flat) || is_left_out(flat))
    }

    /// True if multiplying the reference by a factor would change some element that the check
    /// judges. That is not so for a mask of 0 and -Inf.
    pub fn has_magnitudes(&self) -> bool {
        (0..self.result.len()).any(|flat| self.has_magnitude(flat))
    }

    fn has_magnitude(&self, flat: usize) -> bool {
        let check = self.check;
        check.deviation(flat).is_finite() && check.is_number(flat) && !check.is_zero(flat)
    }

    /// The value of the reference's elements, if they are all equal.
    pub fn uniform_value(&self) -> Option<f64> {
        let first = self.check.reference(0);
        (1..self.result.len()).all(|flat| self.check.reference(flat) == first).then_some(first)
    }

    /// The position of the largest reference element by magnitude, among those that are finite, not
    /// zero and have a finite budget.
    pub fn largest(&self) -> Option<usize> {
        let size = |flat: &usize| self.check.reference(*flat).abs();
        let judged = (0..self.result.len()).filter(|&flat| self.has_magnitude(flat));
        judged.max_by(|a, b| size(a).total_cmp(&size(b)))
    }

    /// True if an output of all zeros would pass.
    pub fn zeros_pass(&self) -> bool {
        self.passes(self.blocks(), |_, _| 0.0)
    }

    /// True if the result would pass with 1 added to every integer, or with a mask inverted.
    pub fn off_by_one_passes(&self) -> bool {
        let is_mask = self.result.dtype() == crate::DType::Bool;
        let change =
            |_, value: f64| if is_mask { 1.0 - value } else { (value + 1.0).max(value.next_up()) };
        self.passes(self.blocks(), change)
    }

    /// Tests whether a kernel could skip its last tile unnoticed. Returns the number of elements in
    /// the last eighth of the rows, if the result would pass with zeros there although their mean
    /// magnitude is at least half that of the whole tensor.
    pub fn last_tile_if_zeros_pass(&self) -> Option<usize> {
        let (len, row) = (self.result.len(), self.row_len());
        let start = len - (len / row).div_ceil(REGIONS) * row;
        let blocks = self.blocks().filter(|block| block.end > start);
        let tile = blocks.map(|block| block.start.max(start)..block.end);
        if start == 0 || !self.passes(tile, |_, _| 0.0) {
            return None;
        }
        let tile_size = self.mean_size(start..len);
        let is_large = 2.0 * tile_size >= self.mean_size(0..len) && tile_size > 0.0;
        let zero_tile = |flat, value| if flat < start { value } else { 0.0 };
        (is_large && self.passes(self.blocks(), zero_tile)).then_some(len - start)
    }

    /// True if the result would pass with its rows rotated by one, although the reference's rows
    /// differ.
    pub fn shifted_rows_pass(&self) -> bool {
        let (len, row) = (self.result.len(), self.row_len());
        let before = |flat: usize| (flat + len - row) % len;
        let differs = |flat: usize| {
            let gap = self.check.reference(flat) - self.check.reference(before(flat));
            gap.is_finite() && !super::is_zero_within(gap.abs(), self.check.deviation(flat))
        };
        self.passes(self.blocks(), |flat, _| raw::element(&self.result, before(flat)))
            && (0..len).any(differs)
    }

    /// The number of elements so small that the variance of their error underflows in `f64`.
    pub fn count_too_small(&self) -> usize {
        let least = MIN_VARIANCE.sqrt() / f64::EPSILON;
        let is_possible = self.result.dtype() == crate::DType::F64
            && matches!(self.check.tolerance, Tolerance::Budget(_));
        let sizes = (0..if is_possible { self.result.len() } else { 0 })
            .map(|flat| self.check.reference(flat).abs());
        sizes.filter(|&size| size > 0.0 && size < least).count()
    }

    /// The length of the last axis. A tensor with only one row is treated as a column.
    fn row_len(&self) -> usize {
        let last = self.result.shape().last().copied();
        last.filter(|&row| row > 0 && row < self.result.len()).unwrap_or(1)
    }

    /// The mean magnitude of the reference's elements in `range`. Inf, NaN and elements with an
    /// infinite budget count as zero.
    fn mean_size(&self, range: Range<usize>) -> f64 {
        let is_judged = |&flat: &usize| self.has_magnitude(flat);
        range.clone().filter(is_judged).map(|flat| self.check.reference(flat).abs()).sum::<f64>()
            / range.len() as f64
    }
}
