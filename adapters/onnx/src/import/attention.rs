//! Imports attention and rotary embeddings.

use super::call::{OnnxNode, along, one, several, upcast};
use super::{ImportFn, ImportResult};
use tensor_parity::{Attention, DType, Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "Attention" => attention,
        "RotaryEmbedding" => rotary,
        _ => return None,
    })
}

/// The node's input number `position`, in the shape `[batch, heads, positions, width]`. An input of
/// rank 3 has all heads in its last axis, and the attribute named `attribute` gives their number.
fn by_head(call: &OnnxNode<'_>, position: usize, attribute: &str) -> Result<Expr, Error> {
    let (x, heads) = (call.x(position)?, call.int(attribute, 0));
    let [batch, len, all] = x.shape()[..] else { return Ok(x) };
    ensure!(heads > 0, "an input of three axes needs `{attribute}`");
    Ok(x.reshape([batch, len, heads as usize, all / heads as usize]).transpose(1, 2))
}

/// Merges the heads of the result `y` back into its last axis if the node's first input has that
/// layout, which is of rank 3.
fn as_given(call: &OnnxNode<'_>, y: Expr) -> Result<Expr, Error> {
    Ok(if call.x(0)?.shape().len() == 3 { y.transpose(1, 2).flatten(2) } else { y })
}

fn attention(call: &OnnxNode<'_>) -> ImportResult {
    call.ignore(&["softmax_precision"]);
    // Keys and values are inputs 1 and 2, and their caches are inputs 4 and 5.
    let with_past = |position| {
        let (new, past) = (by_head(call, position, "kv_num_heads")?, call.optional(position + 3)?);
        Ok::<_, Error>(past.map_or(new, |past| Expr::cat(&[past, new], 2)))
    };
    let (q, k, v) = (by_head(call, 0, "q_num_heads")?, with_past(1)?, with_past(2)?);
    let scale = call.float("scale", f32::NAN);
    let scale = if scale.is_nan() { (q.dim(3) as f64).sqrt().recip() } else { scale };
    let (cap, mode) = (call.float("softcap", 0.0), call.int("qk_matmul_output_mode", 0));
    let mask = mask(call, q, k)?;
    let mut options = mask.into_iter().fold(Attention::new().scale(scale), Attention::mask);
    if cap > 0.0 {
        options = options.softcap(cap);
    }
    let outputs = [as_given(call, q.attention(k, v, options))?, k, v];
    if call.output_count() < 4 {
        return several(outputs);
    }

    // The optional fourth output exposes one stage of the scores, so those are computed step by
    // step.
    let keys = call.take(upcast(k), 1, (0..q.dim(1)).map(|head| head * k.dim(1) / q.dim(1)));
    let plain = upcast(q).matmul(keys.transpose(2, 3)) * scale;
    let capped = if cap > 0.0 { (plain / cap).tanh() * cap } else { plain };
    let masked = mask.map_or(capped, |mask| match mask.dtype() {
        DType::Bool => mask.where_cond(capped, f64::NEG_INFINITY),
        _ => capped + upcast(mask),
    });
    let is_empty = masked.max_keepdim(-1).eq(f64::NEG_INFINITY);
    let weights = is_empty.where_cond(0.0, is_empty.where_cond(0.0, masked).softmax(-1));
    let Some(scores) = [plain, capped, masked, weights].get(mode as usize).copied() else {
        bail!("`qk_matmul_output_mode = {mode}` is not supported");
    };
    several(outputs.into_iter().chain([scores.to_dtype(q.dtype())]))
}

/// Combines everything that masks keys out into one mask: the node's mask input, causality, the
/// sliding window, and the number of valid keys of each batch item.
fn mask(call: &OnnxNode<'_>, q: Expr, k: Expr) -> Result<Option<Expr>, Error> {
    let (queries, keys) = (call.positions_along(q, 2), call.scope.g.arange(k.dim(2)));
    let lens = call.optional(6)?.map(|lens| along(lens, 0, 4));
    // The position of each query among the keys: after the cache, or at the end of the valid keys.
    let queries = match (call.optional(4)?, lens) {
        (Some(past), _) => queries + past.dim(2) as f64,
        (_, Some(lens)) => queries + lens - q.dim(2) as f64,
        _ => queries,
    };
    let [left, right] =
        ["left_window_size", "right_window_size"].map(|name| call.int(name, -1) as f64);
    let limits = [
        call.flag("is_causal").then(|| keys.le(queries)),
        (left >= 0.0).then(|| keys.ge(queries - left)),
        (right >= 0.0).then(|| keys.le(queries + right)),
        lens.map(|lens| keys.lt(lens)),
    ];
    let seen = limits.into_iter().flatten().reduce(|a, b| a & b);
    let Some(given) = call.optional(3)? else { return Ok(seen) };
    let missing = k.dim(2).saturating_sub(given.dim(-1));
    Ok(Some(match given.dtype() {
        DType::Bool => {
            seen.into_iter().fold(given.pad(-1, 0, missing, 0.0), |given, seen| given & seen)
        }
        _ => {
            let given = given.to_dtype(q.dtype()).pad(-1, 0, missing, f64::NEG_INFINITY);
            seen.map_or(given, |seen| seen.where_cond(given, f64::NEG_INFINITY))
        }
    }))
}

fn rotary(call: &OnnxNode<'_>) -> ImportResult {
    let (x, ids) = (by_head(call, 0, "num_heads")?, call.optional(3)?);
    let stated = call.int("rotary_embedding_dim", 0);
    let width = if stated > 0 { stated as usize } else { x.dim(3) };
    let [cos, sin] = [call.x(1)?, call.x(2)?].map(|table| {
        ids.map_or(table, |ids| table.index_select(ids, 0)).narrow(-1, 0, width / 2).unsqueeze(1)
    });
    let (pairs, axis) =
        if call.flag("interleaved") { ([width / 2, 2], 4) } else { ([2, width / 2], 3) };
    let turning = x.narrow(3, 0, width).reshape([&x.shape()[..3], &pairs].concat());
    let [a, b] = [0, 1].map(|at| turning.narrow(axis, at, 1).squeeze(axis));
    let turned =
        Expr::cat(&[a * cos - b * sin, a * sin + b * cos].map(|half| half.unsqueeze(axis)), axis);
    one(as_given(call, Expr::cat(&[turned.flatten(3), x.narrow(3, width, x.dim(3) - width)], 3))?)
}
