"""Runs a model with ONNX Runtime on the tensors beside this file, and compares it with the result in float64."""

import ctypes
import math

import onnxruntime as ort

from .saved_tensors import Path, Saved, compare, load, save  # noqa: F401

# Generated:
MODEL = "model.onnx"
LEVEL = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
# End of generated.

ENGINE = f"ONNX Runtime {ort.__version__} on the CPU"
# Each type's code in ONNX, and its size. NumPy has no bfloat16, so tensors pass as bytes.
TYPES = {"F32": (1, 4), "I64": (7, 8), "BOOL": (9, 1), "F16": (10, 2), "F64": (11, 8), "BF16": (16, 2)}
TYPES |= {"U8": (2, 1), "I8": (3, 1), "I32": (6, 4), "U32": (12, 4), "F8_E4M3": (17, 1), "F8_E5M2": (19, 1)}


def to_value(saved: Saved) -> ort.OrtValue:
    value = ort.OrtValue.ortvalue_from_shape_and_type(saved.shape, TYPES[saved.dtype][0])
    if saved.data:
        ctypes.memmove(value.data_ptr(), saved.data, len(saved.data))
    return value


def to_saved(value: ort.OrtValue) -> Saved:
    name = next(name for name, (code, _) in TYPES.items() if code == value.element_type())
    size = math.prod(value.shape()) * TYPES[name][1]
    return Saved(name, list(value.shape()), ctypes.string_at(value.data_ptr(), size) if size else b"")


def run(folder: Path) -> list[Saved]:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVEL
    session = ort.InferenceSession(folder / MODEL, options, providers=["CPUExecutionProvider"])
    inputs = {name: to_value(saved) for name, saved in load(folder / "feeds.safetensors").items()}
    return [to_saved(output) for output in session.run_with_ort_values(None, inputs)]


if __name__ == "__main__":
    here = Path(__file__).parent
    compare(ENGINE, run(here), here)
