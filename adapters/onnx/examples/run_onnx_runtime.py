"""A program for `Command` that runs the model with ONNX Runtime."""

import sys

import onnxruntime
from safetensors.numpy import load_file, save_file

model, inputs, outputs = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
names = [output.name for output in session.get_outputs()]
save_file(dict(zip(names, session.run(names, load_file(inputs)), strict=True)), outputs)
