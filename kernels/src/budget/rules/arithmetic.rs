//! The error of each elementwise operation.

use super::local::{Local, Point};
use super::{fast_math, jumps, smooth};
use crate::budget::REACH;
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::pointwise::map;
use crate::graph::{Binary, Unary};
use crate::real::Real;
use crate::{DType, HostTensor, float};
use std::sync::Arc;

/// A factor this near 1 moves a value by little, and so rounds it as a small addend does.
const NEAR_ONE: f64 = 0.125;

/// The mean of an error whose one side is cut off, in deviations: 0.4 at the cut, and less away from it.
const CLIPPED_MEAN: f64 = 0.2;

/// An input has no error, unless it may be flushed.
pub(super) fn input(tensor: &HostTensor, precision: &Precision) -> Estimate {
    let input = Estimate::exact(tensor.shape(), tensor.to_f64_vec());
    if !precision.store.flushes() {
        return input;
    }
    map([Arc::new(input)], precision, |[x], precision| {
        let lost = precision.store.flushed(x.value);
        Local::new(x.value, [0.0]).plus(lost * lost / 2.0).drifting(-lost / 2.0)
    })
}

pub(super) fn unary(function: Unary, x: Arc<Estimate>, precision: &Precision) -> Estimate {
    let floor = x.traits.floor.unwrap_or(f64::NEG_INFINITY);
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
                let Local { value, slopes: [slope, _], variance, drift, addend, is_open } = larger;
                Local { value, slopes: [slope], variance, drift, addend, is_open }
            },
        ),
        Unary::Sqr => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], precision| {
                let is_exact = x.variance == 0.0 && is_held(x.value, x.value, precision);
                let square =
                    rounded(Local::new(x.value * x.value, [2.0 * x.value]), is_exact, precision);
                Local { is_open: x.variance == f64::INFINITY, ..square }
                    .plus(2.0 * x.variance * x.variance)
                    .drifting(x.variance)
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

pub(super) fn binary(
    function: Binary,
    [a, b]: [Arc<Estimate>; 2],
    precision: &Precision,
) -> Estimate {
    let floors = [&a, &b].map(|x| x.traits.floor.unwrap_or(f64::NEG_INFINITY));
    // Only a bias or another input is at hand before the sum that it is added to.
    let can_start = |x: &Estimate, sum: &Estimate| x.is_exact() || x.value.len() < sum.value.len();
    let terms = [(&a, &b), (&b, &a)]
        .map(|(sum, x)| if can_start(x, sum) { sum.traits.terms as f64 } else { 0.0 });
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
        Binary::Mul if Arc::ptr_eq(&a, &b) => {
            drop(b);
            unary(Unary::Sqr, a, precision)
        }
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

/// A conversion overflows in exact too. Its rounding enters the variance and not the value.
/// With `ends_scaling` a factor of all elements may have been converted too.
pub(super) fn cast(x: Arc<Estimate>, ends_scaling: bool, precision: &Precision) -> Estimate {
    let dtype = precision.dtype;
    let format = float::Format::of(dtype);
    let of_factor = if ends_scaling { precision.store.relative.sqrt() } else { 0.0 };
    let edge = format.max + format.ulp(format.max) / 2.0;
    match dtype {
        DType::I64 => jumps::truncate(x, precision),
        DType::Bool => jumps::is_nonzero(&x, precision),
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
                let local = Local::new(value, [1.0]).drifting(if value.is_finite() {
                    of_factor * value
                } else {
                    0.0
                });
                rounded(local, x.variance == 0.0, precision)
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
    let addend = if x.abs() < y.abs() { x } else { y };
    let mut local = Local { addend, ..Local::new(sum, [1.0, sign]) };
    let is_exact = a.variance + b.variance == 0.0 && sum - x == y && sum - y == x;
    if terms != [0.0; 2] && !is_exact && precision.dtype.is_float() {
        let sizes = terms[0] * y * y + terms[1] * x * x + terms[0].max(terms[1]) * (x * y).abs();
        local = local.plus(precision.accumulator.relative * sizes);
    }
    let adds_nothing =
        (a.value == 0.0) & (a.variance == 0.0) | (b.value == 0.0) & (b.variance == 0.0);
    if adds_nothing && precision.dtype.is_float() {
        Local::new(sum, [1.0, sign])
    } else {
        rounded(local, is_exact, precision)
    }
}

/// Whether an operand only changes the exponent of what it multiplies or divides.
#[inline(always)]
fn is_power_of_two(x: Point) -> bool {
    (x.variance == 0.0) & (x.value.to_bits() << 12 == 0) & (x.value != 0.0)
}

/// As [`rounded`], for a result with the digits of an operand. Only the subnormal range can round it.
#[inline(always)]
fn scaled<const N: usize>(local: Local<N>, is_exact: bool, precision: &Precision) -> Local<N> {
    let is_normal = local.value.abs() >= 2.0 * precision.store.format.min_normal;
    if is_normal && !is_exact { local } else { rounded(local, is_exact, precision) }
}

#[inline(always)]
fn multiply([a, b]: [Point; 2], precision: &Precision) -> Local<2> {
    let product = a.value * b.value;
    if !product.is_finite()
        && (a.value.is_infinite() && b.reaches(0.0) || b.value.is_infinite() && a.reaches(0.0))
    {
        return Local::unbounded(product);
    }
    let is_exact = a.variance + b.variance == 0.0 && is_held(a.value, b.value, precision);
    let both = if a.variance == 0.0 || b.variance == 0.0 { 0.0 } else { a.variance * b.variance };
    // Where both operands are all error, they may be the same error, whose square is never negative.
    let is_all_error = (a.value * a.value < a.variance) & (b.value * b.value < b.variance);
    let drift = if is_all_error { both.sqrt() } else { 0.0 };
    let moved =
        |x: f64, by: f64| if (by - 1.0).abs() < NEAR_ONE { x * (by - 1.0) } else { f64::NAN };
    let addend = if (a.value - 1.0).abs() < (b.value - 1.0).abs() {
        moved(b.value, a.value)
    } else {
        moved(a.value, b.value)
    };
    let local = Local { addend, ..Local::new(product, [b.value, a.value]) };
    match is_power_of_two(a) | is_power_of_two(b) {
        true => scaled(local, is_exact, precision),
        false => rounded(local.plus(both).drifting(drift), is_exact, precision),
    }
}

/// Whether an `f64` holds the product. That of two narrower values it always does.
#[inline(always)]
fn is_held(a: f64, b: f64, precision: &Precision) -> bool {
    precision.dtype != DType::F64 || a.mul_add(b, -(a * b)) == 0.0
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
    if precision.fast_math {
        let share =
            if b.value.abs() > fast_math::LARGEST_DIVISOR { 1.0 } else { fast_math::DIVISION };
        return local.approximated(share * quotient.abs()).stored(precision);
    }
    if is_power_of_two(b) {
        return scaled(local, a.variance == 0.0, precision);
    }
    // It may be a product with an approximate reciprocal.
    local.plus(precision.noise(2.0 * quotient)).stored(precision)
}

/// The larger or smaller operand, with its error. The other one's counts as far as it reaches past it.
#[inline(always)]
fn extreme(function: Binary, [a, b]: [Point; 2]) -> Local<2> {
    let value = a.value.binary(function, b.value);
    let (gap, deviation) = ((a.value - b.value).abs(), (a.variance + b.variance).sqrt());
    let is_first = value == a.value || a.value.is_nan();
    let local = Local::new(value, if is_first { [1.0, 0.0] } else { [0.0, 1.0] });
    let overlap = overlap(gap, deviation);
    let pull = if function == Binary::Maximum { overlap } else { -overlap };
    let beyond = (overlap * overlap - if is_first { a.variance } else { b.variance }).max(0.0);
    Local { is_open: deviation == f64::INFINITY, ..local }
        .plus(beyond)
        .drifting(CLIPPED_MEAN * pull)
}

/// How far an error of this deviation reaches beyond a gap, in the sense of a deviation.
#[inline(always)]
fn overlap(gap: f64, deviation: f64) -> f64 {
    let overlap = deviation - gap / REACH;
    if overlap > 0.0 { overlap } else { 0.0 }
}
