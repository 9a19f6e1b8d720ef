"""Runs a graph with PyTorch on the tensors beside this file, and compares it with the result in float64."""

import ctypes
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

from saved_tensors import Path, Saved, compare, load, save  # noqa: F401

# Generated:
DEVICE = "cpu"
IS_COMPILED = False
OPTIONS: dict[str, bool | int] = {}
INPUTS: list[tuple[str, list[int], int]] = []


def graph(v0: torch.Tensor) -> list[torch.Tensor]:
    return [F.relu(v0)]


# End of generated.

ENGINE = f"PyTorch {torch.__version__} {'Inductor' if IS_COMPILED else 'eager'} on {DEVICE}"
DTYPES = {
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "I64": torch.int64,
    "BOOL": torch.bool,
    "I8": torch.int8,
    "U8": torch.uint8,
    "I32": torch.int32,
    "U32": torch.uint32,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}


def compiled_graph(*inputs: torch.Tensor) -> list[torch.Tensor]:
    if not torch.compiler.is_compiling():
        raise RuntimeError("torch.compile did not compile: is it switched off in the environment?")
    return graph(*inputs)


@functools.cache
def compiled() -> Callable[..., list[torch.Tensor]]:
    return torch.compile(compiled_graph, fullgraph=True, dynamic=False, options=dict(OPTIONS))


def laid_out(saved: Saved, strides: list[int], offset: int) -> torch.Tensor:
    """Rebuilds a tensor with these strides and offset. Unused storage holds NaN, or 0 for integers."""
    dtype, shape = DTYPES[saved.dtype], saved.shape
    if not saved.data:
        return torch.empty(shape, dtype=dtype, device=DEVICE)
    span = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    storage = torch.full([span], torch.nan if dtype.is_floating_point else 0, dtype=dtype, device=DEVICE)
    view = storage.as_strided(shape, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    view[distinct] = torch.frombuffer(bytearray(saved.data), dtype=dtype).reshape(shape)[distinct].to(DEVICE)
    return view


def to_saved(tensor: torch.Tensor) -> Saved:
    name = next(name for name, dtype in DTYPES.items() if dtype == tensor.dtype)
    dense = tensor.cpu().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())
    return Saved(name, list(tensor.shape), data)


def run(folder: Path, is_compiled: bool = IS_COMPILED) -> list[Saved]:
    saved = load(folder / "inputs.safetensors")
    inputs = [laid_out(saved[name], strides, offset) for name, strides, offset in INPUTS]
    with torch.no_grad():
        return [to_saved(output) for output in (compiled() if is_compiled else graph)(*inputs)]


if __name__ == "__main__":
    here = Path(__file__).parent
    compare(ENGINE, run(here), here)
    if IS_COMPILED:
        compare("eager", run(here, is_compiled=False), here)
