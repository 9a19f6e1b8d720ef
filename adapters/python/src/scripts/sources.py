"""Loads the user's Python code, and notices when a file of it has changed."""

import functools
import importlib
import os
import sys
import sysconfig
import types
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

# The state of each file when it was imported.
imported: dict[str, tuple[int, int] | None] = {}


@functools.cache
def is_installed(file: str) -> bool:
    return "-packages" + os.sep in file or file.startswith(
        (sysconfig.get_path("stdlib"), "<frozen", str(Path(__file__).parent))
    )


def fingerprint(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def watch_imports() -> None:
    """The user's own files bypass the cache of bytecode, which misses an edit within one second."""
    cached = SourceFileLoader.get_code

    def get_code(loader: Any, name: str) -> types.CodeType | None:  # noqa: ANN401
        imported[loader.path] = fingerprint(loader.path)
        if is_installed(loader.path):
            return cached(loader, name)
        return compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def is_stale() -> bool:
    importlib.invalidate_caches()
    return any(fingerprint(path) != old for path, old in imported.items())


def load(source: str) -> types.ModuleType:
    """Imports an installed module, or a file. A file can import its neighbours, and may be a part of a package."""
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source)
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [folder for folder in {str(path.parent): 0, str(root): 0} if folder not in sys.path][::-1]
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:
        return importlib.import_module(name)
    # The file may be named like a module that is loaded already.
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != source or "." in name:
        name = name.replace(".", "_") + "_"
    if name not in sys.modules:
        try:
            run_as(name, source)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def run_as(name: str, path: str) -> None:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, imported[path] = path, fingerprint(path)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def run_script(path: str, arguments: list[str]) -> None:
    """Runs a file as `python` does."""
    sys.argv = [path, *arguments]
    sys.path.insert(0, str(Path(path).resolve().parent))
    run_as("__main__", str(Path(path).absolute()))
