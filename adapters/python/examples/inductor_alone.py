"""Functions that PyTorch 2.11 runs eagerly, and that Inductor gets wrong or cannot compile for the CPU."""

import torch
import torch.nn.functional as F


def padded_mask(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return F.pad(x.eq(y), [0, 0, 0, 0, 0, 0, 0, 8], value=1)


def quantised_product(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    padded = F.pad(x, [0, 254])
    blocks = padded.float().reshape(1, 2, 8, 32)
    largest = blocks.abs().amax(3, keepdim=True)
    scale = largest / 127
    steps = blocks * torch.where(largest == 0, 1, scale).reciprocal()
    size = torch.where(steps.abs() < 0.5, 0, (steps.abs() + 0.5).floor())
    rounded = (torch.where(steps < 0, -size, size) * scale.half().float()).reshape(1, 2, 256).half()
    return (rounded + (padded - padded.detach()).nan_to_num()).float() @ w.T


def largest_difference(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return (x.to(torch.uint8) - y).argmax(-1)


for function, arguments in [
    (largest_difference, [torch.ones(3, 33), torch.arange(33).to(torch.uint8).repeat(3, 1)]),
    (padded_mask, [torch.ones(2, 2, 2, 2).double(), torch.ones(2, 2).double()]),
    (quantised_product, [torch.ones(1, 2, 2).half(), torch.ones(2, 256)]),
]:
    eager = function(*arguments)
    try:
        print(f"{function.__name__}: {torch.compile(function)(*arguments)}, and eagerly {eager}")
    except Exception as error:
        print(f"{function.__name__}: {str(error).splitlines()[0]}")
