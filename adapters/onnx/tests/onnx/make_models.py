"""Writes models as other tools make them, with their inputs and PyTorch's outputs."""

import sys
from pathlib import Path

import onnx
import torch
from onnx.parser import parse_model
from safetensors.torch import save_file


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3, 2), torch.nn.SiLU(), torch.nn.MaxPool2d(2))
        self.encoder = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.norm, self.qkv = torch.nn.LayerNorm(16), torch.nn.Linear(16, 48)

    def forward(self, image):
        x = self.encoder(self.stem(image).flatten(2).transpose(1, 2))
        q, k, v = self.qkv(self.norm(x)).view(x.shape[0], -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return torch.nn.functional.gelu(y[:, :, 1:]).mean(2)


folder = Path(sys.argv[1])
torch.manual_seed(0)
network, image, path = Network().eval(), torch.randn(3, 3, 17, 17), folder / "network.onnx"
names = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}}
torch.onnx.export(network, (image[:1],), path, dynamo=False, do_constant_folding=False, **names)
onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
save_file({"image": image, "y": network(image).detach()}, folder / "tensors.safetensors")

for name, opset, graph in [
    ("operators", 18, "(float[2] x) => (float[2] y) { t = Atan(x) y = com.example.Relu(t) }"),
    ("several", 18, "(int16[2] x, float[2] z) => (float[2] y) { s = Det(z) t = Relu<leak = 0.5>(z) y = Add(s, t) }"),
    ("cycle", 18, "(float[2] x) => (float[2] y) { t = Add(x, y) y = Neg(t) }"),
    ("dangling", 18, "(float[2] x) => (float[2] y) { y = Add(x, t) }"),
    ("unsorted", 18, "() => (float[2] y) <float[2] w = {1, -2}> { y = Neg(t) t = Abs(w) }"),
    ("wraps", 18, "() => (int32[1] y) <int32[1] w = {65536}> { y = Mul(w, w) }"),
    ("attribute", 18, "(float[2] x) => (float[2] y) { y = Relu<leak = 0.5>(x) }"),
    ("bytes", 18, "(int16[2] x) => (int16[2] y) { y = Abs(x) }"),
    ("integers", 18, "(int64[2] x) => (int64[2] y) { y = Abs(x) }"),
    ("misfit", 18, "(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }"),
    ("mistyped", 18, "(float[2] x) => (double[2] y) { y = Abs(x) }"),
    ("slip", 18, "(float[2] x) => (float[2] y) { y = LeakyRelu<alpha = 2>(x) }"),
    ("mixed", 18, "(float[2] x, float16[2] z) => (float[2] y) { y = Add(x, z) }"),
    ("short", 11, "(float[4] x) => (float[1] y, float[2] z) { y, z = Split<split = [1, 2]>(x) }"),
    ("twice", 18, "(float[2] x) => (float[2] y) { y = Abs(x) y = Neg(y) }"),
    ("scaled", 18, "(float[64] x) => (float[64] y) <float t = {0.7}> { e = Exp(t) f = Neg(e) y = Mul(x, f) }"),
    ("future", 99, "(float[2] x) => (float[2] y) { y = Abs(x) }"),
    ("old_dropout", 7, "(float[2] x) => (float[2] y, float[2] mask) { y, mask = Dropout(x) }"),
    ("dropout", 10, "(float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout(x) }"),
    ("old_softmax", 11, "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }"),
]:
    onnx.save(parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}'), folder / f"{name}.onnx")

FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
g (bool flag) => (float[2] y) <float[2] w = {1, -2}> { t = own.Twice<slope = 0.5>(w, flag) y = own.Twice(t, flag) }
<domain: "own", opset_import: ["": 18]> Twice <slope: float = 0.25> (x, flag) => (y) {
    t = LeakyRelu<alpha: float = @slope>(x)
    y = If(flag) <then_branch = a () => (float[2] u) { u = Add(t, t) }, else_branch = b () => (float[2] u) { u = %s }>
}"""
onnx.save(parse_model(FUNCTIONS % "Neg(t)"), folder / "functions.onnx")
onnx.save(parse_model(FUNCTIONS % "own.Twice(t, flag)"), folder / "recursive.onnx")

# External weights with an offset but no length, both at the end of their file and before other
# data.
(folder / "counting").write_bytes(torch.arange(6.0).numpy().tobytes())
places = [("last", "counting", 16), ("inner", "counting", 8), ("cut", "counting", 20)]
for name, location, offset in [*places, ("absent", "nowhere", 0), ("outside", "../counting", 0)]:
    model = parse_model('<ir_version: 8, opset_import: ["": 18]> g () => (float[2] y) { y = Abs(w) }')
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="offset", value=str(offset))
    (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
