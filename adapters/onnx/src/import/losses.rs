//! Imports classification losses.

use super::ImportFn;
use super::call::{OnnxNode, one, several, upcast};
use tensor_parity::{DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "NegativeLogLikelihoodLoss" => |call| one(loss(call, call.x(0)?)?),
        "SoftmaxCrossEntropyLoss" => |call| {
            let logarithms = call.x(0)?.log_softmax(1);
            several([loss(call, logarithms)?, logarithms])
        },
        _ => return None,
    })
}

/// The negative log-likelihood loss of log-probabilities that have their classes on axis 1.
fn loss(call: &OnnxNode<'_>, logarithms: Expr) -> Result<Expr, Error> {
    let targets = call.x(1)?.to_dtype(DType::I64);
    // True for the targets that count towards the loss.
    let counts = match call.attribute("ignore_index", crate::proto::AttributeType::Int) {
        Some(ignored) => targets.ne(ignored.i.unwrap_or(0) as f64),
        None => targets.eq(targets),
    };
    let targets = counts.where_cond(targets, 0.0);
    let chosen = upcast(logarithms).gather(targets.unsqueeze(1), 1).squeeze(1);
    let weights = match call.optional(2)? {
        Some(weights) => counts.where_cond(upcast(weights).index_select(targets, 0), 0.0),
        None => counts.to_dtype(chosen.dtype()),
    };
    let losses = counts.where_cond(-chosen * weights, 0.0);
    let total = |x: Expr| x.flatten(0).sum(0);
    let loss = match &call.text("reduction", "mean")[..] {
        "none" => losses,
        "sum" => total(losses),
        "mean" => total(losses) / total(weights),
        other => bail!("the reduction `{other}` is not supported"),
    };
    Ok(loss.to_dtype(logarithms.dtype()))
}
