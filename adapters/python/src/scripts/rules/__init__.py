"""Says how each ATen operator is recorded: by a rule of ours, or else by PyTorch's decomposition of it."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import _maybe_get_opdef
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from . import complex_numbers
from .table import RULES, Changes, Value, aten

for (
    _family
) in "arithmetic attention ctc functions indexing moves norms order products reductions resize windows".split():
    importlib.import_module(f"{__package__}.{_family}")

# In 16 bits, PyTorch's kernels for these round after each step, although their decompositions compute in f32.
ROUNDING_EACH_STEP = {
    *(aten.addr, aten.grid_sampler_2d, aten.linalg_cross, aten.logit, aten.special_xlog1py, aten.xlogy),
    *(aten.binary_cross_entropy, aten.huber_loss, aten.mse_loss, aten.smooth_l1_loss, aten.soft_margin_loss),
}
ALLOCATIONS = {
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.empty_permuted,
    aten.new_empty,
    aten.new_empty_strided,
}


COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@functools.cache
def has_kernel(op: OpOverload, key: torch._C.DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: OpOverload) -> bool:
    """True if eager PyTorch runs `op` by calling other operators."""
    return has_kernel(op, COMPOSITE) and not has_kernel(op, torch._C.DispatchKey.CPU)


def find(op: OpOverload, arguments: Value) -> Callable[..., Value] | None:
    if any(isinstance(x, complex) or (torch.is_tensor(x) and x.is_complex()) for x in tree_leaves(arguments)):
        return complex_numbers.RULES.get(op.overloadpacket)
    if op.overloadpacket in ROUNDING_EACH_STEP and {
        x.itemsize for x in tree_leaves(arguments) if torch.is_tensor(x)
    } == {2}:
        return lambda out, *args, **kwargs: inspect.unwrap(decomposition_table[op])(*args, **kwargs)
    return RULES.get(op.overloadpacket) or decomposition(op)


def reads_values(op: OpOverload) -> bool:
    """True unless an operator that returns a number only looks at shapes and strides."""
    return torch.Tag.data_dependent_output in op.tags or op.namespace not in ("aten", "prim")


def decomposition(op: OpOverload) -> Callable[..., Value] | None:
    """Another way to compute `op`, as a rule."""
    name = op.overloadpacket.__name__
    function: Value
    if torch.Tag.nondeterministic_seeded in op.tags:
        return None
    elif op.namespace == "prims":
        function = getattr(op, "impl_aten", None)
    elif op.namespace != "aten":
        function = getattr(_maybe_get_opdef(op), "_init_fn", None)
    elif torch.Tag.view_copy in op.tags and hasattr(aten, name.removesuffix("_copy")):
        function = getattr(aten, name.removesuffix("_copy"))
    elif name.startswith("_foreach_"):
        function = functools.partial(for_each, name.removeprefix("_foreach_"))
    elif has_kernel(op, COMPOSITE):
        function = functools.partial(op._op_dk, COMPOSITE)
    else:
        function = decomposition_table.get(op)
    return function and (lambda out, *args, **kwargs: function(*args, **kwargs))


def for_each(name: str, *args: Value, **kwargs: Value) -> list[Value]:
    function = getattr(aten, {"norm": "linalg_vector_norm"}.get(name, name))
    count = len(next(x for x in args if isinstance(x, list)))
    rows = [[x[at] if isinstance(x, list) else x for x in args] for at in range(count)]
    if name in ("addcdiv", "addcmul") and len(args) > 3:
        return [function(*row[:3], value=row[3]) for row in rows]
    return [function(*row, **kwargs) for row in rows]


def functional_form(op: OpOverload, args: Value, kwargs: dict[str, Any]) -> tuple[list[Value], Value]:
    """The arguments that `op` writes to, and a rule that gives their new values without writing."""
    given = dict(zip((parameter.name for parameter in op._schema.arguments), args, strict=False)) | kwargs
    written = [parameter.name for parameter in op._schema.arguments if parameter.alias_info and parameter.is_write]
    targets = [given.get(name) for name in written]
    name = op.overloadpacket.__name__
    if op.overloadpacket in RULES and not all(name in kwargs for name in written):
        return targets, RULES[op.overloadpacket]
    if op.namespace != "aten":
        return targets, decomposition(op) and functools.partial(on_copies, op, written, given)
    if all(name in kwargs for name in written):
        return targets, functools.partial(without_outputs, op.overloadpacket, written, targets[0])
    function = getattr(aten, name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_"), None)
    if function is None or function is op.overloadpacket:
        return targets, None
    return targets, lambda out, *args, **kwargs: [function(*args, **kwargs)]


def without_outputs(function: Value, outputs: list[str], first: Value, _: None, *args: Value, **kwargs: Value) -> Value:
    """Calls the overload that has no `out=`. An operator such as `zeros` takes its dtype from that tensor."""
    kwargs = {name: value for name, value in kwargs.items() if name not in outputs}
    if not any(map(torch.is_tensor, tree_leaves(args))):
        kwargs["dtype"] = first.dtype
    values = function(*args, **kwargs)
    return values if len(outputs) > 1 else [values]


def on_copies(op: OpOverload, written: list[str], given: dict[str, Any], *_: Value, **__: Value) -> Changes:
    """Runs the Python body of a custom operator on copies of the arguments that it changes."""
    copies = {name: tree_map_only(torch.Tensor, torch.clone, given.get(name)) for name in written}
    body = decomposition(op)
    assert body is not None
    return Changes(body(None, **given | copies), [given.get(name) for name in written], list(copies.values()))
