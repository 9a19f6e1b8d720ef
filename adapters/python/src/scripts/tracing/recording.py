"""Traces one call, and writes its graph for the Rust side."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..call import Call, as_result, results_in
from ..labels import labelled
from ..torch_tensors import save_tensors
from . import escapes
from .functions import FunctionWatcher
from .graph import Argument, Node, Refusal, needed_by, to_json
from .memory import why_unsupported
from .recorder import Recorder, as_real


@dataclass
class Recording:
    # The node of each input, and the value that it started with.
    inputs: dict[str, tuple[Node, torch.Tensor]]
    # The node of each result and of each tensor that the code can reach afterwards, with eager PyTorch's value.
    results: list[tuple[Node, torch.Tensor]]
    afterwards: dict[str, tuple[Node, torch.Tensor]]
    labels: dict[str, Node]
    followed: list[str]

    def changed(self) -> list[str]:
        """The tensors that the call has changed, or has stored where its caller can reach them."""
        before = {name: node for name, (node, _) in self.inputs.items()}
        return [name for name, (node, _) in self.afterwards.items() if node.varies and node is not before.get(name)]

    def used(self, outputs: Sequence[Node]) -> list[str]:
        needed = set(needed_by(outputs))
        return [name for name, (node, _) in self.inputs.items() if node in needed]

    def save(self, path: Path, outputs: Sequence[Node], weights: Sequence[str]) -> dict[str, Any]:
        """Saves the values of constants and of the inputs `weights` in `path`, and returns the graph."""
        if unwritten := next((node.unwritten for node in outputs if node.unwritten), ""):
            raise Refusal(unwritten)
        nodes = needed_by([*outputs, *(self.inputs[name][0] for name in weights)])
        tensors = {f"input {name}": self.inputs[name][1] for name in weights}
        encoded = to_json(nodes, tensors)
        save_tensors(path, tensors)
        positions = {node: position for position, node in enumerate(nodes)}
        return {
            "nodes": encoded,
            "outputs": [positions[node] for node in outputs],
            "labels": [(label, node.name) for label, node in self.labels.items() if node in positions],
            "changed": self.changed(),
        }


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
        return recorder.numbers[value], tensor

    results = [final(value) for value in results_in(returned, has_numbers=follows_values)]
    # An input keeps its name here, even if the call reaches it by another.
    others = {name: x for name, x in call.tensors().items() if not any(x is given for given in inputs.values())}
    afterwards = {name: final(x) for name, x in (inputs | others).items() if x.numel() and not why_unsupported(x)}
    return Recording(declared, results, afterwards, labels, list(recorder.followed))


def declare(recorder: Recorder, name: str, given: torch.Tensor) -> tuple[Node, torch.Tensor]:
    tensor = as_real(given.detach())
    node = Node("input", name, shape=tensor.shape, dtype=tensor.dtype)
    node.varies, node.has_gradient = True, tensor.is_floating_point() and torch.is_grad_enabled()
    recorder.memory.declare(tensor, node)
    return node, tensor.clone()
