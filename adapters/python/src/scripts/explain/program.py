"""The program behind `cargo parity explain`. It imports PyTorch only when the script does."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import emulated, sources
from ..hooks import Object, after_import, wrap
from ..worker import described


def main() -> None:
    folder, max_calls, script, *arguments = sys.argv[1:]
    captures, refusals = list[Object](), list[BaseException]()
    ending, details, is_crash, is_refused = None, "", False, False

    def start_cuda(original: Object) -> None:
        try:
            original()
        except RuntimeError as refusal:
            refusals.append(refusal)
            raise

    def start(torch: Object) -> None:
        from .capture import Capture

        captures.append(Capture(Path(folder), int(max_calls)))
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
        # A bug report usually ends in the assertion that fails.
        is_crash = not isinstance(error, AssertionError)
        is_refused = any(cause in refusals for cause in causes(error))

    # PyTorch itself tries CUDA and catches the refusal, so only one that reaches the script counts.
    is_refused |= any(map(is_caught_by_script, refusals))
    # A script that has asked whether there is a GPU, and has then done nothing, wants one too.
    is_idle = any(capture.interceptor.count == 0 for capture in captures)
    has_given_up = is_idle and "cuda.is_available" in Path(script).read_text(errors="replace")
    wants_gpu = (is_refused or has_given_up) and can_be_emulated(sys.modules["torch"])

    if details and not wants_gpu:
        print(details, file=sys.stderr)
    calls = 0 if wants_gpu else sum(capture.finish() for capture in captures)
    summary = {"calls": calls, "ending": ending, "is_crash": is_crash, "wants_gpu": wants_gpu}
    (Path(folder) / "ending.json").write_text(json.dumps(summary))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


def is_caught_by_script(error: BaseException) -> bool:
    return error.__traceback__ is not None and not sources.is_installed(error.__traceback__.tb_frame.f_code.co_filename)


def can_be_emulated(torch: Object) -> bool:
    return bool(torch.version.cuda) and not emulated.is_active() and not torch.cuda.is_available()
