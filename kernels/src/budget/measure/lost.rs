//! Finds the elements in which rounding may destroy all significant digits, as cancellation does.

use super::{CHUNK, ElementCount};
use crate::HostTensor;
use crate::host::{simd, sums, threads};
use crate::rounding::Estimate;
use crate::rounding::thresholds::REGIONS;
use crate::tensor::raw;

/// An element has no significant digits if its standard deviation is over this fraction of its
/// magnitude, or of the tensor's mean magnitude if that is larger.
const ALL_DIGITS: f64 = 0.5;
/// Elements that have lost their significant digits are counted in segments as long as a row, with
/// that length clamped to this range.
const SEGMENT: [usize; 2] = [16, 256];

/// The size of a tensor's errors beside that of its values. It is gathered while the tensor is
/// measured, and usually shows that no element has lost its digits.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorSizes {
    /// An upper bound on the errors and on their standard deviations.
    pub(super) largest: f64,
    /// A lower bound on the sum of the reference's magnitudes.
    pub(super) of_reference: f64,
}

impl ErrorSizes {
    pub(super) const UNKNOWN: Self = Self { largest: f64::INFINITY, of_reference: 0.0 };

    pub(super) fn merge(&mut self, other: Self) {
        self.largest = self.largest.max(other.largest);
        self.of_reference += other.of_reference;
    }

    /// True if [`Magnitudes::lost`] is sure to find nothing among the tensor's `len` elements.
    pub fn lose_no_digits(self, len: usize, share: f64) -> bool {
        self.largest < share.min(ALL_DIGITS) * self.of_reference / len as f64
    }
}

/// A reference tensor, with the size that each element's error is compared with.
pub struct Magnitudes<'a> {
    estimate: &'a Estimate,
    /// The mean magnitude of the finite elements.
    typical: f64,
}

impl<'a> Magnitudes<'a> {
    /// Computes the mean magnitude of an estimate's elements.
    pub fn new(estimate: &'a Estimate, threads: usize) -> Self {
        let chunks = Vec::from_iter(estimate.values().chunks(CHUNK));
        let totals = threads::map(threads, chunks.len(), |at| {
            let count = simd::vectorised(
                #[inline(always)]
                || chunks[at].iter().map(|x| usize::from(x.is_finite())).sum::<usize>(),
            );
            (sums::total_of(chunks[at], |x| if x.is_finite() { x.abs() } else { 0.0 }), count)
        });
        let (sum, count) = totals.into_iter().fold((0.0, 0), |all, x| (all.0 + x.0, all.1 + x.1));
        Self { estimate, typical: sum / count.max(1) as f64 }
    }

    /// An element's magnitude, but at least the tensor's mean. An element that is small only by
    /// chance should not count as having lost its digits.
    #[inline]
    fn size(&self, value: f64) -> f64 {
        if value.abs() > self.typical { value.abs() } else { self.typical }
    }

    /// An element's standard deviation divided by its magnitude, or by the tensor's mean magnitude
    /// if that is larger.
    #[inline]
    pub fn uncertainty(&self, flat: usize) -> f64 {
        match self.estimate.deviation(flat) {
            0.0 => 0.0,
            deviation => deviation / self.size(self.estimate.values()[flat]),
        }
    }

    /// The elements in which a correct kernel may have no correct digit, and those that `result`
    /// misses by over `share` of their size. That size is the element's magnitude or the tensor's
    /// mean, whichever is larger, and counts as zero below `least`.
    ///
    /// Positions are recorded only where such elements make up at least an eighth of a segment,
    /// which is as long as a row but has 16 to 256 elements. Scattered ones are only counted.
    pub fn lost(
        &self,
        result: &HostTensor,
        share: f64,
        least: f64,
        threads: usize,
    ) -> ElementCount {
        let (result, len) = (raw::dense(result), result.len());
        let segment = result.shape().last().map_or(1, |&row| row).clamp(SEGMENT[0], SEGMENT[1]);
        let chunk = CHUNK.next_multiple_of(segment);
        let of_chunk = |number: usize| {
            let (mut lost, mut buffer) = (ElementCount::default(), [0.0; SEGMENT[1]]);
            for start in (number * chunk..len.min((number + 1) * chunk)).step_by(segment) {
                let values = &mut buffer[..segment.min(len - start)];
                raw::read(&result, start, values);
                let count = simd::vectorised(
                    #[inline(always)]
                    || {
                        let mut count = 0;
                        for is_lost in self.are_lost(start, values, share, least) {
                            count += usize::from(is_lost);
                        }
                        count
                    },
                );
                if count * REGIONS >= segment.min(len) {
                    let are_lost = self.are_lost(start, values, share, least);
                    (start..).zip(are_lost).filter(|x| x.1).for_each(|(flat, _)| lost.push(flat));
                } else {
                    lost.count += count;
                }
            }
            lost
        };
        let chunks = threads::map(threads, len.div_ceil(chunk), of_chunk);
        let mut lost = ElementCount::default();
        chunks.into_iter().for_each(|chunk| lost.merge(chunk));
        lost
    }

    /// For each of `values`, the elements from position `start` on, whether it has lost its digits.
    #[inline(always)]
    fn are_lost(
        &self,
        start: usize,
        values: &[f64],
        share: f64,
        least: f64,
    ) -> impl Iterator<Item = bool> {
        let deviations = self.estimate.deviations(start, values.len());
        let elements = values.iter().zip(&self.estimate.values()[start..]).zip(deviations);
        elements.map(
            #[inline(always)]
            move |((value, &wanted), deviation)| {
                let (error, size, deviation) =
                    ((value - wanted).abs(), self.size(wanted), deviation.get());
                let is_far = (deviation > ALL_DIGITS * size)
                    | (error > share * size) & (error < f64::INFINITY);
                let has_digits = (size >= least) & !super::is_zero_within(size, deviation);
                is_far & has_digits & (deviation < f64::INFINITY)
            },
        )
    }
}
