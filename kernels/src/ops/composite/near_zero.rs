//! `log1p` and `expm1`, whose plain formulas lose their digits near 0.

use crate::ops::prelude::*;

impl Expr {
    /// `log(1 + x)` of each element, with full relative accuracy near 0.
    #[track_caller]
    pub fn log1p(self) -> Self {
        self.near_zero(|power| -(-1f64).powi(power) / f64::from(power), |x| (x + 1.0).log())
    }

    /// `exp(x) - 1` of each element, with full relative accuracy near 0.
    #[track_caller]
    pub fn expm1(self) -> Self {
        let inverse_factorial =
            |power| (1..=power).map(|factor| f64::from(factor).recip()).product();
        self.near_zero(inverse_factorial, |x| x.exp() - 1.0)
    }

    /// Evaluates a function with `f(0) = 0` in the working type. Near 0 it uses the Taylor series, in
    /// which `series(n)` is the coefficient of `x^n`, and elsewhere the `plain` formula.
    #[track_caller]
    fn near_zero(self, series: impl Fn(i32) -> f64, plain: impl Fn(Self) -> Self) -> Self {
        const RADIUS: f64 = 0.25;
        let float = self.to_fractional();
        self.at_callers_line(|| {
            let x = float.to_working();
            // Enough terms for the truncation error at `RADIUS` to be below the rounding error.
            let terms = if x.dtype() == DType::F64 { 26 } else { 12 };
            let small = x.clamp(-2.0 * RADIUS, 2.0 * RADIUS);
            let horner = |sum: Self, power| (sum + series(power)) * small;
            let sum = (1..terms).rev().fold(small * series(terms), horner);
            x.abs().lt(RADIUS).where_cond(sum, plain(x)).to_dtype(float.dtype())
        })
    }
}
