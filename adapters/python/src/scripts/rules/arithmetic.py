"""Elementwise arithmetic, comparisons, logic and selection."""

import functools
import math

import torch
from torch import Tensor

from .table import Value, rule, step, widened


def promoted(x: Value, dtype: torch.dtype) -> Value:
    """Converts integers to a float `dtype`. `Expr` does the other promotions as PyTorch does."""
    return x.to(dtype) if isinstance(x, Tensor) and dtype.is_floating_point and not x.is_floating_point() else x


def like(out: Tensor, x: Value) -> Tensor:
    """A tensor or a number as a tensor of the result's dtype."""
    return x.to(out.dtype) if isinstance(x, Tensor) else out.new_full([], x)


def binary(op: str, out: Tensor, a: Value, b: Value) -> Value:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = out.new_full([], a)
    return step(op, promoted(a, out.dtype), promoted(b, out.dtype))


def compare(op: str, out: Tensor, a: Value, b: Value) -> Value:
    dtype = torch.result_type(a, b)
    return step(op, promoted(a, dtype), promoted(b, dtype))


def bitwise(op: str, out: Tensor, a: Value, b: Value) -> Value:
    return step(op, like(out, a), like(out, b))


def logical(op: str, out: Tensor, a: Tensor, b: Tensor) -> Value:
    return step(op, a.bool(), b.bool())


for _op in ["mul", "maximum", "minimum"]:
    rule(_op)(functools.partial(binary, _op))
for _op in ["eq", "ne", "lt", "le", "gt", "ge"]:
    rule(_op)(functools.partial(compare, _op))
for _op in ["and", "or", "xor"]:
    rule(f"bitwise_{_op}")(functools.partial(bitwise, _op))
    rule(f"logical_{_op}")(functools.partial(logical, _op))
rule("bitwise_left_shift __lshift__")(functools.partial(bitwise, "shl"))
rule("bitwise_right_shift __rshift__")(functools.partial(bitwise, "shr"))
rule("bitwise_not")(lambda out, x: step("not", x))
rule("logical_not")(lambda out, x: x == 0)
rule("isnan")(lambda out, x: x != x)
rule("isinf")(lambda out, x: x.abs() == math.inf)
rule("where")(lambda out, mask, a, b: step("where", mask.bool(), a.to(out.dtype), b.to(out.dtype)))


@rule("add")
def add(out: Tensor, a: Value, b: Value, alpha: float = 1) -> Value:
    return binary("add", out, a, b if alpha == 1 else promoted(b, out.dtype) * alpha)


@rule("sub")
def sub(out: Tensor, a: Value, b: Value, alpha: float = 1) -> Value:
    return binary("sub", out, a, b if alpha == 1 else promoted(b, out.dtype) * alpha)


@rule("rsub")
def rsub(out: Tensor, a: Value, b: Value, alpha: float = 1) -> Value:
    return sub(out, b, a, alpha)


@rule("pow")
def power(out: Tensor, a: Value, b: Value) -> Value:
    if not out.is_floating_point():
        return bitwise("pow", out, a, b)
    return step("sqr", promoted(a, out.dtype)) if type(b) in (int, float) and b == 2 else binary("pow", out, a, b)


@rule("div")
def divide(out: Tensor, a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc" and out.is_floating_point():
        # PyTorch rounds this quotient to the dtype before it truncates it.
        return (like(out, a) / b).trunc()
    return binary("div", out, a, b) if rounding_mode is None else quotient(*operands(out, a, b), rounding_mode)


@rule("floor_divide")
def floor_divide(out: Tensor, a: Value, b: Value) -> Tensor:
    return quotient(*operands(out, a, b), "floor")


def operands(out: Tensor, a: Value, b: Value) -> tuple[Tensor, Tensor]:
    widen = widened if out.is_floating_point() else Tensor.long
    return widen(like(out, a)), widen(like(out, b))


def quotient(a: Tensor, b: Tensor, rounding_mode: str) -> Tensor:
    if a.is_floating_point():
        return (a / b).floor() if rounding_mode == "floor" else (a / b).trunc()
    if rounding_mode == "trunc":
        return quotient(a.abs(), b.abs(), "floor") * a.sign() * b.sign()
    # The half keeps the quotient away from whole numbers, where its rounding would allow two results.
    return ((a.double() + b.sign() * 0.5) / b).floor().long()


def modulo(rounding_mode: str, out: Tensor, x: Value, y: Value) -> Tensor:
    a, b = operands(out, x, y)
    count = quotient(a, b, rounding_mode)
    return torch.where(count == 0, a, a - count * b) if out.is_floating_point() else a - count * b


rule("remainder")(functools.partial(modulo, "floor"))
rule("fmod")(functools.partial(modulo, "trunc"))


@rule("clamp")
def clamp(out: Tensor, x: Tensor, low: Value = None, high: Value = None) -> Value:
    x = x.to(out.dtype)
    if low is None or high is None:
        return binary("minimum", out, x, high) if low is None else binary("maximum", out, x, low)
    if isinstance(low, Tensor):
        return step("clamp", x, low.to(out.dtype), high.to(out.dtype))
    return step("minimum", step("maximum", x, low), high)


rule("hardtanh")(lambda out, x, low=-1, high=1: clamp(out, x, low, high))
rule("clamp_min")(lambda out, x, low: clamp(out, x, low, None))
rule("clamp_max")(lambda out, x, high: clamp(out, x, None, high))
rule("fmax")(lambda out, a, b: torch.maximum(a.where(a == a, b), b.where(b == b, a)))
rule("fmin")(lambda out, a, b: torch.minimum(a.where(a == a, b), b.where(b == b, a)))
rule("masked_fill")(lambda out, x, mask, value: step("where", mask, like(out, value), x))


@rule("sign sgn")
def sign(out: Tensor, x: Tensor) -> Tensor:
    return (x > 0).to(torch.int8) - (x < 0).to(torch.int8)


@rule("signbit")
def sign_bit(out: Tensor, x: Tensor) -> Tensor:
    """Only a reciprocal tells -0 from 0."""
    return (x < 0) | ((x == 0) & (widened(x).reciprocal() < 0)) if x.is_floating_point() else x < 0


@rule("trunc")
def truncate(out: Tensor, x: Tensor) -> Tensor:
    return x.clamp_min(0).floor() + x.clamp_max(0).ceil()


@rule("round")
def rounded(out: Tensor, x: Tensor, decimals: int = 0) -> Value:
    if decimals == 0:
        return step("round", x)
    scale, x = 10.0 ** abs(decimals), widened(x)
    return (x * scale).round() / scale if decimals > 0 else (x / scale).round() * scale
