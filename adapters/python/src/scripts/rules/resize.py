"""`interpolate`: each element of the result is a weighted sum of a few neighbours along each axis."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .table import Value, along, aten, gradients, rule, widened


def nearest(op: Value, out: Tensor, x: Tensor, *args: Value) -> Tensor:
    """Takes the indices from PyTorch's own kernel, whose rounding of them differs from that of its decomposition."""
    with torch.utils._python_dispatch._disable_current_modes():
        count = math.prod(x.shape[2:])
        sources = op(torch.arange(count, dtype=torch.float64, device=x.device).reshape(1, 1, *x.shape[2:]), *args)
        sources = sources.flatten().long()
    return x.flatten(2).index_select(2, sources)


class Filter(NamedTuple):
    """The weight of a neighbour, from its distance. It is 0 from `radius` on."""

    radius: int
    weight: Callable[[Tensor], Tensor]


def cubic(a: float, distance: Tensor) -> Tensor:
    """Keys' kernel. Each of its two pieces is 0 where it is clamped."""
    near, far = distance.clamp_max(1), distance.clamp(1, 2)
    return ((a + 2) * near - (a + 3)) * near * near + 1 + (((a * far - 5 * a) * far + 8 * a) * far - 4 * a)


LINEAR = Filter(1, lambda distance: (1 - distance).clamp_min(0))
CUBIC = Filter(2, functools.partial(cubic, -0.75))
SMOOTHING_CUBIC = Filter(2, functools.partial(cubic, -0.5))


def resized(kind: Filter, smooths: bool, out: Tensor, x: Tensor, _: Value, aligns: bool, *scales: Value) -> Tensor:
    """`smooths` is PyTorch's `antialias`. Its kernels round the weights, and the result of each axis, to the dtype."""
    for axis in reversed(range(2, x.dim())):
        length, count, scale = x.shape[axis], out.shape[axis], [*scales, None, None, None][axis - 2]
        if length == count and kind is LINEAR and not smooths:
            continue
        stride = (length - 1) / max(count - 1, 1) * (count > 1) if aligns else 1 / scale if scale else length / count
        places = widened(x).new_ones([]) * torch.arange(count, device=x.device)
        centres = places * stride if aligns and not smooths else (places + 0.5) * stride - 0.5
        centres = centres.clamp_min(0) if kind is LINEAR and not smooths else centres
        taps = weighted_taps(kind, centres, length, max(stride, 1) if smooths else None, x.dtype)
        neighbours = [widened(x.index_select(axis, indices)) for indices, _ in taps]
        if len(taps) == 2:
            # Inductor computes `a + (b - a) * weight`, so the difference may be rounded too.
            first, second = neighbours
            neighbours[1] = (second - first + first).where(first.isfinite(), second)
        weights = [along(widened(weight.to(x.dtype)), axis, x.dim()) for _, weight in taps]
        x = functools.reduce(torch.add, map(torch.mul, neighbours, weights)).to(x.dtype)
    return x


def weighted_taps(kind: Filter, centres: Tensor, length: int, width: float | None, dtype: torch.dtype) -> Value:
    """The indices and the weights of each neighbour. A smoothing filter is stretched to `width`."""
    radius, below = math.ceil(kind.radius * (width or 1)), centres.floor().long()
    offsets = along(torch.arange(1 - radius, radius + 1, device=centres.device), 0, 2)
    indices, fractions = below + offsets, widened((centres - below).to(dtype))
    weights = kind.weight((fractions - offsets).abs() / (width or 1))
    weights = weights * ((indices >= 0) & (indices < length)) if width else weights
    # Even weights that add up to 1 are divided by their sum. That leaves room for a kernel's other order of sums.
    return list(zip(indices.clamp(0, length - 1), weights / weights.sum(0), strict=True))


def backward(op: Value, out: Tensor, dy: Tensor, size: Value, input_size: Value, *args: Value) -> Value:
    return gradients(lambda x: op(x, size, *args), dy, dy.new_zeros(input_size))


def register(name: str, forward: Callable[..., Tensor]) -> None:
    rule(name)(forward)
    rule(f"{name}_backward")(functools.partial(backward, getattr(aten, name)))


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    register(f"upsample_{_linear}{_rank}d", functools.partial(resized, LINEAR, False))
    for _name in [f"upsample_nearest{_rank}d", f"_upsample_nearest_exact{_rank}d"]:
        register(_name, functools.partial(nearest, getattr(aten, _name)))
register("upsample_bicubic2d", functools.partial(resized, CUBIC, False))
register("_upsample_bilinear2d_aa", functools.partial(resized, LINEAR, True))
register("_upsample_bicubic2d_aa", functools.partial(resized, SMOOTHING_CUBIC, True))
