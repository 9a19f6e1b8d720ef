"""The few operators on complex numbers that rotary embeddings use. A rule gives the pairs of real numbers."""

from collections.abc import Callable

import torch
from torch import Tensor

from .table import Unsupported, Value, aten, rule

rule("complex")(lambda out, real, imaginary: paired(real, imaginary))
rule("polar")(lambda out, size, angle: paired(size * angle.cos(), size * angle.sin()))


def paired(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(real, imaginary), -1)


def multiply(out: Tensor, a: Value, b: Value) -> Tensor:
    if not all(isinstance(x, Tensor) and x.is_complex() for x in (a, b)):
        raise Unsupported("of a complex and a real operand")
    return paired(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def add(out: Tensor, a: Value, b: Value, alpha: float = 1) -> Tensor:
    return paired(a.real + alpha * b.real, a.imag + alpha * b.imag)


def copy(out: Tensor, x: Tensor, **_: Value) -> Tensor:
    return paired(x.real, x.imag) if out.is_complex() else x.real


RULES: dict[Value, Callable[..., Value]] = {
    aten.add: add,
    aten.mul: multiply,
    aten.clone: copy,
    aten._to_copy: copy,
    aten.index: lambda out, x, indices: paired(aten.index(x.real, indices), aten.index(x.imag, indices)),
}
