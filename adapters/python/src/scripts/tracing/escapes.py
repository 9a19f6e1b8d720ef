"""Watches the ways in which a tensor's values reach Python without an ATen operator."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..hooks import replaced
from .graph import Argument, Node, Refusal
from .recorder import Recorder

READERS = "item tolist numpy data_ptr __dlpack__ __bool__ __int__ __index__ __float__".split()
PRINTERS = ["__repr__", "__format__"]


@contextlib.contextmanager
def watched(recorder: Recorder) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in READERS:
            stack.enter_context(replaced(torch.Tensor, name, reader(recorder, name)))
        for name in PRINTERS:
            stack.enter_context(replaced(torch.Tensor, name, printer(recorder, name)))
        for name in ["sqrt", "exp", "log"] if recorder.follows_values else []:
            stack.enter_context(replaced(math, name, tracked(name, getattr(math, name))))
        yield


def reader(recorder: Recorder, name: str) -> Callable[..., Any]:
    original = getattr(torch.Tensor, name)

    def read(tensor: torch.Tensor, *args: Argument, **kwargs: Argument) -> Argument:
        if recorder.is_paused or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return original(tensor, *args, **kwargs)
        with recorder.operator(name):
            if name in ("data_ptr", "__dlpack__", "numpy") and recorder.read(tensor).varies:
                raise Refusal(f"{Node.current_line}: `{name}` hands a tensor to code that cannot be traced")
            what = "branches on a tensor's value" if name == "__bool__" else f"reads a tensor's value with `{name}`"
            recorder.read_values([tensor], what)
            node = recorder.read(tensor)
            with recorder.paused():
                value = original(tensor, *args, **kwargs)
            if isinstance(value, float) and recorder.follows_values:
                number = Number(
                    value, Node("cast", node.reshape([]), torch.promote_types(tensor.dtype, torch.float32)), recorder
                )
                return value if name == "__float__" else number
            return value

    return read


def printer(recorder: Recorder, name: str) -> Callable[..., str]:
    original = getattr(torch.Tensor, name)

    def text(tensor: torch.Tensor, *args: Argument, **kwargs: Argument) -> str:
        with recorder.paused():
            return str(original(tensor, *args, **kwargs))

    return text


class Number(float):
    """A float that was read from a tensor. Where it is used again, the graph uses its node, with that node's error.

    Compiled code may keep such a number in an f32 tensor, so the node computes in f32 unless it came from f64.
    """

    node: Node
    recorder: Recorder

    def __new__(cls, value: float, node: Node, recorder: Recorder) -> "Number":
        number = super().__new__(cls, value)
        number.node, number.recorder = node, recorder
        recorder.numbers[value] = node
        return number


def tracked(op: str, function: Callable[..., float], is_reflected: bool = False) -> Callable[..., Any]:
    """`function` of floats, which records the operation `op` if one of them is a `Number`."""

    def apply(*given: Argument) -> Argument:
        operands = given[::-1] if is_reflected else given
        first = next((x for x in operands if isinstance(x, Number)), None)
        if first is None or (op == "log" and len(operands) > 1):
            return function(*operands)
        if not all(isinstance(x, int | float) for x in operands):
            return NotImplemented
        value = function(*map(float, operands))
        nodes = [x.node if isinstance(x, Number) else x for x in operands]
        if op == "pow" and operands[0] is not first:
            nodes[0] = Node("cast_like", Node("full", nodes[0], [], torch.float64), first.node)
        return Number(value, Node(op, *nodes), first.recorder)

    return apply


for _op, _name in {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv", "pow": "pow"}.items():
    setattr(Number, f"__{_name}__", tracked(_op, getattr(operator, _name)))
    setattr(Number, f"__r{_name}__", tracked(_op, getattr(operator, _name), is_reflected=True))
for _op in ["neg", "abs"]:
    setattr(Number, f"__{_op}__", tracked(_op, getattr(operator, _op)))
