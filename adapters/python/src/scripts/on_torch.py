"""Runs a graph with PyTorch on the tensors beside this file, and compares it with the result in float64."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

from .inductor import without
from .saved_tensors import Path, Saved, compare, load, save  # noqa: F401
from .torch_tensors import laid_out, to_saved

# Generated:
DEVICE = "cpu"
IS_COMPILED = False
SWITCHED_OFF: list[str] = []
INPUTS: list[tuple[str, list[int], int]] = []


def graph(v0: torch.Tensor) -> list[torch.Tensor]:
    return [F.relu(v0)]


# End of generated.

ENGINE = f"PyTorch {torch.__version__} {'Inductor' if IS_COMPILED else 'eager'} on {DEVICE}"


def compiled_graph(*inputs: torch.Tensor) -> list[torch.Tensor]:
    if not torch.compiler.is_compiling():
        raise RuntimeError("torch.compile did not compile: is it switched off in the environment?")
    return graph(*inputs)


@functools.cache
def compiled() -> Callable[..., list[torch.Tensor]]:
    return torch.compile(compiled_graph, fullgraph=True, dynamic=False, options=without(SWITCHED_OFF))


def run(folder: Path, is_compiled: bool = IS_COMPILED) -> list[Saved]:
    saved = load(folder / "inputs.safetensors")
    inputs = [laid_out(saved[name], strides, offset, DEVICE) for name, strides, offset in INPUTS]
    with torch.no_grad():
        return [to_saved(output) for output in (compiled() if is_compiled else graph)(*inputs)]


if __name__ == "__main__":
    here = Path(__file__).parent
    compare(ENGINE, run(here), here)
    if IS_COMPILED:
        compare("eager", run(here, is_compiled=False), here)
