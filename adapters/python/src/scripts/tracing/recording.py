"""Traces one call, and writes its graph for the Rust side."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..call import Call, as_result, results_by_path
from ..labels import labelled
from ..torch_tensors import save_tensors, to_saved
from . import escapes
from .functions import FunctionWatcher
from .graph import Argument, Node, Refusal, needed_by, to_json
from .memory import why_unsupported
from .recorder import Recorder, as_real, is_alias


@dataclass
class Graph:
    """What function/import.rs reads."""

    description: dict[str, Any]
    tensors: dict[str, torch.Tensor]

    def save(self, folder: Path) -> None:
        (folder / "graph.json").write_text(json.dumps(self.description))
        save_tensors(folder / "graph.safetensors", self.tensors)

    def steps(self) -> Iterator[tuple[object, str]]:
        """What each node does, and its line."""
        for node in self.description["nodes"]:
            values = to_saved(self.tensors[node["arguments"][0]]) if node["op"] == "constant" else None
            yield (node["op"], node["arguments"], values), node["line"]


def first_difference(a: Graph, b: Graph) -> str:
    """The line of the first operation that differs, or nothing."""
    pairs = itertools.zip_longest(a.steps(), b.steps(), fillvalue=(None, ""))
    return next((line or other_line for (step, line), (other, other_line) in pairs if step != other), "")


class Links(NamedTuple):
    """How a result is tied to the call's inputs."""

    has_gradient: bool
    # The inputs whose memory it shares.
    shared: set[str]

    @staticmethod
    def of(result: Argument, inputs: dict[str, torch.Tensor]) -> "Links":
        if not isinstance(result, torch.Tensor) or not result.numel():
            return Links(False, set())
        return Links(result.requires_grad, {name for name, x in inputs.items() if is_alias(result, x)})


@dataclass
class Recording:
    # The node of each input, and the value that it started with.
    inputs: dict[str, tuple[Node, torch.Tensor]]
    # The node of each result and of each tensor that the code can reach afterwards, with eager PyTorch's value.
    results: list[tuple[Node, torch.Tensor]]
    afterwards: dict[str, tuple[Node, torch.Tensor]]
    labels: dict[str, Node]
    followed: list[str]
    # For each result, where it is in the returned value, and its links.
    paths: list[str]
    links: list[Links]

    def changed(self) -> list[str]:
        """The tensors that the call has changed, or has stored where its caller can reach them."""
        before = {name: node for name, (node, _) in self.inputs.items()}
        return [name for name, (node, _) in self.afterwards.items() if node.varies and node is not before.get(name)]

    def used(self, outputs: Sequence[Node]) -> list[str]:
        needed = set(needed_by(outputs))
        return [name for name, (node, _) in self.inputs.items() if node in needed]

    def graph(self, outputs: Sequence[Node], weights: Sequence[str], changed: Sequence[str]) -> Graph:
        """The graph has the values of the inputs `weights`, and the final values of the inputs `changed`."""
        finals = [self.afterwards[name][0] for name in changed]
        if unwritten := next((node.unwritten for node in outputs if node.unwritten), ""):
            raise Refusal(unwritten)
        nodes = needed_by([*outputs, *finals, *(self.inputs[name][0] for name in weights)])
        tensors = {f"input {name}": self.inputs[name][1] for name in weights}
        positions = {node: position for position, node in enumerate(nodes)}
        description = {
            "nodes": to_json(nodes, tensors),
            "outputs": [positions[node] for node in outputs],
            "paths": self.paths,
            "labels": [(label, node.name) for label, node in self.labels.items() if node in positions],
            "changed": [(name, positions[node]) for name, node in zip(changed, finals, strict=True)],
        }
        return Graph(description, tensors)


def record(call: Call, inputs: dict[str, torch.Tensor], follows_values: bool) -> Recording:
    """Runs the call eagerly. Every tensor that it reads, other than `inputs`, is a constant."""
    recorder, labels = Recorder(sys._getframe(), follows_values), dict[str, Node]()
    declared = {
        name: declare(recorder, name, tensor) for name, tensor in inputs.items() if not why_unsupported(as_real(tensor))
    }

    def see(label: str, tensor: torch.Tensor, is_preferred: bool) -> None:
        if tensor.is_complex() or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return
        node = recorder.read(tensor)
        if node.op != "input":
            node.name, labels[label] = label.lstrip(":") if is_preferred or not node.name else node.name, node

    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        with escapes.watched(recorder), recorder, FunctionWatcher(recorder), labelled(call.function, see):
            returned = call.run()

    def final(value: Argument) -> tuple[Node, torch.Tensor]:
        tensor = as_result(value)
        if isinstance(value, torch.Tensor):
            return recorder.read(value), tensor
        if not (isinstance(value, float) and recorder.numbers):
            return Node.constant(tensor), tensor
        if value not in recorder.numbers:
            raise Refusal("it returns a number that Python has computed from a tensor's value")
        return Node("cast", recorder.numbers[value], torch.float64), tensor

    values = results_by_path(returned, has_numbers=follows_values)
    results, links = [final(x) for x in values.values()], [Links.of(x, inputs) for x in values.values()]
    # An input keeps its name here, even if the call reaches it by another.
    others = {name: x for name, x in call.tensors().items() if not any(x is given for given in inputs.values())}
    afterwards = {name: final(x) for name, x in (inputs | others).items() if x.numel() and not why_unsupported(x)}
    return Recording(declared, results, afterwards, labels, list(recorder.followed), list(values), links)


def declare(recorder: Recorder, name: str, given: torch.Tensor) -> tuple[Node, torch.Tensor]:
    tensor = as_real(given.detach())
    node = Node("input", name, shape=tensor.shape, dtype=tensor.dtype)
    node.varies, node.has_gradient = True, tensor.is_floating_point() and torch.is_grad_enabled()
    recorder.memory.declare(tensor, node)
    return node, tensor.clone()
