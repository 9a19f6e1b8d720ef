"""Writes ONNX's node tests to a folder, and prints each one's name, operators and tolerances."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import save_file

DTYPES = {"float16", "bfloat16", "float32", "float64", "int32", "int64", "bool"}
DTYPES |= {"int8", "uint8", "uint32", "float8_e4m3fn", "float8_e5m2"}


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
for case in collect_testcases(None):
    if "small_log_probability" in case.name and "expanded" in case.name:
        continue  # These write log(1 + tiny) out as Sum and Log, and expect digits that the Sum's type cannot hold.
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    (folder / f"{case.name}.onnx").write_bytes(case.model.SerializeToString())
    names = [f"in.{x.name}" for x in graph.input] + [f"out.{y.name}" for y in graph.output]
    values = [array(value) for value in [*inputs, *outputs]]
    if all(isinstance(value, np.ndarray | np.generic) and value.dtype.name in DTYPES for value in values):
        tensors = {name: np.array(value, order="C") for name, value in zip(names, values, strict=True)}
        save_file(tensors, folder / f"{case.name}.safetensors")
    print(case.name, graph.node[0].op_type if len(graph.node) == 1 else "several", case.rtol, case.atol)
