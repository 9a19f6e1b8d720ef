"""Has ONNX Runtime optimise FOLDER/model.onnx at each level, and convert it to f16, into OUT."""

import sys
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime.transformers.float16 import convert_float_to_float16

model, out = Path(sys.argv[1]) / "model.onnx", Path(sys.argv[2])
for level in ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]:
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(out / f"{level}.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", f"{level}.data")
    options.log_severity_level = 3
    ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=False), out / "f16.onnx")
