"""Math functions and activations. The formulas avoid branches, since each would be a tie for some elements."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .arithmetic import promoted
from .table import Value, gradients, rule, step, widened

# A number beyond which `atan` and `asinh` need no more than the sign, and whose square fits in f32.
HUGE = 1e18


def unary(op: str, out: Tensor, x: Tensor) -> Value:
    return step(op, promoted(x, out.dtype))


for _op in "neg abs sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid relu silu floor ceil".split():
    rule(_op)(functools.partial(unary, _op))
rule("erfc")(functools.partial(unary, "erfc"))
rule("lgamma")(functools.partial(unary, "lgamma"))
rule("reciprocal")(functools.partial(unary, "recip"))
rule("gelu")(lambda out, x, approximate="none": step("gelu_tanh" if approximate == "tanh" else "gelu", x))


@rule("gelu_backward")
def gelu_backward(out: Tensor, dy: Tensor, x: Tensor, approximate: str = "none") -> Value:
    return gradients(lambda x: torch.nn.functional.gelu(x, approximate=approximate), dy, x)


@rule("hardshrink_backward softshrink_backward")
def shrink_backward(out: Tensor, dy: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, dy)


def formula(name: str, function: Callable[..., Tensor]) -> None:
    """Registers a function that is computed in f32 or f64, and rounded once."""

    def apply(out: Tensor, *args: Value) -> Tensor:
        return function(*(widened(promoted(x, out.dtype)) if isinstance(x, Tensor) else x for x in args))

    rule(name)(apply)


def atan(x: Tensor) -> Tensor:
    """Halves the angle three times, which brings it below pi / 16, where the Taylor series converges quickly."""
    x = x.clamp(-HUGE, HUGE)
    for _ in range(3):
        x = x / (1 + (1 + x * x).sqrt())
    square, series = x * x, torch.zeros_like(x)
    for term in reversed(range(12 if x.dtype == torch.float64 else 6)):
        series = 1 / (2 * term + 1) - square * series
    return 8 * x * series


def atan2(y: Tensor, x: Tensor) -> Tensor:
    slope = torch.where((y == 0) & (x == 0), 0, torch.where(y.isinf() & x.isinf(), y.sign() * x.sign(), y / x))
    return slope.atan() + x.signbit() * y.new_full([], math.pi).copysign(y)


def asinh(x: Tensor) -> Tensor:
    size = x.abs().clamp_max(HUGE)
    return (x.abs() * (1 + size / (1 + (1 + size * size).sqrt()))).log1p().copysign(x)


def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """Kernels subtract 1 from the exponential, and so lack the accuracy of PyTorch's decomposition near 0."""
    return (x.relu() + alpha * ((x.clamp_max(0) * input_scale).exp() - 1)) * scale


formula("tan", lambda x: x.sin() / x.cos())
formula("sinh", lambda x: (x.expm1() - (-x).expm1()) * 0.5)
formula("cosh", lambda x: (x.exp() + (-x).exp()) * 0.5)
formula("atan", atan)
formula("atan2", atan2)
formula("asin", lambda x: 2 * (x / (1 + ((1 - x) * (1 + x)).sqrt())).atan())
formula("acos", lambda x: 2 * ((1 - x) / (1 + x)).sqrt().atan())
formula("asinh", asinh)
formula("acosh", lambda x: (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())
formula("atanh", lambda x: (x.log1p() - (-x).log1p()) * 0.5)
formula("exp2", lambda x: 2.0**x)
formula("log2", lambda x: x.log() * math.log2(math.e))
formula("log10", lambda x: x.log() * math.log10(math.e))
formula("hypot", lambda a, b: (a * a + b * b).sqrt())
formula("elu", elu)
formula("celu", lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha))
formula("ldexp", lambda x, exponent: x * 2.0**exponent)
