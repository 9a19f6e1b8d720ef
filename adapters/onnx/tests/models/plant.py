"""Writes copies of FOLDER/model.onnx into OUT, each with one fault, and prints each one's name and the node to blame.

Usage: plant.py FOLDER OUT COUNT, for up to COUNT faults of each kind. The copies share one file of weights.
"""

import copy
import random
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Copy:
    """A copy of the model, with helpers for planting a fault in it."""

    def __init__(self, model, folder):
        self.model, self.folder = copy.deepcopy(model), folder
        self.graph = self.model.graph
        self.writers = {name: node for node in self.graph.node for name in node.output}
        self.stored = {stored.name: stored for stored in self.graph.initializer}
        for node in self.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.stored[node.output[0]] = node.attribute[0].t

    def tensor(self, name):
        """The float constant of this name, or None if the name is not one."""
        while name in self.writers and self.writers[name].op_type == "Identity":
            name = self.writers[name].input[0]
        stored = self.stored.get(name)
        return stored if stored is not None and stored.data_type == onnx.TensorProto.FLOAT else None

    def values(self, name):
        return numpy_helper.to_array(copy.deepcopy(self.tensor(name)), str(self.folder)).copy()

    def scalar(self, node):
        """The index and the value of a node's first operand that is a constant scalar."""
        for at, name in enumerate(node.input):
            if self.tensor(name) is not None and np.prod(self.tensor(name).dims) == 1:
                return at, self.values(name).item()
        return None, 0.0

    def weight(self, node):
        stored = self.tensor(node.input[1]) if node.op_type in ("MatMul", "Gemm", "Conv") else None
        return list(stored.dims) if stored is not None else []

    def change(self, node, at, how):
        values = np.asarray(how(self.values(node.input[at])), np.float32)
        self.graph.initializer.append(numpy_helper.from_array(values, "planted"))
        node.input[at] = "planted"

    def insert(self, before, nodes):
        at = list(self.graph.node).index(before)
        for node in reversed(nodes):
            self.graph.node.insert(at, node)

    def constant(self, name, values):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def set_attribute(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


# Each function below is one kind of fault. With `plant` false, it returns whether the fault can be
# planted in `node`. With `plant` true, it plants the fault there.
def epsilon(model, node, plant):
    if node.op_type.endswith("Normalization"):
        own = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
        return not plant or set_attribute(node, "epsilon", max(100 * own, 1e-5))
    at, value = model.scalar(node)
    return (
        node.op_type == "Add"
        and 0 < value < 1e-4
        and (not plant or model.change(node, at, lambda x: np.maximum(100 * x, 1e-5)))
    )


def scale(model, node, plant):
    at, value = model.scalar(node)
    factor = 1 + 10 ** random.uniform(-4.5, -2)
    return (
        node.op_type in ("Mul", "Div")
        and 0 < abs(value) < 100
        and (not plant or model.change(node, at, lambda x: x * factor))
    )


def transposed(model, node, plant):
    dims = model.weight(node)
    return len(dims) > 1 and dims[0] == dims[1] and (not plant or model.change(node, 1, lambda x: x.swapaxes(0, 1)))


def channel(model, node, plant):
    def changed(weight):
        axis = 0 if node.op_type == "Conv" else -1
        np.moveaxis(weight, axis, 0)[random.randrange(weight.shape[axis])] *= 1 + 10 ** random.uniform(-3, 0)
        return weight

    return len(model.weight(node)) > 1 and (not plant or model.change(node, 1, changed))


def gelu(model, node, plant):
    if node.op_type == "Gelu":
        is_tanh = any(attribute.s == b"tanh" for attribute in node.attribute)
        return not plant or set_attribute(node, "approximate", "none" if is_tanh else "tanh")
    if node.op_type == "Erf" and plant:
        # With u = x / sqrt(2), the tanh GELU has tanh(a u + b u^3) in place of erf(u).
        u, (a, b) = node.input[0], np.float32([1.1283792, 0.1009109])
        steps = [
            ("Mul", u, u),
            ("Mul", "p0", model.constant("b", b)),
            ("Add", "p1", model.constant("a", a)),
            ("Mul", "p2", u),
        ]
        node.op_type, node.input[0] = "Tanh", "p3"
        model.insert(node, [helper.make_node(op, inputs, [f"p{at}"]) for at, (op, *inputs) in enumerate(steps)])
    return node.op_type == "Erf"


def mask(model, node, plant):
    """Shifts the mask that is added before a softmax by one key."""
    readers = [other for other in model.graph.node if node.output[0] in other.input]
    fits = node.op_type == "Add" and any(reader.op_type == "Softmax" for reader in readers)
    if fits and plant:
        zero, one, last = (model.constant(f"at{at}", np.int64([at])) for at in (0, 1, -1))
        nodes = [
            helper.make_node("Slice", [node.input[1], zero, one, last], ["first"]),
            helper.make_node("Slice", [node.input[1], zero, last, last], ["others"]),
            helper.make_node("Concat", ["first", "others"], ["moved"], axis=-1),
        ]
        node.input[1] = "moved"
        model.insert(node, nodes)
    return fits


folder, out, count = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
onnx.save(onnx.load(folder / "model.onnx"), out / "correct.onnx", save_as_external_data=True, location="weights")
correct = onnx.load(out / "correct.onnx", load_external_data=False)
whole = Copy(correct, out)
random.seed(folder.name)
for fault in [epsilon, scale, transposed, channel, gelu, mask]:
    places = [at for at, node in enumerate(whole.graph.node) if fault(whole, node, False)]
    for at in random.sample(places, min(count, len(places))):
        model = Copy(correct, out)
        fault(model, model.graph.node[at], True)
        (out / f"{fault.__name__}_{at}.onnx").write_bytes(model.model.SerializeToString())
        print(f"{fault.__name__}_{at}", correct.graph.node[at].name)
