"""Sees each call of something that `torch.compile` has returned."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..call import Call
from ..hooks import Object, after_import, replaced, wrap
from ..tracing import lines

Function = Callable[..., Object]


class Settings:
    """The context managers that were active at a call, so that it can be repeated after they have ended."""

    def __init__(self) -> None:
        self.has_gradients, self.is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.autocast = {d: torch.get_autocast_dtype(d) for d in ("cpu", "cuda") if torch.is_autocast_enabled(d)}
        configs = [
            sys.modules[name] for name in ("torch._dynamo.config", "torch._inductor.config") if name in sys.modules
        ]
        self.configs = [(config, {key: getattr(config, key) for key in config._config}) for config in configs]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.has_gradients))
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            for config, values in self.configs:
                stack.enter_context(config.patch({key: x for key, x in values.items() if getattr(config, key) != x}))
            yield


@dataclass
class ScriptCall:
    # The calls are numbered from 1.
    number: int
    name: str
    line: str
    call: Call
    compiled: Callable[..., Object]
    settings: Settings


class Interceptor:
    """Runs `on_call` in the place of each call. Calls inside another one, and PyTorch's own, are left alone."""

    def __init__(self, on_call: Callable[[ScriptCall], Object]) -> None:
        self.on_call, self.count, self.is_paused = on_call, 0, False
        wrap(torch, "compile", self.compile)
        after_import("torch._dynamo", self.watch_dynamo)

    def compile(self, original: Function, model: Object = None, **options: Object) -> Object:
        if is_called_by_pytorch() or options.get("disable"):
            return original(model, **options)
        return (
            functools.partial(torch.compile, **options)
            if model is None
            else self.observed(model, original(model, **options))
        )

    def watch_dynamo(self, dynamo: Object) -> None:
        def optimize(original: Function, *args: Object, **kwargs: Object) -> Object:
            """This is the older name of `torch.compile`."""
            decorator = original(*args, **kwargs)
            return decorator if is_called_by_pytorch() else lambda model: self.observed(model, decorator(model))

        def deep_copy(module: Object, copies: Object) -> Object:
            """A copy of a compiled module makes its `forward` anew."""
            make, parts = module.__reduce__()
            inner, context = copy.deepcopy(parts, copies)
            return self.observed(inner, make(inner, context))

        wrap(dynamo, "optimize", optimize)
        dynamo.eval_frame.OptimizedModule.__deepcopy__ = deep_copy

    def observed(self, function: Object, compiled: Object) -> Object:
        if isinstance(compiled, torch.nn.Module):
            vars(compiled)["forward"] = self.observed(function, compiled.forward)
        if isinstance(compiled, torch.nn.Module | type):
            return compiled
        # `Module.compile()` compiles the module's `_call_impl`.
        runner = function if getattr(function, "__name__", "") == "_call_impl" else None
        function = function.__self__ if runner else function
        name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]

        @functools.wraps(compiled)
        def call(*args: Object, **kwargs: Object) -> Object:
            # A call during a backward pass only repeats an earlier one, as `checkpoint` does.
            if torch.compiler.is_dynamo_compiling() or self.is_paused or torch._C._current_graph_task_id() >= 0:
                return compiled(*args, **kwargs)
            self.count += 1
            with replaced(self, "is_paused", True):
                eager = Call(function, args, kwargs, runner)
                return self.on_call(ScriptCall(self.count, name, lines.current_line(None), eager, compiled, Settings()))

        return call


def is_called_by_pytorch() -> bool:
    """A call from `Module.compile` counts as the user's."""
    files = (frame.f_code.co_filename for frame in lines.frames(None))
    caller = next(file for file in files if not file.startswith(lines.OURS))
    return caller.startswith(lines.TORCH) and not caller.startswith(lines.LAYERS)
