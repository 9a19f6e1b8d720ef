"""Saves each call of a compiled function in a folder, which capture.rs reads."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from ..call import as_result, results_in
from ..hooks import Object
from ..torch_tensors import save_tensors, to_saved
from ..tracing.graph import Refusal
from ..tracing.recording import Links, Recording
from ..worker import described
from .intercept import Interceptor, ScriptCall
from .repeat import backward_of, reference, repeated

Entry = dict[str, Any]


class Capture:
    def __init__(self, folder: Path, max_calls: int) -> None:
        self.folder, self.max_calls, self.interceptor = folder, max_calls, Interceptor(self.on_call)
        # The first call with each graph, inputs and results.
        self.digests: dict[bytes, int] = {}
        # The calls that the script has run a backward pass through, with their inputs.
        self.backward: dict[int, tuple[ScriptCall, dict[str, torch.Tensor]]] = {}

    def on_call(self, script_call: ScriptCall) -> Object:
        call = script_call.call
        if script_call.number > self.max_calls:
            return script_call.compiled(*call.args, **call.kwargs)
        recording, problem = self.traced(script_call, {})
        self.save_entry(script_call, {"problem": "the process ended during this call"})
        try:
            returned = script_call.compiled(*call.args, **call.kwargs)
        except Exception as error:
            self.save_entry(script_call, {"problem": f"it raised {described(error).splitlines()[0]}"})
            raise
        if recording is None:
            self.save_entry(script_call, {"problem": problem})
        else:
            self.save(script_call, recording, results_in(returned, has_numbers=True), call.tensors())
            self.watch_backward(script_call, recording, results_in(returned))
        return returned

    def traced(self, script_call: ScriptCall, values: dict[str, torch.Tensor]) -> tuple[Recording | None, str]:
        try:
            return reference(script_call, values), ""
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return None, described(error)

    def watch_backward(self, script_call: ScriptCall, recording: Recording, results: list[torch.Tensor]) -> None:
        tensors, dy = script_call.call.tensors(), dict[int, torch.Tensor]()
        used = recording.used(
            [node for node, _ in [*recording.results, *recording.afterwards.values()] if node.op != "input"]
        )
        wanted = [name for name in used if name in tensors and tensors[name].requires_grad]
        values = {name: recording.inputs[name][1] for name in used if name in tensors}

        def keep(at: int, gradient: torch.Tensor | None) -> None:
            if gradient is not None and at not in dy:
                dy[at] = gradient.detach().clone()
                self.backward[script_call.number] = backward_of(script_call, dy, wanted), values

        for at, result in enumerate(results):
            if wanted and result.grad_fn is not None and not any(result is x for x in tensors.values()):
                result.register_hook(lambda gradient, at=at: keep(at, gradient))

    def finish(self) -> int:
        """Repeats each call with the gradients that the script has passed back into it. Returns the number of calls."""
        self.interceptor.is_paused = True
        for script_call, values in list(self.backward.values()):
            recording, problem = self.traced(script_call, values)
            try:
                with repeated(script_call, values) as call:
                    call.runner = script_call.compiled
                    gradients = [as_result(gradient) for gradient in call.run()]
            except Exception as error:
                recording, problem = None, described(error)
            if recording is None:
                self.save_entry(script_call, {"problem": problem})
            else:
                self.save(script_call, recording, gradients, {})
        return self.interceptor.count

    def save(
        self, script_call: ScriptCall, recording: Recording, results: list[Object], tensors: dict[str, torch.Tensor]
    ) -> None:
        """Saves the graph with the eager and the compiled results. The `tensors` that either changed are results."""
        folder = self.folder_of(script_call)
        entry: Entry = {"mismatch": mismatch(recording, results, tensors)}
        try:
            changed = changed_by_either(recording, tensors)
            pairs = [*recording.results, *(recording.afterwards[name] for name in changed)]
            outputs, compiled = [node for node, _ in pairs], [*results, *(tensors[name] for name in changed)]
            if not outputs:
                raise Refusal("it returns no tensor, and changes none")
            graph = recording.graph(outputs, recording.used(outputs), [])
            if recording.followed and [x.shape for _, x in pairs] != [as_result(x).shape for x in compiled]:
                raise Refusal(
                    "the shapes of its results differ, and rounding may have changed the values that decide them"
                )
            graph.save(folder)
            save_tensors(folder / "eager.safetensors", {str(at): x for at, (_, x) in enumerate(pairs)})
            save_tensors(folder / "compiled.safetensors", {str(at): as_result(x) for at, x in enumerate(compiled)})
        except BaseException as error:
            return self.save_entry(script_call, entry | {"problem": described(error)})
        files = ["graph.json", "graph.safetensors", "compiled.safetensors"]
        digest = hashlib.sha256(b"".join((folder / name).read_bytes() for name in files)).digest()
        first = self.digests.setdefault(digest, script_call.number)
        if first != script_call.number:
            for path in folder.iterdir():
                path.unlink()
            return self.save_entry(script_call, {"same_as": first})
        is_on_gpu = any(x.is_cuda for _, x in recording.inputs.values())
        has_convolution = any(node["op"] == "conv2d" for node in graph.description["nodes"])
        cudnn = has_convolution and torch.backends.cudnn.enabled and torch.backends.cudnn.allow_tf32
        entry |= {"count": len(compiled), "changed": changed, "notes": notes(recording), "is_on_gpu": is_on_gpu}
        entry["allows_tf32"] = is_on_gpu and (torch.backends.cuda.matmul.allow_tf32 or cudnn)
        self.save_entry(script_call, entry)

    def folder_of(self, script_call: ScriptCall) -> Path:
        suffix = "_backward" if hasattr(script_call.call, "dy") else ""
        folder = self.folder / f"call_{script_call.number}{suffix}"
        folder.mkdir(exist_ok=True)
        return folder

    def save_entry(self, script_call: ScriptCall, entry: Entry) -> None:
        call: Object = script_call.call
        gradients = {"of": list(call.dy), "by": call.wanted} if hasattr(call, "dy") else None
        head = {
            "number": script_call.number,
            "name": script_call.name,
            "line": script_call.line,
            "gradients": gradients,
        }
        (self.folder_of(script_call) / "call.json").write_text(json.dumps(head | entry))


def mismatch(recording: Recording, results: list[Object], inputs: dict[str, torch.Tensor]) -> str | None:
    """How the compiled results differ in other things than values. That takes no reference, and is never rounding."""
    if len(results) != len(recording.results):
        return f"the number of results is {len(results)} when compiled, and {len(recording.results)} in eager mode"
    for at, (result, (_, eager), links) in enumerate(zip(results, recording.results, recording.links, strict=True)):
        compiled, own = as_result(result), Links.of(result, inputs)
        if compiled.dtype != eager.dtype or (compiled.shape != eager.shape and not recording.followed):
            found, wanted = (f"{x.dtype} {list(x.shape)}" for x in (compiled, eager))
            return f"output {at} is {found} when compiled, and {wanted} in eager mode"
        if inputs and links.has_gradient and not own.has_gradient:
            return f"output {at} requires a gradient in eager mode, but not when compiled"
        if shared := (own.shared & recording.inputs.keys()) - links.shared:
            return f"output {at} shares memory with `{min(shared)}` when compiled, but not in eager mode"
    return None


def notes(recording: Recording) -> list[str]:
    followed = f"Python reads tensor values at {', '.join(recording.followed)}, and the reference follows the eager run"
    is_idle = not torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return [followed] * bool(recording.followed) + [
        "Dynamo has compiled nothing, so this call ran eagerly too"
    ] * is_idle


def changed_by_either(recording: Recording, tensors: dict[str, torch.Tensor]) -> list[str]:
    eagerly = set(recording.changed())
    return [
        name
        for name in recording.afterwards
        if name in tensors and (name in eagerly or differs(tensors[name], recording.inputs.get(name)))
    ]


def differs(tensor: torch.Tensor, before: tuple[Object, torch.Tensor] | None) -> bool:
    return before is not None and to_saved(as_result(tensor)) != to_saved(before[1])
