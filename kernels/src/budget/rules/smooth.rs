//! Errors through curved functions, found by probing the function on both sides.

use super::fast_math;
use super::local::{Local, Point};
use crate::budget::precision::Precision;
use crate::graph::{Binary, Unary};
use crate::real::Real;
use std::f64::consts::FRAC_2_SQRT_PI;

/// How many deviations away a function is probed.
pub(super) const PROBE: f64 = 4.0;

/// A function's value at `x`, with the slope that accounts for its worst move within the error.
/// `x` is never below `floor`.
#[inline]
pub(super) fn probe(function: impl Fn(f64) -> f64, x: Point, floor: f64) -> Local<1> {
    let value = function(x.value);
    if x.variance == f64::INFINITY {
        return Local::unbounded(value);
    }
    if x.variance == 0.0 || !x.value.is_finite() {
        return Local::new(value, [0.0]);
    }
    let deviation = x.variance.sqrt();
    let moves = |step: f64| {
        let below = (x.value - step).max(floor.min(x.value));
        (function(x.value + step) - value, function(below) - value)
    };
    // A step of a few units in the last place would drown in the rounding of `f64` itself.
    let step = (PROBE * deviation).max(x.value.abs() / (1u64 << 30) as f64);
    let (up, down) = moves(step);
    if !(up.is_finite() && down.is_finite()) {
        let stays = !value.is_finite()
            && [step, -step]
                .into_iter()
                .all(|step| function(x.value + step).total_cmp(&value).is_eq());
        return if stays { Local::new(value, [0.0]) } else { Local::unbounded(value) };
    }
    let mut slope = up.abs().max(down.abs()) / step.max(PROBE * deviation);
    if deviation * 64.0 > 1.0 || (up + down).abs() * 8.0 > up.abs() {
        // A function that levels off moves as far in one deviation as in four.
        let (up, down) = moves(deviation);
        slope = slope.max(up.abs().max(down.abs()) / deviation);
    }
    let curvature = (up + down) / 2.0 * (deviation / step).min(1.0).powi(2);
    // What the slope has over the mean one is no tangent, so it cannot be counted on to cancel another error.
    let bend = slope - (up - down).abs() / 2.0 / step.max(PROBE * deviation);
    Local::new(value, [slope.copysign(up - down)])
        .plus(bend * bend * x.variance / 4.0)
        .drifting(curvature)
}

/// As [`probe`], if the error is so small that the function is straight across it: its curvature then
/// adds under a hundredth of an f32 rounding.
#[inline(always)]
fn tangent(function: Unary, x: Point) -> Option<Local<1>> {
    const STRAIGHT: f64 = 1.0 / (1 << 16) as f64;
    let reach = STRAIGHT * x.value.abs().min(1.0);
    if !(x.variance > 0.0 && PROBE * PROBE * x.variance <= reach * reach) {
        return None;
    }
    let (x, y) = (x.value, x.value.unary(function));
    let slope = match function {
        Unary::Exp => y,
        Unary::Log => 1.0 / x,
        Unary::Tanh => 1.0 - y * y,
        Unary::Sigmoid => y * (1.0 - y),
        Unary::Erf => FRAC_2_SQRT_PI * bell(x),
        _ => ((x + reach).unary(function) - y) / reach,
    };
    (slope.is_finite() && y.is_finite() && x + reach != x).then(|| Local::new(y, [slope]))
}

/// `exp(-x^2)` to two digits where it matters, and never less.
#[inline]
fn bell(x: f64) -> f64 {
    let t = x * x / 16.0;
    1.0 / (0..4).fold(1.0 + t + t * t / 2.0, |power, _| power * power)
}

/// A sine or cosine with this value and slope. Probing would miss whole periods, and at large
/// arguments would not move at all. However uncertain the argument is, it stays within ±1.
#[inline]
fn wave(value: f64, slope: f64, variance: f64) -> Local<1> {
    if variance == f64::INFINITY {
        return Local::unbounded(value);
    }
    let deviation = variance.sqrt();
    let steepest = (slope.abs() + PROBE / 2.0 * deviation).min(1.0).min(1.25 / deviation);
    Local::new(value, [steepest.copysign(slope)]).drifting(-value * (variance / 2.0).min(1.0))
}

/// A curved function of one element.
#[inline(always)]
pub(super) fn unary(function: Unary, x: Point, floor: f64, precision: &Precision) -> Local<1> {
    let has_pole = match function {
        Unary::Recip | Unary::Rsqrt | Unary::Log => floor <= 0.0,
        Unary::Sqrt => floor < 0.0,
        _ => false,
    };
    if has_pole && x.reaches(0.0) {
        return Local::unbounded(x.value.unary(function));
    }
    let local = match function {
        Unary::Sin => wave(x.value.unary(function), x.value.unary(Unary::Cos), x.variance),
        Unary::Cos => wave(x.value.unary(function), -x.value.unary(Unary::Sin), x.variance),
        _ => tangent(function, x).unwrap_or_else(|| probe(|x| x.unary(function), x, floor)),
    };
    if !x.value.is_finite() && local.value.is_finite() {
        // A limit, such as exp(-inf) or tanh(inf). Approximations come within a rounding of it.
        return local.plus(precision.noise(3.0 * local.value)).stored();
    }
    let local = match precision.fast_math {
        true => local.approximated(fast_math::of_unary(function, x.value, local.value)),
        false => local,
    };
    local.plus(precision.noise(accuracy(function, x.value.abs(), local.value.abs()))).stored()
}

/// The error that a good implementation of a function may have, in unit roundoffs, for an argument
/// and a result of these sizes.
#[inline(always)]
fn accuracy(function: Unary, x: f64, y: f64) -> f64 {
    /// A good function's relative error, and the absolute error of one that is built from pieces near 1.
    const RELATIVE: f64 = 3.0;
    const ABSOLUTE: f64 = 2.0;
    let both = |absolute: f64| (RELATIVE * RELATIVE * y * y + absolute * absolute).sqrt();
    match function {
        // Through `exp2`, whose argument is a rounded product.
        Unary::Exp if y > 0.0 => (RELATIVE + x) * y,
        Unary::Sin | Unary::Cos => RELATIVE * y + ABSOLUTE,
        Unary::Tanh => both(ABSOLUTE),
        // It comes from `exp` or from `tanh`, and has the error of only one.
        Unary::Sigmoid => (RELATIVE * y).max(ABSOLUTE),
        // The usual polynomial for it is twice as far off.
        Unary::Erf => RELATIVE * y + 2.0 * ABSOLUTE,
        // The argument times such a function.
        Unary::Silu | Unary::GeluTanh => both(ABSOLUTE * x),
        Unary::Gelu => RELATIVE * (y + x),
        _ => RELATIVE * y,
    }
}

/// `base` to the power `exponent`.
#[inline]
pub(super) fn power([base, exponent]: [Point; 2], floor: f64, precision: &Precision) -> Local<2> {
    let pow = |a: f64, b| a.binary(Binary::Pow, b);
    let by_base = probe(|a| pow(a, exponent.value), base, floor);
    let value = by_base.value;
    let has_pole =
        exponent.value < 0.0 && floor <= 0.0 || exponent.value.fract() != 0.0 && floor < 0.0;
    // PyTorch takes a root for these, which differs from C's `pow` at -Inf and -0.
    let is_disputed = exponent.value.abs() == 0.5 && base.value == f64::NEG_INFINITY
        || exponent.value == -0.5 && base.value == 0.0 && base.value.is_sign_negative();
    if has_pole && base.reaches(0.0) || is_disputed {
        return Local::unbounded(value);
    }
    let by_exponent = probe(|b| pow(base.value, b), exponent, f64::NEG_INFINITY);
    // Through `exp2(b * log2(a))`, whose argument is the logarithm of the result.
    let size = if value == 0.0 { 0.0 } else { value * (3.0 + 2.0 * libm::log(value.abs()).abs()) };
    if by_base.is_open || by_exponent.is_open {
        return Local::unbounded(value);
    }
    Local::new(value, [by_base.slopes[0], by_exponent.slopes[0]])
        .drifting(by_base.drift)
        .approximated(if precision.fast_math {
            fast_math::of_power(base.value, exponent.value, value)
        } else {
            0.0
        })
        .plus(precision.noise(size))
        .stored()
}
