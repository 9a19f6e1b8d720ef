"""Gives PyTorch's statistics of memory their values. Its allocator counts nothing while its cache is off."""

import torch

from ..hooks import Object, wrap
from . import library


def count_allocations(_: Object) -> None:
    def statistics(original: Object, *args: Object) -> Object:
        found = original(*args)
        for kind in ["allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"]:
            found[kind]["all"].update(current=library.used_bytes(), peak=library.peak_bytes(False))
        return found

    def reset(*_: Object) -> None:
        library.peak_bytes(True)

    wrap(torch._C, "_cuda_memoryStats", statistics)
    wrap(torch._C, "_cuda_resetPeakMemoryStats", reset)
