"""Reproduces a defect of ONNX Runtime 1.32: expanding one element to shape [0] gives one element, not none."""

import numpy as np
import onnx.parser
import onnxruntime

MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
expand (float[1] x) => (float[N] y) <int64[1] shape = {0}> {
    negated = Neg(x)
    wide = Expand(negated, shape)
    y = Abs(wide)
}"""
session = onnxruntime.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())
print(session.run(None, {"x": np.ones(1, np.float32)})[0].shape, "should be (0,)")
