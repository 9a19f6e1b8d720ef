//! The gradients of elementwise operations. Those that PyTorch takes from the saved output `y` do so here.

use crate::Expr;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use tensor_parity_kernels::ops::{Binary, Op, Unary};

/// `sqrt(2 / pi)`, and the other constant of the tanh GELU.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

pub(super) fn unary(function: Unary, x: Expr, y: Expr, dy: Expr) -> Option<Expr> {
    // A slope of several steps is computed in the working type.
    let sloped =
        |slope: fn(Expr) -> Expr| dy.to_working() * slope(x.to_working()).storable_in(x.dtype());
    Some(match function {
        Unary::Neg => -dy,
        Unary::Abs => x.gt(0.0).where_cond(dy, (-dy).masked(x.lt(0.0))),
        Unary::Sqr => dy * (x * 2.0),
        Unary::Sqrt => dy / (y * 2.0),
        Unary::Rsqrt => dy * y * y * y * -0.5,
        Unary::Recip => -dy * y * y,
        Unary::Exp => dy * y,
        Unary::Log => dy / x,
        Unary::Sin => dy * x.cos(),
        Unary::Cos => dy * -x.sin(),
        Unary::Tanh => dy * (1.0 - y * y),
        Unary::Erf => dy * ((-x.sqr()).exp() * FRAC_2_SQRT_PI),
        Unary::Sigmoid => dy * (1.0 - y) * y,
        Unary::Relu => x.le(0.0).where_cond(0.0, dy),
        Unary::Silu => sloped(|x| {
            let gate = x.sigmoid();
            gate * (1.0 + x * (1.0 - gate))
        }),
        Unary::Gelu => sloped(|x| {
            ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
                + x * (x.sqr() * -0.5).exp() * (GELU_SCALE / 2.0)
        }),
        Unary::GeluTanh => sloped(|x| {
            let tanh = ((x + x.sqr() * x * GELU_CUBIC) * GELU_SCALE).tanh();
            (1.0 + tanh
                + x * (1.0 - tanh.sqr()) * (1.0 + x.sqr() * (3.0 * GELU_CUBIC)) * GELU_SCALE)
                * 0.5
        }),
        Unary::Floor | Unary::Ceil | Unary::Round => x.filled(&x.shape(), 0.0),
        _ => return None,
    })
}

/// The gradient of one of the three operands of `clamp`, in the shape of the result. Where the bounds are in the
/// wrong order, the result is `high`.
pub(super) fn clamp(operand: usize, [x, low, high]: [Expr; 3], dy: Expr) -> Expr {
    dy.masked(match operand {
        0 => x.ge(low) & x.le(high),
        1 => x.lt(low) & low.lt(high),
        _ => x.gt(high) | high.lt(low),
    })
}

/// That of the operand in `slot`, in the shape of the result.
pub(super) fn binary(
    function: Binary,
    slot: usize,
    [a, b]: [Expr; 2],
    y: Expr,
    dy: Expr,
) -> Option<Expr> {
    let (own, other) = if slot == 0 { (a, b) } else { (b, a) };
    let scalar = if let Op::Scalar(value) = *other.definition().op() { Some(value) } else { None };
    Some(match (function, slot, scalar) {
        (Binary::Add, ..) | (Binary::Sub, 0, _) => dy,
        (Binary::Sub, ..) => -dy,
        (Binary::Mul, ..) => dy * other,
        (Binary::Div, 0, _) => dy / b,
        (Binary::Div, ..) => -dy * (y / b),
        // With a number, these are PyTorch's `clamp`: a tie gets all of the gradient, and NaN gets none.
        (Binary::Maximum, _, Some(_)) => dy.masked(own.ge(other)),
        (Binary::Minimum, _, Some(_)) => dy.masked(own.le(other)),
        (Binary::Maximum | Binary::Minimum, ..) => {
            let loses = if function == Binary::Maximum { own.lt(other) } else { own.gt(other) };
            loses.where_cond(0.0, own.eq(other).where_cond(dy * 0.5, dy))
        }
        (Binary::Pow, 0, Some(0.0)) => dy.filled(&dy.shape(), 0.0),
        (Binary::Pow, 0, Some(2.0)) => dy * (a * 2.0),
        (Binary::Pow, 0, Some(exponent)) => dy * (a.powf(exponent - 1.0) * exponent),
        (Binary::Pow, 0, None) => b.eq(0.0).where_cond(0.0, dy * (b * a.powf(b - 1.0))),
        (Binary::Pow, ..) => (a.eq(0.0) & b.ge(0.0)).where_cond(0.0, dy * (y * a.log())),
        _ => return None,
    })
}
