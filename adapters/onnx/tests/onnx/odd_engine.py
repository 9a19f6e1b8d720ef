"""A program for `Command` with a habit that its first argument names."""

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
    # Block 3's norm is one kernel, unless a value inside it is wanted.
    stored["e3"].CopyFrom(onnx.numpy_helper.from_array(np.float32(1e-3), "e3"))
if habit == "half":
    # Every node stores its result in f16, which ONNX Runtime's do not on a CPU.
    nodes = []
    for node in model.graph.node:
        result, node.output[0] = node.output[0], f"{node.output[0]}.wide"
        nodes += [node, onnx.helper.make_node("Cast", node.output, [f"{result}.narrow"], to=onnx.TensorProto.FLOAT16)]
        nodes.append(onnx.helper.make_node("Cast", [f"{result}.narrow"], [result], to=onnx.TensorProto.FLOAT))
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "half", model.graph.input, model.graph.output, stored.values()))
save_file(dict(zip(names, ReferenceEvaluator(model).run(names, load_file(inputs)), strict=True)), outputs)
