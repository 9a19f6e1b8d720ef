"""Changes other packages from outside: when they are imported, or for a while."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any, TypeAlias

Object: TypeAlias = Any


class Watcher:
    """A finder of modules that finds none itself, but calls `then` once its module has been run."""

    def __init__(self, name: str, then: Callable[[Object], object]) -> None:
        self.name, self.then, self.is_looking = name, then, False

    def find_spec(self, name: str, *_: Object) -> ModuleSpec | None:
        if name != self.name or self.is_looking:
            return None
        with replaced(self, "is_looking", True):
            spec = importlib.util.find_spec(name)
        if spec is not None:
            wrap(spec.loader, "exec_module", self.execute)
        return spec

    def execute(self, original: Callable[[Object], None], module: Object) -> None:
        original(module)
        self.then(module)


def after_import(name: str, then: Callable[[Object], object]) -> None:
    """Importing the module here would be too early for a program that first sets environment variables."""
    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, Watcher(name, then))


def wrap(owner: Object, name: str, wrapper: Callable[..., Object]) -> None:
    """Replaces a function with `wrapper`, which gets the original function and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


@contextlib.contextmanager
def replaced(owner: Object, name: str, value: Object) -> Iterator[None]:
    """Sets an attribute for a while."""
    had_own, old = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old) if had_own else delattr(owner, name)
