"""Prints where the installed packages keep their C++ headers. It imports none of them, to be quick."""

import json
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def within(package: str, *patterns: str) -> list[Path]:
    spec = find_spec(package)
    roots = spec.submodule_search_locations if spec else None
    return [path for root in roots or [] for pattern in patterns for path in sorted(Path(root).glob(pattern))]


folders = [
    *within("torch", "include", "include/torch/csrc/api/include"),
    *within("nvidia", "*/include"),
    *within("cutlass_library", "source/include", "source/tools/util/include"),
    Path(sysconfig.get_path("include")),
]
libraries = within("torch", "lib/libc10.so", "lib/libc10_cuda.so", "lib/libtorch_cpu.so")
linked = ["-Wl,--as-needed"]
for library in libraries:
    linked += ["-Xlinker", str(library), "-Xlinker", f"-rpath={library.parent}"]
print(json.dumps({"folders": [str(folder) for folder in folders], "linked": linked}))
