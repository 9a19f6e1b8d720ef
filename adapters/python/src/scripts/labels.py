"""Gives names to a call's intermediate results, so that those of a compiled run can be matched with the graph's.

Dynamo traces this code too. `layers.0.mlp` is that module's output, `layers.0.mlp:input` is its first input, and
`layers.0.mlp:mul.1` is the second product in its own code.
"""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch.overrides import TorchFunctionMode

from .hooks import Object

# Gets a label, its tensor, and whether the label is the best name for that tensor.
See = Callable[[str, torch.Tensor, bool], None]


class Labeller(TorchFunctionMode):
    def __init__(self, see: See) -> None:
        super().__init__()
        self.see = see
        self.modules = [""]
        self.counts: dict[str, int] = {}

    def __torch_function__(self, function: Object, types: Object, args: Object = (), kwargs: Object = None) -> Object:
        out = function(*args, **kwargs or {})
        if isinstance(out, torch.Tensor) and function.__name__ != "__get__":
            self.label(self.modules[-1] + ":" + function.__name__.strip("_"), out, False)
        return out

    def label(self, name: str, value: Object, is_preferred: bool) -> None:
        first = value[0] if isinstance(value, tuple) and value else value
        if isinstance(first, torch.Tensor):
            count = self.counts.get(name, 0)
            self.counts[name] = count + 1
            with torch._C.DisableTorchFunction():
                self.see(name + "." + str(count) if count else name, first, is_preferred)

    def watch(self, name: str, module: torch.nn.Module) -> list[Object]:
        def before(_: Object, args: Object) -> None:
            self.modules.append(name)
            self.label(name + ":input", args, False)

        def after(_: Object, args: Object, out: Object) -> None:
            self.modules.pop()
            self.label(name, out, True)

        return [module.register_forward_pre_hook(before), module.register_forward_hook(after)]


@contextlib.contextmanager
def labelled(function: Object, see: See) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        labeller = Labeller(see)
        for name, module in function.named_modules() if isinstance(function, torch.nn.Module) else []:
            for hook in labeller.watch(name, module) if name and not isinstance(module, torch.jit.ScriptModule) else []:
                stack.callback(hook.remove)
        with labeller:
            yield
