"""Python runs this at its start in a program under `cargo parity emulate`. It then runs any file that it hides."""

import importlib.machinery
import os
import runpy
import sys

HERE = os.path.dirname(__file__)

importlib.import_module("_tensor_parity_hooks.emulated").install()
hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != HERE])
if hidden is not None and hidden.origin is not None:
    runpy.run_path(hidden.origin)
