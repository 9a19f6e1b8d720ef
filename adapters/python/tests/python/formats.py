"""Converts the tensors of a folder's given.safetensors with PyTorch, ml_dtypes and gguf."""

import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import torch
from safetensors.torch import load_file, save_file

np.seterr(all="ignore")
folder = Path(sys.argv[1])
given, found = load_file(folder / "given.safetensors"), {}
TYPES = {
    "f8e4m3": (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
    "f8e5m2": (torch.float8_e5m2, ml_dtypes.float8_e5m2),
    "i8": (torch.int8, np.int8),
    "u8": (torch.uint8, np.uint8),
    "i32": (torch.int32, np.int32),
    "u32": (torch.uint32, np.uint32),
}
writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
writer.add_tensor("plain", np.zeros((2, 32), np.float32))
for name, tensor in given.items():
    task, kind, *_ = name.split()
    if task == "convert":
        theirs, of_numpy = TYPES[kind]
        found[f"torch {name}"] = tensor.to(theirs).double()
        found[f"numpy {name}"] = torch.from_numpy(tensor.numpy().astype(of_numpy).astype(np.float64))
    elif task == "read":
        found[f"torch {name}"] = tensor.double()
        found[f"numpy {name}"] = torch.from_numpy(
            tensor.view(torch.uint8).numpy().view(TYPES[kind][1]).astype(np.float64)
        )
        found[f"copy {name}"] = tensor
    else:
        quant = gguf.GGMLQuantizationType[kind]
        blocks = tensor.numpy() if task == "blocks" else gguf.quantize(tensor.numpy(), quant)
        found[name] = torch.from_numpy(gguf.dequantize(blocks, quant))
        writer.add_tensor(name, blocks, raw_dtype=quant)
save_file(found, folder / "found.safetensors")
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
