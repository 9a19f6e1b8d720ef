"""Functions that PyTorch 2.11 runs eagerly, and that Inductor gets wrong or cannot compile for CUDA.

With no GPU, run it as `cargo parity emulate python inductor_on_cuda_alone.py`.
"""

import torch
import torch.nn.functional as F


def padded_cast(x: torch.Tensor) -> list[torch.Tensor]:
    wide = x.float()
    padded = F.pad(wide, [0, 16], value=1.0)
    return [padded, wide, padded.softmax(0)]


def padded_double(x: torch.Tensor) -> list[torch.Tensor]:
    return [F.pad(x, [0, 1], value=7.7)]


def double_to_fp8(x: torch.Tensor) -> list[torch.Tensor]:
    return [x.to(torch.float8_e4m3fn).double()]


def fp8_to_mask(x: torch.Tensor) -> list[torch.Tensor]:
    return [x.to(torch.float8_e5m2).bool()]


def joined_pools(x: torch.Tensor) -> list[torch.Tensor]:
    least = torch.cat([x, -x[:, :0]], 1).amin(0, keepdim=True).reshape(1, 1, 2).reshape(1, 1, 1, 2)
    pooled = F.avg_pool2d(least, [1, 2], [2, 1], [0, 1])
    return [torch.cat([pooled, pooled.expand(1, 1, 1, 3), pooled], 3)]


for function, x in [
    (padded_cast, torch.tensor([-2.0]).bfloat16()),
    (padded_double, torch.ones(2).double()),
    (double_to_fp8, torch.ones(2).double()),
    (fp8_to_mask, torch.ones(2)),
    (joined_pools, torch.ones(2, 2)),
]:
    eager = function(x)[0].tolist()
    try:
        print(f"{function.__name__}: {torch.compile(function)(x.cuda())[0].tolist()}, and eagerly {eager}")
    except Exception as error:
        print(f"{function.__name__}: {str(error).splitlines()[0]}")
