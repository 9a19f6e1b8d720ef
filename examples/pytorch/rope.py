"""A reported drift that is only rounding: rotary position embedding in bf16.

Run `cargo parity explain rope.py`. The compiled result is the more accurate one, because it is rounded only once.
"""

import torch


def rope(q: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = q.chunk(2, dim=-1)
    return q * cos.unsqueeze(1) + torch.cat([-second, first], dim=-1) * sin.unsqueeze(1)


if __name__ == "__main__":
    torch.manual_seed(0)
    q = torch.randn(2, 3, 5, 8, dtype=torch.bfloat16)
    cos, sin = torch.randn(2, 2, 5, 8, dtype=torch.bfloat16)
    drift = (torch.compile(rope)(q, cos, sin) - rope(q, cos, sin)).abs().max().item()
    assert drift <= 1.5 / 256, f"the compiled result drifts by {drift}"
