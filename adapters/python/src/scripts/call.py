"""A call of the user's code, and the tensors that go into it and come out of it."""

import collections
import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from .hooks import Object
from .state import attributes, preserved, reachable


@dataclass
class Call:
    function: Callable[..., Object]
    args: tuple[Object, ...] = ()
    kwargs: dict[str, Object] = field(default_factory=dict)
    # What to run in the function's place, such as its compiled form.
    runner: Callable[..., Object] | None = None

    def run(self) -> Object:
        return (self.function if self.runner is None else self.runner)(*self.args, **self.kwargs)

    def objects(self) -> dict[str, Object]:
        try:
            forward = self.function.forward if isinstance(self.function, torch.nn.Module) else self.function
            named = dict(inspect.signature(forward).bind(*self.args, **self.kwargs).arguments)
        except (TypeError, ValueError):
            named = {"args": self.args, **self.kwargs}
        return reachable(named | {"": self.function})

    def tensors(self) -> dict[str, torch.Tensor]:
        """The arguments, and the parameters, attributes and variables that the function can reach, by name."""
        return {name: value for name, value in self.objects().items() if isinstance(value, torch.Tensor)}

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        with preserved(self.objects()):
            yield


def results_by_path(value: Object, has_numbers: bool = False, within: tuple[int, ...] = ()) -> dict[str, Object]:
    """The tensors in what a function has returned, in order, and its numbers too if `has_numbers`."""
    if isinstance(value, torch.Tensor) or (has_numbers and isinstance(value, int | float)):
        return {"": value}
    if isinstance(value, list | tuple | collections.deque):
        items = dict(enumerate(value))
    elif isinstance(value, dict):
        items = value
    else:
        items, has_numbers = {} if callable(value) else dict[Object, Object](attributes(value)), False
    return {
        f"[{key!r}]{path}": result
        for key, item in items.items()
        if id(item) not in within
        for path, result in results_by_path(item, has_numbers, (*within, id(value))).items()
    }


def results_in(value: Object, has_numbers: bool = False) -> list[Object]:
    return list(results_by_path(value, has_numbers).values())


def as_result(value: Object) -> torch.Tensor:
    """A copy of a result on the CPU, as a graph has it: a number is a tensor, and a complex number is a pair."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
    copy = value.detach().to("cpu", copy=True).resolve_conj()
    return torch.view_as_real(copy) if copy.is_complex() else copy
