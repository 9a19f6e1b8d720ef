//! The error of each elementwise operation.

use super::estimate::Estimate;
use super::local::{Local, Point};
use super::pointwise::map;
use super::precision::Precision;
use super::{REACH, jumps, smooth};
use crate::graph::{Binary, Unary};
use crate::real::Real;
use crate::{DType, float};

pub(super) fn unary(function: Unary, x: &Estimate, precision: &Precision) -> Estimate {
    let floor = x.floor.unwrap_or(f64::NEG_INFINITY);
    match function {
        Unary::Neg if precision.dtype.is_float() => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| Local::new(-x.value, [-1.0]),
        ),
        Unary::Neg => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| Local::new(0.0 - x.value, [-1.0]),
        ),
        Unary::Abs => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| Local::new(x.value.abs(), [x.value.signum()]),
        ),
        Unary::Relu => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| {
                let larger = extreme(Binary::Maximum, [x, Point { value: 0.0, variance: 0.0 }]);
                Local::new(larger.value, [larger.slopes[0]])
            },
        ),
        Unary::Sqr => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], precision| {
                let square = multiply([x, x], precision);
                Local {
                    is_open: x.variance == f64::INFINITY,
                    ..Local::new(square.value, [2.0 * x.value])
                }
                .plus(square.variance + 2.0 * x.variance * x.variance)
                .biased(square.bias + x.variance)
            },
        ),
        _ => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], precision| smooth::unary(function, x, floor, precision),
        ),
    }
}

pub(super) fn binary(function: Binary, [a, b]: [&Estimate; 2], precision: &Precision) -> Estimate {
    let floors = [a, b].map(|x| x.floor.unwrap_or(f64::NEG_INFINITY));
    let terms = [a.terms as f64, b.terms as f64];
    match function {
        Binary::Add => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, precision| add(x, 1.0, terms, precision),
        ),
        Binary::Sub => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, precision| add(x, -1.0, terms, precision),
        ),
        Binary::Mul if std::ptr::eq(a, b) => unary(Unary::Sqr, a, precision),
        Binary::Mul => map([a, b], precision, multiply),
        Binary::Div => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, precision| divide(x, floors[1], precision),
        ),
        Binary::Maximum | Binary::Minimum => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, _| extreme(function, x),
        ),
        Binary::Pow => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, precision| smooth::power(x, floors[0], precision),
        ),
    }
}

/// Division by a constant, which may be done as a product with its rounded reciprocal.
pub(super) fn divide_by_scalar([a, b]: [&Estimate; 2], precision: &Precision) -> Estimate {
    let relative = precision.constant_error(1.0 / b.value[0]) * b.value[0].abs();
    let relative = if relative < 1.0 { relative } else { 0.0 };
    map(
        [a, b],
        precision,
        #[inline(always)]
        move |x, precision| {
            let quotient = divide(x, f64::NEG_INFINITY, precision);
            quotient.plus((relative * quotient.value).powi(2)).biased(relative * quotient.value)
        },
    )
}

/// A conversion overflows in exact too. Its rounding enters the variance and not the value.
pub(super) fn cast(x: &Estimate, dtype: DType, precision: &Precision) -> Estimate {
    let format = float::Format::of(dtype);
    let edge = format.max + format.ulp(format.max) / 2.0;
    match dtype {
        DType::I64 => jumps::truncate(x),
        DType::Bool => jumps::is_nonzero(x, precision),
        _ => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], precision| {
                let value =
                    if format.overflows(x.value) { x.value * f64::INFINITY } else { x.value };
                if edge.is_finite() && x.reaches(edge.copysign(x.value)) {
                    return Local::unbounded(value);
                }
                rounded(Local::new(value, [1.0]), x.variance == 0.0, precision)
            },
        ),
    }
}

/// Rounds a result, unless it is free of error so far and the format holds it. Then every sound
/// implementation gives exactly that, and a jump that it stands on has only one right side.
#[inline(always)]
fn rounded<const N: usize>(local: Local<N>, is_exact: bool, precision: &Precision) -> Local<N> {
    if !precision.dtype.is_float() {
        return Local { value: local.value + 0.0, ..local };
    }
    if !is_exact {
        return local.stored(precision);
    }
    // The error is then known. Sums of short numbers often land on ties, where it is at its largest.
    match precision.store.error(local.value) {
        0.0 => local,
        error => local
            .stored(precision)
            .plus((error * error - precision.store.variance(local.value)).max(0.0)),
    }
}

/// `a + sign * b`. An operand that is a sum of `terms` terms may have been accumulated on top of
/// the other, as a matmul is on its bias, and each of those additions rounds at the larger size.
#[inline(always)]
fn add([a, b]: [Point; 2], sign: f64, terms: [f64; 2], precision: &Precision) -> Local<2> {
    let (x, y) = (a.value, sign * b.value);
    let sum = x + y;
    let mut local = Local::new(sum, [1.0, sign]);
    let is_exact = a.variance + b.variance == 0.0 && sum - x == y && sum - y == x;
    if terms != [0.0; 2] && !is_exact && precision.dtype.is_float() {
        let sizes = terms[0] * y * y + terms[1] * x * x + terms[0].max(terms[1]) * (x * y).abs();
        local = local.plus(precision.accumulator.relative * sizes);
    }
    rounded(local, is_exact, precision)
}

#[inline(always)]
fn multiply([a, b]: [Point; 2], precision: &Precision) -> Local<2> {
    let product = a.value * b.value;
    if !product.is_finite()
        && (a.value.is_infinite() && b.reaches(0.0) || b.value.is_infinite() && a.reaches(0.0))
    {
        return Local::unbounded(product);
    }
    // The product of two narrower values always fits an `f64`.
    let is_exact = a.variance + b.variance == 0.0
        && (precision.dtype != DType::F64 || a.value.mul_add(b.value, -product) == 0.0);
    let both = if a.variance == 0.0 || b.variance == 0.0 { 0.0 } else { a.variance * b.variance };
    rounded(Local::new(product, [b.value, a.value]).plus(both), is_exact, precision)
}

#[inline(always)]
fn divide([a, b]: [Point; 2], floor: f64, precision: &Precision) -> Local<2> {
    let quotient = a.value / b.value;
    if floor <= 0.0 && b.reaches(0.0) || b.value == 0.0 && a.reaches(0.0) {
        return Local::unbounded(quotient);
    }
    if b.value.is_infinite() {
        return Local::new(quotient, [0.0, if b.variance == 0.0 { 0.0 } else { 1.0 }]);
    }
    // The slope is steeper on the side of the pole.
    let nearest = (b.value.abs() - smooth::PROBE * b.variance.sqrt()).max(floor);
    let local = Local::new(quotient, [1.0 / b.value, -quotient / nearest.copysign(b.value)]);
    let is_power_of_two = b.value.to_bits() << 12 == 0;
    if a.variance + b.variance == 0.0 && is_power_of_two {
        return rounded(local, true, precision);
    }
    // It may be a product with an approximate reciprocal.
    local.plus(precision.noise(2.0 * quotient)).stored(precision)
}

/// The larger or smaller operand. The other one's error counts as far as it reaches past it.
#[inline(always)]
fn extreme(function: Binary, [a, b]: [Point; 2]) -> Local<2> {
    let value = a.value.binary(function, b.value);
    let deviation = |x: Point| match (x.value - value).abs() {
        _ if x.variance == 0.0 => 0.0,
        gap if gap.is_finite() => (x.variance.sqrt() - gap / REACH).max(0.0),
        _ if x.variance == f64::INFINITY => f64::INFINITY,
        _ => 0.0,
    };
    let slope = |x: Point, deviation: f64| match deviation {
        0.0 => 0.0,
        f64::INFINITY => 1.0,
        _ => deviation / x.variance.sqrt(),
    };
    let (from_a, from_b) = (deviation(a), deviation(b));
    Local::new(
        value,
        if from_a >= from_b { [slope(a, from_a), 0.0] } else { [0.0, slope(b, from_b)] },
    )
}
