//! Finding the elements whose digits rounding has destroyed.

use super::Examples;
use crate::HostTensor;
use crate::rounding::Estimate;
use crate::tensor::raw;

/// A deviation of this share of an element's size leaves none of its digits.
const ALL_DIGITS: f64 = 0.5;
/// Scattered elements may be lost, as the tails of a distribution are. It counts when one in this many
/// of a stretch is.
const SCATTERED: usize = 8;
/// A stretch is a row, within these lengths.
const STRETCH: [usize; 2] = [16, 256];

/// An exact tensor's elements, each beside the size that its error is to be compared with.
pub struct Sizes<'a> {
    estimate: &'a Estimate,
    typical: f64,
}

impl<'a> Sizes<'a> {
    /// The sizes of an estimate's elements.
    pub fn of(estimate: &'a Estimate) -> Self {
        let finite = estimate.values().iter().filter(|value| value.is_finite());
        let (sum, count) =
            finite.fold((0.0, 0.0), |(sum, count), value| (sum + value.abs(), count + 1.0));
        Self { estimate, typical: sum / f64::max(count, 1.0) }
    }

    /// An element that is small by chance has lost no digits of the tensor's.
    #[inline]
    fn size(&self, flat: usize) -> f64 {
        self.estimate.values()[flat].abs().max(self.typical)
    }

    /// An element's deviation over its size.
    #[inline]
    pub fn uncertainty(&self, flat: usize) -> f64 {
        match self.estimate.deviation(flat) {
            0.0 => 0.0,
            deviation => deviation / self.size(flat),
        }
    }

    /// The elements that a sound result may have all wrong, and those that `result` misses by over `share`
    /// of their size. There are none if they are only scattered, and the first are from a stretch of them.
    /// Sizes below `least` count as zero.
    pub fn lost(&self, result: &HostTensor, share: f64, least: f64) -> Examples {
        let (result, estimate) = (raw::dense(result), self.estimate);
        let stretch = result.shape().last().map_or(1, |&row| row).clamp(STRETCH[0], STRETCH[1]);
        let (mut lost, mut values) = (Examples::default(), vec![]);
        for start in (0..result.len()).step_by(stretch) {
            let range = start..result.len().min(start + stretch);
            raw::read(&result, range.clone(), &mut values);
            let is_lost = |&flat: &usize| {
                let (deviation, size) = (estimate.deviation(flat), self.size(flat));
                let error = (values[flat - start] - estimate.values()[flat]).abs();
                let is_far = (deviation > ALL_DIGITS * size)
                    | (error > share * size) & (error < f64::INFINITY);
                is_far
                    && size >= least
                    && deviation < f64::INFINITY
                    && !super::is_zero_within(size, deviation)
            };
            let count = range.clone().filter(is_lost).count();
            if count * SCATTERED >= stretch.min(result.len()) {
                range.filter(is_lost).for_each(|flat| lost.push(flat));
            } else {
                lost.count += count;
            }
        }
        if lost.first.is_empty() { Examples::default() } else { lost }
    }
}
