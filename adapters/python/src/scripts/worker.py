"""Reads one JSON request from each line of standard input, and prints a reply to it."""

import faulthandler
import importlib
import json
import os
import queue
import runpy
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, TextIO

from . import autotuning, emulated, sources

OURS = Path(__file__).parent

# The most recent scripts stay loaded, so that running one again reuses what its engine has compiled.
KEPT_SCRIPTS = 32
scripts: dict[str, dict[str, Any]] = {}


def run_script(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    path = folder / "reproduce.py"
    source = path.read_text(encoding="utf-8")
    scripts[source] = script = scripts.pop(source, None) or runpy.run_path(str(path))
    if len(scripts) > KEPT_SCRIPTS:
        del scripts[next(iter(scripts))]
    with autotuning.chosen(request["configuration"]) as choice:
        script["save"](folder / "results.safetensors", script["run"](folder))
    return choice.reply(script["ENGINE"])


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """`task` names a function of this package. Its module is imported late, since it may need PyTorch."""
    module, name = request["task"].rsplit(".", 1)
    if module != "worker" and sources.is_stale():
        return {"is_stale": True}
    try:
        task = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return task(request, Path(os.fsdecode(bytes(request["folder"]))))
    except ModuleNotFoundError as error:
        traceback.print_exc(limit=-1)
        advice = "install it there, or name another Python in PARITY_PYTHON"
        return {"error": f"{sys.executable} has no package `{error.name}`; {advice}"}
    except BaseException as error:
        return {"error": described(error), "spent": "CUDA error" in str(error) and not emulated.is_active()}


def described(error: BaseException) -> str:
    """One line for a refusal. An exception is followed by its traceback, in which PyTorch has at most one frame."""
    if not isinstance(error, Exception | SystemExit):
        return str(error)
    details = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in details.stack if not Path(frame.filename).is_relative_to(OURS)]
    inside_torch = tuple(os.path.join(folder, "") for folder in getattr(sys.modules.get("torch"), "__path__", []))
    details.stack[:] = [frame for frame in frames[:-1] if not frame.filename.startswith(inside_torch)] + frames[-1:]
    cause = next((line for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {cause}\n{''.join(details.format())}".rstrip()


def listen(lines: TextIO, requests: "queue.Queue[str]") -> None:
    for line in lines:
        requests.put(line)
    # The tests have ended, perhaps while an engine hangs.
    shutil.rmtree(OURS.parent, ignore_errors=True)
    os._exit(0)


def main() -> None:
    faulthandler.enable()
    sources.watch_imports()
    if emulated.is_active():
        emulated.install()
    # Keep the requests on a private descriptor, so that the engine and its child processes cannot read them.
    lines, prefix = os.fdopen(os.dup(0)), sys.argv[1]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    del sys.argv[1:]
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=listen, args=(lines, requests), daemon=True).start()
    while True:
        request = json.loads(requests.get())
        faulthandler.dump_traceback_later(max(request["stack_at"] - time.time(), 0.001))
        reply = answer(request)
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{prefix}{json.dumps(reply)}\n", end="", file=sys.__stdout__, flush=True)
