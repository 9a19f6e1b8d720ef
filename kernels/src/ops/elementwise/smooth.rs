//! The rounding rule of the smooth functions of one operand, with the accuracy that correct
//! implementations have. It works on blocks of elements, so that its loops vectorise.

use super::Unary;
use super::unary::specialised;
use crate::host::simd;
use crate::ops::prelude::*;
use crate::rounding::accuracy::{EXTRA_STEP, FUNCTION};
use crate::rounding::curves::{probe_arguments, probed, wave};
use crate::rounding::local::OperandPoint;
use crate::rounding::samples::BLOCK;
use crate::rounding::samples::pointwise::{PointwiseBlock, map_blocks};
use crate::rounding::thresholds::UNLIKELY;
use crate::rounding::wgsl::WgslBounds;
use crate::rounding::{REACH, fast_math};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::atomic::{AtomicUsize, Ordering};

/// A function counts as linear within this fraction of `min(|x|, 1)` from its argument `x`.
/// Curvature adds less than a hundredth of an f32 rounding error there.
const LINEAR_RANGE: f64 = 1.0 / (1 << 16) as f64;

/// The absolute error, in unit roundoffs, of a function that is computed as the difference of two
/// rounded terms near 1.
const ABSOLUTE: f64 = EXTRA_STEP;

/// A pattern that matches the functions which no implementation approximates.
macro_rules! unapproximated {
    () => {
        Self::Neg | Self::Abs | Self::Sqr | Self::Relu | Self::Floor | Self::Ceil | Self::Round
    };
}

/// How far from `x` a function counts as linear.
#[inline(always)]
fn linear_reach(x: f64) -> f64 {
    LINEAR_RANGE * x.abs().min(1.0)
}

impl Unary {
    /// The function's exact values at `x`, and the error that a correct kernel may have in each. If
    /// `is_singular`, a result may have any value where the error of `x` reaches zero.
    pub(super) fn curve_errors(
        self,
        x: Arc<Estimate>,
        is_singular: bool,
        precision: &NodePrecision,
    ) -> Estimate {
        let (lowest, in_tails) = (x.lowest(), AtomicUsize::new(0));
        let result = map_blocks([x], precision, &|block| {
            match self {
                Self::Sin | Self::Cos => self.propagate_wave(block),
                _ => self.propagate(block, lowest),
            }
            if precision.approximates() {
                self.add_approximation(block, precision);
            }
            in_tails
                .fetch_add(self.add_own_errors(block, is_singular, precision), Ordering::Relaxed);
            for at in (0..block.len()).take_while(|_| is_singular) {
                if block.operands(at)[0].reaches(0.0) {
                    block.set(at, LocalError::unbounded(block.get(at).value));
                }
            }
        });
        Estimate { in_tails: in_tails.into_inner(), ..result }
    }

    fn propagate_wave(self, block: &mut PointwiseBlock<1>) {
        for at in 0..block.len() {
            let [x] = block.operands(at);
            let (sin, cos) = x.value.sin_cos();
            let (value, slope) = if self == Self::Sin { (sin, cos) } else { (cos, -sin) };
            block.set(at, wave(value, slope, x.variance));
        }
    }

    /// Sets each result to the function's value, with the effect of the operand's error. `lowest` is
    /// a lower bound on the operand.
    ///
    /// Where that error is so small that the function is linear across it, the effect is given by
    /// the derivative. Elsewhere the function is evaluated across the error's range.
    fn propagate(self, block: &mut PointwiseBlock<1>, lowest: f64) {
        let len = block.len();
        let mut values: [f64; BLOCK] = std::array::from_fn(|at| block.operands(at)[0].value);
        let mut ahead = values.map(|x| x + linear_reach(x));
        self.eval_in_place(&mut values[..len]);
        let is_slight = |x: OperandPoint| {
            let reach = linear_reach(x.value);
            (x.variance > 0.0) & (UNLIKELY * UNLIKELY * x.variance <= reach * reach)
        };
        let needs_slopes = || (0..len).any(|at| is_slight(block.operands(at)[0]));
        if self.quick_slope(0.0, 0.0).is_none() && needs_slopes() {
            self.eval_in_place(&mut ahead[..len]);
        }
        let mut is_curved = [0u64; BLOCK];
        simd::vectorised(
            #[inline(always)]
            || {
                specialised!(self, [Exp Log Tanh Sigmoid Erf], |function| {
                    for at in 0..block.len() {
                        let ([x], y) = (block.operands(at), values[at]);
                        let reach = linear_reach(x.value);
                        let slope = function.quick_slope(x.value, y).unwrap_or((ahead[at] - y) / reach);
                        let is_linear =
                            is_slight(x) & slope.is_finite() & y.is_finite() & (x.value + reach != x.value);
                        is_curved[at] = u64::from(!is_linear & (x.variance != 0.0));
                        block.set(at, LocalError::new(y, [if is_linear { slope } else { 0.0 }]));
                    }
                })
            },
        );

        if is_curved.iter().sum::<u64>() == 0 {
            return;
        }
        let curved = Vec::from_iter((0..len).filter(|&at| is_curved[at] != 0));
        let arguments = |&at: &usize| probe_arguments(block.operands(at)[0], lowest);
        let mut nearby = Vec::from_iter(curved.iter().map(arguments));
        self.eval_in_place(nearby.as_flattened_mut());
        for (at, nearby) in curved.into_iter().zip(nearby) {
            block.set(at, probed(block.operands(at)[0], values[at], |i| nearby[i]));
        }
    }

    /// Adds the errors that the options `fast_math` and `wgsl` allow.
    fn add_approximation(self, block: &mut PointwiseBlock<1>, precision: &NodePrecision) {
        for at in 0..block.len() {
            let (x, local) = (block.operands(at)[0].value, block.get(at));
            if x.is_finite() || !local.value.is_finite() {
                let on_cuda = || self.fast_error(x, local.value);
                let in_wgsl = |wgsl| self.wgsl_error(wgsl, x, local.value);
                block.set(at, local.approximated(precision.approximation(on_cuda, in_wgsl)));
            }
        }
    }

    /// Adds the errors of an implementation of the function. Returns how many results are so small
    /// that its absolute error leaves them no significant digit.
    fn add_own_errors(
        self,
        block: &mut PointwiseBlock<1>,
        is_singular: bool,
        precision: &NodePrecision,
    ) -> usize {
        let precision = *precision;
        simd::vectorised(
            #[inline(always)]
            move || {
                specialised!(self, [Exp Tanh Sigmoid Erf Silu Gelu GeluTanh], |function| {
                    let mut in_tails = 0;
                    for at in 0..block.len() {
                        let ([x], local) = (block.operands(at), block.get(at));
                        let (local, is_in_tail) = function.with_own_errors(x.value, local, &precision);
                        block.set(at, local);
                        in_tails += usize::from(is_in_tail & !(is_singular & x.reaches(0.0)));
                    }
                    in_tails
                })
            },
        )
    }

    /// `local` with the errors of an implementation at the argument `x`, and whether those leave it
    /// no significant digit.
    #[inline(always)]
    fn with_own_errors(
        self,
        x: f64,
        local: LocalError<1>,
        precision: &NodePrecision,
    ) -> (LocalError<1>, bool) {
        let y = local.value;
        let shortfall = (precision.noise(1.0).sqrt() * self.shortfall(x)).copysign(x);
        let noise = precision.noise(self.accuracy(x.abs(), y.abs()));
        let flushed = if self == Self::Exp { precision.flushed_exponential(y) } else { 0.0 };
        // Approximations come within a rounding of a limit, such as `exp(-inf)` or `tanh(inf)`.
        let is_limit = !x.is_finite() & y.is_finite();
        let variance =
            if is_limit { precision.noise(FUNCTION * y) } else { noise + flushed * flushed };
        let drift = if is_limit { 0.0 } else { shortfall - flushed };
        let is_in_tail = !is_limit & (REACH * REACH * noise > y * y) & (x != 0.0);
        (local.plus(variance).drifting(drift).stored(), is_in_tail)
    }

    /// How far short of its limit a saturating function may stop, in unit roundoffs. A rational
    /// approximation clamps its argument so that it never overshoots the limit, and all elements
    /// beyond the clamp then share the same error.
    #[inline(always)]
    fn shortfall(self, x: f64) -> f64 {
        /// How far the approximations in the tract inference engine stop short of the function's
        /// limit, in unit roundoffs. No known implementation stops shorter.
        const SHORTFALL: f64 = 10.0;
        match self {
            Self::Tanh if x.abs() > 7.5 => SHORTFALL,
            Self::GeluTanh if x < -4.7 => SHORTFALL * x / 2.0,
            Self::Sigmoid if x.abs() > 14.5 => SHORTFALL,
            Self::Silu if x < -14.5 => SHORTFALL * x,
            _ => 0.0,
        }
    }

    /// The derivative at `x`, where the function has the value `y`. Returns `None` unless that is
    /// cheaper than evaluating the function a second time.
    #[inline(always)]
    fn quick_slope(self, x: f64, y: f64) -> Option<f64> {
        match self {
            Self::Exp => Some(y),
            Self::Log => Some(1.0 / x),
            Self::Tanh => Some(1.0 - y * y),
            Self::Sigmoid => Some(y * (1.0 - y)),
            Self::Erf => Some(FRAC_2_SQRT_PI * gaussian(x)),
            Self::Sqrt | Self::Rsqrt | Self::Recip | Self::Sin | Self::Cos => None,
            Self::Silu | Self::Gelu | Self::GeluTanh => None,
            unapproximated!() => None,
        }
    }

    /// The error that a correct implementation may have, in unit roundoffs, for an argument of
    /// magnitude `x` and a result of magnitude `y`.
    #[inline(always)]
    fn accuracy(self, x: f64, y: f64) -> f64 {
        let combined = |absolute: f64| (FUNCTION * FUNCTION * y * y + absolute * absolute).sqrt();
        match self {
            // A kernel may call `exp2`, whose argument is then a rounded product.
            Self::Exp if y > 0.0 => (FUNCTION + x) * y,
            Self::Exp | Self::Log | Self::Sqrt | Self::Rsqrt | Self::Recip => FUNCTION * y,
            // The absolute error comes from range reduction, or from the use of `exp`. Below 1/2 a
            // correct implementation needs neither, and uses a polynomial that keeps its relative
            // accuracy down to 0.
            Self::Sin => FUNCTION * y + ABSOLUTE * (2.0 * x).min(1.0),
            Self::Tanh => combined(ABSOLUTE * (2.0 * x).min(1.0)),
            Self::Cos => FUNCTION * y + ABSOLUTE,
            // A sigmoid is computed from either `exp` or `tanh`, so only one of the two errors
            // applies.
            Self::Sigmoid => (FUNCTION * y).max(ABSOLUTE),
            // The usual polynomial for `erf` has twice the absolute error.
            Self::Erf => FUNCTION * y + 2.0 * ABSOLUTE,
            // These are `x` times a function with an absolute error.
            Self::Silu | Self::GeluTanh => combined(ABSOLUTE * x),
            Self::Gelu => FUNCTION * (y + x),
            unapproximated!() => 0.0,
        }
    }

    /// The extra error that CUDA's fast intrinsics (the `fast_math` option) may have in the result
    /// `y` at the argument `x`. A relative error has the sign of `y`.
    #[inline]
    fn fast_error(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Exp if y > 0.0 => fast_math::exp_error(x) * y,
            Self::Log => fast_math::log_error(y),
            Self::Sin | Self::Cos => fast_math::sin_error(x),
            Self::Tanh => fast_math::TANH * y,
            // These are `(1 + tanh(..)) / 2`, alone or times `x`.
            Self::Sigmoid => fast_math::TANH * (y - 0.5).abs(),
            Self::Silu | Self::GeluTanh => fast_math::TANH * (y - x / 2.0).abs(),
            Self::Sqrt | Self::Rsqrt | Self::Recip => fast_math::DIVISION * y,
            Self::Exp | Self::Erf | Self::Gelu | unapproximated!() => 0.0,
        }
    }

    /// The extra error that WGSL allows for the result `y` at the argument `x`. A function that
    /// WGSL lacks gets the errors of the functions that shaders build it from.
    #[inline]
    fn wgsl_error(self, wgsl: WgslBounds, x: f64, y: f64) -> f64 {
        let division = wgsl.div_error(1.0);
        // The relative error of `1 / (1 + exp(-x))`, given its value.
        let sigmoid = |value: f64| (1.0 - value) * wgsl.exp_error(x) + division;
        // Shaders compute `erf` as `1 - r(x) * exp(-x * x)`, with a rational function `r`.
        let erf = |x: f64| (wgsl.exp_error(x * x) + division) * gaussian(x);
        match self {
            Self::Exp => wgsl.exp_error(x) * y,
            Self::Log => wgsl.log_error(y),
            Self::Sin | Self::Cos => wgsl.sin_error(x),
            Self::Tanh => wgsl.tanh_error(x, y).copysign(y),
            Self::Rsqrt => wgsl.rsqrt_error() * y,
            Self::Sqrt => (wgsl.rsqrt_error() + division) * y,
            Self::Recip => wgsl.div_error(x) * y,
            Self::Sigmoid => sigmoid(y) * y,
            Self::Silu => sigmoid(y / x) * y,
            Self::GeluTanh => wgsl.tanh_error(x, 2.0 * y / x - 1.0) * x / 2.0,
            Self::Erf => erf(x),
            Self::Gelu => erf(x * FRAC_1_SQRT_2) * x / 2.0,
            unapproximated!() => 0.0,
        }
    }
}

/// A cheap upper bound on `exp(-x^2)`, with two correct digits where the value matters. It is the
/// 16th power of a short series for `exp(-x^2 / 16)`.
#[inline(always)]
fn gaussian(x: f64) -> f64 {
    const SQUARINGS: u32 = 4;
    let t = x * x / f64::from(1 << SQUARINGS);
    1.0 / (0..SQUARINGS).fold(1.0 + t + t * t / 2.0, |power, _| power * power)
}
