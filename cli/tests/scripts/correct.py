"""Correct calls of many kinds. Its backends only trace, which is quick."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
torch.save({"x": torch.randn(4, 8)}, sys.argv[1])
x = torch.load(sys.argv[1])["x"]


@torch.compile(backend="aot_eager", dynamic=True)
def with_breaks(x, *, scale):
    y = x.softmax(-1)
    print("a graph break")
    if y.sum() > 0:
        y = y * y.max().item()
    return {"y": y * scale, "rows": x.shape[0]}


with_breaks(x, scale=2)
with_breaks(x[:3], scale=3)
with_breaks(x[:3], scale=3)

block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
block.compile(backend="aot_eager")
block(x).sin().sum().backward()
assert block[1].num_batches_tracked == 1, "the reference has left a trace"

counter = torch.zeros(8)
torch.compile(lambda: counter.add_(x[0]), backend="eager")()
assert torch.equal(counter, x[0]), "the reference has left a trace"
