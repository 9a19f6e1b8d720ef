//! The errors of CUDA's fast intrinsics, from the tables in the CUDA programming guide and the PTX
//! manual.

use super::local::LocalError;
use crate::tensor::elementary;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

/// The largest relative size of one unit in the last place of an `f32`.
const ULP: f64 = f32::EPSILON as f64;

/// The relative error of `__fdividef`. It also covers the approximate roots and reciprocal.
pub(crate) const DIVISION: f64 = 2.0 * ULP;
/// `__fdividef` treats a divisor beyond 2^126 as infinite.
pub(crate) const LARGEST_DIVISOR: f64 = 1.0 / f32::MIN_POSITIVE as f64;
/// The relative error of `__tanhf`, 2^-11.
pub(crate) const TANH: f64 = 1.0 / 2048.0;
/// The absolute error of `__logf` on `[0.5, 2]`, 2^-21.41.
const LOG: f64 = 3.589e-7;
/// The absolute error of `__log2f` on `[0.5, 2]`, 2^-22.
const LOG2: f64 = 2.0 * ULP;
/// The absolute error of `__cosf` within ±π, 2^-21.19. The error of `__sinf` is a little less.
const WAVE: f64 = 4.180e-7;

/// The relative error of `__expf(x)`: 2 + 1.173 |x| units in the last place.
#[inline]
pub(crate) fn exp_error(x: f64) -> f64 {
    (2.0 + 1.173 * x.abs()) * ULP
}

/// The absolute error of `y = __logf(x)`. For `x` far from 1 it is 3 ulp.
#[inline]
pub(crate) fn log_error(y: f64) -> f64 {
    LOG.max(3.0 * ULP * y.abs())
}

/// The absolute error of `__sinf(x)` and `__cosf(x)`. Beyond ±π it grows with `|x|`, because the
/// rounding of the argument dominates.
#[inline]
pub(crate) fn sin_error(x: f64) -> f64 {
    WAVE * (x.abs() / PI).max(1.0)
}

/// The absolute error of `y = __powf(base, exponent)`, which is computed as
/// `exp2f(exponent * __log2f(base))`. `exp2f` errs by 2 ulp, and so does the logarithm for a base
/// far from 1.
pub(crate) fn pow_error(base: f64, exponent: f64, y: f64) -> f64 {
    let of_log2 = LOG2.max(2.0 * ULP * elementary::log2(base.abs()).abs());
    if y == 0.0 { 0.0 } else { (LN_2 * exponent.abs() * of_log2 + 2.0 * ULP) * y }
}

impl<const N: usize> LocalError<N> {
    /// Adds the error of an approximate function, which is at most `bound`. The error may be that
    /// large everywhere and changes slowly with the argument, so half of its variance counts as a
    /// systematic error that all elements share.
    #[inline]
    pub(crate) fn approximated(self, bound: f64) -> Self {
        let bound = if bound.is_finite() { bound } else { 0.0 };
        let half = bound * bound / 2.0;
        self.plus(half).drifting(bound * FRAC_1_SQRT_2)
    }
}
