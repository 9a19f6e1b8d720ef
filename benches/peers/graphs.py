"""The graphs of benches/workloads/graphs.rs, in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def rope(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = q.shape[-1] // 2
    return q * cos.unsqueeze(1) + torch.cat((-q[..., half:], q[..., :half]), -1) * sin.unsqueeze(1)


def layer_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(x, (768,), w, b)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.erf(x * 0.7071067811865476))


def bias_gelu(x: Tensor, b: Tensor) -> Tensor:
    return gelu(x + b)


def addmm_cnn(x: Tensor, *parameters: Tensor) -> Tensor:
    c1, b1, c2, b2, c3, b3, w4, b4, w5, b5, w6, b6 = parameters
    for weight, bias, padding in ((c1, b1, 1), (c2, b2, 0), (c3, b3, 0)):
        x = F.max_pool2d(gelu(F.conv2d(x, weight, bias, padding=padding)), 2)
    x = (x.flatten(1) @ w4 + b4).relu()
    return (b5 + x @ w5).relu() @ w6 + b6


def kv_attention(x: Tensor, kw: Tensor, kb: Tensor, vw: Tensor, vb: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    k = (x @ kw.T + kb).view(2, 128, 16, 64)
    v = (x @ vw.T + vb).view(2, 128, 16, 64)
    weights = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1) * 0.125).softmax(-1)
    return v, (weights @ v.transpose(1, 2)).transpose(1, 2).reshape(2, 1024)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def mlp(x: Tensor, w: Tensor, b: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return x + F.gelu(F.layer_norm(x, (512,), w, b) @ up) @ down


def mlp_backward(*inputs: Tensor) -> tuple[Tensor, ...]:
    y, backward, *_ = torch.func.vjp(mlp, *inputs[:-1])
    return y, *backward(inputs[-1])


class Workload(NamedTuple):
    function: Callable[..., Any]
    dtype: torch.dtype
    shapes: list[tuple[int, ...]]

    def inputs(self, device: str) -> list[Tensor]:
        return [(torch.randn(shape, device=device) * 0.1).to(self.dtype) for shape in self.shapes]


def memory_bound(suffix: str, scale: int) -> dict[str, Workload]:
    """The workloads that read their inputs once and write an output shaped like the first input."""
    batch, rows = 2 * scale, 2048 * scale
    return {
        f"rope{suffix}": Workload(rope, torch.bfloat16, [(batch, 32, 512, 128), (batch, 512, 128), (batch, 512, 128)]),
        f"layer_norm{suffix}": Workload(layer_norm, torch.float16, [(2 * rows, 768), (768,), (768,)]),
        f"softmax{suffix}": Workload(softmax, torch.float32, [(rows, 1024)]),
        f"bias_gelu{suffix}": Workload(bias_gelu, torch.float32, [(rows, 1024), (1024,)]),
    }


CONVS: list[tuple[int, ...]] = [(4, 3, 32, 32), (32, 3, 3, 3), (32,), (64, 32, 1, 1), (64,), (128, 64, 1, 1), (128,)]
STANDARD = memory_bound("", 1) | {
    "addmm_cnn": Workload(
        addmm_cnn, torch.float32, [*CONVS, (2048, 512), (512,), (512, 256), (256,), (256, 10), (10,)]
    ),
    "kv_attention": Workload(
        kv_attention, torch.float16, [(2, 128, 1024), (1024, 1024), (1024,), (1024, 1024), (1024,), (2, 1, 16, 64)]
    ),
}
LAYERS = {
    "attention": Workload(attention, torch.float32, [(1, 12, 1024, 64)] * 3),
    "mlp_backward": Workload(
        mlp_backward, torch.float32, [(256, 512), (512,), (512,), (512, 2048), (2048, 512), (256, 512)]
    ),
}
# Tensors too large for a GPU's L2 cache, and products large enough to saturate its tensor cores.
LARGE = memory_bound("_large", 16) | {
    "matmul_f16": Workload(torch.matmul, torch.float16, [(4096, 4096), (4096, 4096)]),
    "matmul_bf16": Workload(torch.matmul, torch.bfloat16, [(4096, 4096), (4096, 4096)]),
}
