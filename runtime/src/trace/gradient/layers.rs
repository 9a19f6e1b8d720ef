//! The gradients of norms and of attention. They are computed in the working type.

use super::summed_to;
use crate::Expr;
use crate::trace::attention::AttentionSteps;

/// Those of `x`, of the weight if there is one, and of a bias. The mean and the reciprocal deviation may have been
/// saved in the dtype.
pub(super) fn norm(x: Expr, weight: Option<Expr>, dy: Expr, centered: bool, eps: f64) -> Vec<Expr> {
    let (dtype, row) = (x.storage(), [x.dim(-1)]);
    let (x, wide_dy) = (x.to_working(), dy.to_working());
    let (distance, variance) = match centered {
        true => (x - x.mean_keepdim(-1).storable_in(dtype), x.var_keepdim(-1, 0)),
        false => (x, x.sqr().mean_keepdim(-1)),
    };
    let rstd = (variance + eps).rsqrt().storable_in(dtype);
    let unit = (distance * rstd).storable_in(dtype);
    let of_unit = weight.map_or(wide_dy, |weight| (wide_dy * weight).storable_in(dtype));
    let across = of_unit - unit * (of_unit * unit).mean_keepdim(-1);
    let of_x = if centered { across - of_unit.mean_keepdim(-1) } else { across } * rstd;
    let of_weight = weight.map(|_| summed_to(wide_dy * unit, &row));
    [of_x].into_iter().chain(of_weight).chain([summed_to(wide_dy, &row)]).collect()
}

/// Those of `q`, `k`, `v` and a mask. The weights are rebuilt from a saved log-sum-exp, with logits that need not
/// be the forward pass's bit for bit, and the row term comes from the saved output.
pub(super) fn attention(own: AttentionSteps, v: Expr, y: Expr, dy: Expr) -> Vec<Expr> {
    let AttentionSteps { q, k, form, mask } = own;
    let (logits, dtype) = (own.capped(), q.dtype());
    let seen = own.seen(logits);
    let saved = own.masked(own.capped(), seen).logsumexp_keepdim(-1);
    let weights = (own.masked(logits, seen) - saved).exp();
    let weights = seen.map_or(weights, |seen| weights.masked(seen));

    let row_term = (dy.to_working() * y.to_working()).sum_keepdim(-1);
    let of_logits = weights * (own.products(dy, v) - row_term);
    let of_products =
        form.softcap.map_or(of_logits, |cap| of_logits * (1.0 - (logits / cap).sqr()));
    let [weights, of_products] = [weights, of_products].map(|x| own.grouped(x.storable_in(dtype)));

    let of_q = of_products.matmul(k.to_working()).reshape(q.shape()) * form.scale;
    let of_k = of_products.transpose(2, 3).matmul(own.grouped(q.to_working())) * form.scale;
    let of_v = weights.transpose(2, 3).matmul(own.grouped(dy.to_working()));
    [of_q, of_k, of_v]
        .into_iter()
        .chain(mask.map(|mask| summed_to(of_logits, &mask.shape())))
        .collect()
}
