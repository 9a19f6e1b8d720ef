"""Sorting, and the operators that look for a place in an order."""

import torch
from torch import Tensor

from .reductions import merged
from .table import Value, positions, rule, step


def ordered(x: Tensor, axis: int, count: int, is_descending: bool) -> list[Value]:
    """The first values and their indices. Equal keys may come in any order."""
    return [step("sort", x, axis, count, is_descending, wants_indices) for wants_indices in (False, True)]


@rule("sort")
def sort(out: Value, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Value:
    x, axis = merged(x, dim)
    length = x.shape[axis]
    values, indices = ordered(x, axis, length, descending)
    if not stable or length < 2:
        return values, indices
    # Number the runs of equal keys, and sort by run and then by index. Keys with rounding errors have no fixed runs.
    keys, any_order = x.sort(axis, descending)
    earlier, later = keys.narrow(axis, 0, length - 1), keys.narrow(axis, 1, length - 1)
    starts_run = (earlier != later) & ~(earlier.isnan() & later.isnan())
    runs = torch.cat([torch.zeros_like(starts_run.narrow(axis, 0, 1)), starts_run], axis).cumsum(axis) * length
    return values, step("if_exact", x, (runs + any_order).sort(axis).values - runs, indices)


@rule("topk")
def topk(out: Value, x: Tensor, count: int, axis: int = -1, largest: bool = True, is_sorted: bool = True) -> Value:
    x, axis = merged(x, axis)
    if is_sorted:
        return ordered(x, axis, count, largest)
    # For the smallest elements, a NaN has to come last.
    keys = x if largest else -x.nan_to_num(torch.inf, torch.inf, -torch.inf) if x.is_floating_point() else -x.long()
    indices = step("topk_unsorted", keys, axis, count)
    return step("gather", x, indices, axis), indices


def at_rank(x: Tensor, axis: int, rank: Tensor) -> list[Tensor]:
    return [part.gather(axis, rank) for part in x.sort(axis)]


@rule("kthvalue")
def kth_value(out: Value, x: Tensor, rank: int, axis: int = -1, keepdim: bool = False) -> Value:
    x, axis = merged(x, axis)
    return [part.select(axis, rank - 1) for part in x.sort(axis)]


def median(x: Tensor, dim: int | None, skips_nan: bool) -> Value:
    if x.numel() == 0:
        return x.new_full([], torch.nan)
    x, axis = merged(x, dim)
    numbers = (x == x).sum(axis, keepdim=True)
    middle = (numbers - 1).clamp_min(0) // 2
    # NaN sorts last, so the first NaN follows the numbers.
    value, index = at_rank(x, axis, middle if skips_nan else middle.where(numbers == x.shape[axis], numbers))
    return value if dim is None else (value, index)


rule("median")(lambda out, x, axis=None, keepdim=False: median(x, axis, skips_nan=False))
rule("nanmedian")(lambda out, x, axis=None, keepdim=False: median(x, axis, skips_nan=True))


@rule("searchsorted")
def search_sorted(
    out: Tensor,
    edges: Tensor,
    values: Value,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out_int32: bool = False,
) -> Tensor:
    """Counts the edges below each value, so their order does not matter."""
    if isinstance(values, Tensor):
        values, edges = values.unsqueeze(-1), edges if edges.dim() == 1 else edges.unsqueeze(-2)
    return (~(edges > values) if right or side == "right" else ~(edges >= values)).sum(-1)


rule("bucketize")(lambda out, values, edges, **options: search_sorted(out, edges, values, **options))


@rule("nonzero_static")
def nonzero_static(out: Tensor, x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    counts, wanted = (x != 0).flatten().cumsum(0), positions(out, 0)
    flat = (counts <= wanted).sum(1)
    indices = torch.stack(torch.unravel_index(flat.clamp_max(x.numel() - 1), x.shape), 1)
    return indices.where((flat < x.numel()).unsqueeze(1), fill_value)
