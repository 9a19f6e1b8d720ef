"""Correct calls that change more than tensors."""

import collections
import random

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
compile, x = torch.compile(backend="aot_eager"), torch.randn(4, 8)


class Counter:
    count = 0


queue, array, generator = collections.deque([2, 3]), np.zeros(1), np.random.default_rng(0)


@compile
def stateful(x):
    Counter.count += 1
    array[:] += 1
    return x * Counter.count * queue.popleft() * float(generator.random() * random.random())


stateful(x)
assert (Counter.count, list(queue), array[0]) == (1, [3], 1)

layer = torch.nn.Linear(8, 8)
optimiser = torch.optim.Adam(layer.parameters())
step = compile(lambda: optimiser.step())
for _ in range(2):
    layer(x).square().mean().backward()
    step()

checkpoint(
    lambda h: compile(lambda h: h.relu_() * 3)(h * 2), x.clone().requires_grad_(), use_reentrant=False
).sum().backward()

items = iter([1, 2])
compile(lambda x: x * next(items))(x)
assert next(items) == 2
