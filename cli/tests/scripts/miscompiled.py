"""Backends with bugs: a wrong value, a wrong gradient, a lost change in place, and a wrong dtype."""

import torch
from torch._dynamo.backends.common import aot_autograd


def replacing(old, new):
    def backend(graph, examples):
        for node in graph.graph.find_nodes(op="call_function", target=old):
            node.target = new
        graph.recompile()
        return graph.forward

    return backend


torch.manual_seed(0)
x, aten = torch.randn(64), torch.ops.aten
torch.compile(lambda x: torch.exp(x), backend=replacing(torch.exp, lambda x: x.exp() * 1.001))(x)

wrong_backward = aot_autograd(
    fw_compiler=replacing(aten.cos.default, None), bw_compiler=replacing(aten.cos.default, aten.sin.default)
)
torch.compile(lambda x: torch.sin(x), backend=wrong_backward)(x.clone().requires_grad_()).sum().backward()

torch.compile(lambda x: torch.relu_(x) + 1, backend=replacing(torch.relu_, torch.relu))(x.clone())
torch.compile(lambda x: torch.neg(x), backend=replacing(torch.neg, lambda x: -x.double()))(x)
