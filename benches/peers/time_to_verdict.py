"""A parity check of the bf16 RoPE graph in PyTorch. turnaround.py times the whole process."""

import torch
from graphs import rope

args = [torch.randn(shape, dtype=torch.bfloat16) for shape in ((2, 3, 5, 8), (2, 5, 8), (2, 5, 8))]
print(torch.allclose(torch.compile(rope)(*args), rope(*args), rtol=1.6e-2, atol=1e-5))
