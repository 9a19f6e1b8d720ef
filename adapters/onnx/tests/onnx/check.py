"""Runs ONNX's checker, with strict inference of types and shapes, on each file in a folder."""

import sys
from pathlib import Path

import onnx

paths = sorted(Path(sys.argv[1]).iterdir())
for path in paths:
    try:
        onnx.checker.check_model(onnx.load_model_from_string(path.read_bytes()), full_check=True)
    except Exception as error:
        sys.exit(f"{path.name}: {error}")
print(len(paths), "checked")
