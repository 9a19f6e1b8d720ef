"""Softmax and the norms. They stay whole, since their budgets allow for the steps at which kernels round."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .reductions import merged
from .table import Changes, Value, along, aten, rule, step, widened

rule("_softmax")(lambda out, x, axis, widens: step("softmax", *merged(x.to(out.dtype), axis)))
rule("_log_softmax")(lambda out, x, axis, widens: step("log_softmax", *merged(x.to(out.dtype), axis)))


def flat(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.flatten()


def statistics(lines: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The mean and the reciprocal standard deviation, which a norm saves for its backward pass."""
    lines = widened(lines)
    return lines.mean(-1), (lines.var(-1, correction=0) + eps).rsqrt()


@rule("native_layer_norm")
def layer_norm(out: Value, x: Tensor, shape: Sequence[int], weight: Value, bias: Value, eps: float) -> Value:
    if eps < 0:
        return decomposition_table[aten.native_layer_norm.default](x, shape, weight, bias, eps)
    lines = x.flatten(-len(shape))
    return step("layer_norm", lines, flat(weight), flat(bias), eps), *statistics(lines, eps)


def rms_norm(
    out: Tensor, input: Tensor, normalized_shape: Sequence[int], weight: Value = None, eps: float | None = None
) -> Value:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    return (
        step("rms_norm", input.flatten(-len(normalized_shape)), flat(weight), eps) if out.numel() and eps >= 0 else None
    )


@rule("_weight_norm_interface_backward")
def weight_norm_backward(out: Value, dy: Tensor, direction: Tensor, length: Tensor, norms: Tensor, axis: int) -> Value:
    dy, unit = widened(dy), widened(direction) / norms
    of_length = (dy * unit).sum_to_size(length.shape)
    return (dy - unit * of_length) * (length / norms), of_length


@rule("native_group_norm")
def group_norm(out: Value, x: Tensor, weight: Value, bias: Value, *sizes: Value) -> Value:
    batch, channels, positions, groups, eps = sizes
    if eps < 0:
        return decomposition_table[aten.native_group_norm.default](x, weight, bias, *sizes)
    lines = x.reshape(batch, groups, channels // groups * positions)
    return step("group_norm", x, groups, weight, bias, eps), *statistics(lines, eps)


@rule("native_batch_norm")
def batch_norm(out: Value, x: Tensor, weight: Value, bias: Value, *args: Value) -> Changes:
    """Kernels fold the statistics into one factor and one addend for each channel, so the budget allows for that."""
    *running, is_training, momentum, eps = args
    wide, updated = widened(x), []
    if is_training:
        lines = wide.transpose(0, 1).flatten(1)
        mean, variance = lines.mean(1), lines.var(1, correction=0)
        if running[0] is not None:
            unbiased = variance * (lines.shape[1] / (lines.shape[1] - 1) if lines.shape[1] > 1 else math.nan)
            pairs = zip(running, [mean, unbiased], strict=True)
            updated = [old * (1 - momentum) + new * momentum for old, new in pairs]
    else:
        mean, variance = map(widened, running)
    scale = (variance + eps).rsqrt()
    if is_training:
        # PyTorch saves these in the parameters' dtype, and normalises with what it has saved.
        saved = next(given.dtype for given in [weight, bias, *running, x] if given is not None)
        mean, scale = widened(mean.to(saved)), widened(scale.to(saved))
    factor = scale if weight is None else scale * weight
    addend = -mean * factor if bias is None else bias - mean * factor
    return Changes(
        [wide * along(factor, 1, x.dim()) + along(addend, 1, x.dim()), mean, scale], running if updated else [], updated
    )


@rule("_native_batch_norm_legit")
def declared_batch_norm(out: Value, x: Tensor, weight: Value, bias: Value, *args: Value) -> Changes:
    return batch_norm(out, x, weight, bias, *[None, None, *args][-5:])


rule("_batch_norm_with_update")(lambda out, *args: batch_norm(out, *args[:5], True, *args[5:]))
