"""Converts between PyTorch's tensors and those of a safetensors file."""

import ctypes
from pathlib import Path

import torch

from .saved_tensors import Saved, save_named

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
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def laid_out(saved: Saved, strides: list[int], offset: int, device: str) -> torch.Tensor:
    """Rebuilds a tensor with these strides and offset. Unused storage holds NaN, or 0 for integers."""
    dtype, shape = DTYPES[saved.dtype], saved.shape
    if not saved.data:
        return torch.empty(shape, dtype=dtype, device=device)
    span = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    storage = torch.full([span], torch.nan if dtype.is_floating_point else 0, dtype=dtype, device="cpu")
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    storage.as_strided(shape, strides, offset)[distinct] = from_saved(saved)[distinct]
    return storage.to(device).as_strided(shape, strides, offset)


def to_saved(tensor: torch.Tensor) -> Saved:
    if tensor.dtype not in NAMES:
        raise TypeError(f"the dtype {tensor.dtype} is not supported")
    dense = tensor.detach().cpu().resolve_neg().contiguous()
    data = ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())
    return Saved(NAMES[tensor.dtype], list(tensor.shape), data)


def from_saved(saved: Saved) -> torch.Tensor:
    if not saved.data:
        return torch.empty(saved.shape, dtype=DTYPES[saved.dtype], device="cpu")
    return torch.frombuffer(bytearray(saved.data), dtype=DTYPES[saved.dtype]).reshape(saved.shape)


def save_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    save_named(path, {name: to_saved(tensor) for name, tensor in tensors.items()})
