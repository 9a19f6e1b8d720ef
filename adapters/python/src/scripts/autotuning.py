"""Takes the choice of a configuration away from the autotuners of Triton and Inductor, so that each can be judged."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .hooks import Object, after_import, wrap

Function = Callable[..., Object]


@dataclass
class Choice:
    """In one run, every autotuner takes its configuration with this number, counted around if it has fewer."""

    number: int
    # The most configurations that an autotuner has had, and a description of each that was taken.
    count: int
    taken: dict[str, str]

    def order(self, candidates: list[Object]) -> list[Object]:
        """The chosen candidate, and then the others, in case it does not fit on the card."""
        self.count = max(self.count, len(candidates))
        first = self.number % len(candidates)
        return candidates[first:] + candidates[:first]

    def reply(self, engine: str) -> dict[str, Object]:
        """The part of a reply that worker.rs reads as `Ran`."""
        remarks = [engine, *(f"`{kernel}` with {config}" for kernel, config in self.taken.items())]
        return {"remarks": remarks, "configurations": self.count}


active: list[Choice] = []


@contextlib.contextmanager
def chosen(number: int) -> Iterator[Choice]:
    install()
    active.append(Choice(number, 1, {}))
    try:
        yield active[-1]
    finally:
        active.pop()


@functools.cache
def install() -> None:
    after_import("triton.runtime.autotuner", lambda module: wrap(module.Autotuner, "run", run_triton))
    after_import(
        "torch._inductor.runtime.triton_heuristics", lambda module: wrap(module.CachingAutotuner, "run", run_inductor)
    )


def run_triton(original: Function, tuner: Object, *args: Object, **kwargs: Object) -> Object:
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    if not active or len(tuner.configs) < 2:
        return original(tuner, *args, **kwargs)
    tuner.nargs, everything = dict(zip(tuner.arg_names, args, strict=False)), tuner.configs
    *preferred, last = active[-1].order(list(tuner.prune_configs(kwargs)))

    def run(config: Object) -> Object:
        tuner.configs, active[-1].taken[tuner.base_fn.__name__] = [config], str(config)
        try:
            return original(tuner, *args, **kwargs)
        finally:
            tuner.configs = everything

    for config in preferred:
        # Triton's own autotuner skips these too.
        with contextlib.suppress(OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return run(config)
    return run(last)


def run_inductor(original: Function, tuner: Object, *args: Object, **kwargs: Object) -> Object:
    if active and not tuner.launchers:
        tuner.precompile()
    if not active or len(everything := tuner.launchers) < 2:
        return original(tuner, *args, **kwargs)
    tuner.launchers = active[-1].order(everything)[:1]
    active[-1].taken[tuner.fn.__name__] = str(tuner.launchers[0].config)
    try:
        return original(tuner, *args, **kwargs)
    finally:
        tuner.launchers = everything
