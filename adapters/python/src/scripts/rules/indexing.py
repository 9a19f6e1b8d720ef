"""Operators that read or write at positions that a tensor gives."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .table import Unsupported, Value, along, rule, step

Indices = Sequence[Tensor | None]


@rule("index_select")
def index_select(out: Tensor, x: Tensor, axis: int, indices: Tensor) -> Value:
    return step("index_select", torch.atleast_1d(x), indices.flatten(), axis)


rule("embedding")(lambda out, table, indices, *_: step("index_select", table, indices, 0))
rule("gather")(lambda out, x, axis, indices, **_: step("gather", *torch.atleast_1d(x, indices), axis))
rule("take")(lambda out, x, indices: x.flatten()[indices.flatten()])
rule("masked_select")(lambda out, x, mask: x.expand_as(x == mask)[mask.expand_as(x == mask)])


def flattened(x: Tensor, given: Indices) -> tuple[list[int], int, Tensor]:
    """Turns advanced indices into one index into adjacent axes.

    Returns the order of the axes that makes them adjacent, the position of the first of them, and that index.
    """
    indices: list[Tensor | None] = []
    for index in given:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        indices += index.nonzero().unbind(1) if index is not None and is_mask else [index]
    used = {axis: index.to(x.device).long() for axis, index in enumerate(indices) if index is not None}
    flat: Value = None
    for axis, index in used.items():
        index = index + (index < 0) * x.shape[axis]
        flat = index if flat is None else flat * x.shape[axis] + index
    if max(used) - min(used) == len(used) - 1:
        return list(range(x.dim())), min(used), flat
    return [*used, *(axis for axis in range(x.dim()) if axis not in used)], 0, flat


def indexed_axes(given: Indices) -> int:
    return sum(i.dim() if i.dtype in (torch.bool, torch.uint8) else 1 for i in given if i is not None)


@rule("index _unsafe_index")
def index(out: Tensor, x: Tensor, given: Indices) -> Value:
    order, axis, flat = flattened(x, given)
    return step("index_select", x.permute(order).flatten(axis, axis + indexed_axes(given) - 1), flat.flatten(), axis)


@rule("index_put _unsafe_index_put _index_put_impl")
def index_put(out: Tensor, x: Tensor, given: Indices, values: Tensor, accumulate: bool = False, *_: Value) -> Tensor:
    *skipped, mask = given
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and all(i is None for i in skipped):
        mask = mask.reshape([*mask.shape] + [1] * (x.dim() - len(skipped) - mask.dim()))
        return torch.where(mask, x + values.reshape([]) if accumulate else values.reshape([]), x)
    order, axis, flat = flattened(x, given)
    moved = x.permute(order)
    lines = moved.flatten(axis, axis + indexed_axes(given) - 1)
    shape = [*lines.shape[:axis], *flat.shape, *lines.shape[axis + 1 :]]
    values = values.reshape(values.shape[max(values.dim() - len(shape), 0) :]).to(x.device).expand(shape)
    values, flat = values.reshape([*lines.shape[:axis], flat.numel(), *lines.shape[axis + 1 :]]), flat.flatten()
    if accumulate:
        lines = lines.index_add(axis, flat, values)
    else:
        lines = lines.scatter(axis, along(flat, axis, lines.dim()).expand_as(values), values)
    return lines.reshape(moved.shape).permute([order.index(axis) for axis in range(x.dim())])


@rule("put")
def put(out: Tensor, x: Tensor, indices: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((indices.flatten(),), values.flatten(), accumulate)


@rule("masked_scatter")
def masked_scatter(out: Tensor, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand(out.shape)
    ranks = (mask.flatten().cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.flatten()[ranks].reshape(out.shape), x) if source.numel() else x


@rule("index_add")
def index_add(out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: float = 1) -> Value:
    x, indices, source = torch.atleast_1d(x, indices, source if alpha == 1 else source * alpha)
    return step("index_add", x, indices, source, axis)


@rule("index_reduce")
def index_reduce(
    out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Tensor, how: str, **options: bool
) -> Tensor:
    x, source = torch.atleast_1d(x, source)
    return x.scatter_reduce(axis, along(indices.long(), axis, x.dim()).expand_as(source), source, how, **options)


@rule("scatter")
def scatter(out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Value, reduce: str | None = None) -> Value:
    if not isinstance(source, Tensor):
        source = x.new_full(indices.shape, source)
    if reduce is not None:
        return x.scatter_reduce(axis, indices, source, "sum" if reduce == "add" else "prod")
    return step("scatter", *torch.atleast_1d(x, indices, source), axis) if indices.numel() else x


@rule("scatter_add")
def scatter_add(out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Value:
    return step("scatter_add", *torch.atleast_1d(x, indices, source), axis) if indices.numel() else x


@rule("scatter_reduce")
def scatter_reduce(
    out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Tensor, how: str, include_self: bool = True
) -> Tensor:
    if indices.numel() == 0:
        return x
    x, indices, source = torch.atleast_1d(x, indices.long(), source)
    axis, source = axis % x.dim(), source[tuple(map(slice, indices.shape))]
    counts = torch.zeros_like(x, dtype=torch.long).scatter_add(axis, indices, torch.ones_like(indices))
    if how in ("sum", "mean"):
        total = (x if include_self else x.where(counts == 0, 0)).scatter_add(axis, indices, source)
        divisor = counts + 1 if include_self else counts.clamp_min(1)
        return total if how == "sum" else total / divisor if x.is_floating_point() else total // divisor

    # Each element of the result reduces a line that has all of the source, with a neutral value for the misses.
    sides = [n for at in reversed(range(x.dim())) for n in (0, 0 if at == axis else x.shape[at] - indices.shape[at])]
    indices, source = torch.constant_pad_nd(indices, sides, -1), torch.constant_pad_nd(source, sides)
    hits = indices.unsqueeze(axis) == along(torch.arange(x.shape[axis], device=x.device), axis, x.dim() + 1)
    largest = math.inf if x.is_floating_point() else min(torch.iinfo(x.dtype).max, 2**53)
    neutral = {"prod": 1, "amin": largest, "amax": -largest if x.dtype.is_signed else 0}[how]
    first = x if include_self else x.where(counts == 0, neutral)
    lines = torch.cat([first.unsqueeze(axis + 1), source.unsqueeze(axis).where(hits, neutral)], axis + 1)
    return getattr(lines, how)(axis + 1)


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    out: Value,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Value:
    if len(out[0]) == 0:
        raise Unsupported("with no bags")
    # Rows that belong to no bag go to one more, which is dropped.
    count, rows = len(out[0]), table[indices] if weights is None else table[indices] * weights.unsqueeze(1)
    bags = ((offsets.unsqueeze(1) <= torch.arange(len(indices), device=table.device)).sum(0) - 1).clamp_max(count)
    bags = bags.where(indices != padding, count).unsqueeze(1).expand_as(rows)
    how = ["sum", "mean", "amax"][mode]
    return [table.new_zeros(count + 1, table.shape[1]).scatter_reduce(0, bags, rows, how, include_self=False)[:count]]


@rule("embedding_renorm_")
def renormalised_rows(out: Value, table: Tensor, indices: Tensor, limit: float, power: float) -> Value:
    is_used = (indices.flatten() == along(torch.arange(len(table), device=table.device), 0, 2)).any(1, keepdim=True)
    norms = torch.linalg.vector_norm(table, power, 1, keepdim=True)
    return [table.where(~is_used | (norms <= limit), table * (limit / (norms + 1e-7)))]
