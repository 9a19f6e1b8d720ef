"""An engine for `Command`. Its first argument, `bad_fusion`, `half` or `twice`, selects its behaviour."""

import sys

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import load_file, save_file

habit, path, inputs, outputs = sys.argv[1:]
model = onnx.load(path)
names = [output.name for output in model.graph.output]
stored = {stored.name: stored for stored in model.graph.initializer}
if habit == "bad_fusion" and not {"r3", "v3", "d3"} & set(names):
    # Imitates a faulty fusion of block 3's norm, which is not fused if one of its intermediate
    # values is an output.
    stored["e3"].CopyFrom(onnx.numpy_helper.from_array(np.float32(1e-3), "e3"))
if habit == "half":
    # Rounds every node's result to f16, which ONNX Runtime does not do on a CPU.
    nodes = []
    for node in model.graph.node:
        result, node.output[0] = node.output[0], f"{node.output[0]}.wide"
        nodes += [node, onnx.helper.make_node("Cast", node.output, [f"{result}.narrow"], to=onnx.TensorProto.FLOAT16)]
        nodes.append(onnx.helper.make_node("Cast", [f"{result}.narrow"], [result], to=onnx.TensorProto.FLOAT))
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "half", model.graph.input, model.graph.output, stored.values()))
results = dict(zip(names, ReferenceEvaluator(model).run(names, load_file(inputs)), strict=True))
if habit == "twice" and {"m0", "c0", "d0"} <= set(names):
    # Imitates an engine that keeps block 0's norm fused, and computes its intermediate values a
    # second time with other roundings, just to return them.
    m = np.nextafter(results["m0"], np.float32(np.inf))
    c = results["h0"] - m
    r = (c * c).mean(-1, keepdims=True)
    v = r + np.float32(1e-6)
    results |= {"m0": m, "c0": c, "q0": c * c, "r0": r, "v0": v, "d0": np.sqrt(v)}
save_file(results, outputs)
