//! Vectorised fast paths for measuring blocks in which every element is an ordinary finite number.

use super::lost::ErrorSizes;
use super::{ErrorSummary, Tolerance, ToleranceCheck};
use crate::host::{simd, sums};
use crate::rounding::estimate::Deviation;
use crate::rounding::limits::Averages;
use crate::{DType, HostTensor};
use std::ops::Range;

pub(super) use crate::rounding::samples::BLOCK;

/// The measures of a block of elements against a rounding budget.
pub(super) struct BlockMeasures {
    /// Each element's error divided by its allowed error.
    ratios: [f64; BLOCK],
    /// The same ratio, the error and the allowed error, all 0 where no error is allowed.
    counted: [[f64; BLOCK]; 3],
    /// The number of elements that are allowed an error.
    count: usize,
    len: usize,
    sizes: ErrorSizes,
}

impl BlockMeasures {
    pub fn new() -> Self {
        Self {
            ratios: [0.0; BLOCK],
            counted: [[0.0; BLOCK]; 3],
            count: 0,
            len: 0,
            sizes: ErrorSizes::default(),
        }
    }

    /// Measures `values`, the elements from position `start` on, and returns each one's error
    /// divided by its allowed error. Returns `None` under an explicit tolerance, or if some element
    /// needs the slow path (Inf, NaN, overflow, an infinite budget or the sign of a zero).
    pub fn measure(
        &mut self,
        check: &ToleranceCheck,
        start: usize,
        values: &[f64],
    ) -> Option<&[f64]> {
        let Tolerance::Budget(budget) = &check.tolerance else { return None };
        let (scale, signed_zero, len) =
            (check.scale(budget), check.signed_zero, values.len().min(BLOCK));
        let (wanted, deviations) =
            (&budget.estimate.values()[start..][..len], budget.estimate.deviations(start, len));
        let (ratios, [counted, errors, allowances]) = (&mut self.ratios, &mut self.counted);
        let (unusual, count, largest) = simd::vectorised(
            #[inline(always)]
            move || {
                let (mut unusual, mut count, mut largest, len) = (0, 0, 0, len.min(BLOCK));
                let (values, wanted, deviations) =
                    (&values[..len], &wanted[..len], &deviations[..len]);
                // Positive floats sort like their bit patterns, with Inf and NaN last.
                let order = |x: f64| x.abs().to_bits() as i64;
                for at in 0..len {
                    let (value, wanted) = (values[at], wanted[at]);
                    let has_other_sign = (value == wanted) & (value.to_bits() != wanted.to_bits());
                    let is_in_range = wanted.abs() <= scale.format.max;
                    unusual += u64::from(!is_in_range | signed_zero & has_other_sign);
                    largest = largest.max(order(value - wanted));
                }
                scale.specialised(
                    #[inline(always)]
                    |scale| {
                        for at in 0..len {
                            let [ratio, allowed] =
                                scale.measure(values[at], wanted[at], deviations[at].get());
                            count += usize::from(allowed > 0.0);
                            (ratios[at], allowances[at]) = (ratio, allowed);
                            counted[at] = if allowed > 0.0 { ratio } else { 0.0 };
                            errors[at] = counted[at] * allowed;
                        }
                    },
                );
                let widest = Deviation::largest(deviations.iter().copied()).get();
                (unusual, count, f64::from_bits(largest.max(order(widest)) as u64))
            },
        );
        self.sizes = ErrorSizes { largest, of_reference: sums::total_of(wanted, f64::abs) };
        (self.len, self.count) = (len, count);
        (unusual == 0 && largest.is_finite()).then_some(&self.ratios[..len])
    }

    /// Measures a block and adds it to `summary`, as [`ErrorSummary::add`] does for one element.
    /// Returns false and adds nothing if [`measure`](Self::measure) cannot measure it.
    pub fn add(
        &mut self,
        summary: &mut ErrorSummary,
        check: &ToleranceCheck,
        start: usize,
        values: &[f64],
    ) -> bool {
        let Some(ratios) = self.measure(check, start, values) else { return false };
        let least_ranked = summary.least_ranked().min(1.0);
        let is_notable = simd::vectorised(
            #[inline(always)]
            || ratios.iter().map(|&ratio| u64::from(ratio > least_ranked)).sum::<u64>() > 0,
        );
        if is_notable {
            (start..).zip(ratios).for_each(|(flat, &ratio)| summary.add_ratio(flat, ratio));
        }
        let [ratios, errors, allowed] =
            self.counted.each_ref().map(|x| sums::dot(&x[..self.len], x));
        summary.sizes.merge(self.sizes);
        summary.add_squares(Averages {
            normalised: [ratios, self.count as f64],
            raw: [errors, allowed],
        });
        true
    }
}

/// The largest ratio of error to allowed error in `range` of an `f32` tensor under an explicit
/// tolerance, if all those elements are finite and clearly within it. `None` means that they must
/// be judged one by one.
pub(super) fn clearly_within(
    check: &ToleranceCheck,
    tensor: &HostTensor,
    range: Range<usize>,
) -> Option<f64> {
    let Tolerance::Fixed(reference, explicit) = &check.tolerance else { return None };
    if [tensor.dtype(), reference.dtype(), check.dtype] != [DType::F32; 3] || check.signed_zero {
        return None;
    }
    // The tolerances are rounded down, and kept away from magnitudes at which the `f32` arithmetic
    // below would underflow or overflow.
    let safe = |x: f64| if x < 1e-30 { 0.0 } else { (x.min(1e30) as f32).next_down() };
    let (rtol, atol) = (safe(explicit.rtol.min(1.0)), safe(explicit.atol));
    let per_step = if explicit.ulp == 0 { f32::MAX } else { 1.0 / explicit.ulp as f32 };
    let pairs =
        tensor.as_slice::<f32>()[range.clone()].iter().zip(&reference.as_slice::<f32>()[range]);
    // Positive floats sort like their bit patterns, with NaN last, and an integer maximum
    // vectorises.
    let mut worst = 0;
    for (&value, &wanted) in pairs {
        let error = (value - wanted).abs();
        let allowed = atol + rtol * wanted.abs();
        let by_size = if allowed >= f32::MIN_POSITIVE { error / allowed } else { f32::INFINITY };
        let steps = (value.to_bits() as i32).wrapping_sub(wanted.to_bits() as i32).wrapping_abs();
        let is_across = (value.to_bits() ^ wanted.to_bits()) >> 31 == 1;
        let by_steps = if is_across { f32::INFINITY } else { steps as f32 * per_step };
        // `error * 0` makes the ratio NaN unless both the value and the reference are finite, so
        // that the range is then judged element by element.
        let ratio = if by_steps < by_size { by_steps } else { by_size } + error * 0.0;
        worst = worst.max((ratio.to_bits() & 0x7fff_ffff) as i32);
    }
    Some(f64::from(f32::from_bits(worst as u32))).filter(|&ratio| ratio < 0.999)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::measure::Budget;
    use crate::rounding::Estimate;
    use crate::tensor::random::RandomStream;
    use approx::assert_relative_eq;
    use std::sync::Arc;

    #[test]
    fn blocks_give_the_tally_that_single_elements_do() {
        const LEN: usize = 40 * BLOCK + 7;
        let mut stream = RandomStream::new(0, "x");
        let (mut wanted, errors) = (stream.normal(LEN, 0.0, 1.0), stream.normal(LEN, 0.0, 0.003));
        let mut values = Vec::from_iter(wanted.iter().zip(errors).map(|(x, error)| x + error));
        let mut deviation = vec![Deviation::new(0.001); LEN];
        let odd = [(0.0, -0.0), (0.0, 1e-6), (f64::NAN, 1.0), (1.0, 1e9), (2.0, 2.0), (2.0, 3.0)];
        for (at, pair) in (5..).step_by(3 * BLOCK).zip(odd) {
            (values[at], wanted[at], deviation[at]) = (pair.0, pair.1, Deviation::ZERO);
        }
        deviation[LEN - 2 * BLOCK] = Deviation::new(f64::INFINITY);
        let estimate = Arc::new(Estimate { deviation, ..Estimate::exact(&[LEN], wanted) });
        let tensor = HostTensor::from_f64(values, [LEN], DType::F16);

        for flags in 0..8 {
            let [rounds_once, signed_zero, flush_subnormals] = [1, 2, 4].map(|bit| flags & bit > 0);
            let budget =
                Budget { estimate: estimate.clone(), deviations: 6.0, rounds_once, eager: None };
            let (tolerance, dtype) = (Tolerance::Budget(budget), DType::F16);
            let check = ToleranceCheck {
                tolerance,
                dtype,
                signed_zero,
                flush_subnormals,
                skip_nonfinite: false,
            };
            let (in_blocks, mut singly) = (check.summarise(&tensor, 1), ErrorSummary::default());
            check.judge_all(0, &tensor.to_f64_vec(), |flat, x, verdict| {
                singly.add(flat, x, verdict)
            });

            let counts = |x: &ErrorSummary| {
                [x.outside, x.unbounded, x.wrong_class.count, x.wrong_sign.count]
            };
            assert_eq!((counts(&in_blocks), &in_blocks.worst), (counts(&singly), &singly.worst));
            assert_eq!(counts(&singly)[1..], [1, 2, usize::from(signed_zero)]);
            let [a, b] = [in_blocks, singly].map(|summary| summary.rms_ratios());
            assert_relative_eq!(
                [a.normalised, a.raw][..],
                [b.normalised, b.raw][..],
                max_relative = 1e-12
            );
        }
    }
}
