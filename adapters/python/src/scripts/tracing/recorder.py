"""Runs each ATen operator as eager PyTorch would, and records how its results follow from its operands."""

import contextlib
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .. import rules
from ..rules.table import Changes, Step, Unsupported
from . import lines
from .graph import Argument, Node, Refusal
from .memory import Memory, why_unsupported

# A decomposition may call its own operator on simpler arguments, but not without end.
MAX_RECURSION = 3
# The operations that take a tensor wherever they take a number.
TAKING_TENSORS = set("add sub mul div pow maximum minimum eq ne lt le gt ge where".split())

is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]


class Recorder(TorchDispatchMode):
    """`entry` is the frame that calls the traced code.

    If `follows_values`, the graph only has to hold for the present inputs, so the code may read their values.
    """

    supports_higher_order_operators = True

    def __init__(self, entry: FrameType, follows_values: bool) -> None:
        super().__init__()
        self.entry, self.follows_values, self.memory = entry, follows_values, Memory(follows_values)
        # The operator that the code has called, and then those that it is being decomposed into.
        self.running: list[str] = []
        self.is_paused = False
        self.detached: dict[int, torch.Tensor] = {}
        # The lines that have read values, and the node of each float that they got.
        self.followed: dict[str, None] = {}
        self.numbers: dict[float, Node] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch would import Dynamo, which takes seconds."""
        return False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
                yield
        finally:
            self.is_paused = was_paused

    def __torch_dispatch__(
        self, op: OpOverload, types: Argument, args: Argument = (), kwargs: dict[str, Any] | None = None
    ) -> Argument:
        with self.operator(op.name().partition(".")[0]):
            if not isinstance(op, OpOverload):
                raise Refusal(f"{Node.current_line}: tensor-parity lacks the operator `{op.name()}`")
            if rules.is_composite(op):
                with self:
                    return op._op_dk(rules.COMPOSITE, *args, **kwargs or {})
            if torch.Tag.inplace_view in op.tags:
                return op(*args, **kwargs or {})
            return (self.mutation if op._schema.is_mutable else self.computation)(op, args, kwargs or {})

    @contextlib.contextmanager
    def operator(self, name: str) -> Iterator[None]:
        if not self.running:
            Node.current_line = lines.current_line(self.entry)
        self.running.append(name)
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self.running.pop()

    def computation(self, op: OpOverload, args: Argument, kwargs: dict[str, Any]) -> Argument:
        operands = self.noticed([args, kwargs])
        out = op(*args, **kwargs)
        results = tensors_in(out)
        if not results:
            if isinstance(out, int | float | complex) and rules.reads_values(op):
                self.read_values(operands, "uses a tensor's value in Python, as a branch or `item()` does")
        elif all(any(is_alias(result, operand) for operand in operands) for result in results):
            if any(id(operand) in self.detached for operand in operands):
                self.detached |= {id(result): result for result in results}
        elif op.overloadpacket in rules.ALLOCATIONS:
            for storage in storages(results):
                self.memory.allocate(storage)
        elif any(result.numel() for result in results) or torch.Tag.dynamic_output_shape in op.tags:
            values = self.apply(rules.find(op, [args, kwargs]), op, out, args, kwargs)
            self.bind(out, self.or_constants(op, operands, out, values), is_new=True)
        return out

    def mutation(self, op: OpOverload, args: Argument, kwargs: dict[str, Any]) -> Argument:
        self.noticed([args, kwargs])
        targets, functional = rules.functional_form(op, args, kwargs)
        values = self.apply(functional, op, None, args, kwargs)
        out = op(*args, **kwargs)
        if not isinstance(values, Changes):
            others = [result for result in tensors_in(out) if not any(result is target for target in targets)]
            self.bind(others, self.lacking(op, ""), is_new=True)
            self.bind(targets, values, is_new=False)
        else:
            self.bind(out, values, is_new=True)
        return out

    def noticed(self, arguments: Argument) -> list[torch.Tensor]:
        """The tensors among the arguments. Constants among them are copied before an operator can change them."""
        operands = tensors_in(arguments)
        for storage in storages(operands):
            self.memory.notice(storage)
        return operands

    def apply(
        self, rule: Callable[..., Argument] | None, op: OpOverload, out: Argument, args: Argument, kwargs: Argument
    ) -> Argument:
        """Runs a rule, and returns its values as nodes, or else one node that says why there are none."""
        if rule is None or self.running.count(self.running[-1]) > MAX_RECURSION:
            return self.lacking(op, "")
        try:
            with self:
                values = rule(out, *args, **kwargs)
        except Exception as error:
            return self.lacking(op, str(error) if isinstance(error, Unsupported) else "with these arguments")
        return self.lacking(op, "") if values is NotImplemented else self.resolved(values)

    def lacking(self, op: OpOverload, detail: str) -> Node:
        name = f"`{self.running[0]}`"
        if torch.Tag.nondeterministic_seeded in op.tags:
            return Node.unknown(f"{name} draws random numbers, which a reference cannot: make them an input")
        if self.running[0] != self.running[-1]:
            detail = f"(it needs `{self.running[-1]}` {detail}".rstrip() + ")"
        return Node.unknown(f"tensor-parity lacks the operator {name} {detail}".rstrip())

    def or_constants(self, op: OpOverload, operands: list[torch.Tensor], out: Argument, values: Argument) -> Argument:
        """Replaces `values` with the integers that PyTorch has computed, where no kernel may give others."""
        results = tensors_in(out)
        if any(result.is_floating_point() or why_unsupported(result) for result in results):
            return values
        if isinstance(values, Node) and values.problem and torch.Tag.dynamic_output_shape in op.tags:
            self.read_values(operands, f"calls `{self.running[0]}`, whose result's shape depends on a tensor's values")
            return [Node.constant(result) for result in results]
        is_lacking = isinstance(values, Node) and values.problem and torch.Tag.nondeterministic_seeded not in op.tags
        # Inside a decomposition, such integers are indices, as those of `interpolate` are, and have no tolerance.
        is_index = len(self.running) > 1 and any(operand.is_floating_point() for operand in operands)
        nodes = [self.read(operand) for operand in operands] if is_lacking or is_index else []
        is_fixed = all(not node.varies or (is_lacking and self.follows_values and node.is_exact) for node in nodes)
        if (is_lacking or is_index) and is_fixed:
            return [Node.constant(result) for result in results]
        return values

    def read_values(self, tensors: list[torch.Tensor], what: str) -> None:
        """Refuses to let Python see values that depend on the inputs, unless the graph is for these inputs only."""
        for node in filter(lambda node: node.varies, map(self.read, tensors)):
            if node.problem:
                raise Refusal(node.problem)
            if not self.follows_values:
                raise ValueRead(f"{Node.current_line}: this line {what}. A graph cannot follow that for other inputs")
            self.followed[Node.current_line] = None

    def read(self, tensor: torch.Tensor) -> Node:
        with self.paused():
            node = self.memory.read(as_real(tensor))
        return node.detach() if id(tensor) in self.detached else node

    def resolved(self, value: Argument) -> Argument:
        """`value`, with a node in place of each tensor and each `Step`."""
        match value:
            case torch.Tensor():
                return self.read(value)
            case Step("if_exact", (tensor, exact, other)):
                is_exact = not tensor.is_floating_point() or self.read(tensor).is_exact
                return self.resolved(exact if is_exact else other)
            case Step("full", (float(number), shape, _)) if number in self.numbers:
                return Node("broadcast", self.numbers[number], shape)
            case Step(op, arguments) if op in TAKING_TENSORS:
                return Node(op, *(self.numbers.get(x, x) if type(x) is float else self.resolved(x) for x in arguments))
            case Step(op, arguments):
                return Node(op, *map(self.resolved, arguments))
            case Changes(results, targets, values):
                return Changes(self.resolved(results), targets, self.resolved(values))
            case list() | tuple():
                return [self.resolved(item) for item in value]
        return value

    def bind(self, out: Argument, values: Argument, is_new: bool) -> None:
        """Records that each tensor in `out` now holds its node in `values`. One node may stand for all."""
        if isinstance(values, Changes):
            self.bind(values.targets, values.values, is_new=False)
            values = values.results
        if isinstance(out, list | tuple):
            for tensor, value in zip(
                out, values + [None] * len(out) if isinstance(values, list) else [values] * len(out), strict=False
            ):
                self.bind(tensor, value, is_new)
            return
        is_cut_off = len(self.running) == 1 and not torch.is_grad_enabled()
        for tensor in storages(tensors_in(out)):
            value = values[0] if isinstance(values, list) else values
            if problem := why_unsupported(tensor) or (value is None and "this result is not supported"):
                value = Node.unknown(f"`{self.running[0]}`: {problem}")
            if (value.shape, value.dtype) != (list(tensor.shape), tensor.dtype):
                value = Node("as", value, list(tensor.shape), tensor.dtype, shape=tensor.shape, dtype=tensor.dtype)
            if is_cut_off and value.has_gradient and not lines.is_in_autograd_function(self.entry):
                value = value.detach()
            with self.paused():
                if is_new:
                    self.memory.allocate(tensor)
                self.memory.write(tensor, value)


class ValueRead(Refusal):
    """The code has read values that depend on its inputs."""


def tensors_in(value: Argument) -> list[torch.Tensor]:
    if isinstance(value, dict | list | tuple):
        return [
            tensor for item in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(item)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor is recorded as its pairs of real numbers."""
    is_pairs = tensor.is_complex() and tensor.layout == torch.strided and not tensor.is_conj()
    return torch.view_as_real(tensor) if is_pairs else tensor


def storages(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that have memory of their own, as `Memory` takes them."""
    return [as_real(x) for x in tensors if x.layout == torch.strided and not (x.is_nested or x.is_meta)]
