//! The ways in which correct libraries add up terms and approximate functions, all in `f32`.

use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E};

pub type Sum = fn(&[f32]) -> f32;

/// Orders of summation: a plain loop in each direction, a vectorised loop, a tree, and a split into
/// blocks.
pub const SUMS: [Sum; 5] = [forward, backward, in_lanes, pairwise, in_blocks];

pub fn forward(terms: &[f32]) -> f32 {
    terms.iter().sum()
}

fn backward(terms: &[f32]) -> f32 {
    terms.iter().rev().sum()
}

fn in_lanes(terms: &[f32]) -> f32 {
    const LANES: usize = 8;
    (0..LANES).map(|lane| terms.iter().skip(lane).step_by(LANES).sum::<f32>()).sum()
}

pub fn pairwise(terms: &[f32]) -> f32 {
    if terms.len() <= 2 {
        return forward(terms);
    }
    let (left, right) = terms.split_at(terms.len() / 2);
    pairwise(left) + pairwise(right)
}

fn in_blocks(terms: &[f32]) -> f32 {
    const BLOCK: usize = 64;
    terms.chunks(BLOCK).map(forward).sum()
}

pub fn each(row: &[f32], function: impl Fn(f32) -> f32) -> Vec<f32> {
    row.iter().copied().map(function).collect()
}

pub fn products(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

/// A dot product as a plain loop of fused multiply-adds.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).fold(0.0, |sum, (a, &b)| a.mul_add(b, sum))
}

/// Applies `dot` to each row of `left` and each row of `right`, which gives `left` times the
/// transpose of `right`.
pub fn row_by_row(
    left: &[f32],
    right: &[f32],
    width: usize,
    dot: impl Fn(&[f32], &[f32]) -> f32,
) -> Vec<f32> {
    let pairs = left.chunks(width).flat_map(|a| right.chunks(width).map(move |b| (a, b)));
    pairs.map(|(a, b)| dot(a, b)).collect()
}

pub fn largest(values: &[f32]) -> f32 {
    values.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

/// The mean, and the sum of squared distances from the mean.
pub type Moments = (f32, f32);

pub fn two_passes(values: &[f32], sum: Sum) -> Moments {
    let mean = sum(values) / values.len() as f32;
    let squares: Vec<f32> = values.iter().map(|x| (x - mean) * (x - mean)).collect();
    (mean, sum(&squares))
}

pub fn welford(values: &[f32]) -> Moments {
    let (mut mean, mut squares) = (0.0, 0.0);
    for (seen, x) in values.iter().enumerate() {
        let distance = x - mean;
        mean += distance / (seen + 1) as f32;
        squares += distance * (x - mean);
    }
    (mean, squares)
}

/// A softmax's maximum and denominator in one pass, which rescales the sum at each new maximum.
pub fn online_denominator(logits: &[f32]) -> (f32, f32) {
    logits.iter().fold((f32::MIN, 0.0), |(max, sum), &x| {
        let next = max.max(x);
        (next, sum * exp_by_exp2(max - next) + exp_by_exp2(x - next))
    })
}

/// Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first.
fn polynomial(x: f32, coefficients: &[f32]) -> f32 {
    coefficients.iter().fold(0.0, |sum, &coefficient| sum.mul_add(x, coefficient))
}

pub fn exp_by_exp2(x: f32) -> f32 {
    (x * LOG2_E).exp2()
}

/// `exp` as vectorised libraries compute it: a range reduction by a multiple of ln 2, and a
/// polynomial of degree five.
pub fn exp_by_polynomial(x: f32) -> f32 {
    const SERIES: [f32; 6] =
        [0.008_289_291, 0.041_897_82, 0.166_676_52, 0.499_991_5, 0.999_999_7, 1.0];
    let doublings = (x * LOG2_E).round();
    polynomial(doublings.mul_add(-LN_2, x), &SERIES) * doublings.exp2()
}

/// `sin` by its Taylor series, after a range reduction by a multiple of π that is split in two
/// parts.
pub fn sin_by_polynomial(x: f32) -> f32 {
    sin_after(x, (x * FRAC_1_PI).round(), 0.0)
}

pub fn cos_by_polynomial(x: f32) -> f32 {
    sin_after(x, (x * FRAC_1_PI + 0.5).round(), 0.5)
}

/// Computes `sin(x + phase * π)`. `half_turns` is the whole number nearest to that argument over π.
fn sin_after(x: f32, half_turns: f32, phase: f32) -> f32 {
    const PI: [f32; 2] = [201.0 / 64.0, 9.676_536e-4];
    const FACTORIALS: [f32; 6] = [-39_916_800.0, 362_880.0, -5040.0, 120.0, -6.0, 1.0];
    let rest = x - (half_turns - phase) * PI[0] - (half_turns - phase) * PI[1];
    let sign = if half_turns % 2.0 == 0.0 { 1.0 } else { -1.0 };
    sign * rest * polynomial(rest * rest, &FACTORIALS.map(f32::recip))
}

pub fn tanh_by_exp(x: f32) -> f32 {
    1.0 - 2.0 / (exp_by_exp2(2.0 * x) + 1.0)
}

/// `tanh` by the rational function of Eigen and ONNX Runtime.
pub fn tanh_by_quotient(x: f32) -> f32 {
    const SATURATION: f32 = 9.0;
    const ODD: [f32; 7] = [
        -2.760_768_4e-16,
        2.000_188e-13,
        -8.604_672e-11,
        5.122_297_3e-8,
        1.485_722_35e-5,
        6.372_619_5e-4,
        4.893_524_6e-3,
    ];
    const EVEN: [f32; 4] = [1.198_258_4e-6, 1.185_347_1e-4, 2.268_434_7e-3, 4.893_525e-3];
    let x = x.clamp(-SATURATION, SATURATION);
    x * polynomial(x * x, &ODD) / polynomial(x * x, &EVEN)
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp_by_exp2(-x))
}

pub fn sigmoid_by_tanh(x: f32) -> f32 {
    0.5 + 0.5 * tanh_by_quotient(0.5 * x)
}

/// `erf` by formula 7.1.26 of Abramowitz and Stegun, as in PyTorch's vectorised code.
pub fn erf_by_polynomial(x: f32) -> f32 {
    const SCALE: f32 = 0.327_591_1;
    const SERIES: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let t = 1.0 / (1.0 + SCALE * x.abs());
    (1.0 - t * polynomial(t, &SERIES) * (-x * x).exp()).copysign(x)
}

/// Rounds a value to 12 bits, the accuracy of x86's reciprocal estimate instructions.
fn estimate(value: f32) -> f32 {
    const DROPPED: u32 = 12;
    let rounded = value.to_bits() + (1 << (DROPPED - 1));
    f32::from_bits(rounded >> DROPPED << DROPPED)
}

pub fn recip_by_newton(x: f32) -> f32 {
    let guess = estimate(x.recip());
    guess * (2.0 - x * guess)
}

pub fn rsqrt_by_newton(x: f32) -> f32 {
    let guess = estimate(x.sqrt().recip());
    guess * (1.5 - 0.5 * x * guess * guess)
}
