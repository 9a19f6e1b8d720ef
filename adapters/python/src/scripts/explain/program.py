"""The program behind `cargo parity explain`. It imports PyTorch only when the script does."""

import json
import os
import sys
from pathlib import Path

from .. import emulated, sources
from ..hooks import Object, after_import, wrap
from ..worker import described


def main() -> None:
    folder, max_calls, script, *arguments = sys.argv[1:]
    captures, ending, is_crash = list[Object](), None, False

    def end(wants_gpu: bool) -> None:
        calls = 0 if wants_gpu else sum(capture.finish() for capture in captures)
        summary = {"calls": calls, "ending": ending, "is_crash": is_crash, "wants_gpu": wants_gpu}
        (Path(folder) / "ending.json").write_text(json.dumps(summary))

    def start_cuda(original: Object) -> None:
        if not sys.modules["torch"].cuda.is_available():
            end(wants_gpu=True)
            os._exit(0)
        original()

    def start(torch: Object) -> None:
        from .capture import Capture

        captures.append(Capture(Path(folder), int(max_calls)))
        if torch.version.cuda and not emulated.is_active():
            wrap(torch.cuda, "_lazy_init", start_cuda)

    if emulated.is_active():
        emulated.install()
    after_import("torch", start)
    try:
        sources.run_script(script, arguments)
    except SystemExit as exit:
        ending = f"exit({exit.code!r})" if exit.code else None
    except Exception as error:
        ending, _, details = described(error).partition("\n")
        print(details, file=sys.stderr)
        # A bug report usually ends in the assertion that fails.
        is_crash = not isinstance(error, AssertionError)
    # A script that has asked whether there is a GPU, and has then done nothing, wants one too.
    has_asked = "cuda.is_available" in Path(script).read_text(errors="replace") and not emulated.is_active()
    is_idle = any(capture.interceptor.count == 0 for capture in captures)
    end(wants_gpu=has_asked and is_idle and not sys.modules["torch"].cuda.is_available())
