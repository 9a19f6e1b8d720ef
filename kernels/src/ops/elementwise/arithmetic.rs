//! How the arithmetic of one or two elements may round.

use crate::ops::prelude::*;
use crate::rounding::accuracy::{EXTRA_STEP, FUNCTION};
use crate::rounding::curves::probe;
use crate::rounding::local::{OperandPoint, StoreRounding};
use crate::rounding::thresholds::{SLIGHT, UNLIKELY};
use crate::rounding::{REACH, fast_math};

/// The mean of an error whose one side is cut off, in deviations: 0.4 at the cut, and less away from it.
const CLIPPED_MEAN: f64 = 0.2;

/// `a + sign * b`.
#[inline(always)]
pub(super) fn add([a, b]: [OperandPoint; 2], sign: f64) -> LocalError<2> {
    let (x, y) = (a.value, sign * b.value);
    let (sum, (larger, addend)) = (x + y, if x.abs() < y.abs() { (y, x) } else { (x, y) });
    let is_exact = (a.variance + b.variance == 0.0) & (sum - larger == addend);
    let adds_nothing = (x.abs() + a.variance == 0.0) | (y.abs() + b.variance == 0.0);
    let store = if adds_nothing { StoreRounding::Unchanged } else { StoreRounding::Rounded };
    LocalError { addend, ..LocalError::new(sum, [1.0, sign]) }.rounded(store, is_exact)
}

/// As [`add`], where an operand is a sum of `terms` terms. That may have been accumulated on top of the
/// other, as a matmul is on its bias, and each of those additions rounds at the larger size.
#[inline(always)]
pub(super) fn add_to_sum(
    [a, b]: [OperandPoint; 2],
    sign: f64,
    terms: [f64; 2],
    precision: &NodePrecision,
) -> LocalError<2> {
    let (local, x, y) = (add([a, b], sign), a.value, b.value);
    let sizes = terms[0] * y * y + terms[1] * x * x + (terms[0] + terms[1]) * (x * y).abs();
    let is_exact = local.store == StoreRounding::FromExact;
    local.plus(if is_exact { 0.0 } else { precision.accumulator.relative * sizes })
}

/// Whether every sound kernel has zero here. Its product with any number is then zero too.
#[inline(always)]
fn is_zero(x: OperandPoint) -> bool {
    x.value.abs() + x.variance == 0.0
}

/// Whether an operand only changes the exponent of what it multiplies or divides.
#[inline(always)]
pub(super) fn is_power_of_two(x: OperandPoint) -> bool {
    (x.variance == 0.0) & float::is_power_of_two(x.value)
}

#[inline(always)]
pub(super) fn multiply([a, b]: [OperandPoint; 2]) -> LocalError<2> {
    let product = a.value * b.value;
    let is_exact = (a.variance + b.variance == 0.0) & (a.value.mul_add(b.value, -product) == 0.0)
        | is_zero(a)
        | is_zero(b);
    let is_scaled = is_power_of_two(a) | is_power_of_two(b);
    let store = if is_scaled { StoreRounding::Scaled } else { StoreRounding::Rounded };
    let (from_a, from_b) = (a.value - 1.0, b.value - 1.0);
    let (moved, by) =
        if from_a.abs() < from_b.abs() { (b.value, from_a) } else { (a.value, from_b) };
    // A factor near 1 moves a value by little, and so rounds it as a small addend does.
    let addend = if by.abs() < SLIGHT { moved * by } else { f64::NAN };
    // What may be anything may be Inf or NaN, which a factor of zero does not undo.
    let is_open = a.value.is_infinite() & b.reaches(0.0)
        | b.value.is_infinite() & a.reaches(0.0)
        | (a.variance + b.variance == f64::INFINITY);
    let cross =
        if (a.variance == 0.0) | (b.variance == 0.0) { 0.0 } else { a.variance * b.variance };
    // Where both operands are all error, they may be the same error, whose square is never negative.
    let is_all_error = (a.value * a.value < a.variance) & (b.value * b.value < b.variance);
    let local = LocalError { addend, is_open, ..LocalError::new(product, [b.value, a.value]) };
    let drift = if is_all_error { cross } else { 0.0 }.sqrt();
    local.plus(cross).drifting(drift).rounded(store, is_exact)
}

/// The square of an error has that error's variance as its mean, and twice the square of that as its variance.
#[inline(always)]
pub(super) fn square(x: OperandPoint) -> LocalError<1> {
    let LocalError { value, store, is_open, .. } = multiply([x, x]);
    let square = LocalError { store, is_open, ..LocalError::new(value, [2.0 * x.value]) };
    square.plus(2.0 * x.variance * x.variance).drifting(x.variance)
}

#[inline(always)]
pub(super) fn divide(
    [a, b]: [OperandPoint; 2],
    lowest: f64,
    precision: &NodePrecision,
) -> LocalError<2> {
    let quotient = a.value / b.value;
    if lowest <= 0.0 && b.reaches(0.0) || b.value == 0.0 && a.reaches(0.0) {
        return LocalError::unbounded(quotient);
    }
    if is_zero(a) && b.variance.is_finite() {
        return LocalError::new(quotient, [0.0; 2]);
    }
    if b.value.is_infinite() {
        return LocalError::new(quotient, [0.0, if b.variance == 0.0 { 0.0 } else { 1.0 }]);
    }
    // Both slopes are steeper on the side of the pole, by one factor, so errors cancel as far as they really do.
    let nearest = (b.value.abs() - UNLIKELY * b.variance.sqrt()).max(lowest);
    let excess = (b.value.abs() / nearest - 1.0).max(0.0);
    // A slight excess fades out, or it would compound over a deep graph.
    let slope = (1.0 + excess * (excess / SLIGHT).min(1.0)) / b.value;
    let local = LocalError::new(quotient, [slope, -quotient * slope]);
    if precision.approximates() {
        let on_cuda =
            || if b.value.abs() > fast_math::LARGEST_DIVISOR { 1.0 } else { fast_math::DIVISION };
        let relative = precision.approximation(on_cuda, |wgsl| wgsl.div_error(b.value));
        return local.approximated(relative * quotient).stored();
    }
    if is_power_of_two(b) && b.value != 0.0 {
        return local.rounded(StoreRounding::Scaled, a.variance == 0.0);
    }
    let addend = if (b.value - 1.0).abs() < SLIGHT { quotient - a.value } else { f64::NAN };
    LocalError { addend, ..local }.plus(precision.noise(EXTRA_STEP * quotient)).stored()
}

/// The larger or smaller operand, with its error. The other one's counts as far as it reaches past it.
#[inline(always)]
pub(super) fn extreme(function: Binary, [a, b]: [OperandPoint; 2]) -> LocalError<2> {
    let value = function.of(a.value, b.value);
    let (gap, deviation) = ((a.value - b.value).abs(), (a.variance + b.variance).sqrt());
    let is_first = value == a.value || a.value.is_nan();
    let local = LocalError::new(value, if is_first { [1.0, 0.0] } else { [0.0, 1.0] });
    let overlap = overlap(gap, deviation);
    let pull = if function == Binary::Maximum { overlap } else { -overlap };
    let beyond = (overlap * overlap - if is_first { a.variance } else { b.variance }).max(0.0);
    LocalError { is_open: deviation == f64::INFINITY, ..local }
        .plus(beyond)
        .drifting(CLIPPED_MEAN * pull)
}

/// The larger of `x` and zero.
#[inline(always)]
pub(super) fn positive_part(x: OperandPoint) -> LocalError<1> {
    let larger = extreme(Binary::Maximum, [x, OperandPoint { value: 0.0, variance: 0.0 }]);
    let LocalError { value, slopes: [slope, _], variance, drift, addend, store, is_open } = larger;
    LocalError { value, slopes: [slope], variance, drift, addend, store, is_open }
}

/// How far an error of this deviation reaches beyond a gap, in the sense of a deviation.
#[inline(always)]
fn overlap(gap: f64, deviation: f64) -> f64 {
    let overlap = deviation - gap / REACH;
    if overlap > 0.0 { overlap } else { 0.0 }
}

/// `base` to the power `exponent`.
#[inline]
pub(super) fn power(
    [base, exponent]: [OperandPoint; 2],
    lowest: f64,
    precision: &NodePrecision,
) -> LocalError<2> {
    let pow = libm::pow;
    let by_base = probe(|a| pow(a, exponent.value), base, lowest);
    let value = by_base.value;
    let has_pole =
        exponent.value < 0.0 && lowest <= 0.0 || exponent.value.fract() != 0.0 && lowest < 0.0;
    // PyTorch takes a root for these, which differs from C's `pow` at -Inf and -0.
    let is_ambiguous = exponent.value.abs() == 0.5 && base.value == f64::NEG_INFINITY
        || exponent.value == -0.5 && base.value == 0.0 && base.value.is_sign_negative();
    // NaN to the power 0 is 1, and so is 1 to the power NaN.
    let may_drop_nan = base.value.is_nan() && exponent.reaches(0.0)
        || exponent.value.is_nan() && base.reaches(1.0);
    if has_pole && base.reaches(0.0) || is_ambiguous || may_drop_nan {
        return LocalError::unbounded(value);
    }
    let by_exponent = probe(|b| pow(base.value, b), exponent, f64::NEG_INFINITY);
    // Through `exp2(b * log2(a))`, whose argument is the logarithm of the result.
    let roundoffs = FUNCTION + EXTRA_STEP * libm::log(value.abs()).abs();
    let size = if value == 0.0 { 0.0 } else { value * roundoffs };
    if by_base.is_open || by_exponent.is_open {
        return LocalError::unbounded(value);
    }
    let fast = precision.approximation(
        || fast_math::pow_error(base.value, exponent.value, value),
        |wgsl| wgsl.pow_error(base.value, exponent.value, value),
    );
    LocalError::new(value, [by_base.slopes[0], by_exponent.slopes[0]])
        .drifting(by_base.drift)
        .approximated(fast)
        .plus(precision.noise(size) + precision.flushed_exponential(value.abs()).powi(2))
        .stored()
}

/// `x * weight + bias`, with both roundings.
pub(crate) fn scale_and_shift(operands: [Arc<Estimate>; 3], precision: &NodePrecision) -> Estimate {
    pointwise!(operands, precision, |[x, weight, bias], precision| {
        let product = multiply([x, weight]);
        let local = LocalError::new(product.value + bias.value, [weight.value, x.value, 1.0]);
        let local = LocalError { is_open: product.is_open, ..local }.drifting(product.drift);
        let is_exact = x.variance + weight.variance + product.value.abs() == 0.0;
        let variance = product.variance + precision.store.variance(product.value);
        if is_exact { local } else { local.plus(variance).stored() }
    })
}
