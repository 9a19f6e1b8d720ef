"""Calls that FlagGems 5.0.2 gets wrong on an sm_90, each beside PyTorch's result on the CPU.

With no GPU, run it as `GEMS_VENDOR=nvidia cargo parity emulate python flag_gems_alone.py`.
"""

from collections.abc import Callable

import flag_gems
import torch
import torch.nn.functional as F


def gradient(y: torch.Tensor, x: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(y, x, dy)[0]


def scattered_in_place(x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    total = torch.zeros_like(x)
    total.scatter_add_(0, ids, x)
    return total


square, pair = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([1, 0])
wide, tiny = torch.arange(8.0).reshape(2, 4), torch.tensor([1e-8])

CALLS: dict[str, tuple[Callable[..., torch.Tensor], list[torch.Tensor]]] = {
    "mul that broadcasts": (lambda x: x[:1] * x, [square]),
    "mul of a transpose": (lambda x: x * x.T, [square]),
    "scatter_add_ along the first axis": (scattered_in_place, [square, pair.repeat(2, 1)]),
    "index_add of a slice": (lambda x, ids, y: x.index_add(1, ids, y[:, :2]), [torch.zeros(2, 4), pair, wide]),
    "gradient of a slice": (lambda x, dy: gradient(x.requires_grad_()[:, :2], x, dy.T), [wide, square]),
    "gradient of an index": (lambda x, ids, dy: gradient(x.requires_grad_()[:, ids], x, dy), [wide, pair, square]),
    "arcsinh": (torch.arcsinh, [torch.tensor([-1e4])]),
    "expm1": (torch.expm1, [tiny]),
    "log1p_": (torch.log1p_, [tiny]),
    "sinh_": (torch.sinh_, [tiny]),
    "softplus": (F.softplus, [torch.tensor([-20.0])]),
    "floor_divide in bf16": (torch.floor_divide, [square.bfloat16(), square.T.bfloat16()]),
    "addmm with a 0-d bias": (torch.addmm, [torch.tensor(1.0), square, square]),
}

flag_gems.enable()
for name, (function, arguments) in CALLS.items():
    right = function(*(x.clone() for x in arguments)).tolist()
    try:
        print(f"{name}: {function(*(x.cuda() for x in arguments)).tolist()}, and on the CPU {right}")
    except Exception as error:
        print(f"{name}: {type(error).__name__}: {str(error).splitlines()[0]}")
