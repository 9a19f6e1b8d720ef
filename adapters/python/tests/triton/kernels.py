"""Triton kernels, each of which can be given a fault."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, y_ptr, width, stride, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    is_inside = columns < width
    x = tl.load(x_ptr + row * stride + columns, is_inside | (FAULT == "mask"), -float("inf"))  # load
    weights = tl.exp(x.to(tl.float32) - tl.max(x, 0))
    tl.store(y_ptr + row * width + columns, weights / tl.sum(weights, 0), columns < width - (FAULT == "tail"))


@triton.jit
def softmax_backward_kernel(y_ptr, dy_ptr, dx_ptr, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, is_inside = tl.program_id(0) * width + columns, columns < width
    y, dy = tl.load(y_ptr + places, is_inside, 0).to(tl.float32), tl.load(dy_ptr + places, is_inside, 0)
    tl.store(dx_ptr + places, y * (dy - tl.sum(y * dy, 0)), is_inside)


def softmax(x, fault=""):
    x = x if x.stride(1) == 1 or fault == "stride" else x.contiguous()
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    softmax_kernel[(len(x),)](x, y, x.shape[1], x.stride(0), triton.next_power_of_2(x.shape[1]), fault)
    return y


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = softmax(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,), dx = ctx.saved_tensors, torch.empty_like(dy)
        softmax_backward_kernel[(len(y),)](y, dy, dx, y.shape[1], triton.next_power_of_2(y.shape[1]))
        return dx


@triton.autotune([triton.Config({"TILE": tile}) for tile in (16, 32, 64)], key=[])
@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, depth, size: tl.constexpr, FAULT: tl.constexpr, TILE: tl.constexpr):
    """Multiplies `[size, depth]` by `[depth, size]`."""
    lines, steps, total = tl.arange(0, size), tl.arange(0, TILE), tl.zeros([size, size], tl.float32)
    for start in range(0, depth // TILE * TILE if FAULT == "whole tiles" else depth, TILE):
        at = start + steps
        a = tl.load(a_ptr + lines[:, None] * depth + at[None, :], at[None, :] < depth, 0)
        total += tl.dot(a, tl.load(b_ptr + at[:, None] * size + lines[None, :], at[:, None] < depth, 0))
    tl.store(c_ptr + lines[:, None] * size + lines[None, :], total)


def matmul(a, b, fault=""):
    c = a.new_empty(len(a), len(a))
    matmul_kernel[(1,)](a, b, c, len(b), len(a), fault)
    return c


@triton.jit
def reverse_kernel(x_ptr, scratch_ptr, y_ptr, size: tl.constexpr, FAULT: tl.constexpr):
    places = tl.arange(0, size)
    tl.store(scratch_ptr + places, tl.load(x_ptr + places))  # first access
    if FAULT != "barrier":
        tl.debug_barrier()
    tl.store(y_ptr + places, tl.load(scratch_ptr + size - 1 - places))  # second access


def reverse(x, fault=""):
    y = torch.empty_like(x)
    reverse_kernel[(1,)](x, torch.empty_like(x), y, len(x), fault)
    return y


@triton.jit
def scale_kernel(x_ptr, factor_ptr, size: tl.constexpr, FAULT: tl.constexpr):
    """There are more threads than elements, so some load a copy while its owner stores."""
    places = tl.arange(0, size)
    factor = tl.load(x_ptr if FAULT == "race" else factor_ptr)
    tl.store(x_ptr + places, tl.load(x_ptr + places) * factor)


def scale_by_first(x, fault=""):
    y = x.clone()
    scale_kernel[(1,)](y, x, len(y), fault)
    return y
