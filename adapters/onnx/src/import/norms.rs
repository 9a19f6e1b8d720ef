//! Imports normalisation operators.

use super::call::{OnnxNode, along, one, position, positions, several, upcast};
use super::{ImportFn, ImportResult};
use crate::tensor;
use tensor_parity::{Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "LayerNormalization" => |call| norm(call, true),
        "RMSNormalization" => |call| norm(call, false),
        "BatchNormalization" => batch_norm,
        "InstanceNormalization" => |call| group_norm(call, call.x(0)?.dim(1)),
        "GroupNormalization" => {
            |call| group_norm(call, call.int("num_groups", 0).try_into().unwrap_or(0))
        }
        "LpNormalization" => lp_norm,
        "MeanVarianceNormalization" => mean_variance_norm,
        "LRN" => local_response_norm,
        _ => return None,
    })
}

/// Imports layer norm if `centered`, and otherwise RMS norm, over all axes from `axis` on. Layer
/// norm can also output its mean and its reciprocal standard deviation.
fn norm(call: &OnnxNode<'_>, centered: bool) -> ImportResult {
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
    several([y].into_iter().chain(statistics))
}

fn batch_norm(call: &OnnxNode<'_>) -> ImportResult {
    call.ignore(&["momentum"]);
    ensure!(call.is_test() && !call.flag("training_mode"), "`training_mode` is not supported");
    ensure!(call.int("spatial", 1) == 1, "`spatial = 0` is not supported");
    let x = call.x(0)?;
    let by_channel = |position| Ok(along(upcast(call.x(position)?), 1, x.shape().len()));
    let [scale, bias, mean, variance]: [Result<Expr, Error>; 4] = [1, 2, 3, 4].map(by_channel);
    // Engines fold scale, bias, mean and variance into one factor and one addend. Do the same, so
    // that the error budget covers their roundings.
    let factor = scale? * (variance? + call.float("epsilon", 1e-5)).rsqrt();
    let y = upcast(x) * factor + (bias? - mean? * factor);
    one(y.to_dtype(x.dtype()))
}

/// Imports group or instance norm. Before opset 21, `GroupNormalization` has a weight and a bias
/// for each group, which are repeated here for each of its channels.
fn group_norm(call: &OnnxNode<'_>, groups: usize) -> ImportResult {
    call.ignore(&["stash_type"]);
    let x = call.x(0)?;
    let [weight, bias] = [call.x(1)?, call.x(2)?].map(|values| {
        let each = x.dim(1) / values.dim(0).max(1);
        values.unsqueeze(1).broadcast_as([values.dim(0), each]).flatten(0)
    });
    one(x.group_norm(groups, weight, bias, call.float("epsilon", 1e-5)))
}

fn lp_norm(call: &OnnxNode<'_>) -> ImportResult {
    let axis = call.axis(-1, call.x(0)?)? as isize;
    let length: fn(Expr, isize) -> Expr = match call.int("p", 2) {
        1 => |x, axis| x.abs().sum_keepdim(axis),
        2 => |x, axis| x.sqr().sum_keepdim(axis).sqrt(),
        other => bail!("`p = {other}` is not supported"),
    };
    call.formula(|x| {
        let length = length(x, axis);
        x / length.eq(0.0).where_cond(1.0, length)
    })
}

fn mean_variance_norm(call: &OnnxNode<'_>) -> ImportResult {
    let axes = positions(&call.ints("axes").unwrap_or(vec![0, 2, 3]), call.x(0)?.shape().len())?;
    let mean = |x: Expr| axes.iter().fold(x, |x, &axis| x.mean_keepdim(axis as isize));
    call.formula(|x| {
        let middle = mean(x);
        (x - middle) / ((mean(x.sqr()) - middle.sqr()).sqrt() + call.float("epsilon", 1e-9))
    })
}

fn local_response_norm(call: &OnnxNode<'_>) -> ImportResult {
    let (size, channels) = (call.int("size", 0), call.x(0)?.dim(1));
    ensure!((1..1 << 16).contains(&size), "its size {size} is out of range");
    let size = size as usize;
    call.formula(|x| {
        let squares = x.sqr().pad(1, (size - 1) / 2, size / 2, 0.0);
        let sum = (1..size)
            .fold(squares.narrow(1, 0, channels), |sum, at| sum + squares.narrow(1, at, channels));
        let base = sum * (call.float("alpha", 1e-4) / size as f64) + call.float("bias", 1.0);
        x * base.powf(-call.float("beta", 0.75))
    })
}
