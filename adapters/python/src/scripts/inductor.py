"""Switches off Inductor's optimisations, to find the one that a failure depends on."""

import functools
from collections.abc import Iterable
from typing import Any

import torch


def without(switches: Iterable[str]) -> dict[str, Any]:
    """The settings of Inductor that switch these off. torch/switches.rs has the same names."""
    settings: dict[str, dict[str, Any]] = {
        "pattern_matcher": {"pattern_matcher": False},
        "constant_folding": {"joint_graph_constant_folding": False},
        "layout_optimization": {"layout_optimization": False},
        "split_reductions": {"split_reductions": False},
        "fused_casts": {"joint_custom_pre_pass": functools.partial(store_results, only_casts=True)},
        "vectorization": {"cpp.simdlen": 1},
        "fusion": {"joint_custom_pre_pass": functools.partial(store_results, only_casts=False)},
    }
    return {key: value for name in settings if name in switches for key, value in settings[name].items()}


def store_results(graph: torch.fx.Graph, only_casts: bool) -> None:
    """Puts a custom operator after each operation. Inductor cannot fuse across it, so it has to store the operand."""
    if not hasattr(torch.ops.tensor_parity, "stored"):
        stored = torch.library.custom_op(
            "tensor_parity::stored", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        stored.register_fake(torch.empty_like)
    for node in list(graph.nodes):
        if not (isinstance(node.target, torch._ops.OpOverload) and isinstance(node.meta.get("val"), torch.Tensor)):
            continue
        is_cast = node.target is torch.ops.prims.convert_element_type.default
        if is_cast or not (only_casts or node.target.is_view or node.target._schema.is_mutable):
            readers = list(node.users)
            with graph.inserting_after(node):
                copy = graph.call_function(torch.ops.tensor_parity.stored.default, (node,))
            copy.meta.update(node.meta, val=torch.empty_like(node.meta["val"]))
            for reader in readers:
                reader.replace_input_with(node, copy)
