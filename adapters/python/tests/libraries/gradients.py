"""Turns an operator into its forward and backward pass."""

import torch


def with_gradients(operator):
    """Returns the operator's results, and then the gradient of each input that has one.

    Results with a gradient get the first input's dtype.
    """

    def run(*inputs):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        # Some operators overwrite their inputs, and the gradients that they are given.
        results = operator(*(x.clone() for x in leaves))
        results = [results] if torch.is_tensor(results) else results
        results = [y.to(inputs[0].dtype) if y.requires_grad else y for y in results]
        values, results = [y.detach().clone() for y in results], [y for y in results if y.requires_grad]
        seeds = [(torch.arange(y.numel()) * 5 % 7 - 2).reshape(y.shape).to(y.dtype).to(y.device) for y in results]
        leaves = [x for x in leaves if x.requires_grad]
        return values, torch.autograd.grad(results, leaves, seeds, allow_unused=True) if results else ()

    return run
