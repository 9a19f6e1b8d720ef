"""Convolution and pooling, with any number of spatial axes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .table import Value, along, aten, gradients, rule, step, widened

Sizes = Sequence[int]


def each(sizes: Sizes | int, rank: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


def padded(x: Tensor, axis: int, before: int, after: int, fill: float = 0) -> Tensor:
    return torch.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - axis) + [before, after], fill)


@rule("convolution")
def convolution(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Value) -> Value:
    rank, is_transposed, groups = weight.dim() - 2, options[3], options[5]
    stride, padding, dilation = (each(sizes, rank) for sizes in options[:3])
    if is_transposed:
        # This is a convolution with the flipped weight, on the input with zeros between its elements.
        for axis in range(2, x.dim()):
            x = padded(x.unsqueeze(axis + 1), axis + 1, 0, stride[axis - 2] - 1).flatten(axis, axis + 1)
            reach = (weight.shape[axis] - 1) * dilation[axis - 2]
            x = padded(x, axis, reach, out.shape[axis] + padding[axis - 2])
            x = x.narrow(axis, padding[axis - 2], out.shape[axis] + reach)
        weight = weight.flip(list(range(2, weight.dim()))).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        stride, padding = [1] * rank, [0] * rank
    if rank == 1:
        return step(
            "conv2d", x.unsqueeze(2), weight.unsqueeze(2), bias, [1, *stride], [0, *padding], [1, *dilation], groups
        )
    if rank == 2:
        return step("conv2d", x, weight, bias, stride, padding, dilation, groups)
    # The positions along the depth join the batch, and the taps along it join the channels.
    reach = (weight.shape[2] - 1) * dilation[0] + 1
    taps = padded(x, 2, padding[0], padding[0]).unfold(2, reach, stride[0])[..., :: dilation[0]]
    planes = taps.permute(0, 2, 1, 5, 3, 4).flatten(2, 3).flatten(0, 1)
    y = torch.conv2d(planes, weight.flatten(1, 2), bias, stride[1:], padding[1:], dilation[1:], groups)
    return y.unflatten(0, (len(x), -1)).transpose(1, 2)


@rule("convolution_backward")
def convolution_backward(out: Value, dy: Tensor, x: Tensor, weight: Tensor, _: Value, *options: Value) -> Value:
    of_operands = gradients(lambda x, weight: aten.convolution(x, weight, None, *options[:6]), dy, x, weight)
    return *of_operands, dy.transpose(0, 1).flatten(1).sum(1)


class Windows(NamedTuple):
    """The windows along one axis: the positions that each reads, and how many an average divides by."""

    taps: list[list[int]]
    counts: list[int]


def sliding(length: int, places: int, size: int, stride: int, padding: int, dilation: int = 1) -> Windows:
    starts = range(-padding, places * stride - padding, stride)
    spans = [range(start, min(start + size * dilation, length + padding), dilation) for start in starts]
    return Windows([[tap for tap in span if 0 <= tap < length] for span in spans], [len(span) for span in spans])


def adaptive(length: int, places: int) -> Windows:
    taps = [list(range(place * length // places, -(-(place + 1) * length // places))) for place in range(places)]
    return Windows(taps, [len(window) for window in taps])


def gathered(x: Tensor, windows: Sequence[Windows], fill: float) -> Tensor:
    """Replaces each of the last axes with its windows, and puts the taps of a window along one new last axis."""
    first = x.dim() - len(windows)
    for axis, (taps, _) in enumerate(windows, first):
        width, beyond = max(map(len, taps)), x.shape[axis]
        indices = torch.tensor([window + [beyond] * (width - len(window)) for window in taps], device=x.device)
        x = padded(x, axis, 0, 1, fill).index_select(axis, indices.flatten()).unflatten(axis, indices.shape)
        x = x.movedim(axis + 1, -1)
    return x.flatten(first + len(windows))


def largest(x: Tensor, windows: Sequence[Windows]) -> tuple[Tensor, Tensor]:
    plane = x.shape[-len(windows) :]
    values, taps = gathered(x, windows, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min).max(-1)
    sources = gathered(torch.arange(math.prod(plane), device=x.device).reshape(plane), windows, 0)
    return values, sources.expand(*taps.shape, -1).gather(-1, taps.unsqueeze(-1))


def average(x: Tensor, windows: Sequence[Windows], divisor: int | None = None) -> Tensor:
    total = gathered(widened(x), windows, 0).sum(-1)
    if divisor:
        return total / divisor
    counts = [along(torch.tensor(w.counts, device=x.device), axis, len(windows)) for axis, w in enumerate(windows)]
    return total / functools.reduce(torch.mul, counts)


def slides(rank: int, out: Tensor, x: Tensor, size: Sizes, stride: Sizes, *rest: Sizes | int) -> list[Windows]:
    options = [each(sizes, rank) for sizes in (size, stride or size, *rest)]
    return [sliding(*axis) for axis in zip(x.shape[-rank:], out.shape[-rank:], *options, strict=True)]


def max_pool(
    rank: int,
    out: Value,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    rounds_up: bool = False,
) -> Value:
    values, indices = largest(x, slides(rank, out[0], x, size, stride, padding, dilation))
    if rank == 2 and each(dilation, 2) == [1, 1] and not rounds_up and x.is_floating_point():
        return step("max_pool2d", x, each(size, 2), each(stride or size, 2), each(padding, 2)), indices
    return values, indices


def average_pool(
    rank: int,
    out: Tensor,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    if rank == 2 and not (rounds_up or divisor) and (counts_padding or not any(padding)):
        return step("avg_pool2d", x, each(size, 2), each(stride or size, 2), each(padding, 2))
    windows = slides(rank, out, x, size, stride, padding)
    if not counts_padding:
        windows = [Windows(taps, [len(window) for window in taps]) for taps, _ in windows]
    return average(x, windows, divisor)


def adaptive_pool(pool: Value, out: Value, x: Tensor, places: Sizes) -> Value:
    return pool(x, [adaptive(*axis) for axis in zip(x.shape[-len(places) :], places, strict=True)])


def average_backward(forward: Value, out: Tensor, dy: Tensor, x: Tensor, *options: Value) -> Value:
    return gradients(lambda x: forward(x, *options), dy, x)


def adaptive_average_backward(forward: Value, rank: int, out: Tensor, dy: Tensor, x: Tensor) -> Value:
    return average_backward(forward, out, dy, x, dy.shape[-rank:])


def max_backward(rank: int, out: Tensor, dy: Tensor, x: Tensor, *options: Value) -> Tensor:
    return torch.zeros_like(x).flatten(-rank).scatter_add(-1, options[-1].flatten(-rank), dy.flatten(-rank))


for _rank in [2, 3]:
    _average, _adaptive = f"avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d"
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d")(functools.partial(adaptive_pool, largest))
    rule(_average)(functools.partial(average_pool, _rank))
    rule(_adaptive)(functools.partial(adaptive_pool, average))
    rule(f"{_average}_backward")(functools.partial(average_backward, getattr(aten, _average)))
    rule(f"{_adaptive}_backward")(functools.partial(adaptive_average_backward, getattr(aten, _adaptive), _rank))
    rule(f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward")(
        functools.partial(max_backward, _rank)
    )
