"""Keeps the node that each storage holds.

A tensor is a shape, strides and an offset into a storage. So no view operator needs a rule, and a write through one
view is seen through all others.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..torch_tensors import NAMES
from .graph import Node


class Box(NamedTuple):
    """A view that is a block of its storage, once that has the shape `extents`."""

    extents: list[int]
    starts: list[int]
    lengths: list[int]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def distinct(self) -> list[int]:
        """The shape without the repeats of broadcast axes."""
        return [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)]

    def axes(self) -> list[int]:
        """The axes along which the address changes, from the outermost."""
        moving = (axis for axis, size in enumerate(self.distinct()) if size > 1)
        return sorted(moving, key=lambda axis: -self.strides[axis])

    def order(self) -> list[int]:
        """The permutation that puts the axes in the order of memory. Axes of size 1 stay where they are."""
        moving = iter(self.axes())
        return [next(moving) if size > 1 else axis for axis, size in enumerate(self.distinct())]

    def box(self, size: int) -> Box | None:
        steps = [self.strides[axis] for axis in self.axes()]
        lengths = [self.shape[axis] for axis in self.axes()]
        if steps[-1:] != [1]:
            steps, lengths = [*steps, 1], [*lengths, 1]
        pairs = list(itertools.pairwise([size, *steps]))
        if any(outer % step for outer, step in pairs):
            return None
        extents = [outer // step for outer, step in pairs]
        starts = [self.offset % outer // step for outer, step in pairs]
        fits = all(start + length <= extent for start, length, extent in zip(starts, lengths, extents, strict=True))
        return Box(extents, starts, lengths) if fits else None

    def positions(self, size: int) -> torch.Tensor:
        """The position in the storage of each distinct element."""
        return torch.arange(size, device="cpu").as_strided(self.distinct(), self.strides, self.offset).flatten()


@dataclass
class Contents:
    """What one storage holds."""

    size: int
    dtype: torch.dtype
    # All elements in the order of memory, in any shape.
    node: Node
    # The elements that have no value yet, and the line that allocated them.
    unwritten: torch.Tensor | None = None
    line: str = ""
    # The views that have been read or written since the last change.
    views: dict[Layout, Node] = field(default_factory=dict)

    def read(self, layout: Layout) -> Node:
        if box := layout.box(self.size):
            node = self.node.reshape(box.extents)
            for axis, (start, length) in enumerate(zip(box.starts, box.lengths, strict=True)):
                node = node.narrow(axis, start, length)
            order = layout.order()
            node = node.reshape([layout.distinct()[axis] for axis in order])
            node = node.permute([order.index(axis) for axis in range(len(order))])
        else:
            node = selected(self.node.reshape([self.size]), layout.positions(self.size)).reshape(layout.distinct())
        if self.unwritten is not None and self.unwritten.contiguous().as_strided(*layout).any():
            node = node.moved("alias", layout.distinct())
            node.unwritten = f"{self.line}: a result depends on memory from here that no PyTorch operator has written"
        return node.broadcast(layout.shape)

    def write(self, layout: Layout, value: Node) -> None:
        self.views = {layout: value}
        for axis, size in enumerate(layout.distinct()):
            value = value.narrow(axis, 0, size)
        box = layout.box(self.size)
        if box and box.lengths == box.extents:
            self.node, self.unwritten = value.permute(layout.order()), None
            return
        if self.unwritten is not None:
            self.unwritten = self.unwritten.clone(memory_format=torch.contiguous_format)
            self.unwritten.as_strided(layout.distinct(), layout.strides, layout.offset).fill_(False)
        if box:
            self.node = embedded(
                value.permute(layout.order()).reshape(box.lengths), self.node.reshape(box.extents), box
            )
            return
        count, sources = math.prod(layout.distinct()), torch.arange(self.size, device="cpu")
        sources[layout.positions(self.size)] = torch.arange(self.size, self.size + count, device="cpu")
        both = Node("cat", [self.node.reshape([self.size]), value.reshape([count])], 0, dtype=self.dtype)
        self.node = selected(both, sources)


def selected(flat: Node, positions: torch.Tensor) -> Node:
    return flat.moved("index_select", positions.shape, Node.constant(positions), 0)


def embedded(part: Node, whole: Node, box: Box, axis: int = 0) -> Node:
    """`whole` with `part` in the place of `box`. `whole` has been narrowed to the box on the axes before `axis`."""
    if axis == len(box.extents):
        return part
    start, length, extent = box.starts[axis], box.lengths[axis], box.extents[axis]
    middle = embedded(part, whole.narrow(axis, start, length), box, axis + 1)
    if length == extent:
        return middle
    before = [whole.narrow(axis, 0, start)] if start else []
    after = [whole.narrow(axis, start + length, extent - start - length)] if start + length < extent else []
    return Node("cat", [*before, middle, *after], axis, shape=whole.shape, dtype=whole.dtype)


def why_unsupported(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_neg():
        return "only dense tensors with values are supported"
    if tensor.dtype not in NAMES:
        return f"the dtype {tensor.dtype} is not supported"
    return ""


class Memory:
    """Its methods run PyTorch operators of their own, so the recorder must be paused."""

    def __init__(self, follows_values: bool) -> None:
        self.follows_values = follows_values
        self.storages: dict[StorageWeakRef, Contents] = {}

    def read(self, tensor: torch.Tensor) -> Node:
        if problem := why_unsupported(tensor):
            return Node.unknown(problem)
        if tensor.numel() == 0:
            return Node.constant(tensor)
        self.notice(tensor)
        contents, layout = self.storages[StorageWeakRef(tensor.untyped_storage())], Layout.of(tensor)
        if contents.dtype != tensor.dtype:
            if (
                contents.node.is_exact
                and contents.unwritten is None
                and (self.follows_values or not contents.node.varies)
            ):
                return Node.constant(tensor)
            return Node.unknown(f"a view of {contents.dtype} as {tensor.dtype} is not supported")
        if layout not in contents.views:
            contents.views[layout] = contents.read(layout)
        return contents.views[layout]

    def notice(self, tensor: torch.Tensor) -> None:
        """If the storage is from outside the recording, such as a global variable's, takes it for a constant."""
        key = StorageWeakRef(tensor.untyped_storage())
        if key not in self.storages:
            values = tensor.new_empty(0).set_(tensor.untyped_storage())
            node = Node.constant(values) if tensor.dtype in NAMES else Node.unknown(why_unsupported(tensor))
            self.storages[key] = Contents(values.numel(), tensor.dtype, node)
        elif self.storages[key].size * self.storages[key].dtype.itemsize != tensor.untyped_storage().nbytes():
            self.allocate(tensor)

    def allocate(self, tensor: torch.Tensor) -> None:
        """Records that nothing has been written to the storage."""
        key, size = StorageWeakRef(tensor.untyped_storage()), tensor.untyped_storage().nbytes() // tensor.itemsize
        fill = math.nan if tensor.is_floating_point() else 0
        node = Node("full", fill, [size], tensor.dtype, shape=[size], dtype=tensor.dtype)
        unwritten = torch.ones(1, dtype=torch.bool, device="cpu").expand(size)
        self.storages[key] = Contents(size, tensor.dtype, node, unwritten, Node.current_line)

    def declare(self, tensor: torch.Tensor, node: Node) -> None:
        """Records an input. Inputs may share a storage, and each keeps its own node until that is written to."""
        key = StorageWeakRef(tensor.untyped_storage())
        if key not in self.storages:
            self.allocate(tensor)
        earlier = self.storages[key].views
        self.write(tensor, node)
        self.storages[key].views |= earlier

    def write(self, tensor: torch.Tensor, value: Node) -> None:
        if tensor.numel() == 0:
            return
        self.notice(tensor)
        contents = self.storages[StorageWeakRef(tensor.untyped_storage())]
        if contents.dtype != tensor.dtype:
            value = Node.unknown(f"a write to {contents.dtype} as {tensor.dtype} is not supported")
        contents.write(Layout.of(tensor), value)
