"""Runs a script, and sees each call of something that `torch.compile` has returned."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from .. import sources
from ..call import Call
from ..state import Object
from ..tracing import lines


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


def run_script(path: str, arguments: list[str], on_call: Callable[[ScriptCall], Object]) -> None:
    """`on_call` runs in the place of each call. Calls inside another one, and PyTorch's own, are left alone."""
    original, entry, count, is_inside = torch.compile, sys._getframe(), 0, False

    def observed(function: Object, compiled: Callable[..., Object]) -> Callable[..., Object]:
        owner = getattr(function, "__self__", None)
        # `Module.compile()` compiles the module's `_call_impl`.
        function = owner if getattr(function, "__name__", "") == "_call_impl" else function
        name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]

        @functools.wraps(compiled)
        def call(*args: Object, **kwargs: Object) -> Object:
            nonlocal count, is_inside
            if torch.compiler.is_dynamo_compiling() or is_inside:
                return compiled(*args, **kwargs)
            count, is_inside = count + 1, True
            try:
                eager = Call(
                    function, args, kwargs, runner=getattr(owner, "_call_impl", None) if function is owner else None
                )
                return on_call(ScriptCall(count, name, lines.current_line(entry), eager, compiled, Settings()))
            finally:
                is_inside = False

        return call

    @functools.wraps(original)
    def compile(model: Object = None, **options: Object) -> Object:
        caller = sys._getframe(1).f_code.co_filename
        if caller.startswith(lines.TORCH) and not caller.startswith(lines.LAYERS) or options.get("disable"):
            return original(model, **options)
        if model is None:
            return functools.partial(compile, **options)
        compiled: Object = original(model, **options)
        if isinstance(compiled, torch.nn.Module):
            vars(compiled)["forward"] = observed(model, compiled.forward)
            return compiled
        return compiled if isinstance(compiled, type) else observed(model, compiled)

    torch.compile = compile  # type: ignore[assignment]
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        sources.run_as("__main__", str(Path(path).absolute()))
    finally:
        is_inside = True
