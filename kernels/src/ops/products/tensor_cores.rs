//! The error of sums on tensor cores (arXiv 2512.07004).
//!
//! They align a group of exact products with the running sum and cut off the lowest bits, and then cut
//! the group's sum to `f32`. Each cut is toward zero, so the errors add up in full. The figures are
//! Ampere's, with groups of 8 and one more bit than `f32`. Hopper errs half as much, and Volta twice.

use super::factors::FactorSummary;
use crate::ops::prelude::*;
use crate::tensor::float::{self, FloatFormat};

/// The mean spacing of `f32` values, over their size: `1 / (2 ln 2)` of that at 1.
const SPACING: f64 = 0.72 * f32::EPSILON as f64;
/// The terms in a group.
const GROUP: f64 = 8.0;
/// What cutting the groups' sums loses for each term, over the size of the running sum: half a step for each group.
const OF_SUM: f64 = SPACING / 2.0 / GROUP;
/// What cutting a product loses, likewise: half of a step that has one more bit.
const OF_PRODUCT: f64 = SPACING / 2.0 / 2.0;
/// The mean size of the product of two normal values, over its root mean square.
const MEAN_SIZE: f64 = std::f64::consts::FRAC_2_PI;
/// How many deviations the expected loss is taken for. That leaves room for Volta's.
const DEVIATIONS: f64 = 1.5;

/// Whether an operand can be given to a tensor core without loss.
pub(super) fn can_take(x: &Estimate) -> bool {
    let fits =
        |dtype| x.value.iter().all(|&value| float::round(value, dtype) == value || value.is_nan());
    x.origin.is_narrow || x.is_exact() && (fits(DType::F16) || fits(DType::BF16))
}

/// By what factor a tensor core overrates a line. It does not normalise `f16` subnormals, and so aligns their products as
/// if they were the smallest normal value. The errors of computed values are larger than what that loses.
pub(super) fn overrating(line: &FactorSummary) -> f64 {
    let format = FloatFormat::of(DType::F16);
    let is_f16 = line.grid >= format.quantum() && line.length > 0.0;
    if is_f16 { (format.min_normal * line.profile.len.sqrt() / line.length).max(1.0) } else { 1.0 }
}

/// One element of a product.
pub(super) struct DotProductTerms {
    pub len: f64,
    pub sum: f64,
    pub squares: f64,
    /// The summed squares of the running sum.
    pub partials: f64,
    /// The share of positive terms less that of negative ones, as far as the operands' signs tell.
    pub balance: f64,
}

impl DotProductTerms {
    /// The deviation of the loss that follows from the total, whose running sum is half of it on average.
    #[inline]
    pub fn drift(&self) -> f64 {
        let by_size = (self.sum.abs() / (MEAN_SIZE * (self.len * self.squares).sqrt())).min(1.0);
        let balance = if by_size > self.balance.abs() { by_size } else { self.balance.abs() };
        -self.len * (OF_SUM + OF_PRODUCT * balance) * self.sum / 2.0 / DEVIATIONS
    }

    /// The variance of the loss on the running sum's way there. It strays as a Brownian bridge, whose
    /// mean has a twelfth of the summed squares as its variance.
    #[inline]
    pub fn variance(&self) -> f64 {
        let sorted = (self.partials / self.len - self.sum * self.sum / 3.0).max(0.0);
        (DEVIATIONS * self.len * OF_SUM).powi(2) * (self.squares / 12.0 + sorted)
    }
}
