"""Runs ONNX's checker, with strict inference of types and shapes, on each file in a folder."""

import sys
from pathlib import Path

import onnx

paths = sorted(Path(sys.argv[1]).iterdir())
failures = []
for path in paths:
    try:
        onnx.checker.check_model(onnx.load_model_from_string(path.read_bytes()), full_check=True)
    except Exception as error:
        failures.append(f"{path.name}: {error}")
if failures:
    sys.exit("".join(failures))
print(len(paths), "checked")
