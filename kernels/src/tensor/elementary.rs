//! The elementary functions that the references apply to whole tensors, in `f64`.
//!
//! They have no branches and no calls, so a loop over them vectorises, and they are optimised with
//! this crate whatever the profile of its dependencies is. They use only operations that IEEE 754
//! defines exactly, and so give the same bits on every platform. The tests below hold each to its
//! stated error. The coefficients are Chebyshev fits.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

/// Adding this rounds a number to an integer, and leaves that in the lowest bits of the `f64`.
const TO_INTEGER: f64 = (3u64 << 51) as f64;
/// `ln(2)` as a sum. The first part has 32 bits, so its product with any exponent is exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];

/// `(exp(r) - 1 - r) / r^2`, for `|r|` up to `ln(2) / 2`.
#[rustfmt::skip]
const EXP: [f64; 11] = [
    0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326141, 0.0013888888888883752,
    0.00019841269874800493, 2.4801587325533363e-5, 2.7557255425746435e-6, 2.7557273661348637e-7,
    2.510520637395701e-8, 2.0914679376583935e-9,
];
/// `erf(x) / x - 1` as a function of `x^2`, for `|x|` up to 1.
#[rustfmt::skip]
const ERF: [f64; 12] = [
    0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
    0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-5,
    1.6447424703317362e-6, -1.6208483801871705e-7, 1.3720064546777686e-8, -7.795898827002142e-10,
];
/// `(1 + 2x) exp(x^2) erfc(x) - 1` as a function of `(x - 4) / (x + 4)`, for `x` from 0 to 28. This
/// form is Shepherd and Laframboise's.
#[rustfmt::skip]
const ERFC: [f64; 23] = [
    0.2329951186255525, -0.1396211168405629, 0.01537965210262074, 0.06809705425473732,
    -0.10103906603635213, 0.09373283499679412, -0.06633036581152939, 0.03716751556249286,
    -0.016197734059115006, 0.005031969755895426, -0.00075777334141333, -0.00019925550755614952,
    0.000150622243948303, -2.4403169244974074e-5, -1.1224789135154701e-5, 5.7178872846321855e-6,
    3.0135049944875397e-7, -8.351619688696847e-7, 6.270727157198311e-8, 1.1534943745754157e-7,
    -7.71541861441783e-9, -1.3670989863347383e-8, -1.8206098680308682e-9,
];

/// The polynomial with these coefficients, the constant first. Its even and odd terms are separate
/// chains, which halves the latency.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let (square, mut chains) = (x * x, [0.0; 2]);
    let mut power = N;
    while power > 1 {
        power -= 1;
        let higher = if power + 2 < N { chains[power % 2] * square } else { -0.0 };
        chains[power % 2] = higher + coefficients[power];
    }
    coefficients[0] + (chains[1] * x + chains[0] * square)
}

/// `2^n`, for a whole number `n` in the range of normal exponents.
#[inline(always)]
fn power_of_two(n: f64) -> f64 {
    f64::from_bits((n + (TO_INTEGER + 1023.0)).to_bits() << 52)
}

/// Splits `exp(x + low)` into `2^n * (1 + fraction)`, and returns `n` and the fraction.
#[inline(always)]
fn exp_parts(x: f64, low: f64) -> (f64, f64) {
    let n = x * LOG2_E + TO_INTEGER - TO_INTEGER;
    let r = x - n * LN_2[0] + (low - n * LN_2[1]);
    (n, r + r * r * polynomial(EXP, r))
}

/// `factor * exp(x + low)`, where `low` is a small correction.
#[inline(always)]
fn scaled_exp(factor: f64, x: f64, low: f64) -> f64 {
    /// The result is zero below the first of these arguments, and infinite above the second.
    const RANGE: [f64; 2] = [-746.0, 710.0];
    // Arithmetic that underflows is slow, so it is not done for a result that is known to be zero.
    let is_zero = x < RANGE[0];
    let x = if x > RANGE[1] { RANGE[1] } else { x };
    let (n, fraction) = exp_parts(if is_zero { 0.0 } else { x }, low);
    // The power of two is applied in two halves, since it may be beyond the normal range.
    let half = 0.5 * n + TO_INTEGER - TO_INTEGER;
    let y = (factor + factor * fraction) * power_of_two(half) * power_of_two(n - half);
    if is_zero { 0.0 } else { y }
}

/// `e^x`, within 1 ulp.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    scaled_exp(1.0, x, -0.0)
}

/// The natural logarithm, within 1 ulp. With `x = 2^n * (1 + f)` and `s = f / (2 + f)`, it sums the
/// series of `ln(1 + f) = 2 atanh(s)`.
#[inline(always)]
pub(crate) fn log(x: f64) -> f64 {
    /// A subnormal argument is first multiplied by 2 to this power.
    const SHIFT: f64 = 54.0;
    let shift = if x < f64::MIN_POSITIVE { SHIFT } else { 0.0 };
    let bits = (x * power_of_two(shift)).to_bits();
    let biased = bits.wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let f = f64::from_bits(bits.wrapping_sub(biased << 52).wrapping_add(1f64.to_bits())) - 1.0;
    let n = f64::from_bits(TO_INTEGER.to_bits() | biased) - (TO_INTEGER + 1023.0) - shift;
    let (s, half_square) = (f / (2.0 + f), 0.5 * f * f);
    let odd = [3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0, 17.0, 19.0, 21.0];
    let series = s * s * polynomial(odd.map(|k| 2.0 / k), s * s);
    let y = s * (half_square + series) + n * LN_2[1] - half_square + f + n * LN_2[0];
    let unusual = if x < 0.0 { f64::NAN } else { x };
    let unusual = if x == 0.0 { f64::NEG_INFINITY } else { unusual };
    if (x > 0.0) & (x < f64::INFINITY) { y } else { unusual }
}

/// The logarithm to the base 2, within 2 ulp.
pub(crate) fn log2(x: f64) -> f64 {
    log(x) * LOG2_E
}

/// `ln(1 + x)`, within 2 ulp.
#[inline(always)]
pub(crate) fn log1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    let (y, lost) = (log(sum), x - (sum - 1.0));
    if y.is_finite() { (y + lost / sum).copysign(x) } else { y }
}

/// The hyperbolic tangent, within 3 ulp.
#[inline(always)]
pub(crate) fn tanh(x: f64) -> f64 {
    /// Beyond this the result rounds to 1.
    const SATURATED: f64 = 20.0;
    let size = if x.abs() > SATURATED { SATURATED } else { x.abs() };
    let (n, fraction) = exp_parts(2.0 * size, -0.0);
    let exp_minus_one = power_of_two(n) * fraction + (power_of_two(n) - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// The error function, within 2 ulp.
#[inline(always)]
pub(crate) fn erf(x: f64) -> f64 {
    let (near_zero, far) =
        (x + x * polynomial(ERF, x * x), (1.0 - upper_tail(x.abs())).copysign(x));
    if x.abs() < 1.0 { near_zero } else { far }
}

/// `1 - erf(x)`, within 5 ulp.
#[inline(always)]
pub(crate) fn erfc(x: f64) -> f64 {
    let tail = upper_tail(x.abs());
    if x < 0.0 { 2.0 - tail } else { tail }
}

/// `erfc(x)` for `x >= 0`.
#[inline(always)]
fn upper_tail(x: f64) -> f64 {
    /// Beyond this the result rounds to 0.
    const VANISHED: f64 = 28.0;
    let x = if x > VANISHED { VANISHED } else { x };
    let factor = (1.0 + polynomial(ERFC, (x - 4.0) / (x + 4.0))) / (1.0 + 2.0 * x);
    // The square of the upper half of the digits is exact.
    let upper = f64::from_bits(x.to_bits() & (u64::MAX << 27));
    scaled_exp(factor, -upper * upper, (upper - x) * (upper + x))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::tensor::float::ulp_distance;
    use crate::tensor::random::RandomStream;

    #[test]
    fn each_function_keeps_its_stated_distance_from_libm() {
        let mut stream = RandomStream::new(0, "x");
        let mut points = vec![0.0, 1.0, 5e-324, f64::MAX, f64::INFINITY, f64::NAN, 709.78, 745.1];
        for end in [0.01, 1.0, 3.0, 30.0, 750.0] {
            points.extend(stream.uniform(40_000, 0.0, end));
        }
        points.extend(stream.uniform(40_000, -1074.0, 1024.0).into_iter().map(libm::exp2));
        type Function = fn(f64) -> f64;
        let functions: [(&str, Function, Function, u64); 7] = [
            ("exp", exp, libm::exp, 1),
            ("log", log, libm::log, 1),
            ("log2", log2, libm::log2, 2),
            ("log1p", log1p, libm::log1p, 2),
            ("tanh", tanh, libm::tanh, 3),
            ("erf", erf, libm::erf, 2),
            ("erfc", erfc, libm::erfc, 5),
        ];
        for (name, ours, theirs, ulps) in functions {
            for x in points.iter().flat_map(|&x| [x, -x]) {
                let (found, wanted) = (ours(x), theirs(x));
                let is_near = found.is_sign_negative() == wanted.is_sign_negative()
                    && found.is_finite() == wanted.is_finite()
                    && ulp_distance(found, wanted, DType::F64) <= ulps;
                let agree = if wanted.is_nan() { found.is_nan() } else { is_near };
                assert!(agree, "{name}({x:e}) is {found:e}, not {wanted:e}");
            }
        }
    }
}
