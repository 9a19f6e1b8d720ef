"""Repeats a script's call, eagerly or compiled, and leaves the script's objects as they were."""

import contextlib
import dataclasses
import io
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_any, tree_map

from ..call import Call, results_in
from ..hooks import Object, replaced
from ..state import random_state_preserved
from ..tracing.graph import Refusal
from ..tracing.recorder import as_real
from ..tracing.recording import Recording, record
from .intercept import ScriptCall


@dataclass
class BackwardCall(Call):
    """A call and then its backward pass. It returns the gradients of the tensors that are named in `wanted`."""

    # The gradient of each result that has one, by the result's position.
    dy: dict[int, torch.Tensor] = field(default_factory=dict)
    wanted: list[str] = field(default_factory=list)

    def objects(self) -> dict[str, Object]:
        return super().objects() | {f"dy.{at}": x for at, x in self.dy.items()}

    def run(self) -> Object:
        # An edge stands for a tensor as it is now, even if the call then changes it.
        xs = list(map(self.tensors().__getitem__, self.wanted))
        edges = [torch.autograd.graph.get_gradient_edge(x) for x in xs]
        results = results_in(super().run())
        found = torch.autograd.grad([results[at] for at in self.dy], edges, list(self.dy.values()), allow_unused=True)
        return [torch.zeros_like(x) if gradient is None else gradient for x, gradient in zip(xs, found, strict=True)]


def backward_of(script_call: ScriptCall, dy: dict[int, torch.Tensor], wanted: list[str]) -> ScriptCall:
    return dataclasses.replace(script_call, call=BackwardCall(**vars(script_call.call), dy=dy, wanted=wanted))


@contextlib.contextmanager
def repeated(script_call: ScriptCall, values: dict[str, torch.Tensor]) -> Iterator[Call]:
    """The call, with these values in the tensors of the same names."""
    call = dataclasses.replace(script_call.call)
    with contextlib.ExitStack() as stack:
        for context in [call.undone(), script_call.settings.restored(), random_state_preserved()]:
            stack.enter_context(context)
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            # The script's own hooks, such as those of `checkpoint`, count what is saved.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if tree_any(has_history, (call.args, call.kwargs)):
            call.args, call.kwargs = tree_map(without_history, (call.args, call.kwargs))
        tensors = call.tensors() if values else {}
        for name, value in values.items():
            if name not in tensors or as_real(tensors[name].data).shape != value.shape:
                raise ValueError(f"the call no longer has a tensor `{name}` of shape {list(value.shape)}")
            target = as_real(tensors[name].data)
            distinct = tuple(slice(None if stride else 1) for stride in target.stride())
            target[distinct] = value[distinct].to(target.device)
        yield call


def has_history(x: Object) -> bool:
    return isinstance(x, torch.Tensor) and x.grad_fn is not None


def without_history(x: Object) -> Object:
    """A stand-in through which no backward pass and no change in place reaches the script's own autograd graph."""
    return x.detach().requires_grad_().clone() if has_history(x) else x


def reference(script_call: ScriptCall, values: dict[str, torch.Tensor]) -> Recording:
    for name, value in script_call.call.objects().items():
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise Refusal(f"it can reach the iterator `{name}`, which a second run would use up")
    with repeated(script_call, values) as call, replaced(sys, "tensor_parity_traces", True):
        return record(call, call.tensors(), follows_values=True)
