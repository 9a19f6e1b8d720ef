//! Errors through curved functions, found by probing the function on both sides.

use super::local::{LocalError, OperandPoint};
use crate::rounding::thresholds::{SLIGHT, UNLIKELY};

/// A smaller step than this share of the argument would drown in the rounding of `f64` itself.
const SMALLEST_STEP: f64 = 1.0 / (1u64 << 30) as f64;

/// The share of a bend's variance that counts: over the probed stretch the bend is half its final size on average.
const BEND: f64 = 0.25;

/// A sine at a random argument is 1.22 from its peak, in the root mean square. This is just above that.
const WAVE_AT_RANDOM: f64 = 1.25;

/// A function's value at `x`, with the slope that accounts for its worst move within the error.
/// `x` is never below `floor`.
#[inline]
pub(crate) fn probe(function: impl Fn(f64) -> f64, x: OperandPoint, floor: f64) -> LocalError<1> {
    let value = function(x.value);
    if x.variance == f64::INFINITY {
        return LocalError::unbounded(value);
    }
    if x.variance == 0.0 || !x.value.is_finite() {
        return LocalError::new(value, [0.0]);
    }
    let deviation = x.variance.sqrt();
    let moves = |step: f64| {
        let below = (x.value - step).max(floor.min(x.value));
        (function(x.value + step) - value, function(below) - value)
    };
    let step = (UNLIKELY * deviation).max(x.value.abs() * SMALLEST_STEP);
    let (up, down) = moves(step);
    if !(up.is_finite() && down.is_finite()) {
        let stays = !value.is_finite()
            && [step, -step]
                .into_iter()
                .all(|step| function(x.value + step).total_cmp(&value).is_eq());
        return if stays { LocalError::new(value, [0.0]) } else { LocalError::unbounded(value) };
    }
    let mut slope = up.abs().max(down.abs()) / step.max(UNLIKELY * deviation);
    // A function may level off within a large error, or where its moves to the two sides differ.
    if deviation > SLIGHT * SLIGHT || (up + down).abs() > SLIGHT * up.abs() {
        // A function that levels off moves as far in one deviation as in four.
        let (up, down) = moves(deviation);
        slope = slope.max(up.abs().max(down.abs()) / deviation);
    }
    let curvature = (up + down) / 2.0 * (deviation / step).min(1.0).powi(2);
    // What the slope has over the mean one is no tangent, so it cannot be counted on to cancel another error.
    let bend = slope - (up - down).abs() / 2.0 / step.max(UNLIKELY * deviation);
    LocalError::new(value, [slope.copysign(up - down)])
        .plus(BEND * bend * bend * x.variance)
        .drifting(curvature)
}

/// A sine or cosine with this value and slope. Probing would miss whole periods, and at large
/// arguments would not move at all. However uncertain the argument is, it stays within ±1.
#[inline]
pub(crate) fn wave(value: f64, slope: f64, variance: f64) -> LocalError<1> {
    if variance == f64::INFINITY {
        return LocalError::unbounded(value);
    }
    let deviation = variance.sqrt();
    let steepest =
        (slope.abs() + UNLIKELY / 2.0 * deviation).min(1.0).min(WAVE_AT_RANDOM / deviation);
    LocalError::new(value, [steepest.copysign(slope)]).drifting(-value * (variance / 2.0).min(1.0))
}
