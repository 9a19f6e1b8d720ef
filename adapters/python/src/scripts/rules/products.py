"""Matrix products, and the layers that are made of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .table import Unsupported, Value, positions, rule, step


@rule("mm bmm mv dot vdot _int_mm")
def matmul(out: Tensor, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Value:
    return step("matmul", a.to(out.dtype), b.to(out.dtype))


@rule("addmm baddbmm addmv")
def add_product(out: Tensor, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """A kernel may round the product before it adds the bias, which PyTorch's decomposition does not allow."""
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rule("addbmm")
def add_products(out: Tensor, bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """PyTorch rounds the sum after each product of the batch."""
    total = torch.zeros_like(out) if beta == 0 else (bias * beta).expand_as(out)
    for left, right in zip(a, b, strict=True):
        total = total.addmm(left, right, alpha=alpha)
    return total


@rule("_scaled_mm")
def scaled_product(
    out: Tensor, a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None = None, *_: Value
) -> Tensor:
    if out.itemsize == 1 or scale_a.dtype != torch.float32:
        raise Unsupported("with scales for blocks, or with a result in fp8")
    product = a.float() @ b.float() * scale_a * scale_b
    return product if bias is None else product + bias


@rule("_grouped_mm")
def grouped_product(out: Tensor, a: Tensor, b: Tensor, ends: Tensor | None = None, *_: Value) -> Tensor:
    """Multiplies each row with every group's matrix, and keeps the product of its own group."""
    if ends is None:
        return a @ b
    if (a.dim(), b.dim()) != (2, 3):
        raise Unsupported("with groups that are not rows of the first operand")
    groups = (ends <= positions(a, 0)).sum(1).clamp_max(len(b) - 1)
    return (a @ b).gather(0, groups.reshape(1, -1, 1).expand(1, *out.shape))


@rule("_trilinear")
def trilinear(out: Tensor, *args: Value) -> Tensor:
    factors = []
    for factor, new_axes in zip(args[:3], args[3:6], strict=True):
        for axis in sorted(new_axes):
            factor = factor.unsqueeze(axis)
        factors.append(factor)
    return (factors[0] * factors[1] * factors[2]).sum(args[6])


@rule("mkldnn_rnn_layer")
def lstm_layer(out: Sequence[Tensor], x: Tensor, *args: Value) -> Value:
    input_weight, hidden_weight, input_bias, hidden_bias, hidden, cell, is_reversed = args[:7]
    has_biases, steps = args[11], []
    from_inputs = x @ input_weight.T + (input_bias + hidden_bias if has_biases else 0)
    for from_input in from_inputs.flip(0) if is_reversed else from_inputs:
        write, keep, new, read = (from_input + hidden @ hidden_weight.T).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        hidden = read.sigmoid() * cell.tanh()
        steps.append(hidden)
    return torch.stack(steps[::-1] if is_reversed else steps), hidden, cell
