"""Wrong results whose values are right, and compiled calls that are easy to miss."""

import copy

import torch


def then(change):
    return lambda graph, examples: lambda *inputs: [change(graph(*inputs)[0], inputs[-1])]


x, too_large = torch.randn(8), then(lambda y, x: y * 1.05)
torch.compile(lambda x: x * 2, backend=then(lambda y, x: y.detach()))(x.clone().requires_grad_())
torch.compile(lambda x: x.clone(), backend=then(lambda y, x: x))(x)
copy.deepcopy(torch.compile(torch.nn.Tanh(), backend=too_large))(x)
torch._dynamo.optimize(too_large)(lambda x: x.sin())(x)
