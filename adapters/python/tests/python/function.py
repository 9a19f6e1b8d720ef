"""PyTorch code for function.rs. It finds lines by the comments at their ends."""

import random
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn


def views(x):
    y = x.clone()
    y.t()[1:, ::2].mul_(3)
    y.diagonal().copy_(x[0, :3])
    y[:, 0] += y[:, 1]
    return y.unfold(1, 2, 1).sum(-1)


def nested(x, *, scale=2.0, shift=0):
    return {"scaled": x * scale, "parts": (x[0] + shift, [x.argmax(-1), None]), "name": "text"}


def made_inside(x):
    positions = torch.arange(x.shape[-1])
    mask = torch.ones(x.shape[-1], x.shape[-1], dtype=torch.bool).tril()
    return (x.unsqueeze(1) * torch.tensor([0.5, 1.5, 2.5]).reshape(3, 1, 1, 1) + positions).sum(0) @ mask.float()


def casts(x):
    return (x.float().square().mean(-1, keepdim=True).rsqrt() * x).to(torch.bfloat16)


def autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return F.linear(x.float(), x.float()).softmax(-1)


def gradient(x):
    y = F.layer_norm(F.gelu(x), x.shape[-1:]).softmax(-1) * x.detach()
    return torch.autograd.grad(y, x, x.cos())


def shrunk_and_normalised_gradient(x):
    x = x.detach().requires_grad_()
    rows = x.flatten(1)
    y = torch._weight_norm(torch.nn.functional.softshrink(rows) + rows.hardshrink() + 1, rows[:, :1].contiguous())
    return torch.autograd.grad(y, x, rows.cos())


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x * 4).tanh()

    @staticmethod
    def backward(ctx, dy):
        return dy * 0.5


def own_backward(x):
    return torch.autograd.grad(StraightThrough.apply(x).square().sum(), x)


def unsorted(x):
    order = x[:, 0].argsort()
    return torch.empty_like(x).index_copy_(0, order, x[order] * 2)


def update(x):
    x[1:] *= 2


def rms_norm(x, weight):
    return x * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().to(x.dtype) * weight


def large_epsilon(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, eps=1e-2)


def ignoring_strides(x):
    return x.as_strided(x.shape, [x.shape[1], 1]) * 2


def branch(x):
    if x.sum() > 0:  # branch
        return x
    return -x


def item(x):
    return x / x.max().item()  # item


def listed(x):
    return torch.tensor(x.tolist())  # listed


def through_numpy(x):
    return torch.from_numpy(x.numpy() * 2)  # through_numpy


def selected(x):
    return x[x > 0]  # selected


def noise(x):
    return F.dropout(x, 0.5)  # noise


def lacking(x):
    return torch.linalg.svdvals(x)  # lacking


def uninitialised(x):
    y = torch.empty_like(x)  # uninitialised
    y[0] = x[0]
    return y + 1


def python_noise(x):
    return x * random.random()  # python_noise


def threaded(x):
    return ThreadPoolExecutor(1).submit(lambda: x * 2).result() + x  # threaded


def split(x):
    return x.tensor_split((x[0] > 0).sum()[None], 1)[0].sum(1)  # split


def cached(cache, x, row=1):
    total = cache.sum(0) - cache[1] + x
    if row is not None:
        cache[row] = x
    return total


def raising(x):
    return x.reshape(1000)  # raising


def logarithm(x):
    return (x - 10).log() * 2  # logarithm


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.down = nn.BatchNorm1d(width), nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.down(F.silu(self.up(self.norm(x))))


@torch.library.custom_op("function_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda _, dy: dy * 2)


class Miscompiled(nn.Module):
    """Inductor gets a wrong decomposition of the operator in its middle."""

    def __init__(self):
        from torch._inductor.decomposition import register_decomposition

        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 8)
        register_decomposition([torch.ops.function_tests.doubled.default])(lambda x: x * 2.1)

    def forward(self, x):
        x = self.first(x).tanh()
        x = doubled(x)  # miscompiled
        return self.last(x.sin())
