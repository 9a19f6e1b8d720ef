//! Imports the operators that work along an axis: reductions, scans, softmax and `TopK`.

use super::call::{OnnxNode, float, one, position, positions, several, upcast};
use super::{ImportFn, ImportResult};
use crate::tensor;
use tensor_parity::{DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "ReduceSum" => |call| reduce(call, Expr::sum),
        "ReduceMean" => |call| reduce(call, |x, axis| float(x).mean(axis).to_dtype(x.dtype())),
        "ReduceMax" => {
            |call| reduce(call, |x, axis| pad_empty(x, axis, f64::NEG_INFINITY).max(axis))
        }
        "ReduceMin" => |call| reduce(call, |x, axis| pad_empty(x, axis, f64::INFINITY).min(axis)),
        "ReduceProd" => |call| reduce(call, product),
        "ArgMax" => |call| argmax(call, call.x(0)?),
        "ArgMin" => |call| argmax(call, negated(call.x(0)?)),
        "CumSum" => cumsum,
        "Softmax" => |call| softmax(call, Expr::softmax),
        "LogSoftmax" => |call| softmax(call, Expr::log_softmax),
        "ReduceL1" => |call| reduce_each(call, Expr::abs, |x| x),
        "ReduceL2" => |call| reduce_each(call, |x| upcast(x).sqr(), Expr::sqrt),
        "ReduceSumSquare" => |call| reduce_each(call, Expr::sqr, |x| x),
        "ReduceLogSum" => |call| reduce_each(call, upcast, Expr::log),
        "ReduceLogSumExp" => |call| {
            reduce(call, |x, axis| float(pad_empty(x, axis, f64::NEG_INFINITY)).logsumexp(axis))
        },
        "Hardmax" => |call| {
            let leads = |x: Expr, axis| {
                let at = position(axis as i64, x.shape().len()).expect("it has the axis");
                let ids = call.positions_along(x, at);
                x.argmax_keepdim(axis).eq(ids).to_dtype(x.dtype())
            };
            softmax(call, leads)
        },
        "TopK" => top_k,
        _ => return None,
    })
}

fn reduce(call: &OnnxNode<'_>, along: fn(Expr, isize) -> Expr) -> ImportResult {
    let x = call.x(0)?;
    one(reduced(call, x, along)?.to_dtype(x.dtype()))
}

/// Imports a reduction of the form `after(sum(before(x)))`.
fn reduce_each(
    call: &OnnxNode<'_>,
    before: fn(Expr) -> Expr,
    after: fn(Expr) -> Expr,
) -> ImportResult {
    let x = call.x(0)?;
    one(after(reduced(call, before(x), Expr::sum)?).to_dtype(x.dtype()))
}

/// Reduces `x` over the node's axes with a function for one axis. Several axes are flattened into
/// one first.
fn reduced(call: &OnnxNode<'_>, x: Expr, along: fn(Expr, isize) -> Expr) -> Result<Expr, Error> {
    let (keeps, is_noop) = (call.int("keepdims", 1), call.flag("noop_with_empty_axes"));
    let shape = x.shape();
    let axes = positions(&call.integers(1, "axes")?.unwrap_or_default(), shape.len())?;
    if axes.is_empty() && is_noop {
        return Ok(x);
    }
    let is_reduced = |axis: &usize| axes.is_empty() || axes.contains(axis);
    let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(is_reduced);
    let y = match reduced[..] {
        [] => x,
        [axis] => along(x, axis as isize),
        _ => {
            let order = Vec::from_iter(kept.iter().chain(&reduced).map(|&axis| axis as isize));
            along(x.permute(order).flatten(kept.len() as isize), -1)
        }
    };
    let with_ones = (0..shape.len()).map(|axis| if is_reduced(&axis) { 1 } else { shape[axis] });
    Ok(if keeps == 0 { y } else { y.reshape(Vec::from_iter(with_ones)) })
}

/// The product along `axis`. Graphs have no such reduction, so this multiplies the two halves of
/// the axis until one element is left.
fn product(x: Expr, axis: isize) -> Expr {
    let mut rest = if x.dtype().is_float() { upcast(x) } else { x };
    while rest.dim(axis) != 1 {
        let half = rest.dim(axis).div_ceil(2).max(1);
        let even = rest.pad(axis, 0, 2 * half - rest.dim(axis), 1.0);
        rest = even.narrow(axis, 0, half) * even.narrow(axis, half, half);
    }
    rest.squeeze(axis).to_dtype(x.dtype())
}

/// Pads an empty axis with `extreme`, clamped to the dtype's range, which is how ONNX defines the
/// maximum or minimum of no elements.
fn pad_empty(x: Expr, axis: isize, extreme: f64) -> Expr {
    let extreme = match (x.dtype(), tensor::limits(x.dtype())) {
        (DType::Bool, _) => extreme.clamp(0.0, 1.0),
        (_, Some([least, most])) => extreme.clamp(least, most),
        (_, None) => extreme,
    };
    if x.dim(axis) == 0 { x.pad(axis, 0, 1, extreme) } else { x }
}

/// Negates `x`, to turn an argmin into an argmax. Integers become `i64` so that none wraps.
fn negated(x: Expr) -> Expr {
    if x.dtype().is_float() { -x } else { -x.to_dtype(DType::I64) }
}

fn top_k(call: &OnnxNode<'_>) -> ImportResult {
    ensure!(
        call.int("sorted", 1) == 1,
        "`sorted = 0` is not supported, since it leaves the order unspecified"
    );
    let x = call.x(0)?;
    let axis = call.axis(-1, x)? as isize;
    let k = if call.has(1) { call.number(1)? } else { call.int("k", 0) as f64 };
    let (values, ids) = match call.int("largest", 1) {
        0 => {
            let (values, ids) = x.sort(axis);
            (values.narrow(axis, 0, k as usize), ids.narrow(axis, 0, k as usize))
        }
        _ => x.topk(k as usize, axis),
    };
    several([values, ids])
}

fn argmax(call: &OnnxNode<'_>, x: Expr) -> ImportResult {
    let axis = call.axis(0, x)?;
    let y = match call.flag("select_last_index") {
        true => (x.shape()[axis] as f64 - 1.0) - call.flip(x, axis).argmax_keepdim(axis as isize),
        false => x.argmax_keepdim(axis as isize),
    };
    one(if call.int("keepdims", 1) == 0 { y.squeeze(axis as isize) } else { y })
}

fn cumsum(call: &OnnxNode<'_>) -> ImportResult {
    let x = call.x(0)?;
    let axis = position(call.number(1)? as i64, x.shape().len())?;
    let turn = |x| if call.flag("reverse") { call.flip(x, axis) } else { x };
    let (x, along) = (turn(x), axis as isize);
    let x = match call.flag("exclusive") {
        true => x.pad(along, 1, 0, 0.0).narrow(along, 0, x.dim(along)),
        false => x,
    };
    one(turn(x.cumsum(along)).to_dtype(x.dtype()))
}

/// Imports `Softmax`, `LogSoftmax` or `Hardmax`. Before opset 13 they work on all axes from `axis`
/// on, flattened into one.
fn softmax(call: &OnnxNode<'_>, along: impl Fn(Expr, isize) -> Expr) -> ImportResult {
    let x = call.x(0)?;
    match call.opset() {
        13.. => one(along(x, call.int("axis", -1) as isize)),
        _ => one(along(x.flatten(call.int("axis", 1) as isize), -1).reshape(x.shape())),
    }
}
