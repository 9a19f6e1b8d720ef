"""Writes test files with PyTorch, NumPy, safetensors, huggingface_hub and gguf, for files.rs."""

import argparse
import json
import sys
from collections import OrderedDict
from pathlib import Path

import gguf
import numpy as np
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file

folder = Path(sys.argv[1])
torch.manual_seed(0)
WIDENED = [torch.int16, torch.uint16, torch.uint64]
KEPT = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool, torch.float8_e4m3fn]
KEPT += [torch.float8_e5m2, torch.int8, torch.uint8, torch.int32, torch.uint32, torch.int64]

shared, with_attribute = torch.randn(4, 5, 6), torch.randn(3)
with_attribute.note = "plain data"
tensors = {
    "whole": shared,
    "transposed": shared.permute(2, 0, 1),
    "sliced": shared[1:, ::2, 3],
    "element": shared[2, 3, 4],
    "expanded": shared[0, 0].expand(3, 6),
    "overlapping": shared.flatten().unfold(0, 5, 2),
    "empty": shared[4:, :0],
    "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "parameter": torch.nn.Parameter(torch.randn(2, 2)),
    "with_attribute": with_attribute,
    "poids é": torch.randn(70000),
}
for dtype in KEPT + WIDENED:
    values = torch.arange(12).reshape(3, 4) - (5 if dtype.is_signed else 0)
    tensors[str(dtype)] = values.to(dtype).t()[1:]

model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
optimiser = torch.optim.Adam(model.parameters())
model(torch.randn(5, 3)).square().sum().backward()
optimiser.step()
plain = [None, True, -1, 2**40, 2**80, 0.5, "text", b"bytes", {1}, torch.Size([2]), torch.device("cpu"), torch.float16]
checkpoint = OrderedDict(tensors, model=model.state_dict(), optimiser=optimiser.state_dict(), plain=plain)
checkpoint["pairs"] = [(1, shared[0]), {"deep": shared[1]}]
checkpoint |= {"complex": torch.ones(2, dtype=torch.complex64), "sparse": torch.eye(2).to_sparse()}
checkpoint |= {"negated": torch._neg_view(torch.ones(2)), "meta": torch.ones(2, device="meta")}

expected = tensors | {f"model.{name}": x for name, x in model.state_dict().items()}
expected["optimiser.state.0.exp_avg"] = optimiser.state_dict()["state"][0]["exp_avg"]
expected |= {"pairs.0.1": shared[0], "pairs.1.deep": shared[1]}
dense = {name: x.detach().clone(memory_format=torch.contiguous_format) for name, x in expected.items()}
widened = {name: x.to(torch.int64) if x.dtype in WIDENED else x for name, x in dense.items()}
save_file(widened, folder / "expected.safetensors")
(folder / "names.json").write_text(json.dumps(list(expected)))

torch.save(checkpoint, folder / "zip.pt")
torch.save(checkpoint, folder / "protocol_5.pt", pickle_protocol=5)
torch.save(checkpoint, folder / "legacy.pt", _use_new_zipfile_serialization=False)
torch.save(tensors["sliced"], folder / "bare.pt")
small = {"a": shared[0].clone().t(), "b": torch.nn.Parameter(torch.ones(2))}
torch.save(small, folder / "small.pt")
torch.save(small, folder / "small_legacy.pt", _use_new_zipfile_serialization=False)
save_file(dense, folder / "single.safetensors")
for is_safe in [True, False]:
    save_torch_state_dict(dense, folder, max_shard_size=1000, safe_serialization=is_safe)
in_numpy = [torch.int8, torch.uint8, torch.int32, torch.uint32, torch.int64, *WIDENED]
np.savez(folder / "integers.npz", **{str(dtype): dense[str(dtype)].numpy() for dtype in in_numpy})


class MakesAFile:
    def __reduce__(self):
        return open, (str(folder / "made_by_the_pickle"), "w")


torch.save({"x": shared, "code": MakesAFile()}, folder / "code.pt")
with_objects = {"args": argparse.Namespace(rate=1), "loss": np.float64(0.5), "module": model, "x": shared}
torch.save(with_objects, folder / "object.pt")
torch.save(with_objects, folder / "object_legacy.pt", _use_new_zipfile_serialization=False)
torch.save(model, folder / "module.pt")
torch.jit.script(model).save(folder / "script.pt")
torch.save({"a.b": shared, "a": {"b": shared}}, folder / "ambiguous.pt")
torch.save(torch.ones(1).expand(1 << 39), folder / "huge.pt")
cycle, doubling = [], [shared]
cycle.append(cycle)
for _ in range(50):
    doubling = [doubling, doubling]
torch.save(cycle, folder / "cycle.pt")
torch.save(doubling, folder / "doubling.pt")
torch.serialization.set_crc32_options(False)
torch.save(checkpoint, folder / "no_checksums.pt")

writer = gguf.GGUFWriter(folder / "model.gguf", "gpt-oss")
writer.add_context_length(4096)
writer.add_custom_alignment(128)
for kind in gguf.GGUFValueType:
    value = {"STRING": "é", "ARRAY": [["a", "bc"], ["d"]], "BOOL": True}.get(kind.name, 1)
    writer.add_key_value(f"Any-Key/{kind.name} 1", value, kind)
writer.add_array("tokenizer.ggml.scores", [0.5, 1.5, 2.5])
writer.add_tensor("first", np.ones((1, 3), np.float32))
writer.add_tensor("blk.0.W-1", np.arange(68, dtype=np.uint8).reshape(2, 34), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
