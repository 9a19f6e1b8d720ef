"""A call of the user's code, and the tensors that go into it and come out of it."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from .state import Object, has_own_attributes, preserved, reachable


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


def results_in(value: Object, has_numbers: bool = False, within: tuple[int, ...] = ()) -> list[Object]:
    """The tensors in what a function has returned, in order, and its numbers too if `has_numbers`."""
    if isinstance(value, torch.Tensor) or (has_numbers and isinstance(value, int | float)):
        return [value]
    if isinstance(value, dict | list | tuple):
        items = list(value.values() if isinstance(value, dict) else value)
    elif has_own_attributes(value) and not callable(value):
        items, has_numbers = list(vars(value).values()), False
    else:
        return []
    inner = (item for item in items if id(item) not in within)
    return [result for item in inner for result in results_in(item, has_numbers, (*within, id(value)))]


def as_result(value: Object) -> torch.Tensor:
    """A copy of a result as a graph has it: a number is a tensor, and a complex number is a pair."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
    copy = value.detach().resolve_conj().clone()
    return torch.view_as_real(copy) if copy.is_complex() else copy
