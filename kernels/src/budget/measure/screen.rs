//! A quick look at `f32` elements under a fixed allowance, in a loop that vectorises.

use super::{Gauge, Standard};
use crate::{DType, HostTensor};
use std::ops::Range;

/// The largest ratio in the range, if all its elements are finite and surely within the allowance.
/// Otherwise they have to be read one by one.
pub(super) fn clearly_within(
    gauge: &Gauge,
    tensor: &HostTensor,
    range: Range<usize>,
) -> Option<f64> {
    let Standard::Fixed(reference, allowance) = &gauge.standard else { return None };
    if [tensor.dtype(), reference.dtype(), gauge.dtype] != [DType::F32; 3] || gauge.signed_zero {
        return None;
    }
    // Rounded down, and without the sizes at which `f32` arithmetic is no longer accurate.
    let safe = |x: f64| if x < 1e-30 { 0.0 } else { (x.min(1e30) as f32).next_down() };
    let (rtol, atol) = (safe(allowance.rtol.min(1.0)), safe(allowance.atol));
    let per_step = if allowance.ulp == 0 { f32::MAX } else { 1.0 / allowance.ulp as f32 };
    let pairs =
        tensor.as_slice::<f32>()[range.clone()].iter().zip(&reference.as_slice::<f32>()[range]);
    // Positive floats order as their bits do, with NaN last, and integer maxima vectorise.
    let mut worst = 0;
    for (&value, &wanted) in pairs {
        let error = (value - wanted).abs();
        let allowed = atol + rtol * wanted.abs();
        let by_size = if allowed >= f32::MIN_POSITIVE { error / allowed } else { f32::INFINITY };
        let steps = (value.to_bits() as i32).wrapping_sub(wanted.to_bits() as i32).wrapping_abs();
        let is_across = (value.to_bits() ^ wanted.to_bits()) >> 31 == 1;
        let by_steps = if is_across { f32::INFINITY } else { steps as f32 * per_step };
        // `error * 0` is NaN unless both are finite.
        let ratio = if by_steps < by_size { by_steps } else { by_size } + error * 0.0;
        worst = worst.max((ratio.to_bits() & 0x7fff_ffff) as i32);
    }
    Some(f64::from(f32::from_bits(worst as u32))).filter(|&ratio| ratio < 0.999)
}
