"""Operators that make tensors, or copy elements to fixed places. Views need no rule."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from .table import RULES, Value, aten, gradients, rule, step


def filled(out: Tensor, value: Value) -> Value:
    if isinstance(value, Tensor):
        return value.expand(out.shape)
    if out.is_complex():
        return torch.tensor([value.real, value.imag], dtype=torch.float64).expand([*out.shape, 2])
    return step("full", value, list(out.shape), out.dtype)


rule("zeros zeros_like new_zeros zero _efficientzerotensor")(lambda out, *_, **__: filled(out, 0))
rule("ones ones_like new_ones")(lambda out, *_, **__: filled(out, 1))
rule("full full_like new_full fill scalar_tensor")(lambda out, *args, **_: filled(out, args[-1]))
rule("clone lift_fresh_copy _lazy_clone")(lambda out, x, **_: x)
rule("alias_copy")(lambda out, x: step("alias", x))
rule("tril")(lambda out, x, diagonal=0: step("tril", x, diagonal))
rule("triu")(lambda out, x, diagonal=0: step("triu", x, diagonal))


@rule("_to_copy")
def converted(out: Tensor, x: Tensor, **_: Value) -> Tensor:
    return torch.stack([x, torch.zeros_like(x)], -1) if out.is_complex() else x


RULES[torch.ops.prims.convert_element_type] = lambda out, x, dtype: converted(out, x)


@rule("copy")
def copy(out: Tensor, x: Tensor, source: Value, non_blocking: bool = False) -> Value:
    return filled(out, source.to(out.dtype) if isinstance(source, Tensor) else source)


@rule("arange")
def arange(out: Tensor, *bounds: float, **_: Value) -> Value:
    start, stride = (bounds[0] if len(bounds) > 1 else 0), (bounds[2] if len(bounds) > 2 else 1)
    values = step("arange", len(out))
    if out.is_floating_point() and (start % 1 or stride % 1):
        values = step("cast", values, torch.promote_types(out.dtype, torch.float32))
    elif not out.is_floating_point():
        start, stride = int(start), int(stride)
    values = values if stride == 1 else step("mul", values, stride)
    return values if start == 0 else step("add", values, start)


@rule("linspace")
def linspace(out: Tensor, start: Value, end: Value, count: int, **_: Value) -> Tensor:
    """PyTorch rounds the bounds and the step to the dtype, and counts each half from its own end."""
    if not out.is_floating_point():
        return decomposition_table[aten.linspace.default](start, end, count, dtype=out.dtype)
    start, end = (torch.as_tensor(x, dtype=torch.float64, device=out.device).to(out.dtype) for x in (start, end))
    stride, places = (end - start) / max(count - 1, 1), torch.arange(count, device=out.device)
    return torch.where(places < max(count // 2, 1), start + stride * places, end - stride * (count - 1 - places))


@rule("logspace")
def logspace(out: Tensor, start: Value, end: Value, count: int, base: float = 10, **_: Value) -> Tensor:
    return base ** linspace(
        out if out.is_floating_point() else out.new_zeros([], dtype=torch.float64), start, end, count
    )


@rule("cat")
def cat(out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> Value:
    return step("cat", [part.to(out.dtype) for part in parts if part.numel()], axis)


@rule("constant_pad_nd")
def pad(out: Tensor, x: Tensor, sides: Sequence[int], value: float = 0) -> Value:
    pairs = [(-1 - at, sides[2 * at], sides[2 * at + 1]) for at in range(len(sides) // 2)]
    for axis, before, after in pairs:
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    padded: Value = x
    for axis, before, after in filter(lambda pair: max(pair[1:]) > 0, pairs):
        padded = step("pad", padded, axis, max(before, 0), max(after, 0), value)
    return padded


@rule("flip")
def flip(out: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.dim() else []:
        x = x.index_select(axis, torch.arange(x.shape[axis] - 1, -1, -1, device=x.device))
    return x


@rule("repeat")
def repeat(out: Tensor, x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = [1] * (len(counts) - x.dim()) + list(x.shape)
    spread = x.reshape([n for size in sizes for n in (1, size)])
    return spread.expand([n for pair in zip(counts, sizes, strict=True) for n in pair])


def into_view(view: Value, out: Tensor, x: Tensor, source: Tensor, *args: Value) -> Tensor:
    x = x.clone()
    view(x, *args).copy_(source)
    return x


for _view in ["slice", "select", "diagonal", "as_strided"]:
    rule(f"{_view}_scatter")(functools.partial(into_view, getattr(aten, _view)))


def pad_backward(op: Value, out: Tensor, dy: Tensor, x: Tensor, sides: Sequence[int]) -> Value:
    return gradients(lambda x: op(x, sides), dy, x)


for _name in [f"{kind}_pad{rank}d" for kind in ["reflection", "replication"] for rank in [1, 2, 3]]:
    rule(f"{_name}_backward")(functools.partial(pad_backward, getattr(aten, _name)))
