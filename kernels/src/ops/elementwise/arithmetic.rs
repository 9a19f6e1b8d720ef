//! The rounding rules of basic arithmetic, for a single element.
//!
//! Each function takes the exact values and error variances of the operands, and returns a
//! [`LocalError`]. `unary.rs` and `binary.rs` apply these rules to whole tensors.

use crate::ops::prelude::*;
use crate::rounding::accuracy::{EXTRA_STEP, FUNCTION};
use crate::rounding::curves::probe;
use crate::rounding::local::{OperandPoint, StoreRounding};
use crate::rounding::thresholds::{SLIGHT, UNLIKELY};
use crate::rounding::{REACH, fast_math};
use crate::tensor::elementary::log;

/// The mean of an error that a maximum or minimum clips on one side, in standard deviations. It is
/// 0.4 if the value lies right at the clipping point and less further away, so this is about the
/// average.
const CLIPPED_MEAN: f64 = 0.2;

/// The exact value and the rounding error of `a + sign * b`, for one element.
#[inline(always)]
pub(super) fn add([a, b]: [OperandPoint; 2], sign: f64) -> LocalError<2> {
    let (x, y) = (a.value, sign * b.value);
    let (sum, (larger, addend)) = (x + y, if x.abs() < y.abs() { (y, x) } else { (x, y) });
    let is_exact = (a.variance + b.variance == 0.0) & (sum - larger == addend);
    let adds_nothing = (x.abs() + a.variance == 0.0) | (y.abs() + b.variance == 0.0);
    let store = if adds_nothing { StoreRounding::Unchanged } else { StoreRounding::Rounded };
    LocalError { addend, ..LocalError::new(sum, [1.0, sign]) }.rounded(store, is_exact)
}

/// Like [`add`], for operands that are themselves sums. `terms` has the number of terms in each. A
/// kernel may accumulate such a sum on top of the other operand, as a matmul does on its bias. Each
/// of those additions then rounds at the larger magnitude.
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

/// Whether every correct kernel has exactly zero here, so that a product with any finite number is
/// zero too.
#[inline(always)]
fn is_zero(x: OperandPoint) -> bool {
    x.value.abs() + x.variance == 0.0
}

/// Whether `x` is an exact power of two, so that multiplying or dividing by it only changes the
/// exponent.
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
    // A factor near 1 changes the other operand only slightly, so the product rounds like a sum
    // with a small addend.
    let addend = if by.abs() < SLIGHT { moved * by } else { f64::NAN };
    // A correct kernel may give any value if the product may be `Inf * 0`. The same goes if an
    // operand may have any value (infinite variance), since even a factor of zero does not remove
    // Inf or NaN.
    let is_unbounded = a.value.is_infinite() & b.reaches(0.0)
        | b.value.is_infinite() & a.reaches(0.0)
        | (a.variance + b.variance == f64::INFINITY);
    // The variance of the product of the two errors.
    let cross =
        if (a.variance == 0.0) | (b.variance == 0.0) { 0.0 } else { a.variance * b.variance };
    // If both operands are smaller than their errors, those may be the same error. Its square is
    // never negative, which biases the product.
    let is_all_error = (a.value * a.value < a.variance) & (b.value * b.value < b.variance);
    let local = LocalError { addend, is_unbounded, ..LocalError::new(product, [b.value, a.value]) };
    let drift = if is_all_error { cross } else { 0.0 }.sqrt();
    local.plus(cross).drifting(drift).rounded(store, is_exact)
}

/// The exact value and the rounding error of `x * x`, for one element. The square of an error with
/// variance `v` has the mean `v` and the variance `2 * v * v`.
#[inline(always)]
pub(super) fn square(x: OperandPoint) -> LocalError<1> {
    let LocalError { value, store, is_unbounded, .. } = multiply([x, x]);
    let square = LocalError { store, is_unbounded, ..LocalError::new(value, [2.0 * x.value]) };
    square.plus(2.0 * x.variance * x.variance).drifting(x.variance)
}

/// The exact value and the rounding error of `a / b`, for one element. `lowest` is a lower bound on
/// `b`, which rules out a division by zero if it is positive.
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
    // The derivatives are taken at the divisor nearest to zero that its error can reach. Both are
    // enlarged by the same factor, so errors that cancel in a real kernel still cancel here.
    let nearest = (b.value.abs() - UNLIKELY * b.variance.sqrt()).max(lowest);
    let excess = (b.value.abs() / nearest - 1.0).max(0.0);
    // If that enlarges them only slightly, the enlargement is faded out, since it would otherwise
    // compound over a deep graph.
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
    // `EXTRA_STEP` allows for the further rounding in a kernel that computes `a * (1 / b)`.
    LocalError { addend, ..local }.plus(precision.noise(EXTRA_STEP * quotient)).stored()
}

/// The exact value and the error of the maximum or minimum of two operands, for one element. The
/// result has the selected operand's error. The other operand's error counts as far as it can reach
/// past the selected value.
#[inline(always)]
pub(super) fn extreme(function: Binary, [a, b]: [OperandPoint; 2]) -> LocalError<2> {
    let value = function.eval(a.value, b.value);
    let (gap, deviation) = ((a.value - b.value).abs(), (a.variance + b.variance).sqrt());
    let is_first = value == a.value || a.value.is_nan();
    let local = LocalError::new(value, if is_first { [1.0, 0.0] } else { [0.0, 1.0] });
    let overlap = overlap(gap, deviation);
    let pull = if function == Binary::Maximum { overlap } else { -overlap };
    let beyond = (overlap * overlap - if is_first { a.variance } else { b.variance }).max(0.0);
    LocalError { is_unbounded: deviation == f64::INFINITY, ..local }
        .plus(beyond)
        .drifting(CLIPPED_MEAN * pull)
}

/// The exact value and the error of `max(x, 0)`, for one element.
#[inline(always)]
pub(super) fn positive_part(x: OperandPoint) -> LocalError<1> {
    let larger = extreme(Binary::Maximum, [x, OperandPoint { value: 0.0, variance: 0.0 }]);
    let LocalError { value, slopes: [slope, _], variance, drift, addend, store, is_unbounded } =
        larger;
    LocalError { value, slopes: [slope], variance, drift, addend, store, is_unbounded }
}

/// How much an error with the standard deviation `deviation` can overshoot `gap`, again as a
/// standard deviation. Errors are taken to reach `REACH` standard deviations, so it is 0 for a
/// wider gap.
#[inline(always)]
fn overlap(gap: f64, deviation: f64) -> f64 {
    let overlap = deviation - gap / REACH;
    if overlap > 0.0 { overlap } else { 0.0 }
}

/// The exact value and the rounding error of `base` to the power `exponent`, for one element.
/// `lowest` is a lower bound on `base`.
#[inline]
pub(super) fn power(
    [base, exponent]: [OperandPoint; 2],
    lowest: f64,
    precision: &NodePrecision,
) -> LocalError<2> {
    let pow = f64::powf;
    let by_base = probe(|a| pow(a, exponent.value), base, lowest);
    let value = by_base.value;
    let has_pole =
        exponent.value < 0.0 && lowest <= 0.0 || exponent.value.fract() != 0.0 && lowest < 0.0;
    // For the exponents ±0.5 PyTorch takes a square root, which differs from C's `pow` at -Inf and
    // -0.
    let is_ambiguous = exponent.value.abs() == 0.5 && base.value == f64::NEG_INFINITY
        || exponent.value == -0.5 && base.value == 0.0 && base.value.is_sign_negative();
    // NaN to the power 0 is 1, and so is 1 to the power NaN.
    let may_drop_nan = base.value.is_nan() && exponent.reaches(0.0)
        || exponent.value.is_nan() && base.reaches(1.0);
    if has_pole && base.reaches(0.0) || is_ambiguous || may_drop_nan {
        return LocalError::unbounded(value);
    }
    let by_exponent = probe(|b| pow(base.value, b), exponent, f64::NEG_INFINITY);
    // A kernel may compute `exp2(b * log2(a))`. The argument of `exp2` is the logarithm of the
    // result, so its rounding error grows with that logarithm.
    let roundoffs = FUNCTION + EXTRA_STEP * log(value.abs()).abs();
    let size = if value == 0.0 { 0.0 } else { value * roundoffs };
    if by_base.is_unbounded || by_exponent.is_unbounded {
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

/// The exact values and the rounding errors of `x * weight + bias`, where a kernel may round both
/// the product and the sum.
pub(crate) fn scale_and_shift(operands: [Arc<Estimate>; 3], precision: &NodePrecision) -> Estimate {
    pointwise!(operands, precision, |[x, weight, bias], precision| {
        let product = multiply([x, weight]);
        let local = LocalError::new(product.value + bias.value, [weight.value, x.value, 1.0]);
        let local =
            LocalError { is_unbounded: product.is_unbounded, ..local }.drifting(product.drift);
        let is_exact = x.variance + weight.variance + product.value.abs() == 0.0;
        let variance = product.variance + precision.store.variance(product.value);
        if is_exact { local } else { local.plus(variance).stored() }
    })
}
