//! The error of sums on tensor cores (arXiv 2512.07004).
//!
//! A tensor core aligns a group of exact products with the running sum, truncates their lowest
//! bits, and then truncates the group's sum to `f32`. Every truncation is towards zero, so the
//! errors add up linearly. The figures are Ampere's, with groups of 8 and one more bit than `f32`.
//! Hopper's error is half as large, and Volta's twice as large.

use crate::ops::prelude::*;
use crate::tensor::float::{self, FloatFormat};

/// The mean ulp of an `f32` relative to its magnitude, which is `1 / (2 ln 2)` times the ulp at 1.
const SPACING: f64 = 0.72 * f32::EPSILON as f64;
/// The number of products that a tensor core adds to its running sum in one step.
const GROUP: f64 = 8.0;
/// The mean error for each term from a tensor core's truncation of its running sum, relative to
/// that sum. It loses half an ulp once for every `GROUP` terms.
const SUM_LOSS: f64 = SPACING / 2.0 / GROUP;
/// The mean error from a tensor core's truncation of one product, relative to the running sum: half
/// an ulp of a format with one more bit than `f32`.
const PRODUCT_LOSS: f64 = SPACING / 2.0 / 2.0;
/// The mean magnitude of the product of two normal values, divided by its root mean square.
const MEAN_SIZE: f64 = std::f64::consts::FRAC_2_PI;
/// The expected truncation error of Ampere's tensor cores counts as this many standard deviations,
/// which leaves room for Volta's larger error.
const DEVIATIONS: f64 = 1.5;

/// Whether a kernel can pass the operand to a tensor core in 16 bits, with no further rounding.
pub(super) fn can_take(x: &Estimate) -> bool {
    let fits =
        |dtype| x.value.iter().all(|&value| float::round(value, dtype) == value || value.is_nan());
    x.origin.is_narrow || x.is_exact() && (fits(DType::F16) || fits(DType::BF16))
}

/// The factor by which a tensor core's truncation error grows for a row or column of `f16`
/// subnormals, and otherwise 1. A tensor core does not normalise them, and so aligns their products
/// as if they were the smallest normal value. This only applies to operands with no error, since
/// the errors of computed ones are larger than that loss. The row has `len` elements with this
/// Euclidean `norm`, all multiples of `grid`.
pub(super) fn inflation(len: f64, norm: f64, grid: f64) -> f64 {
    let format = FloatFormat::of(DType::F16);
    let is_f16 = grid >= format.quantum() && norm > 0.0;
    if is_f16 { (format.min_normal * len.sqrt() / norm).max(1.0) } else { 1.0 }
}

/// For each of `N` lines whose elements lie side by side, the fraction of positive elements minus
/// the fraction of negative ones.
#[inline(always)]
pub(super) fn balances<const N: usize>(elements: &[[f64; N]]) -> [f64; N] {
    let mut signs = [0.0; N];
    for values in elements {
        for (sum, &value) in signs.iter_mut().zip(values) {
            *sum += if value == 0.0 { 0.0 } else { 1f64.copysign(value) };
        }
    }
    signs.map(|sum| sum / elements.len().max(1) as f64)
}

/// The statistics of one dot product's terms that a tensor core's truncation error depends on.
pub(super) struct DotProductTerms {
    pub len: f64,
    pub sum: f64,
    /// The sum of the squared terms.
    pub squares: f64,
    /// The sum of the squared partial sums.
    pub partials: f64,
    /// The fraction of positive terms minus that of negative ones, estimated from the operands'
    /// signs.
    pub balance: f64,
}

impl DotProductTerms {
    /// The part of a tensor core's truncation error that is proportional to the dot product's
    /// total, as a standard deviation whose sign points towards zero. The running sum is half of
    /// the total on average.
    #[inline(always)]
    pub fn drift(&self) -> f64 {
        let by_size = (self.sum.abs() / (MEAN_SIZE * (self.len * self.squares).sqrt())).min(1.0);
        let balance = if by_size > self.balance.abs() { by_size } else { self.balance.abs() };
        -self.len * (SUM_LOSS + PRODUCT_LOSS * balance) * self.sum / 2.0 / DEVIATIONS
    }

    /// The variance of the part of a tensor core's truncation error that comes from the running
    /// sum's excursions around a straight line to the total. They form a Brownian bridge, whose
    /// mean has a variance of a twelfth of the summed squares. Sorted terms make them larger.
    #[inline(always)]
    pub fn variance(&self) -> f64 {
        let sorted = (self.partials / self.len - self.sum * self.sum / 3.0).max(0.0);
        (DEVIATIONS * self.len * SUM_LOSS).powi(2) * (self.squares / 12.0 + sorted)
    }
}
