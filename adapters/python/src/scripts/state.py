"""Finds the objects that a call can reach, and undoes what the call does to them."""

import collections
import contextlib
import copy
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator

import torch

from .hooks import Object
from .sources import is_installed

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
        case list() | tuple() | collections.deque():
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
        case _ if attributes(value):
            yield from attributes(value).items()
            yield "", vars(type(value)).get("forward")


def names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for constant in inner for name in names_in(constant))]


def attributes(value: Object) -> dict[str, Object]:
    """Those of the user's classes and their instances, of modules and of optimisers, but not of Python's internals."""
    kind = value if isinstance(value, type) else type(value)
    package = kind.__module__.partition(".")[0]
    is_foreign = (package in sys.stdlib_module_names or package in ("torch", "numpy")) and package != "__main__"
    if is_foreign and not isinstance(value, torch.nn.Module | torch.optim.Optimizer | types.SimpleNamespace):
        return {}
    if isinstance(value, type):
        is_data = {name: not (name.startswith("_") or hasattr(x, "__get__")) for name, x in vars(value).items()}
        is_own = not is_installed(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
        return {name: x for name, x in vars(value).items() if is_own and is_data[name]}
    slots = (
        name for base in kind.__mro__ for name, x in vars(base).items() if isinstance(x, types.MemberDescriptorType)
    )
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


@contextlib.contextmanager
def random_state_preserved() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[0] if torch.cuda.is_initialized() else []))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        yield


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
        case torch.nn.UninitializedParameter() | torch.nn.UninitializedBuffer():
            raise TypeError("a lazy module has to be called once before it is traced")
        case torch.Tensor() if value.layout == torch.strided and not value.is_nested:
            return functools.partial(
                restore_tensor,
                value,
                value.data,
                torch.UntypedStorage(value.untyped_storage().nbytes(), device="cpu").copy_(value.untyped_storage()),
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
        case collections.deque():
            return functools.partial(value.__init__, list(value), value.maxlen)  # type: ignore[misc]
        case torch.Generator():
            return functools.partial(value.set_state, value.get_state())
        case random.Random():
            return functools.partial(value.setstate, value.getstate())
        case _ if type(value).__module__.startswith("numpy"):
            return numpy_restorer(value)
        case _ if (old := attributes(value)) and not isinstance(value, torch.Tensor):
            is_plain = type(getattr(value, "__dict__", None)) is dict and old.keys() == vars(value).keys()
            return (
                functools.partial(restore_dict, value.__dict__, old)
                if is_plain
                else functools.partial(restore_attributes, value, old)
            )
    return None


def numpy_restorer(value: Object) -> Callable[[], object] | None:
    if generator := getattr(value, "bit_generator", getattr(value, "_bit_generator", None)):
        return functools.partial(setattr, generator, "state", copy.deepcopy(generator.state))
    if type(value).__name__ == "ndarray" and value.flags.writeable:
        return functools.partial(value.__setitem__, ..., value.copy())
    return None


def restore_attributes(value: Object, old: dict[str, Object]) -> None:
    for name in (name for name in old if getattr(value, name, None) is not old[name]):
        setattr(value, name, old[name])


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
