"""Times PyTorch eager and Inductor on the benchmark workloads: python bench.py [cpu|cuda]

Prints a TSV of median milliseconds. Needs torch 2.11 and a C++ compiler.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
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


class Workload(NamedTuple):
    function: Callable[..., Any]
    dtype: torch.dtype
    shapes: list[tuple[int, ...]]


def memory_bound(suffix: str, scale: int) -> dict[str, Workload]:
    """The workloads that read their inputs once and write an output of the first one's shape."""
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
# Sizes beyond a GPU's L2 cache, and products that fill its tensor cores.
LARGE = memory_bound("_large", 16) | {
    "matmul_f16": Workload(torch.matmul, torch.float16, [(4096, 4096), (4096, 4096)]),
    "matmul_bf16": Workload(torch.matmul, torch.bfloat16, [(4096, 4096), (4096, 4096)]),
}


def median_ms(call: Callable[[], object], device: str) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + 1.5
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def main(device: str) -> None:
    print("workload\teager_ms\tinductor_ms\tcopy_ms")
    for name, (function, dtype, shapes) in (STANDARD | LARGE if device == "cuda" else STANDARD).items():
        args = [(torch.randn(shape, device=device) * 0.1).to(dtype) for shape in shapes]
        compiled = torch.compile(function, dynamic=False)
        compiled(*args)
        calls = [partial(function, *args), partial(compiled, *args)]
        if name.removesuffix("_large") in memory_bound("", 1):
            # A copy of as many bytes as the workload must read and write.
            source = torch.ones(sum(arg.nbytes for arg in [args[0], *args]) // 8, device=device)
            calls.append(partial(torch.empty_like(source).copy_, source))
        print(name, *(f"{median_ms(call, device):.4f}" for call in calls), sep="\t", flush=True)
    a = torch.randn(1 << 24)
    print(f"assert_close_16M\t{median_ms(partial(torch.testing.assert_close, a, a.clone()), 'cpu'):.4f}")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
