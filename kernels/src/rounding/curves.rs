//! Propagates an error through a non-linear function, by evaluating the function on both sides of
//! its argument.

use super::local::{LocalError, OperandPoint};
use crate::rounding::thresholds::{SLIGHT, UNLIKELY};

/// The smallest step of the finite differences that measure a function's slope, relative to the
/// argument. A smaller one would be lost in the rounding of `f64` itself.
const SMALLEST_STEP: f64 = 1.0 / (1u64 << 30) as f64;

/// A curved function is steeper somewhere within its argument's error than at the argument. This
/// factor turns the square of that excess slope into a variance: the excess is on average half of
/// its final size, and a variance takes the square of that.
const BEND: f64 = 0.25;

/// A sine at a random argument differs from its peak by 1.22 in the root mean square. This is just
/// above that, and caps the standard deviation that an argument's error can cause.
const WAVE_AT_RANDOM: f64 = 1.25;

/// The value of `function` at `x`, with a slope that covers the function's largest change within
/// the error of `x`. The slope comes from finite differences, which never go below `lowest`, the
/// lower bound on `x`.
#[inline]
pub(crate) fn probe(function: impl Fn(f64) -> f64, x: OperandPoint, lowest: f64) -> LocalError<1> {
    let arguments = probe_arguments(x, lowest);
    probed(x, function(x.value), |at| function(arguments[at]))
}

/// The larger of the two steps of the finite differences around `x`.
#[inline(always)]
fn wide_step(x: OperandPoint) -> f64 {
    (UNLIKELY * x.variance.sqrt()).max(x.value.abs() * SMALLEST_STEP)
}

/// The arguments at which [`probe`] may evaluate a function: a wide step above and below `x`, and
/// one standard deviation above and below it.
#[inline(always)]
pub(crate) fn probe_arguments(x: OperandPoint, lowest: f64) -> [f64; 4] {
    let (step, deviation) = (wide_step(x), x.variance.sqrt());
    let below = |step: f64| (x.value - step).max(lowest.min(x.value));
    [x.value + step, below(step), x.value + deviation, below(deviation)]
}

/// The result of [`probe`], given the function's `value` at `x`. `nearby(i)` is its value at entry
/// `i` of the [`probe_arguments`].
#[inline(always)]
pub(crate) fn probed(x: OperandPoint, value: f64, nearby: impl Fn(usize) -> f64) -> LocalError<1> {
    if x.variance == f64::INFINITY {
        return LocalError::unbounded(value);
    }
    if x.variance == 0.0 || !x.value.is_finite() {
        return LocalError::new(value, [0.0]);
    }
    let (step, deviation) = (wide_step(x), x.variance.sqrt());
    let (above, below) = (nearby(0), nearby(1));
    let (up, down) = (above - value, below - value);
    if !(up.is_finite() && down.is_finite()) {
        let is_unchanged = |y: f64| y == value || y.is_nan() && value.is_nan();
        let stays = !value.is_finite() && is_unchanged(above) && is_unchanged(below);
        return if stays { LocalError::new(value, [0.0]) } else { LocalError::unbounded(value) };
    }
    let mut slope = up.abs().max(down.abs()) / step.max(UNLIKELY * deviation);
    // If the function saturates within four standard deviations, as tanh does, `slope` is too
    // small. That is possible if the error is large, or if the changes in the two directions
    // differ.
    if deviation > SLIGHT * SLIGHT || (up + down).abs() > SLIGHT * up.abs() {
        // A saturating function changes as much over one standard deviation as over four, so the
        // slope is measured over one too.
        let (up, down) = (nearby(2) - value, nearby(3) - value);
        slope = slope.max(up.abs().max(down.abs()) / deviation);
    }
    // Curvature shifts the mean of the result by `f'' * variance / 2`, a systematic error.
    let curvature = (up + down) / 2.0 * (deviation / step).min(1.0).powi(2);
    // The excess of `slope` over the central difference is not linear in the operand's error, so it
    // cannot be relied on to cancel another error. It also counts as independent noise.
    let bend = slope - (up - down).abs() / 2.0 / step.max(UNLIKELY * deviation);
    LocalError::new(value, [slope.copysign(up - down)])
        .plus(BEND * bend * bend * x.variance)
        .drifting(curvature)
}

/// The error of a sine or cosine with this `value` and `slope`, whose argument has this `variance`.
/// Finite differences would skip whole periods, and their step would be lost in a large argument.
/// However uncertain the argument is, the result stays within ±1.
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
