//! Elementwise functions of one operand. `smooth.rs` has the accuracy of the approximated ones.

use super::arithmetic::{positive_part, square};
use super::binary::added_epsilon;
use crate::host::simd;
use crate::named::named;
use crate::ops::prelude::*;
use crate::rounding::jumps;
use ErrorPropagation::{Arithmetic, Curve, Pole, Steps};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::Neg;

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

/// Compiles `$work` once for each of the listed functions, with `$name` a constant, so that its
/// loops have no `match` in them and vectorise. The other functions share one copy.
macro_rules! specialised {
    ($function:expr, [$($listed:ident)*], |$name:ident| $work:expr) => {
        match $function {
            $(Unary::$listed => {
                let $name = Unary::$listed;
                $work
            })*
            $name => $work,
        }
    };
}
pub(super) use specialised;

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
        computed!(call, |x| self.eval_all(x[0].0))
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
        let x = step.operands[0].0;
        if step.fault == Fault::OtherGelu {
            let other = if *self == Self::Gelu { Self::GeluTanh } else { Self::Gelu };
            return Some(other.eval_all(x));
        }
        // `Fault::MisplacedEpsilon`: `sqrt(x) + eps` in place of `sqrt(x + eps)`.
        let eps = added_epsilon(step.site.operand(0))?;
        let roots = x.iter().map(|sum| (sum - eps).max(0.0).sqrt() + eps);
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

    /// Applies the function to each of `values`.
    fn eval_all<T: Real>(self, values: &[T]) -> Vec<T> {
        let mut values = values.to_vec();
        self.eval_in_place(&mut values);
        values
    }

    /// Replaces each of `values` with the function's value there, in a loop that vectorises.
    #[inline(never)]
    pub(crate) fn eval_in_place<T: Real>(self, values: &mut [T]) {
        simd::vectorised(
            #[inline(always)]
            || {
                specialised!(self, [Exp Log Tanh Erf Sigmoid Silu Gelu GeluTanh Sqrt Rsqrt Neg Relu], |function| {
                    for x in values {
                        *x = function.eval(*x);
                    }
                })
            },
        );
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
            Steps => {
                let step = match self {
                    Self::Floor => f64::floor,
                    Self::Ceil => f64::ceil,
                    _ => f64::round_ties_even,
                };
                return jumps::steps(x, &step, |_| false, precision);
            }
            Curve => self == Self::Sqrt && lowest < 0.0,
            Pole => lowest <= 0.0,
        };
        self.curve_errors(x, is_singular, precision)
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
