//! Finding the elements whose digits rounding has destroyed.

use super::{CHUNK, ElementCount};
use crate::HostTensor;
use crate::host::{simd, threads};
use crate::rounding::Estimate;
use crate::rounding::thresholds::REGIONS;
use crate::tensor::raw;

/// A deviation of this share of an element's size leaves none of its digits.
const ALL_DIGITS: f64 = 0.5;
/// A stretch is a row, within these lengths.
const STRETCH: [usize; 2] = [16, 256];

/// An exact tensor's elements, each beside the size that its error is to be compared with.
pub struct Magnitudes<'a> {
    estimate: &'a Estimate,
    typical: f64,
}

impl<'a> Magnitudes<'a> {
    /// The sizes of an estimate's elements.
    pub fn of(estimate: &'a Estimate) -> Self {
        let (mut sum, mut count) = (0.0, 0);
        for block in estimate.values().chunks(STRETCH[1]) {
            sum +=
                simd::sum(
                    block.len(),
                    |at| {
                        if block[at].is_finite() { block[at].abs() } else { 0.0 }
                    },
                );
            count += block.iter().filter(|value| value.is_finite()).count();
        }
        Self { estimate, typical: sum / count.max(1) as f64 }
    }

    /// An element that is small by chance has lost no digits of the tensor's.
    #[inline]
    fn size(&self, value: f64) -> f64 {
        value.abs().max(self.typical)
    }

    /// An element's deviation over its size.
    #[inline]
    pub fn uncertainty(&self, flat: usize) -> f64 {
        match self.estimate.deviation(flat) {
            0.0 => 0.0,
            deviation => deviation / self.size(self.estimate.values()[flat]),
        }
    }

    /// The elements that a sound result may have all wrong, and those that `result` misses by over `share`
    /// of their size. The examples are from a stretch of such elements, so scattered ones are only counted.
    /// Sizes below `least` count as zero.
    pub fn lost(
        &self,
        result: &HostTensor,
        share: f64,
        least: f64,
        threads: usize,
    ) -> ElementCount {
        let (result, len) = (raw::dense(result), result.len());
        let stretch = result.shape().last().map_or(1, |&row| row).clamp(STRETCH[0], STRETCH[1]);
        let chunk = CHUNK.next_multiple_of(stretch);
        let of_chunk = |number: usize| {
            let mut lost = ElementCount::default();
            for start in (number * chunk..len.min((number + 1) * chunk)).step_by(stretch) {
                let values = &mut [0.0; STRETCH[1]][..stretch.min(len - start)];
                raw::read(&result, start, values);
                let are_lost = simd::widest(
                    #[inline(always)]
                    || self.are_lost(start, values, share, least),
                );
                let count = are_lost.iter().filter(|&&is_lost| is_lost).count();
                if count * REGIONS >= stretch.min(len) {
                    (start..).zip(are_lost).filter(|x| x.1).for_each(|(flat, _)| lost.push(flat));
                } else {
                    lost.count += count;
                }
            }
            lost
        };
        let mut lost = ElementCount::default();
        threads::map(threads, len.div_ceil(chunk), of_chunk)
            .into_iter()
            .for_each(|x| lost.merge(x));
        lost
    }

    #[inline(always)]
    fn are_lost(&self, start: usize, values: &[f64], share: f64, least: f64) -> [bool; STRETCH[1]] {
        let (mut deviations, mut are_lost) = ([0.0; STRETCH[1]], [false; STRETCH[1]]);
        self.estimate.read_deviations(start, &mut deviations);
        let elements = values.iter().zip(&self.estimate.values()[start..]).zip(&deviations);
        for (is_lost, ((value, &wanted), &deviation)) in are_lost.iter_mut().zip(elements) {
            let (error, size) = ((value - wanted).abs(), self.size(wanted));
            let is_far =
                (deviation > ALL_DIGITS * size) | (error > share * size) & (error < f64::INFINITY);
            let has_digits = (size >= least) & !super::is_zero_within(size, deviation);
            *is_lost = is_far & has_digits & (deviation < f64::INFINITY);
        }
        are_lost
    }
}
