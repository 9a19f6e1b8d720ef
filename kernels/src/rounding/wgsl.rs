//! The errors that WGSL permits, from "Floating Point Accuracy" in its specification.

use crate::tensor::elementary;
use crate::tensor::float::power_of_two;
use std::f64::consts::{LN_2, PI};

/// WGSL's error bounds for arithmetic in one float type.
#[derive(Clone, Copy)]
pub(crate) struct WgslBounds {
    /// The largest relative size of one unit in the last place.
    ulp: f64,
    /// The error of `exp(0)`, in ulp.
    exp: f64,
    /// The absolute error of a logarithm on `[0.5, 2]`.
    log: f64,
    /// The absolute error of `sin` and `cos` within ±π.
    wave: f64,
    /// WGSL promises no accuracy for a divisor of a larger magnitude.
    largest_divisor: f64,
}

/// The absolute error that `tanh` may always have.
const TANH: f64 = 1e-5;

impl WgslBounds {
    pub const F32: Self = Self {
        ulp: power_of_two(-23),
        exp: 3.0,
        log: power_of_two(-21),
        wave: power_of_two(-11),
        largest_divisor: power_of_two(126),
    };
    pub const F16: Self = Self {
        ulp: power_of_two(-10),
        exp: 1.0,
        log: power_of_two(-7),
        wave: power_of_two(-7),
        largest_divisor: power_of_two(14),
    };

    /// The relative error of a division by `divisor`.
    #[inline]
    pub fn div_error(self, divisor: f64) -> f64 {
        if divisor.abs() > self.largest_divisor { 1.0 } else { 2.5 * self.ulp }
    }

    /// The relative error of `inverseSqrt`.
    #[inline]
    pub fn rsqrt_error(self) -> f64 {
        2.0 * self.ulp
    }

    /// The relative error of `exp(x)` and `exp2(x)`.
    #[inline]
    pub fn exp_error(self, x: f64) -> f64 {
        (self.exp + 2.0 * x.abs()) * self.ulp
    }

    /// The absolute error of a `log` that gives `y`.
    #[inline]
    pub fn log_error(self, y: f64) -> f64 {
        if y.abs() <= LN_2 { self.log } else { 3.0 * self.ulp * y.abs() }
    }

    /// The absolute error of `sin(x)` and `cos(x)`. WGSL promises nothing beyond ±π. There the
    /// error of first reducing the argument to that range is added.
    #[inline]
    pub fn sin_error(self, x: f64) -> f64 {
        self.wave + self.ulp * (x.abs() - PI).max(0.0)
    }

    /// The absolute error of `y = tanh(x)`, which may be computed as `sinh(x) / cosh(x)` from two
    /// calls of `exp`.
    #[inline]
    pub fn tanh_error(self, x: f64, y: f64) -> f64 {
        TANH.max(self.exp_error(x) * (1.0 - y * y) + self.div_error(1.0) * y.abs())
    }

    /// The absolute error of `y = pow(base, exponent)`, which may be computed as
    /// `exp2(exponent * log2(base))`.
    pub fn pow_error(self, base: f64, exponent: f64, y: f64) -> f64 {
        let log2 = elementary::log2(base.abs());
        let of_log2 = if log2.abs() <= 1.0 { self.log } else { 3.0 * self.ulp * log2.abs() };
        let relative = LN_2 * exponent.abs() * of_log2 + self.exp_error(exponent * log2);
        if y == 0.0 { 0.0 } else { relative * y }
    }
}
