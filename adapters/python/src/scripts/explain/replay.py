"""Answers the requests of a `Function` that stands for a saved call. The script is run again up to that call."""

import contextlib
import functools
import json
import os
from pathlib import Path
from typing import Any

from .. import sources
from ..call import results_in
from ..function import Request, configured, reply
from ..hooks import Object
from ..saved_tensors import load
from ..torch_tensors import from_saved
from ..tracing.graph import Refusal
from .intercept import Interceptor, ScriptCall
from .repeat import backward_of, reference, repeated

# The version of the saved call's JSON.
VERSION = 1


class Reached(BaseException):
    """Ends the script at the wanted call."""


class SavedCall:
    def __init__(self, path: Path) -> None:
        saved = json.loads(path.read_bytes())
        if saved.get("version") != VERSION:
            raise Refusal(f"{path} has the format version {saved.get('version')}, and this release reads {VERSION}")
        tensors = load(path.with_suffix(".safetensors"))
        self.values = {name: from_saved(tensor) for name, tensor in tensors.items()}
        self.changed: list[str] = saved["changed"]
        os.chdir(path.parent / saved["directory"])
        self.call = reach(saved["script"], saved["arguments"], saved["number"])
        if gradients := saved["gradients"]:
            dy = {at: self.values[f"dy.{at}"].clone() for at in gradients["of"]}
            self.call = backward_of(self.call, dy, gradients["by"])


def reach(script: str, arguments: list[str], number: int) -> ScriptCall:
    """The earlier calls are compiled too, since what Dynamo has cached may be a part of the bug."""
    found: list[ScriptCall] = []

    def on_call(script_call: ScriptCall) -> Object:
        if script_call.number < number:
            return script_call.compiled(*script_call.call.args, **script_call.call.kwargs)
        found.append(script_call)
        raise Reached

    interceptor = Interceptor(on_call)
    with contextlib.suppress(Reached):
        sources.run_script(script, arguments)
    interceptor.is_paused = True
    if not found:
        raise Refusal(f"{script} no longer makes {number} calls of compiled functions")
    return found[0]


saved_call = functools.cache(SavedCall)


def trace(request: Request, folder: Path) -> dict[str, Any]:
    saved = saved_call(Path(request["source"]))
    recording = reference(saved.call, saved.values)
    outputs = [node for node, _ in [*recording.results, *(recording.afterwards[name] for name in saved.changed)]]
    recording.graph(outputs, recording.used(outputs), []).save(folder)
    return {}


def run(request: Request, folder: Path) -> dict[str, Any]:
    saved = saved_call(Path(request["source"]))
    values = {name: from_saved(tensor) for name, tensor in load(folder / "inputs.safetensors").items()}
    with repeated(saved.call, {name: values[name] for name, _, _ in request["inputs"]}) as call:
        call.runner = saved.call.compiled if request["is_compiled"] else call.runner
        with configured(call, request) as seen:
            results = results_in(call.run(), has_numbers=True)
        tensors = call.tensors()
        results += [tensors[name] for name in saved.changed]
        device = "cuda" if any(x.is_cuda for x in tensors.values()) else "cpu"
        return reply(request | {"device": device}, folder, results, seen, {})
