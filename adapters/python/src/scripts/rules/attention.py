"""Scaled dot-product attention, which stays whole so that its budget allows for a tiled kernel."""

import math

import torch
from torch import Tensor

from .table import Unsupported, Value, aten, gradients, rule, step


def whole(
    out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """`F.scaled_dot_product_attention` as one step, or `None` if it has dropout or no elements."""
    if dropout_p or 0 in (query.numel(), key.numel(), value.numel()):
        return None
    batch, heads = out.shape[:-3], out.shape[-3] if out.dim() > 2 else 1

    def with_four_axes(x: Tensor, count: int) -> Tensor:
        return x.expand(*batch, count, *x.shape[-2:]).reshape(math.prod(batch), count, *x.shape[-2:])

    shared = max(x.shape[-3] if x.dim() > 2 else 1 for x in (key, value))
    q, k, v = (with_four_axes(x.to(out.dtype), count) for x, count in [(query, heads), (key, shared), (value, shared)])
    if attn_mask is not None and attn_mask.dim() > 3 and len(batch) > 1:
        attn_mask = with_four_axes(attn_mask, attn_mask.shape[-3])
    return step("attention", q, k, v, attn_mask, is_causal, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def fused(
    out: Value,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Value:
    """Only the backward operator reads the second result, the log-sum-exp, and its rule does not."""
    if dropout:
        raise Unsupported("with dropout")
    return whole(out[0], q, k, v, attn_mask, 0, is_causal, scale), None


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def fused_backward(
    out: Value, dy: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, lse: Tensor, *args: Value, **options: Value
) -> Value:
    forward = aten._scaled_dot_product_flash_attention_for_cpu
    return gradients(lambda q, k, v: forward(q, k, v, *args, **options)[0], dy, q, k, v)


@rule("_safe_softmax")
def safe_softmax(out: Tensor, x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Tensor:
    is_hidden = (x == -torch.inf).all(axis, keepdim=True)
    return x.to(out.dtype).masked_fill(is_hidden, 0).softmax(axis).masked_fill(is_hidden, 0)
