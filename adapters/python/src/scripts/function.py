"""Answers the requests of `Function`: to trace the user's code, and to run it as a backend."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from . import inductor, subjects
from .call import Call, as_result, results_in
from .labels import labelled
from .saved_tensors import load
from .state import Object, replaced
from .torch_tensors import DTYPES, from_saved, laid_out, save_tensors, to_saved
from .tracing.graph import Refusal
from .tracing.recorder import ValueRead
from .tracing.recording import record

Request = dict[str, Any]


def trace(request: Request, folder: Path) -> dict[str, Any]:
    subject = subjects.expression(request["source"], request["expression"])
    saved = load(folder / "inputs.safetensors")

    def attempt(needs_gradients: bool) -> dict[str, Any]:
        arguments = [with_gradient(from_saved(saved[str(at)]), needs_gradients) for at in range(len(saved))]
        with subject.prepared(arguments, DTYPES[request["dtype"]], "cpu") as call:
            weights, named = subject.weights(), {f"argument {at}": x for at, x in enumerate(arguments)}
            recording = record(call, named | weights, follows_values=False)
        outputs = [node for node, _ in recording.results] or [recording.afterwards[n][0] for n in recording.changed()]
        if not outputs:
            raise Refusal("it returns no tensor, and changes none")
        graph = recording.save(folder / "graph.safetensors", outputs, list(weights))
        (folder / "graph.json").write_text(json.dumps(graph))
        return {}

    try:
        return leniently(attempt)
    except ValueRead:
        # Libraries skip their checks of a tensor's values if they are told that they are being traced.
        with replaced(torch.compiler, "_is_compiling_flag", True):
            return leniently(attempt)


def with_gradient(x: torch.Tensor, is_needed: bool) -> torch.Tensor:
    return x.requires_grad_() if is_needed and x.is_floating_point() else x


def leniently(attempt: Callable[[bool], dict[str, Any]]) -> dict[str, Any]:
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
    check_weights(weights, set(saved), request["weights"])

    def attempt(needs_gradients: bool) -> dict[str, Any]:
        given = {name: laid_out(saved[name], strides, offset, device) for name, strides, offset in request["inputs"]}
        is_argument = {name: name not in weights and name not in request["weights"] for name in given}
        arguments = [with_gradient(x, needs_gradients) for name, x in given.items() if is_argument[name]]
        with subject.prepared(arguments, DTYPES[request["dtype"]], device) as call:
            for name in given.keys() & weights.keys():
                weights[name].data, given[name] = given[name], weights[name]
            call.runner, runs = subject.compiled if request["is_compiled"] else None, subject.compiled_graphs_run
            with configured(call, request) as inner:
                results = results_in(call.run())
            if request["is_compiled"] and subject.compiled_graphs_run == runs and not request["shows_inner"]:
                raise RuntimeError("torch.compile did not compile anything: is it switched off in the environment?")
            changed = [name for name, x in given.items() if to_saved(x) != saved[name]]
            results = results or [given[name] for name in request["changed"]]
            return reply(request, folder, [as_result(result) for result in results], inner) | {"changed": changed}

    return leniently(attempt)


def check_weights(own: dict[str, torch.Tensor], inputs: set[str], traced: list[str]) -> None:
    """A module that kept its own random weights would only be reported as wrong."""
    supplied = {id(own[name]) for name in own.keys() & inputs}
    missing = [name for name, x in own.items() if isinstance(x, torch.nn.Parameter) and id(x) not in supplied]
    if missing and (unused := [name for name in traced if name not in own]):
        raise Refusal(f"the module has the parameters {missing}, but the traced ones are named {unused}")


@contextlib.contextmanager
def configured(call: Call, request: Request) -> Iterator[dict[str, torch.Tensor]]:
    """Applies the request's settings, and gathers the intermediate results if it asks for them."""
    inner: dict[str, torch.Tensor] = {}

    def see(label: str, tensor: torch.Tensor, is_preferred: bool) -> None:
        inner[label] = tensor.detach().clone()

    with contextlib.ExitStack() as stack:
        if request["is_compiled"]:
            from torch._inductor import config

            # Beyond these limits, Dynamo would run further sizes eagerly.
            stack.enter_context(
                torch._dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20)
            )
            if request["off"] or request["shows_inner"]:
                stack.enter_context(config.patch(inductor.without(request["off"])))
                stack.callback(torch.compiler.reset)
                torch.compiler.reset()
        if request["shows_inner"]:
            stack.enter_context(labelled(call.function, see))
        yield inner


def reply(request: Request, folder: Path, results: list[Object], inner: dict[str, torch.Tensor]) -> dict[str, Any]:
    inner = {label: x for label, x in inner.items() if x.dtype in DTYPES.values() and x.layout == torch.strided}
    numbered = {f"result.{at}": result for at, result in enumerate(results)}
    save_tensors(folder / "results.safetensors", numbered | {f"inner.{label}": x for label, x in inner.items()})
    mode = "under torch.compile" if request["is_compiled"] else "eager"
    return {
        "engine": f"PyTorch {torch.__version__} {mode} on {request['device']}",
        "count": len(results),
        "inner": list(inner),
    }
