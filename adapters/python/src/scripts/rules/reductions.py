"""Reductions and scans."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .table import Axes, Value, positions, rule, step, widened


def merged(x: Tensor, axes: Axes) -> tuple[Tensor, int]:
    """`x` with the given axes as one, and the position of that axis. No axes stand for all."""
    x = torch.atleast_1d(x)
    chosen = sorted(axis % x.dim() for axis in ([axes] if isinstance(axes, int) else axes or range(x.dim())))
    if chosen[-1] - chosen[0] == len(chosen) - 1:
        return x.flatten(chosen[0], chosen[-1]), chosen[0]
    kept = [axis for axis in range(x.dim()) if axis not in chosen]
    return x.permute(kept + chosen).flatten(len(kept)), len(kept)


def reduce(op: str, out: Tensor, x: Tensor, axes: Axes = None, keepdim: bool = False, **_: Value) -> Value:
    return step(op, *merged(x.to(out.dtype), axes))


for _name, _op in {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "logsumexp": "logsumexp"}.items():
    rule(_name)(functools.partial(reduce, _op))
rule("cumsum")(functools.partial(reduce, "cumsum"))


def truth(out: Tensor, x: Tensor, axes: Axes, op: str, of_nothing: bool) -> Value:
    if axes == []:
        return x != 0
    return step(op, *merged(x != 0, axes)) if x.numel() else torch.full_like(out, of_nothing)


rule("any")(lambda out, x, axes=None, keepdim=False: truth(out, x, axes, "max", False))
rule("all")(lambda out, x, axes=None, keepdim=False: truth(out, x, axes, "min", True))


def position_of(op: str, out: Value, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Value:
    keys, at = merged(x if x.is_floating_point() else x.long(), axis)
    return step("argmax", keys if op == "max" else -keys, at)


def extreme(op: str, out: Value, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Value:
    value = step(op, *merged(x, axis))
    return value if axis is None else (value, position_of(op, out, x, axis))


for _op in ["max", "min"]:
    rule(_op)(functools.partial(extreme, _op))
    rule(f"arg{_op}")(functools.partial(position_of, _op))


@rule("var")
def variance(
    out: Tensor, x: Tensor, axes: Axes = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    (x, axis), correction = merged(x, axes), 1 if correction is None else correction
    if correction >= 0 and correction % 1 == 0:
        return step("var", x, axis, int(correction))
    return widened(x).var(axis, correction=0) * x.shape[axis] / max(x.shape[axis] - correction, 0)


def scan(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combines each element with all before it, in steps of doubling distance."""
    length, distance = x.shape[axis], 1
    while distance < length:
        later = combine(x.narrow(axis, 0, length - distance), x.narrow(axis, distance, length - distance))
        x, distance = torch.cat([x.narrow(axis, 0, distance), later], axis), 2 * distance
    return x


def factors(out: Tensor, x: Tensor, axes: Axes) -> tuple[Tensor, int]:
    return merged(widened(x.to(out.dtype)) if out.is_floating_point() else x.to(out.dtype), axes)


@rule("prod")
def product(out: Tensor, x: Tensor, axes: Axes = None, keepdim: bool = False, **_: Value) -> Tensor:
    """PyTorch rounds each partial product to the dtype."""
    x, axis = merged(x.to(out.dtype), axes)
    while (half := x.shape[axis] // 2) > 0:
        first, second, odd = x.split([half, half, x.shape[axis] % 2], axis)
        x = torch.cat([first * second, odd], axis)
    return x if x.numel() else torch.ones_like(out)


rule("cumprod")(lambda out, x, axis, **_: scan(*factors(out, x, axis), torch.mul))
rule("logcumsumexp _logcumsumexp")(lambda out, x, axis: scan(*factors(out, x, axis), torch.logaddexp))


def running_extreme(pick: Callable[[Tensor, Tensor], Tensor], out: Value, x: Tensor, axis: int) -> Value:
    """Among equal elements, PyTorch gives the last one's index."""
    x, axis = merged(x, axis)
    values = scan(x, axis, pick)
    return values, scan(positions(x, axis) * ((x == values) | x.isnan()), axis, torch.maximum)


rule("cummax")(functools.partial(running_extreme, torch.maximum))
rule("cummin")(functools.partial(running_extreme, torch.minimum))


@rule("_cdist_forward")
def distances(out: Tensor, a: Tensor, b: Tensor, power: float, mode: int | None) -> Tensor:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    return torch.linalg.vector_norm(differences, power, -1) if differences.numel() else torch.zeros_like(out)


@rule("_pdist_forward")
def pair_distances(out: Tensor, x: Tensor, power: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], power, -1) if x.numel() else torch.zeros_like(out)


@rule("histc")
def histogram(out: Tensor, x: Tensor, bins: int = 100, low: Value = 0, high: Value = 0) -> Tensor:
    x = x.flatten()
    if low == high:
        low, high = x.min(), x.max()
        low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    # With the clamp before the floor, a value at either end of the range is no tie between two bins.
    chosen = ((x - low) * bins / (high - low)).clamp(0.5, bins - 1).floor().where((low <= x) & (x <= high), -math.inf)
    return (chosen == torch.arange(bins, device=x.device).unsqueeze(1)).sum(1)
