//! Imports activations, and other elementwise functions that decompose into graph operations.

use super::ImportFn;
use super::call::one;
use tensor_parity::Expr;

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Gelu" => |call| match &call.text("approximate", "none")[..] {
            "none" => one(call.x(0)?.gelu()),
            "tanh" => one(call.x(0)?.gelu_tanh()),
            other => bail!("the approximation `{other}` is not supported"),
        },
        "Swish" => |call| match (call.x(0)?, call.float("alpha", 1.0)) {
            (x, 1.0) => one(x.silu()),
            (x, alpha) => one(x * (x * alpha).sigmoid()),
        },
        "LeakyRelu" => |call| {
            let x = call.x(0)?;
            one(x.lt(0.0).where_cond(x * call.float("alpha", 0.01), x))
        },
        "PRelu" => |call| {
            let x = call.x(0)?;
            one(x.lt(0.0).where_cond(x * call.x(1)?, x))
        },
        "ThresholdedRelu" => {
            |call| call.formula(|x| x.gt(call.float("alpha", 1.0)).where_cond(x, 0.0))
        }
        "Elu" => |call| call.formula(|x| elu(x, call.float("alpha", 1.0), 1.0)),
        "Celu" => {
            |call| call.formula(|x| elu(x, call.float("alpha", 1.0), call.float("alpha", 1.0)))
        }
        "Selu" => |call| {
            let (alpha, gamma) = (call.float("alpha", 1.673_263_2), call.float("gamma", 1.050_701));
            call.formula(|x| elu(x, alpha, 1.0) * gamma)
        },
        "HardSigmoid" => |call| {
            let (alpha, beta) = (call.float("alpha", 0.2), call.float("beta", 0.5));
            call.formula(|x| (x * alpha + beta).clamp(0.0, 1.0))
        },
        "HardSwish" => |call| call.formula(|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        "Softplus" => |call| call.formula(softplus),
        "Softsign" => |call| call.formula(|x| x / (x.abs() + 1.0)),
        "Mish" => |call| call.formula(|x| x * softplus(x).tanh()),
        "Shrink" => |call| {
            let (edge, bias) = (call.float("lambd", 0.5), call.float("bias", 0.0));
            call.formula(|x| x.lt(-edge).where_cond(x + bias, x.gt(edge).where_cond(x - bias, 0.0)))
        },
        "Log1p" => |call| call.formula(Expr::log1p),
        "Expm1" => |call| call.formula(Expr::expm1),
        "Tan" => |call| call.formula(|x| x.sin() / x.cos()),
        "Sinh" => |call| call.formula(|x| (x.expm1() - (-x).expm1()) * 0.5),
        "Cosh" => |call| call.formula(|x| (x.exp() + (-x).exp()) * 0.5),
        "Atanh" => |call| call.formula(|x| (x.log1p() - (-x).log1p()) * 0.5),
        _ => return None,
    })
}

/// `x` where it is positive, and `alpha * (exp(x / width) - 1)` elsewhere.
fn elu(x: Expr, alpha: f64, width: f64) -> Expr {
    x.gt(0.0).where_cond(x, ((x.minimum(0.0) / width).exp() - 1.0) * alpha)
}

/// `log(1 + exp(x))`, in a form whose exponential cannot overflow.
fn softplus(x: Expr) -> Expr {
    x.relu() + ((-x.abs()).exp() + 1.0).log()
}
