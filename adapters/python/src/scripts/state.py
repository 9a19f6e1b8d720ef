"""Finds the objects that a call can reach, and undoes what the call does to them."""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from .sources import is_installed

Object: TypeAlias = Any

# These are left out of names, so that a parameter is named as `named_parameters` names it.
UNNAMED = {"_parameters", "_buffers", "_modules", "_orig_mod"}


def reachable(roots: dict[str, Object]) -> dict[str, Object]:
    """Each tensor, container and object that can be reached from `roots`, by its shortest path."""
    found: dict[str, Object] = {}
    seen, pending = set[int](), collections.deque(roots.items())
    while pending:
        path, value = pending.popleft()
        if isinstance(value, int | float | str | bytes | None) or id(value) in seen:
            continue
        seen.add(id(value))
        unique = next(name for n in range(len(found) + 1) if (name := path + "'" * n) not in found)
        found[unique] = value
        pending += ((f"{path}.{key}".strip(".") if key not in UNNAMED else path, child) for key, child in parts(value))
    return found


def parts(value: Object) -> Iterator[tuple[Object, Object]]:
    match value:
        case torch.Tensor():
            yield from [("grad", value.grad)] if value.is_leaf else []
        case dict():
            yield from (
                (key if isinstance(key, str | int) else at, item) for at, (key, item) in enumerate(value.items())
            )
        case list() | tuple():
            yield from enumerate(value)
        case functools.partial():
            yield from [("", value.func), ("args", value.args), ("", value.keywords)]
        case types.MethodType():
            yield from [("", value.__self__), ("", value.__func__)]
        case types.CellType():
            with contextlib.suppress(ValueError):
                yield "", value.cell_contents
        case types.FunctionType():
            yield "", getattr(value, "__wrapped__", None)
            if not is_installed(value.__code__.co_filename):
                yield from zip(value.__code__.co_freevars, value.__closure__ or [], strict=True)
                yield from ((name, value.__globals__.get(name)) for name in names_in(value.__code__))
                yield from [("defaults", value.__defaults__), ("", value.__kwdefaults__)]
        case _ if has_own_attributes(value):
            yield from vars(value).items()
            yield "", vars(type(value)).get("forward")


def names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for constant in inner for name in names_in(constant))]


def has_own_attributes(value: Object) -> bool:
    """True for instances of the user's classes, modules and optimisers, but not for internals of Python or PyTorch."""
    package = type(value).__module__.partition(".")[0]
    is_foreign = (package in sys.stdlib_module_names or package == "torch") and package != "__main__"
    is_wanted = isinstance(value, torch.nn.Module | torch.optim.Optimizer | types.SimpleNamespace)
    return (
        hasattr(value, "__dict__") and not isinstance(value, type | types.ModuleType) and (is_wanted or not is_foreign)
    )


@contextlib.contextmanager
def preserved(objects: dict[str, Object]) -> Iterator[None]:
    """Afterwards, gives the objects their present contents back."""
    with contextlib.ExitStack() as stack:
        for value in objects.values():
            if undo := restorer(value):
                stack.callback(undo)
        yield


def restorer(value: Object) -> Callable[[], object] | None:
    match value:
        case torch.Tensor() if value.layout == torch.strided and not value.is_nested:
            return functools.partial(
                restore_tensor,
                value,
                value.data,
                value.untyped_storage().clone(),
                value.requires_grad,
                value.grad if value.is_leaf else None,
            )
        case dict():
            return functools.partial(restore_dict, value, dict(value))
        case list():
            return functools.partial(value.__setitem__, slice(None), list(value))
        case set():
            return functools.partial(value.intersection_update, set(value))
        case types.CellType() if list(parts(value)):
            return functools.partial(setattr, value, "cell_contents", value.cell_contents)
        case types.FunctionType() if not is_installed(value.__code__.co_filename):
            names = set(names_in(value.__code__)) & set(value.__globals__)
            return functools.partial(value.__globals__.update, {name: value.__globals__[name] for name in names})
        case _ if has_own_attributes(value) and not isinstance(value, torch.Tensor):
            return functools.partial(restore_dict, value.__dict__, dict(vars(value)))
    return None


def restore_tensor(
    tensor: torch.Tensor, data: torch.Tensor, contents: torch.UntypedStorage, requires_grad: bool, grad: Object
) -> None:
    with torch.inference_mode(tensor.is_inference()):
        if data.untyped_storage().nbytes() == contents.nbytes():
            data.untyped_storage().copy_(contents)
        if (tensor.dtype, tensor.device) != (data.dtype, data.device) or not tensor.is_set_to(data):
            tensor.data = data
        if tensor.is_leaf:
            tensor.requires_grad_(requires_grad).grad = grad


def restore_dict(current: dict[Object, Object], old: dict[Object, Object]) -> None:
    for key in set(current) - set(old):
        del current[key]
    for key, value in old.items():
        if key not in current or current[key] is not value:
            current[key] = value


@contextlib.contextmanager
def replaced(owner: Object, name: str, value: Object) -> Iterator[None]:
    """Sets an attribute of a class or a Python module for a while."""
    had_own, old = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old) if had_own else delattr(owner, name)
