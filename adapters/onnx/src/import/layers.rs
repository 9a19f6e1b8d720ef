//! Reductions, norms and matrix products.

use super::Operator;
use super::call::{Call, float, one, position, positions, wide};
use super::scope::Value;
use crate::tensor;
use tensor_parity::{DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "ReduceSum" => |call| reduce(call, Expr::sum),
        "ReduceMean" => |call| reduce(call, |x, axis| float(x).mean(axis).to_dtype(x.dtype())),
        "ReduceMax" => {
            |call| reduce(call, |x, axis| or_empty(x, axis, f64::NEG_INFINITY).max(axis))
        }
        "ReduceMin" => |call| reduce(call, |x, axis| or_empty(x, axis, f64::INFINITY).min(axis)),
        "ReduceProd" => |call| reduce(call, product),
        "ArgMax" => |call| argmax(call, call.x(0)?),
        "ArgMin" => |call| argmax(call, -call.x(0)?),
        "CumSum" => cumsum,
        "Softmax" => |call| softmax(call, Expr::softmax),
        "LogSoftmax" => |call| softmax(call, Expr::log_softmax),
        "LayerNormalization" => |call| norm(call, true),
        "RMSNormalization" => |call| norm(call, false),
        "BatchNormalization" => batch_norm,
        "MatMul" => |call| {
            let (a, b) = (call.x(0)?, call.x(1)?);
            one(float(a).matmul(float(b)).to_dtype(a.dtype()))
        },
        "Gemm" => gemm,
        _ => return None,
    })
}

fn reduce(call: &Call<'_>, of_line: fn(Expr, isize) -> Expr) -> Result<Vec<Value>, Error> {
    let (x, keeps, spares) =
        (call.x(0)?, call.int("keepdims", 1), call.flag("noop_with_empty_axes"));
    let shape = x.shape();
    let axes = positions(&call.integers(1, "axes")?.unwrap_or_default(), shape.len())?;
    if axes.is_empty() && spares {
        return one(x);
    }
    let is_reduced = |axis: &usize| axes.is_empty() || axes.contains(axis);
    let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(is_reduced);
    let y = match reduced[..] {
        [] => x,
        [axis] => of_line(x, axis as isize),
        _ => {
            let order = Vec::from_iter(kept.iter().chain(&reduced).map(|&axis| axis as isize));
            of_line(x.permute(order).flatten(kept.len() as isize), -1)
        }
    };
    let with_ones = (0..shape.len()).map(|axis| if is_reduced(&axis) { 1 } else { shape[axis] });
    one(if keeps == 0 { y } else { y.reshape(Vec::from_iter(with_ones)) })
}

/// A product along an axis, which is halved until one element is left.
fn product(x: Expr, axis: isize) -> Expr {
    let mut rest = if x.dtype().is_float() { wide(x) } else { x };
    while rest.dim(axis) != 1 {
        let half = rest.dim(axis).div_ceil(2).max(1);
        let even = rest.pad(axis, 0, 2 * half - rest.dim(axis), 1.0);
        rest = even.narrow(axis, 0, half) * even.narrow(axis, half, half);
    }
    rest.squeeze(axis).to_dtype(x.dtype())
}

/// ONNX defines the extremes of nothing.
fn or_empty(x: Expr, axis: isize, extreme: f64) -> Expr {
    let extreme = if x.dtype() == DType::Bool { extreme.clamp(0.0, 1.0) } else { extreme };
    if x.dim(axis) == 0 { x.pad(axis, 0, 1, extreme) } else { x }
}

fn argmax(call: &Call<'_>, x: Expr) -> Result<Vec<Value>, Error> {
    let axis = position(call.int("axis", 0), x.shape().len())?;
    let y = match call.flag("select_last_index") {
        true => (x.shape()[axis] as f64 - 1.0) - call.flip(x, axis).argmax_keepdim(axis as isize),
        false => x.argmax_keepdim(axis as isize),
    };
    one(if call.int("keepdims", 1) == 0 { y.squeeze(axis as isize) } else { y })
}

fn cumsum(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let x = call.x(0)?;
    let axis = position(call.number(1)? as i64, x.shape().len())?;
    let turn = |x| if call.flag("reverse") { call.flip(x, axis) } else { x };
    let (x, along) = (turn(x), axis as isize);
    let x = match call.flag("exclusive") {
        true => x.pad(along, 1, 0, 0.0).narrow(along, 0, x.dim(along)),
        false => x,
    };
    one(turn(x.cumsum(along)))
}

fn softmax(call: &Call<'_>, along: fn(Expr, isize) -> Expr) -> Result<Vec<Value>, Error> {
    let x = call.x(0)?;
    match call.opset() {
        13.. => one(along(x, call.int("axis", -1) as isize)),
        _ => one(along(x.flatten(call.int("axis", 1) as isize), -1).reshape(x.shape())),
    }
}

/// A norm over all axes from `axis` on. Layer norm can also give its statistics.
fn norm(call: &Call<'_>, centered: bool) -> Result<Vec<Value>, Error> {
    let (x, weight, bias) = (call.x(0)?, call.x(1)?, call.optional(2)?);
    let (shape, eps) = (x.shape(), call.float("epsilon", 1e-5));
    let (axis, stash) = (position(call.int("axis", -1), shape.len())?, call.int("stash_type", 1));
    let lines = x.flatten(axis as isize);
    let normalize = |weight: Option<Expr>, bias: Option<Expr>| match centered {
        true => lines.layer_norm(weight, bias, eps).reshape(&shape),
        false => lines.rms_norm(weight, eps).reshape(&shape),
    };
    let y = if [weight].iter().chain(&bias).all(|operand| operand.shape() == shape[axis..]) {
        normalize(Some(weight.flatten(0)), bias.map(|bias| bias.flatten(0)))
    } else {
        bias.into_iter().fold(normalize(None, None) * weight, |y, bias| y + bias)
    };
    if call.output_count() == 1 || !centered {
        return one(y);
    }
    let lines = lines.to_dtype(tensor::dtype(stash as i32)?);
    let reduced = [&shape[..axis], &vec![1; shape.len() - axis]].concat();
    let statistics =
        [lines.mean(-1), (lines.var(-1, 0) + eps).rsqrt()].map(|x| x.reshape(&reduced));
    Ok([y].into_iter().chain(statistics).map(Value::Traced).collect())
}

fn batch_norm(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    call.ignore(&["momentum"]);
    ensure!(call.is_test() && !call.flag("training_mode"), "`training_mode` is not supported");
    ensure!(call.int("spatial", 1) == 1, "`spatial = 0` is not supported");
    let x = call.x(0)?;
    let by_channel = |position| {
        let values = wide(call.x(position)?);
        Ok((2..x.shape().len()).fold(values, |values, _| values.unsqueeze(-1)))
    };
    let [scale, bias, mean, variance]: [Result<Expr, Error>; 4] = [1, 2, 3, 4].map(by_channel);
    let y = (wide(x) - mean?) * (variance? + call.float("epsilon", 1e-5)).rsqrt() * scale? + bias?;
    one(y.to_dtype(x.dtype()))
}

fn gemm(call: &Call<'_>) -> Result<Vec<Value>, Error> {
    let (alpha, beta) = (call.float("alpha", 1.0), call.float("beta", 1.0));
    // A product that is scaled afterwards may be beyond 16 bits.
    let widen = if alpha == 1.0 { float } else { wide };
    let matrix = |position, name| {
        let x = widen(call.x(position)?);
        Ok::<_, Error>(if call.flag(name) && x.shape().len() > 1 { x.transpose(-2, -1) } else { x })
    };
    let scaled = |x: Expr, factor: f64| if factor == 1.0 { x } else { x * factor };
    let product = scaled(matrix(0, "transA")?.matmul(matrix(1, "transB")?), alpha);
    let c = if beta == 0.0 { None } else { call.optional(2)? };
    one(c.map_or(product, |c| product + scaled(widen(c), beta)).to_dtype(call.x(0)?.dtype()))
}
