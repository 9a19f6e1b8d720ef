"""Plants a fault in the source of a Triton kernel while an operator runs."""

import ast
from unittest import mock

from liger_operators import operator
from triton.runtime import JITFunction


def calls(tree, name):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) == name]


def parsed(text):
    return ast.parse(text, mode="eval").body


def mask(tree):
    """The stores have no masks."""
    for call in calls(tree, "tl.store"):
        call.keywords = [word for word in call.keywords if word.arg != "mask"]


def stride(tree):
    """The strides that are multiplied by an index are one too small."""
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and "stride" in getattr(node.right, "id", ""):
            node.right = parsed(f"{node.right.id} - 1")


def accumulator(tree):
    """The sums are taken in f16."""
    for call in reversed(calls(tree, "tl.sum")):
        narrow = ast.unparse(call.args[0])
        rest = ", ".join(map(ast.unparse, call.args[1:] + call.keywords))
        call.func = parsed(f"tl.sum(({narrow}).to(tl.float16), {rest}).to")
        call.args, call.keywords = [parsed(f"({narrow}).dtype")], []


def tail(tree):
    """The upper bounds leave out the last element."""
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt):
            node.comparators[0] = parsed(f"({ast.unparse(node.comparators[0])}) - 1")


def barrier(tree):
    """The barriers are missing."""
    for call in calls(tree, "tl.debug_barrier"):
        call.func, call.args = parsed("tl.static_assert"), [parsed("True")]


def with_fault(kernel, fault):
    """A faulty copy of a kernel, or None if the fault has no place in it."""
    tree = ast.parse(kernel.src)
    before = ast.unparse(tree)
    fault(tree)
    if ast.unparse(tree) == before:
        return None
    copy = JITFunction(kernel.fn)
    copy._unsafe_update_src(ast.unparse(tree))
    return copy


def planted(name, fault):
    """An operator of Liger, with the fault in the first of its kernels that has a place for it."""
    faulty = {}

    def run(*inputs):
        launch = JITFunction.run

        def launch_faulty(kernel, *args, **kwargs):
            if not faulty and (copy := with_fault(kernel, fault)):
                faulty[kernel.fn] = copy
            return launch(faulty.get(kernel.fn, kernel), *args, **kwargs)

        with mock.patch.object(JITFunction, "run", launch_faulty):
            results = operator(name, 1)(*inputs)
        if not faulty:
            raise LookupError("the fault has no place")
        return results

    return run
