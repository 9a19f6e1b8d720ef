"""Converts each model in ONNX's text format in a folder to a model file beside it."""

import sys
from pathlib import Path

import onnx

for path in Path(sys.argv[1]).glob("*.txt"):
    onnx.save(onnx.parser.parse_model(path.read_text()), path.with_suffix(".onnx"))
