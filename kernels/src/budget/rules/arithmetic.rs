//! The error of each elementwise operation.

use super::local::{Local, Point, Store};
use super::{fast_math, jumps, smooth};
use crate::budget::REACH;
use crate::budget::estimate::{Deviation, Estimate};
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
        Unary::Neg => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| Local::new(-x.value, [-1.0]),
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
                let Local { value, slopes: [slope, _], variance, drift, addend, store, is_open } =
                    larger;
                Local { value, slopes: [slope], variance, drift, addend, store, is_open }
            },
        ),
        Unary::Sqr => map(
            [x],
            precision,
            #[inline(always)]
            move |[x], _| {
                let Local { value, store, .. } = multiply([x, x]);
                let is_open = x.variance == f64::INFINITY;
                let square = Local { store, is_open, ..Local::new(value, [2.0 * x.value]) };
                square.plus(2.0 * x.variance * x.variance).drifting(x.variance)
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
    let sign = if function == Binary::Sub { -1.0 } else { 1.0 };
    // A scalar may have more digits than the dtype. Then even `1 * s` and `0 + s` round.
    let has_scalar = [&a, &b].iter().any(|x| x.shape.is_empty() && !x.is_exact());
    let stored = move |local: Local<2>| {
        let rounds = has_scalar & (local.store != Store::FromExact) & (local.value != 0.0);
        if rounds { local.stored() } else { local }
    };
    match function {
        Binary::Add | Binary::Sub if terms == [0.0; 2] || !precision.dtype.is_float() => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, _| stored(add(x, sign)),
        ),
        Binary::Add | Binary::Sub => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, precision| stored(add_to_sum(x, sign, terms, precision)),
        ),
        Binary::Mul if Arc::ptr_eq(&a, &b) => {
            drop(b);
            unary(Unary::Sqr, a, precision)
        }
        Binary::Mul if only_scales(&a, &b, precision) => scaled(b, a.value[0]),
        Binary::Mul if only_scales(&b, &a, precision) => scaled(a, b.value[0]),
        Binary::Mul => map(
            [a, b],
            precision,
            #[inline(always)]
            move |x, _| stored(multiply(x)),
        ),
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

/// Whether `factor` is one positive power of two that takes none of `x` out of the normal range. Then
/// nothing is rounded, and the samples stay as they are.
fn only_scales(factor: &Estimate, x: &Estimate, precision: &Precision) -> bool {
    if !(factor.shape.is_empty() && precision.dtype.is_float()) {
        return false;
    }
    let factor = Point { value: factor.value[0], variance: factor.variance(0) };
    let (least, most) =
        (2.0 * precision.store.format.min_normal / factor.value, f64::MAX / factor.value);
    let strays = |value: &&f64| (value.abs() < least) | (value.abs() > most);
    is_power_of_two(factor) && factor.value > 0.0 && x.value.iter().filter(strays).count() == 0
}

fn scaled(x: Arc<Estimate>, factor: f64) -> Estimate {
    let mut x = Estimate::owned(x);
    x.alternatives.clear();
    x.value.iter_mut().for_each(|value| *value *= factor);
    x.deviation
        .iter_mut()
        .for_each(|deviation| *deviation = Deviation::new(deviation.get() * factor));
    x
}

/// `x * weight + bias`, with both roundings.
pub(super) fn scale_and_shift(operands: [Arc<Estimate>; 3], precision: &Precision) -> Estimate {
    map(
        operands,
        precision,
        #[inline(always)]
        |[x, weight, bias], precision| {
            let product = multiply([x, weight]);
            let local = Local::new(product.value + bias.value, [weight.value, x.value, 1.0]);
            let local = Local { is_open: product.is_open, ..local }.drifting(product.drift);
            let is_exact = x.variance + weight.variance + product.value.abs() == 0.0;
            match is_exact {
                true => local,
                false => {
                    local.plus(product.variance + precision.store.variance(product.value)).stored()
                }
            }
        },
    )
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
            move |[x], _| {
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
                rounded(local, Store::Rounded, x.variance == 0.0)
            },
        ),
    }
}

/// A result that is rounded as `store` says, unless it has no error so far.
#[inline(always)]
fn rounded<const N: usize>(local: Local<N>, store: Store, is_exact: bool) -> Local<N> {
    Local { store: if is_exact { Store::FromExact } else { store }, ..local }
}

/// `a + sign * b`.
#[inline(always)]
fn add([a, b]: [Point; 2], sign: f64) -> Local<2> {
    let (x, y) = (a.value, sign * b.value);
    let (sum, (larger, addend)) = (x + y, if x.abs() < y.abs() { (y, x) } else { (x, y) });
    let is_exact = (a.variance + b.variance == 0.0) & (sum - larger == addend);
    let adds_nothing = (x.abs() + a.variance == 0.0) | (y.abs() + b.variance == 0.0);
    let store = if adds_nothing { Store::Unchanged } else { Store::Rounded };
    rounded(Local { addend, ..Local::new(sum, [1.0, sign]) }, store, is_exact)
}

/// As [`add`], where an operand is a sum of `terms` terms. That may have been accumulated on top of the
/// other, as a matmul is on its bias, and each of those additions rounds at the larger size.
#[inline(always)]
fn add_to_sum([a, b]: [Point; 2], sign: f64, terms: [f64; 2], precision: &Precision) -> Local<2> {
    let (local, x, y) = (add([a, b], sign), a.value, b.value);
    let sizes = terms[0] * y * y + terms[1] * x * x + (terms[0] + terms[1]) * (x * y).abs();
    local.plus(if local.store == Store::FromExact {
        0.0
    } else {
        precision.accumulator.relative * sizes
    })
}

/// Whether an operand only changes the exponent of what it multiplies or divides.
#[inline(always)]
fn is_power_of_two(x: Point) -> bool {
    (x.variance == 0.0) & (x.value.to_bits() << 12 == 0)
}

#[inline(always)]
fn multiply([a, b]: [Point; 2]) -> Local<2> {
    let product = a.value * b.value;
    let is_exact = (a.variance + b.variance == 0.0) & (a.value.mul_add(b.value, -product) == 0.0);
    let store =
        if is_power_of_two(a) | is_power_of_two(b) { Store::Scaled } else { Store::Rounded };
    let (from_a, from_b) = (a.value - 1.0, b.value - 1.0);
    let (moved, by) =
        if from_a.abs() < from_b.abs() { (b.value, from_a) } else { (a.value, from_b) };
    let addend = if by.abs() < NEAR_ONE { moved * by } else { f64::NAN };
    // What may be anything may be Inf or NaN, which a factor of zero does not undo.
    let is_open = a.value.is_infinite() & b.reaches(0.0)
        | b.value.is_infinite() & a.reaches(0.0)
        | (a.variance + b.variance == f64::INFINITY);
    let both =
        if (a.variance == 0.0) | (b.variance == 0.0) { 0.0 } else { a.variance * b.variance };
    // Where both operands are all error, they may be the same error, whose square is never negative.
    let is_all_error = (a.value * a.value < a.variance) & (b.value * b.value < b.variance);
    let local = Local { addend, is_open, ..Local::new(product, [b.value, a.value]) };
    rounded(
        local.plus(both).drifting(if is_all_error { both } else { 0.0 }.sqrt()),
        store,
        is_exact,
    )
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
    // Both slopes are steeper on the side of the pole, by one factor, so errors cancel as far as they really do.
    // A slight excess fades, or it would compound over a deep graph.
    let nearest = (b.value.abs() - smooth::PROBE * b.variance.sqrt()).max(floor);
    let excess = (b.value.abs() / nearest - 1.0).max(0.0);
    let slope = (1.0 + excess * (8.0 * excess).min(1.0)) / b.value;
    let local = Local::new(quotient, [slope, -quotient * slope]);
    if precision.fast_math {
        let share =
            if b.value.abs() > fast_math::LARGEST_DIVISOR { 1.0 } else { fast_math::DIVISION };
        return local.approximated(share * quotient).stored();
    }
    if is_power_of_two(b) && b.value != 0.0 {
        return rounded(local, Store::Scaled, a.variance == 0.0);
    }
    let addend = if (b.value - 1.0).abs() < NEAR_ONE { quotient - a.value } else { f64::NAN };
    // It may be a product with an approximate reciprocal.
    Local { addend, ..local }.plus(precision.noise(2.0 * quotient)).stored()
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
