//! Scalars that a kernel computes by a subtraction from 1, as an optimiser does with `1 - beta`.
//!
//! The graph has the result of that in `f64`. A kernel that gets `beta` as an `f32` has another, since the cancellation
//! magnifies the rounding of `beta`. That other value is known exactly, so only those two are right.

/// The spacing of `f64` values just below 1, and of `f32` values.
const F64_STEP: f64 = f64::EPSILON / 2.0;
const F32_STEP: f64 = f32::EPSILON as f64 / 2.0;

/// A scalar of the graph that may be `1 - rate`.
#[derive(Clone, Copy)]
pub(crate) struct Complement {
    pub node: usize,
    pub exact: f64,
}

/// What a scalar becomes if it is `1 - rate` for a rate in `f32`.
pub(super) fn in_f32(scalar: f64) -> f64 {
    1.0 - f64::from((1.0 - scalar) as f32)
}

impl Complement {
    /// Those among a graph's scalars, the smallest first. A subtraction from 1 shows in a value: it has no bits below
    /// the last one of the rate. Otherwise the graph must have the rate itself.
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

    /// Its value in a kernel that subtracts in `f32`.
    pub fn in_f32(self) -> f64 {
        in_f32(self.exact)
    }

    /// The error of any other scalar in such a kernel, which may come from the same rate, as `1 - rate^steps` does.
    ///
    /// With `p` for that power, the complement's relative error arrives times `-p ln(p) / (1 - p)`. That is at most 1,
    /// and vanishes as the scalar nears 1. The power's own rounding is a quarter of a step on average.
    pub fn derived_error(self, scalar: f64) -> f64 {
        let relative = (self.in_f32() - self.exact).abs().max(F32_STEP / 4.0) / self.exact;
        let power = (1.0 - scalar.abs()).abs();
        let is_fraction = power > 0.0 && power < 1.0;
        let factor = if is_fraction { -power * libm::log(power) / (1.0 - power) } else { 1.0 };
        if f64::from(scalar as f32) == scalar { 0.0 } else { factor * relative * scalar }
    }
}
