"""Finds the line of the user's code that is running."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

OURS = str(Path(__file__).parents[1]) + os.sep
TORCH = str(Path(torch.__file__).parent) + os.sep
LAYERS = os.path.join(TORCH, "nn", "modules")


@functools.cache
def is_users(file: str) -> bool:
    is_standard = file.startswith((sysconfig.get_path("stdlib"), "<frozen", "<string>")) and "-packages" not in file
    return not (is_standard or file.startswith((OURS, TORCH)))


def frames(until: FrameType | None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not until:
        yield frame
        frame = frame.f_back


def current_line(until: FrameType | None) -> str:
    """The innermost line outside PyTorch. If there is none, as for a plain `nn.Linear`, it is that of the layer."""
    found = next((frame for frame in frames(until) if is_users(frame.f_code.co_filename)), None)
    found = found or next((frame for frame in frames(until) if frame.f_code.co_filename.startswith(LAYERS)), None)
    return f"{shortened(found.f_code.co_filename)}:{found.f_lineno}" if found else "<expression>:1"


def is_in_autograd_function(until: FrameType) -> bool:
    return any(frame.f_code.co_filename == torch.autograd.function.__file__ for frame in frames(until))


@functools.cache
def shortened(file: str) -> str:
    """The path from its folder of installed packages, or from the working directory."""
    return file.rpartition("-packages" + os.sep)[2].removeprefix(os.getcwd() + os.sep)
