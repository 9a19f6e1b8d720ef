//! Elementwise functions of one operand, with the accuracy that correct implementations have.

use super::arithmetic::{positive_part, square};
use super::binary::added_epsilon;
use crate::named::named;
use crate::ops::prelude::*;
use crate::rounding::REACH;
use crate::rounding::accuracy::{EXTRA_STEP, FUNCTION};
use crate::rounding::curves::{probe, wave};
use crate::rounding::local::OperandPoint;
use crate::rounding::thresholds::UNLIKELY;
use crate::rounding::wgsl::WgslBounds;
use crate::rounding::{fast_math, jumps};
use ErrorPropagation::{Arithmetic, Curve, Pole, Steps};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::Neg;
use std::sync::atomic::{AtomicUsize, Ordering};

named! {
    /// An elementwise function of one operand `x`.
    Unary {
        Neg "neg" "`-x`",
        Abs "abs" "`|x|`",
        Sqr "sqr" "`x * x`",
        Sqrt "sqrt" "The square root.",
        Rsqrt "rsqrt" "`1 / sqrt(x)`",
        Recip "recip" "`1 / x`",
        Exp "exp" "`e^x`",
        Log "log" "The natural logarithm.",
        Sin "sin" "The sine.",
        Cos "cos" "The cosine.",
        Tanh "tanh" "The hyperbolic tangent.",
        Erf "erf" "The error function.",
        Sigmoid "sigmoid" "`1 / (1 + exp(-x))`",
        Relu "relu" "`max(x, 0)`, keeping NaN.",
        Silu "silu" "`x * sigmoid(x)`",
        Gelu "gelu" "`x / 2 * (1 + erf(x / sqrt(2)))`",
        GeluTanh "gelu_tanh" "`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`",
        Floor "floor" "Rounds down.",
        Ceil "ceil" "Rounds up.",
        Round "round" "Rounds to the nearest integer, ties to even.",
    }
}

/// The constants of [`Unary::GeluTanh`].
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// The absolute error, in unit roundoffs, of a function that is computed as the difference of two
/// rounded terms near 1.
const ABSOLUTE: f64 = EXTRA_STEP;

/// A pattern that matches the functions which no implementation approximates.
macro_rules! unapproximated {
    () => {
        Self::Neg | Self::Abs | Self::Sqr | Self::Relu | Self::Floor | Self::Ceil | Self::Round
    };
}

/// How a function propagates its operand's error.
#[derive(Clone, Copy)]
enum ErrorPropagation {
    /// Plain arithmetic, whose exact values and errors the given function computes. Such operations
    /// also accept `i64`.
    Arithmetic(fn(Arc<Estimate>, &NodePrecision) -> Estimate),
    /// A step function with integer results.
    Steps,
    /// A smooth function, which implementations approximate.
    Curve,
    /// A function that implementations approximate, and that is smooth except for a pole at zero.
    Pole,
}

macro_rules! unary {
    ($($method:ident $function:ident $doc:literal)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(Unary::$function)
        }
    )*};
}

impl Neg for Expr {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl Expr {
    unary! {
        abs Abs "The absolute value of each element."
        sqr Sqr "The square of each element."
        sqrt Sqrt "The square root of each element."
        rsqrt Rsqrt "The reciprocal square root of each element, `1 / sqrt(x)`."
        recip Recip "The reciprocal of each element, `1 / x`."
        exp Exp "The exponential of each element, `e^x`."
        log Log "The natural logarithm of each element."
        sin Sin "The sine of each element, which is an angle in radians."
        cos Cos "The cosine of each element, which is an angle in radians."
        tanh Tanh "The hyperbolic tangent of each element."
        erf Erf "The Gauss error function of each element."
        sigmoid Sigmoid "The logistic sigmoid of each element, `1 / (1 + exp(-x))`."
        relu Relu "The ReLU activation, `max(x, 0)`. NaN stays NaN."
        silu Silu "The SiLU (swish) activation, `x * sigmoid(x)`."
        gelu Gelu "The GELU activation in its exact form, `x / 2 * (1 + erf(x / sqrt(2)))`."
        gelu_tanh GeluTanh "The GELU activation in its `tanh` approximation."
        floor Floor "Rounds each element down to an integer."
        ceil Ceil "Rounds each element up to an integer."
        round Round "Rounds each element to the nearest integer, with ties to even."
    }

    /// Converts the tensor to a dtype that `function` accepts, and adds the operation.
    #[track_caller]
    fn unary(self, function: Unary) -> Self {
        let x = match function {
            Unary::Floor | Unary::Ceil | Unary::Round if !self.dtype().is_float() => return self,
            Unary::Sqr if dtype::wraps(self.dtype()) => return self * self,
            Unary::Neg | Unary::Abs | Unary::Relu if dtype::wraps(self.dtype()) => {
                return self.to_number().unary(function).to_dtype(self.dtype());
            }
            Unary::Neg | Unary::Abs | Unary::Sqr | Unary::Relu => self.to_number(),
            _ => self.to_fractional(),
        };
        x.apply(Op::Unary(function), &[])
    }
}

impl Operation for Unary {
    fn info(&self) -> OpInfo {
        let singularity = match self.propagation() {
            Arithmetic(_) | Curve => Singularity::Smooth,
            Steps => Singularity::Jump,
            Pole => Singularity::Pole,
        };
        OpInfo { name: self.name(), class: OpClass::Elementwise, singularity }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        match self.propagation() {
            Arithmetic(_) => x.float_or_i64().cloned(),
            Steps | Curve | Pole => x.float().cloned(),
        }
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAligned)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| x[0].0.iter().map(|&x| self.eval(x)).collect())
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x] = array(operands);
        Ok(self.errors(x, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        match self {
            Self::Abs | Self::Sqr | Self::Relu | Self::Exp | Self::Sigmoid => Some(0.0),
            Self::Sqrt => Some(operands[0].nonneg_bound().map_or(0.0, f64::sqrt)),
            Self::Neg | Self::Rsqrt | Self::Recip | Self::Log | Self::Sin | Self::Cos => None,
            Self::Tanh | Self::Erf | Self::Silu | Self::Gelu | Self::GeluTanh => None,
            Self::Floor | Self::Ceil | Self::Round => None,
        }
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let y = self.in_primitives(g, operands[0]);
        Ok(if *self == Self::Neg { g.without_negative_zero(y, to.dtype) } else { y })
    }

    fn gradient(&self, &GradientStep { x, y, dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        // Where PyTorch computes a gradient from the saved output `y`, so does this. A derivative
        // that takes several steps is computed in the working type (f32, or f64 in f64 tests).
        let times_slope = |slope: fn(Expr) -> Expr| {
            dy.to_working() * slope(x.to_working()).storable_in(x.dtype())
        };
        Some(match self {
            Self::Neg => -dy,
            // PyTorch multiplies by the sign, so a NaN in `dy` stays where the sign is 0.
            Self::Abs => x.gt(0.0).where_cond(dy, x.lt(0.0).where_cond(-dy, dy * 0.0)),
            Self::Sqr => dy * (x * 2.0),
            Self::Sqrt => dy / (y * 2.0),
            Self::Rsqrt => dy * y * y * y * -0.5,
            Self::Recip => -dy * y * y,
            Self::Exp => dy * y,
            Self::Log => dy / x,
            Self::Sin => dy * x.cos(),
            Self::Cos => dy * -x.sin(),
            Self::Tanh => dy * (1.0 - y * y),
            Self::Erf => dy * ((-x.sqr()).exp() * FRAC_2_SQRT_PI),
            Self::Sigmoid => dy * (1.0 - y) * y,
            Self::Relu => x.le(0.0).where_cond(0.0, dy),
            Self::Silu => times_slope(|x| {
                let gate = x.sigmoid();
                gate * (1.0 + x * (1.0 - gate))
            }),
            Self::Gelu => times_slope(|x| {
                ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
                    + x * (x.sqr() * -0.5).exp() * (GELU_SCALE / 2.0)
            }),
            Self::GeluTanh => times_slope(|x| {
                let tanh = ((x + x.sqr() * x * GELU_CUBIC) * GELU_SCALE).tanh();
                (1.0 + tanh
                    + x * (1.0 - tanh.sqr()) * (1.0 + x.sqr() * (3.0 * GELU_CUBIC)) * GELU_SCALE)
                    * 0.5
            }),
            Self::Floor | Self::Ceil | Self::Round => x.filled(&x.shape(), 0.0),
        })
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        match self {
            Self::Gelu | Self::GeluTanh => vec![Fault::OtherGelu],
            Self::Sqrt | Self::Rsqrt if added_epsilon(site.operand(0)).is_some() => {
                vec![Fault::MisplacedEpsilon]
            }
            _ => vec![],
        }
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let x = step.operands[0].0.iter();
        if step.fault == Fault::OtherGelu {
            let other = if *self == Self::Gelu { Self::GeluTanh } else { Self::Gelu };
            return Some(x.map(|&x| other.eval(x)).collect());
        }
        // `Fault::MisplacedEpsilon`: `sqrt(x) + eps` in place of `sqrt(x + eps)`.
        let eps = added_epsilon(step.site.operand(0))?;
        let roots = x.map(|sum| (sum - eps).max(0.0).sqrt() + eps);
        Some(roots.map(|root| if *self == Self::Sqrt { root } else { 1.0 / root }).collect())
    }
}

impl Unary {
    /// Applies the function to one value.
    #[inline(always)]
    pub(crate) fn eval<T: Real>(self, x: T) -> T {
        let number = T::from_f64;
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sqr => x * x,
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => T::ONE / x.sqrt(),
            Self::Recip => T::ONE / x,
            Self::Exp => x.exp(),
            Self::Log => x.log(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tanh => x.tanh(),
            Self::Erf => x.erf(),
            Self::Sigmoid => T::ONE / (T::ONE + (-x).exp()),
            Self::Relu => x.larger(T::ZERO),
            Self::Silu => x / (T::ONE + (-x).exp()),
            Self::Gelu => number(0.5) * x * (-x * number(FRAC_1_SQRT_2)).erfc(),
            Self::GeluTanh => {
                let cubic = x + number(GELU_CUBIC) * x * x * x;
                x / (T::ONE + (number(-2.0 * GELU_SCALE) * cubic).exp())
            }
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
        }
    }

    fn propagation(self) -> ErrorPropagation {
        macro_rules! rule {
            (|$x:ident| $local:expr) => {
                Arithmetic(|x, precision| pointwise!([x], precision, |[$x], _| $local))
            };
        }
        match self {
            Self::Neg => rule!(|x| LocalError::new(-x.value, [-1.0])),
            Self::Abs => rule!(|x| LocalError::new(x.value.abs(), [x.value.signum()])),
            Self::Sqr => rule!(|x| square(x)),
            Self::Relu => rule!(|x| positive_part(x)),
            Self::Floor | Self::Ceil | Self::Round => Steps,
            Self::Rsqrt | Self::Recip | Self::Log => Pole,
            Self::Sqrt | Self::Exp | Self::Sin | Self::Cos | Self::Tanh | Self::Erf => Curve,
            Self::Sigmoid | Self::Silu | Self::Gelu | Self::GeluTanh => Curve,
        }
    }

    /// Applies the function to the exact values of `x`, and computes the error that a correct
    /// kernel may have in each result.
    pub(super) fn errors(self, x: Arc<Estimate>, precision: &NodePrecision) -> Estimate {
        if self == Self::Neg && x.is_exact() && precision.dtype.is_float() {
            let Estimate { shape, mut value, .. } = Estimate::owned(x);
            value.iter_mut().for_each(|value| *value = -*value);
            return Estimate::exact(&shape, value);
        }
        let lowest = x.lowest();
        // Whether the operand's lower bound lets an error reach the pole at zero, or leave the
        // domain of a square root.
        let is_singular = match self.propagation() {
            Arithmetic(rule) => return rule(x, precision),
            Steps => return jumps::steps(x, &|x| self.eval(x), |_| false, precision),
            Curve => self == Self::Sqrt && lowest < 0.0,
            Pole => lowest <= 0.0,
        };
        let in_tails = &AtomicUsize::new(0);
        let result = pointwise!([x], precision, |[x], precision| {
            match is_singular && x.reaches(0.0) {
                true => LocalError::unbounded(self.eval(x.value)),
                false => self.curve(x, lowest, precision, in_tails),
            }
        });
        Estimate { in_tails: in_tails.load(Ordering::Relaxed), ..result }
    }

    /// The exact value and the error of a smooth function for one element, where `lowest` is a
    /// lower bound on `x`. `in_tails` counts the results that are so small that the function's
    /// absolute error leaves them no significant digit.
    #[inline(always)]
    fn curve(
        self,
        x: OperandPoint,
        lowest: f64,
        precision: &NodePrecision,
        in_tails: &AtomicUsize,
    ) -> LocalError<1> {
        let mut local = match self {
            Self::Sin => wave(libm::sin(x.value), libm::cos(x.value), x.variance),
            Self::Cos => wave(libm::cos(x.value), -libm::sin(x.value), x.variance),
            _ => self.tangent(x).unwrap_or_else(|| probe(|x| self.eval(x), x, lowest)),
        };
        if !x.value.is_finite() && local.value.is_finite() {
            // The result is a limit, such as `exp(-inf)` or `tanh(inf)`. Approximations come within
            // a rounding of it.
            return local.plus(precision.noise(FUNCTION * local.value)).stored();
        }
        if precision.approximates() {
            let on_cuda = || self.fast_error(x.value, local.value);
            let in_wgsl = |wgsl| self.wgsl_error(wgsl, x.value, local.value);
            local = local.approximated(precision.approximation(on_cuda, in_wgsl));
        }
        let shortfall = precision.noise(self.shortfall(x.value)).sqrt().copysign(x.value);
        let noise = precision.noise(self.accuracy(x.value.abs(), local.value.abs()));
        if REACH * REACH * noise > local.value * local.value && x.value != 0.0 {
            in_tails.fetch_add(1, Ordering::Relaxed);
        }
        let flushed =
            if self == Self::Exp { precision.flushed_exponential(local.value) } else { 0.0 };
        local.plus(noise + flushed * flushed).drifting(shortfall - flushed).stored()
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

    /// The function's value and derivative at `x`, if the error of `x` is so small that the
    /// function is linear across it. Otherwise returns `None`, and the slower [`probe`] has to
    /// evaluate the function across the error's range.
    #[inline(always)]
    fn tangent(self, x: OperandPoint) -> Option<LocalError<1>> {
        /// The function counts as linear within this fraction of `min(|x|, 1)` from its argument
        /// `x`. Curvature adds less than a hundredth of an f32 rounding error there.
        const LINEAR_RANGE: f64 = 1.0 / (1 << 16) as f64;
        let reach = LINEAR_RANGE * x.value.abs().min(1.0);
        if !(x.variance > 0.0 && UNLIKELY * UNLIKELY * x.variance <= reach * reach) {
            return None;
        }
        let (x, y) = (x.value, self.eval(x.value));
        let slope = self.quick_slope(x, y).unwrap_or_else(|| (self.eval(x + reach) - y) / reach);
        (slope.is_finite() && y.is_finite() && x + reach != x).then(|| LocalError::new(y, [slope]))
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

    /// Adds the primitives that apply the function to the primitive `x`, and returns the last one.
    pub(crate) fn in_primitives(self, g: &mut PrimitiveGraph, x: usize) -> usize {
        let one_plus_exp = |g: &mut PrimitiveGraph, x, scale| {
            let scaled = g.map_with(ScalarFunction::Mul, x, scale);
            let exp = g.map(ScalarFunction::Exp, &[scaled]);
            g.map_with(ScalarFunction::Add, exp, 1.0)
        };
        match self {
            Self::Neg => g.map(ScalarFunction::Neg, &[x]),
            Self::Abs => g.map(ScalarFunction::Abs, &[x]),
            Self::Sqrt => g.map(ScalarFunction::Sqrt, &[x]),
            Self::Exp => g.map(ScalarFunction::Exp, &[x]),
            Self::Log => g.map(ScalarFunction::Log, &[x]),
            Self::Sin => g.map(ScalarFunction::Sin, &[x]),
            Self::Cos => g.map(ScalarFunction::Cos, &[x]),
            Self::Tanh => g.map(ScalarFunction::Tanh, &[x]),
            Self::Erf => g.map(ScalarFunction::Erf, &[x]),
            Self::Floor => g.map(ScalarFunction::Floor, &[x]),
            Self::Ceil => g.map(ScalarFunction::Ceil, &[x]),
            Self::Round => g.map(ScalarFunction::Round, &[x]),
            Self::Sqr => g.map(ScalarFunction::Mul, &[x, x]),
            Self::Recip => g.reciprocal(x),
            Self::Relu => g.map_with(ScalarFunction::Max, x, 0.0),
            Self::Rsqrt => {
                let root = g.map(ScalarFunction::Sqrt, &[x]);
                g.reciprocal(root)
            }
            Self::Sigmoid => {
                let denominator = one_plus_exp(g, x, -1.0);
                g.reciprocal(denominator)
            }
            Self::Silu => {
                let denominator = one_plus_exp(g, x, -1.0);
                g.map(ScalarFunction::Div, &[x, denominator])
            }
            Self::Gelu => {
                let scaled = g.map_with(ScalarFunction::Mul, x, FRAC_1_SQRT_2);
                let erf = g.map(ScalarFunction::Erf, &[scaled]);
                let gate = g.map_with(ScalarFunction::Add, erf, 1.0);
                let half = g.map_with(ScalarFunction::Mul, x, 0.5);
                g.map(ScalarFunction::Mul, &[half, gate])
            }
            Self::GeluTanh => {
                // (1 + tanh(u)) / 2 is sigmoid(2u).
                let square = g.map(ScalarFunction::Mul, &[x, x]);
                let cubic = g.map_with(ScalarFunction::Mul, square, GELU_CUBIC);
                let factor = g.map_with(ScalarFunction::Add, cubic, 1.0);
                let u = g.map(ScalarFunction::Mul, &[x, factor]);
                let denominator = one_plus_exp(g, u, -2.0 * GELU_SCALE);
                g.map(ScalarFunction::Div, &[x, denominator])
            }
        }
    }
}

/// A cheap upper bound on `exp(-x^2)`, with two correct digits where the value matters. It is the
/// 16th power of a short series for `exp(-x^2 / 16)`.
#[inline]
fn gaussian(x: f64) -> f64 {
    const SQUARINGS: u32 = 4;
    let t = x * x / f64::from(1 << SQUARINGS);
    1.0 / (0..SQUARINGS).fold(1.0 + t + t * t / 2.0, |power, _| power * power)
}
