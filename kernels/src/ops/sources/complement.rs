//! Complements: scalars of the form `1 - rate`, such as an optimiser's `1 - beta`.
//!
//! The graph only has the result of that subtraction, computed in `f64`. A kernel that receives
//! `beta` as an `f32` gets a noticeably different value, because the cancellation magnifies the
//! rounding error of `beta`. That second value can be computed exactly, so the budget accepts those
//! two values and needs no wider tolerance.

use crate::tensor::elementary::log;

/// The spacing of `f64` values just below 1. `F32_STEP` is the same for `f32`.
const F64_STEP: f64 = f64::EPSILON / 2.0;
const F32_STEP: f64 = f32::EPSILON as f64 / 2.0;

/// A scalar of the graph that may have been computed as `1 - rate`, such as an optimiser's
/// `1 - beta`. A kernel that subtracts in `f32` gets a noticeably different value.
#[derive(Clone, Copy)]
pub(crate) struct Complement {
    pub node: usize,
    pub exact: f64,
}

/// The value of `scalar` in a kernel that computes it as `1 - rate` from an `f32` rate.
pub(super) fn in_f32(scalar: f64) -> f64 {
    1.0 - f64::from((1.0 - scalar) as f32)
}

impl Complement {
    /// Finds those of a graph's `(node, value)` scalars that may have been computed as `1 - rate`,
    /// like an optimiser's `1 - beta`. The smallest comes first.
    ///
    /// A scalar qualifies if it has no bits below the last bit of the rate, as is true of any
    /// result of `1 - rate`, or if the graph also has the rate itself. It must also be below 0.5,
    /// and change by more than a rounding when it is computed in `f32`.
    pub fn among(scalars: &[(usize, f64)]) -> Vec<Self> {
        let mut values: Vec<f64> = scalars.iter().map(|&(_, value)| value).collect();
        values.sort_by(f64::total_cmp);
        let is_complement = |x: &Self| {
            let rate = 1.0 - x.exact;
            let has_rate = values.binary_search_by(|value| value.total_cmp(&rate)).is_ok();
            let lacks_low_bits = (x.exact / F64_STEP).fract() == 0.0;
            let differs = (x.in_f32() - x.exact).abs() > 2.0 * F32_STEP * x.exact;
            x.in_f32() > 0.0 && x.exact < 0.5 && differs && (has_rate || lacks_low_bits)
        };
        let candidates = scalars.iter().map(|&(node, exact)| Self { node, exact });
        let mut all: Vec<Self> = candidates.filter(is_complement).collect();
        all.sort_by(|a, b| a.exact.total_cmp(&b.exact));
        all.dedup_by_key(|complement| complement.exact);
        all
    }

    /// The scalar's value in a kernel that computes it as `1 - rate` from an `f32` rate.
    pub fn in_f32(self) -> f64 {
        in_f32(self.exact)
    }

    /// The error of another `scalar` in a kernel that computes `self` as `1 - rate` from an `f32`
    /// rate. That scalar may derive from the same rate, as Adam's `1 - rate^steps` does.
    ///
    /// With `p = rate^steps`, its relative error is `-p ln(p) / (1 - p)` times that of `1 - rate`.
    /// That factor is at most 1, and vanishes as the scalar nears 1. Rounding the power itself adds
    /// a quarter of an ulp on average.
    pub fn derived_error(self, scalar: f64) -> f64 {
        let relative = (self.in_f32() - self.exact).abs().max(F32_STEP / 4.0) / self.exact;
        let power = (1.0 - scalar.abs()).abs();
        let is_fraction = power > 0.0 && power < 1.0;
        let factor = if is_fraction { -power * log(power) / (1.0 - power) } else { 1.0 };
        if f64::from(scalar as f32) == scalar { 0.0 } else { factor * relative * scalar }
    }
}
