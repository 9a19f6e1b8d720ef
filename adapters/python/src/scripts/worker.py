"""Reads one JSON request from each line of standard input, runs the script in its folder, and prints a reply."""

import faulthandler
import json
import os
import queue
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, TextIO

# The most recent scripts stay loaded, so that running one again reuses what its engine has compiled.
KEPT_SCRIPTS = 32
scripts: dict[str, dict[str, Any]] = {}


def run(folder: Path) -> str:
    path = folder / "reproduce.py"
    source = path.read_text(encoding="utf-8")
    scripts[source] = script = scripts.pop(source, None) or runpy.run_path(str(path))
    if len(scripts) > KEPT_SCRIPTS:
        del scripts[next(iter(scripts))]
    script["save"](folder / "results.safetensors", script["run"](folder))
    return script["ENGINE"]


def answer(folder: Path) -> dict[str, Any]:
    try:
        return {"engine": run(folder)}
    except ModuleNotFoundError as error:
        traceback.print_exc(limit=-1)
        advice = "install it there, or name another Python in PARITY_PYTHON"
        return {"error": f"{sys.executable} has no package `{error.name}`; {advice}"}
    except Exception as error:
        traceback.print_exc()
        cause = next((line for line in str(error).splitlines() if line.strip()), "")
        return {"error": f"{type(error).__name__}: {cause}", "spent": "CUDA error" in str(error)}


def listen(lines: TextIO, requests: "queue.Queue[str]") -> None:
    for line in lines:
        requests.put(line)
    os._exit(0)  # The tests have ended, perhaps while an engine hangs.


def main() -> None:
    faulthandler.enable()
    # Keep the requests on a private descriptor, so that the engine and its child processes cannot read them.
    lines = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=listen, args=(lines, requests), daemon=True).start()
    while True:
        request = json.loads(requests.get())
        faulthandler.dump_traceback_later(max(request["stack_at"] - time.time(), 0.001))
        reply = answer(Path(os.fsdecode(bytes(request["folder"]))))
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{sys.argv[1]}{json.dumps(reply)}\n", end="", file=sys.__stdout__, flush=True)


main()
