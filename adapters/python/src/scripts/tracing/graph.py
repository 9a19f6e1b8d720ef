"""The nodes of a recorded graph, and their JSON, which function/import.rs reads."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from ..torch_tensors import NAMES

# A node, a tensor, a number or a list of those.
Argument: TypeAlias = Any

# The operations that only rearrange elements.
MOVES = {"reshape", "permute", "broadcast", "narrow", "cat", "detach", "input", "constant", "full"}
# The operations that may drop the unwritten elements of an operand. Any that they keep are NaN.
SELECTIONS = {"cat", "scatter", "where", "gather", "index_select"}


class Refusal(BaseException):
    """The code cannot become a graph. It is no `Exception`, so that the traced code does not catch it."""


class Node:
    """One operation. Its `shape` and `dtype` are known if it holds the value of a tensor."""

    # The `file:line` that new nodes get.
    current_line = ""
    numbers = itertools.count()

    def __init__(
        self, op: str, *arguments: Argument, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self.op, self.arguments, self.dtype = op, arguments, dtype
        self.shape = None if shape is None else list(shape)
        self.number, self.line, self.name = next(Node.numbers), Node.current_line, ""
        self.operands = list(nodes_in(arguments))
        # True if the value depends on an input of the graph.
        self.varies: bool = any(operand.varies for operand in self.operands)
        self.has_gradient: bool = op != "detach" and any(operand.has_gradient for operand in self.operands)
        # True if no float has been computed on the way to the value.
        is_computed = op not in MOVES and dtype is not None and dtype.is_floating_point
        self.is_exact: bool = not is_computed and all(operand.is_exact for operand in self.operands)
        # Why the value is unknown. That is an error only if a result depends on it.
        self.problem: str = next((operand.problem for operand in self.operands if operand.problem), "")
        # The error for a result with this value, if that has come from memory which nothing has written.
        self.unwritten: str = next((x.unwritten for x in self.operands if x.unwritten and op not in SELECTIONS), "")
        if dtype is not None and not dtype.is_floating_point:
            self.has_gradient = False

    @staticmethod
    def unknown(problem: str) -> "Node":
        node = Node("unknown")
        node.problem, node.varies, node.is_exact = f"{Node.current_line}: {problem}", True, False
        return node

    @staticmethod
    def constant(values: torch.Tensor) -> "Node":
        if values.numel() <= 1:
            value = values.item() if values.numel() else 0
            return Node("full", value, list(values.shape), values.dtype, shape=values.shape, dtype=values.dtype)
        return Node("constant", values.to("cpu", copy=True), shape=values.shape, dtype=values.dtype)

    def reshape(self, shape: Sequence[int]) -> "Node":
        source = self.operands[0] if self.op == "reshape" and self.shape is not None else self
        return source if source.shape == list(shape) else source.moved("reshape", shape, list(shape))

    def permute(self, order: Sequence[int]) -> "Node":
        if self.op == "permute":
            return self.operands[0].permute([self.arguments[1][axis] for axis in order])
        if list(order) == sorted(order) or self.shape is None:
            return self
        return self.moved("permute", [self.shape[axis] for axis in order], list(order))

    def broadcast(self, shape: Sequence[int]) -> "Node":
        return self if self.shape == list(shape) else self.moved("broadcast", shape, list(shape))

    def narrow(self, axis: int, start: int, length: int) -> "Node":
        if self.shape is None or self.shape[axis] == length:
            return self
        return self.moved("narrow", [*self.shape[:axis], length, *self.shape[axis + 1 :]], axis, start, length)

    def detach(self) -> "Node":
        return Node("detach", self, shape=self.shape, dtype=self.dtype) if self.has_gradient else self

    def moved(self, op: str, shape: Sequence[int], *arguments: Argument) -> "Node":
        return Node(op, self, *arguments, shape=shape, dtype=self.dtype)


def nodes_in(argument: Argument) -> Iterator[Node]:
    if isinstance(argument, Node):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from nodes_in(item)


def needed_by(outputs: Sequence[Node]) -> list[Node]:
    """The outputs and the nodes that they are computed from, each after its operands."""
    found, pending = set(outputs), list(outputs)
    while pending:
        new = set(pending.pop().operands) - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.number)


def to_json(nodes: Sequence[Node], tensors: dict[str, torch.Tensor]) -> list[dict[str, Any]]:
    """Encodes nodes, which refer to each other by position. The values of constants are added to `tensors`."""
    positions = {node: position for position, node in enumerate(nodes)}

    def encode(argument: Argument) -> Argument:
        match argument:
            case Node():
                return {"node": positions[argument]}
            case torch.Tensor():
                key = f"constant {len(tensors)}"
                tensors[key] = argument
                return key
            case torch.dtype():
                return NAMES[argument]
            case list() | tuple():
                return [encode(item) for item in argument]
            case float() if not math.isfinite(argument):
                return str(argument)
        return argument

    for node in nodes:
        if node.problem:
            raise Refusal(node.problem)
    return [{"op": n.op, "arguments": encode(n.arguments), "line": n.line, "name": n.name} for n in nodes]
