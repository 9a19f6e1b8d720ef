"""What rules are written with.

A rule gets eager PyTorch's result, for its shape and dtype, and then the operator's arguments. For each result it
returns a `Step`, or a tensor that it has computed with simpler operators. Either is then reshaped and cast to fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

aten = torch.ops.aten

# Anything that an operator takes or returns, or a `Step`.
Value: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
Rule = TypeVar("Rule", bound=Callable[..., Value])

RULES: dict[Value, Callable[..., Value]] = {}


@dataclass
class Step:
    """An operation of function/operations.rs."""

    op: str
    arguments: tuple[Value, ...]


@dataclass
class Changes:
    """The results of an operator that also changes the tensors `targets`, and the new `values` of those."""

    results: Value
    targets: Value
    values: Value


class Unsupported(Exception):
    """Says which use of an operator has no rule, as a phrase that follows its name."""


def step(op: str, *arguments: Value) -> Step:
    return Step(op, arguments)


def rule(names: str) -> Callable[[Rule], Rule]:
    """Registers a function for all overloads of these ATen operators. Other releases of PyTorch may lack some."""

    def register(function: Rule) -> Rule:
        RULES.update({getattr(aten, name): function for name in names.split() if hasattr(aten, name)})
        return function

    return register


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that PyTorch's kernels compute in."""
    return x if x.dtype == torch.float64 else x.float()


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector as a tensor that broadcasts along all but one of `rank` axes."""
    return x.reshape([-1] + [1] * (rank - 1 - axis % rank))


def positions(x: Tensor, axis: int) -> Tensor:
    return along(torch.arange(x.shape[axis], device=x.device), axis, x.dim())


def gradients(forward: Callable[..., Tensor], dy: Tensor, *operands: Tensor) -> list[Step]:
    """The gradient of each operand by `Expr::grad`, whose budget allows for the usual backward kernels."""
    copies = [aten.alias_copy(operand) for operand in operands]
    y = forward(*copies)
    return [step("grad", y, x, dy) for x in copies]
