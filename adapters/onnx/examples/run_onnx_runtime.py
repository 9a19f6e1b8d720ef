"""A program for `Command` that runs the model with ONNX Runtime.

An optional first argument names the optimisation level, such as `ORT_DISABLE_ALL`.
"""

import sys

import onnxruntime
from safetensors.numpy import load_file, save_file

*level, model, inputs, outputs = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level[0] if level else "ORT_ENABLE_ALL")
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
names = [output.name for output in session.get_outputs()]
save_file(dict(zip(names, session.run(names, load_file(inputs)), strict=True)), outputs)
