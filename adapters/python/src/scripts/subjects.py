"""A function or a module that the user names by a source and an expression."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import sources
from .call import Call
from .hooks import Object
from .state import reachable
from .torch_tensors import NAMES


class Expression:
    """A function or a module that gets the graph's tensors as its arguments and parameters."""

    def __init__(self, source: str, expression: str) -> None:
        # Each process has to give a new module the same weights.
        torch.manual_seed(0)
        namespace = vars(sources.load(source))
        namespace.setdefault("torch", torch)
        torch.manual_seed(0)
        self.function = eval(compile(expression, "<expression>", "eval"), namespace)
        if not callable(self.function):
            raise TypeError(f"`{expression}` is a {type(self.function).__name__}, not a function or an nn.Module")
        self.compiled_graphs_run = 0

    def weights(self, has_aliases: bool = False) -> dict[str, torch.Tensor]:
        """The parameters and buffers. If the function uses several modules, each name starts with its variable."""
        modules = {path: x for path, x in reachable({"": self.function}).items() if isinstance(x, torch.nn.Module)}
        inner = {id(child) for module in modules.values() for child in module.children()}
        roots = {path.strip("'"): module for path, module in modules.items() if id(module) not in inner}
        return {
            name: tensor
            for path, module in roots.items()
            for named in (module.named_parameters, module.named_buffers)
            for name, tensor in named(path if len(roots) > 1 else "", remove_duplicate=not has_aliases)
            if tensor.dtype in NAMES
        }

    @contextlib.contextmanager
    def prepared(self, arguments: list[torch.Tensor], dtype: torch.dtype, device: str) -> Iterator[Call]:
        """A call on `arguments`, with the weights in `dtype`. The module is as before once that has ended."""
        with Call(self.function).undone():
            for weight in self.weights().values():
                is_converted = weight.is_floating_point() and weight.itemsize > 1
                weight.data = weight.data.to(dtype if is_converted else weight.dtype, copy=True).to(device)
            yield Call(self.function, tuple(arguments))

    @functools.cached_property
    def compiled(self) -> Callable[..., Object]:
        return torch.compile(self.function, dynamic=False, backend=self.inductor)

    def inductor(self, graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Object]:
        """Inductor, with a count that shows whether Dynamo has fallen back to eager mode."""
        compiled: Any = torch._inductor.compile(graph, examples)

        def run(*args: Object) -> Object:
            self.compiled_graphs_run += 1
            return compiled(*args)

        return run


@functools.cache
def expression(source: str, text: str) -> Expression:
    return Expression(source, text)
