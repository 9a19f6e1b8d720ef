//! The `approx` crate's traits for tensors. Two tensors are close if their dtypes and shapes are
//! equal and every pair of elements is close.
//!
//! As with plain floats, NaN is close to nothing. The default epsilon is that of `f32`, since the
//! traits' defaults cannot depend on the dtype.

use super::float;
use crate::{DType, HostTensor};
use approx::{AbsDiffEq, RelativeEq, UlpsEq};

fn all_pairs(a: &HostTensor, b: &HostTensor, is_close: impl Fn(f64, f64) -> bool) -> bool {
    if (a.dtype(), a.shape()) != (b.dtype(), b.shape()) {
        return false;
    }
    if a.dtype() != DType::I64 {
        return a.to_f64_vec().into_iter().zip(b.to_f64_vec()).all(|(a, b)| is_close(a, b));
    }
    // Different large integers can convert to the same `f64`. In that case, compare their exact
    // difference with zero.
    a.to_vec::<i64>().into_iter().zip(b.to_vec::<i64>()).all(|(a, b)| match (a as f64, b as f64) {
        (x, y) if x == y => is_close(a.abs_diff(b) as f64, 0.0),
        (x, y) => is_close(x, y),
    })
}

impl AbsDiffEq for HostTensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f32::EPSILON.into()
    }

    fn abs_diff_eq(&self, other: &Self, epsilon: f64) -> bool {
        all_pairs(self, other, |a, b| a.abs_diff_eq(&b, epsilon))
    }
}

impl RelativeEq for HostTensor {
    fn default_max_relative() -> f64 {
        f32::EPSILON.into()
    }

    fn relative_eq(&self, other: &Self, epsilon: f64, max_relative: f64) -> bool {
        all_pairs(self, other, |a, b| a.relative_eq(&b, epsilon, max_relative))
    }
}

/// Counts ulps in the tensors' own dtype.
impl UlpsEq for HostTensor {
    fn default_max_ulps() -> u32 {
        f32::default_max_ulps()
    }

    fn ulps_eq(&self, other: &Self, epsilon: f64, max_ulps: u32) -> bool {
        let steps = if self.dtype().is_float() { max_ulps.into() } else { 0 };
        all_pairs(self, other, |a, b| {
            a.abs_diff_eq(&b, epsilon)
                || a.signum() == b.signum() && float::ulp_distance(a, b, self.dtype()) <= steps
        })
    }
}
