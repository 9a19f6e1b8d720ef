"""Answers the requests of `Function`: to trace the user's code, and to run it as a backend."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch

from . import autotuning, inductor, subjects
from .call import Call, as_result, results_by_path
from .hooks import Object, replaced
from .labels import labelled
from .saved_tensors import Saved, load
from .torch_tensors import DTYPES, from_saved, laid_out, save_tensors, to_saved
from .tracing.graph import Refusal
from .tracing.recorder import ValueRead
from .tracing.recording import Graph, first_difference, record

Request = dict[str, Any]
T = TypeVar("T")


def trace(request: Request, folder: Path) -> dict[str, Any]:
    subject, dtype = subjects.expression(request["source"], request["expression"]), DTYPES[request["dtype"]]
    saved = load(folder / "inputs.safetensors")
    values = [from_saved(saved[str(at)]) for at in range(len(saved))]

    def traced(values: list[torch.Tensor]) -> Graph:
        try:
            return leniently(lambda needs_gradients: graph_of(subject, values, dtype, needs_gradients))
        except ValueRead:
            # Libraries skip their checks of a tensor's values if they are told that they are being traced.
            with replaced(torch.compiler, "_is_compiling_flag", True):
                return leniently(lambda needs_gradients: graph_of(subject, values, dtype, needs_gradients))

    graph = traced(values)
    # Values can also reach Python unseen, as through another thread. Then other values give another graph. The code
    # may well refuse those, and its first call may differ from the later ones by filling a cache.
    with contextlib.suppress(Exception):
        other = traced([disturbed(x) for x in values])
        if first_difference(graph, other) and (line := first_difference(traced(values), other)):
            causes = "random numbers from outside PyTorch, or values that Python has read from a tensor"
            raise Refusal(f"{line}: this line does something else in each call, since it depends on {causes}")
    graph.save(folder)
    return {}


def graph_of(
    subject: subjects.Expression, values: list[torch.Tensor], dtype: torch.dtype, needs_gradients: bool
) -> Graph:
    arguments = [with_gradient(x.clone(), needs_gradients) for x in values]
    with subject.prepared(arguments, dtype, "cpu") as call:
        weights, named = subject.weights(), {f"argument {at}": x for at, x in enumerate(arguments)}
        recording = record(call, named | weights, follows_values=False)
    changed = [name for name in recording.changed() if name in recording.inputs]
    outputs = [node for node, _ in recording.results] or [recording.afterwards[name][0] for name in changed]
    if not outputs:
        raise Refusal("it returns no tensor, and changes none")
    return recording.graph(outputs, list(weights), changed)


def disturbed(x: torch.Tensor) -> torch.Tensor:
    """Other values of the same kind: indices stay in range, and floats keep their signs."""
    moved = x.flatten().roll(1).reshape(x.shape)
    return (moved.double() * 0.75).to(x.dtype) if x.is_floating_point() else moved


def with_gradient(x: torch.Tensor, is_needed: bool) -> torch.Tensor:
    return x.requires_grad_() if is_needed and x.is_floating_point() else x


def leniently(attempt: Callable[[bool], T]) -> T:
    """Code that differentiates by its arguments may leave `requires_grad` to its caller."""
    try:
        return attempt(False)
    except RuntimeError as error:
        if "does not require grad" not in str(error):
            raise
    return attempt(True)


def run(request: Request, folder: Path) -> dict[str, Any]:
    subject = subjects.expression(request["source"], request["expression"])
    saved, device, weights = load(folder / "inputs.safetensors"), request["device"], subject.weights(has_aliases=True)
    check_weights(weights, saved, request["weights"])

    def attempt(needs_gradients: bool) -> dict[str, Any]:
        given = {name: laid_out(saved[name], strides, offset, device) for name, strides, offset in request["inputs"]}
        before = {name: (x.untyped_storage(), bytes_of(x.untyped_storage())) for name, x in given.items()}
        is_argument = {name: name not in weights and name not in request["weights"] for name in given}
        arguments = [with_gradient(x, needs_gradients) for name, x in given.items() if is_argument[name]]
        with subject.prepared(arguments, DTYPES[request["dtype"]], device) as call:
            for name in given.keys() & weights.keys():
                weights[name].data, given[name] = given[name], weights[name]
            call.runner, runs = subject.compiled if request["is_compiled"] else None, subject.compiled_graphs_run
            with configured(call, request) as seen:
                results = results_by_path(call.run())
            if request["is_compiled"] and subject.compiled_graphs_run == runs and not request["shows_inner"]:
                raise RuntimeError(
                    "torch.compile did not compile anything: it has fallen back to eager mode for all of the function, "
                    "or it is switched off in the environment"
                )
            # A dictionary with the reference's keys may have them in any order.
            paths = request["paths"] if sorted(request["paths"]) == sorted(results) else list(results)
            outputs = [results[path] for path in paths] or [given[name] for name in request["changed"]]
            # A write may also have gone between the elements of a strided input, or to a buffer's replacement.
            now = given | {name: x for name, x in subject.weights(has_aliases=True).items() if name in given}
            changed = [name for name, (storage, old) in before.items() if not bytes_of(storage).equal(old)]
            changed += [name for name in request["changed"] if to_saved(now[name]) != saved[name]]
            finals = {f"input.{name}": now[name] for name in request["changed"]}
            return reply(request, folder, outputs, seen, finals) | {"changed": changed}

    return leniently(attempt)


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).to("cpu", copy=True)


def check_weights(own: dict[str, torch.Tensor], inputs: dict[str, Saved], traced: list[str]) -> None:
    """A module that kept its own random weights would only be reported as wrong."""
    supplied: dict[int, str] = {}
    for name in (name for name in own if name in inputs):
        if list(own[name].shape) != inputs[name].shape:
            raise Refusal(
                f"the module's `{name}` has the shape {list(own[name].shape)}, and the input has {inputs[name].shape}"
            )
        if inputs[twin := supplied.setdefault(id(own[name]), name)] != inputs[name]:
            raise Refusal(f"the module ties `{name}` to `{twin}`, but those inputs differ")
    missing = [name for name, x in own.items() if isinstance(x, torch.nn.Parameter) and id(x) not in supplied]
    unused = [name for name in traced if name not in own]
    if missing and (unused or not traced):
        raise Refusal(
            f"the module has the parameters {missing}, but the graph's inputs are named {unused or list(inputs)}"
        )


class Seen:
    """What a run shows besides its results."""

    def __init__(self) -> None:
        self.inner: dict[str, torch.Tensor] = {}
        self.choice = autotuning.Choice(0, 1, {})

    def keep(self, label: str, tensor: torch.Tensor, is_preferred: bool) -> None:
        self.inner[label] = tensor.detach().clone()


@contextlib.contextmanager
def configured(call: Call, request: Request) -> Iterator[Seen]:
    """Applies the request's settings, and gathers the intermediate results if it asks for them."""
    seen = Seen()
    with contextlib.ExitStack() as stack:
        seen.choice = stack.enter_context(autotuning.chosen(request["configuration"]))
        if request["is_compiled"]:
            from torch._inductor import config

            # Beyond these limits, Dynamo would run further sizes eagerly.
            limits = {"recompile_limit": 1 << 20, "accumulated_recompile_limit": 1 << 20}
            stack.enter_context(torch._dynamo.config.patch(limits))
            if request["off"] or request["shows_inner"]:
                stack.enter_context(config.patch(inductor.without(request["off"])))
                stack.callback(torch.compiler.reset)
                torch.compiler.reset()
        if request["shows_inner"]:
            stack.enter_context(labelled(call.function, seen.keep))
        yield seen


def reply(
    request: Request, folder: Path, results: list[Object], seen: Seen, more: dict[str, torch.Tensor]
) -> dict[str, Any]:
    inner = {label: x for label, x in seen.inner.items() if x.dtype in DTYPES.values() and x.layout == torch.strided}
    numbered = {f"result.{at}": as_result(result) for at, result in enumerate(results)}
    save_tensors(folder / "results.safetensors", numbered | more | {f"inner.{label}": x for label, x in inner.items()})
    mode = "under torch.compile" if request["is_compiled"] else "eager"
    engine = f"PyTorch {torch.__version__} {mode} on {request['device']}"
    return {"count": len(results), "inner": list(inner), "changed": []} | seen.choice.reply(engine)
