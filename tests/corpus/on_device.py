"""Runs the hard corpus's graphs through PyTorch on a device: python on_device.py HARD OUT DEVICE [GRAPH.DTYPE..]

HARD is the folder of their cases.py. OUT gets what score.rs reads, with every output labelled sound.
"""

import logging
import multiprocessing
import sys
import warnings
import zlib
from pathlib import Path
from unittest.mock import MagicMock

import torch

from saved_tensors import Saved, save_named

HARD, OUT, DEVICE, *WANTED = sys.argv[1:]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# The corpus imports jax for an engine that is not run here.
sys.modules["jax"] = sys.modules["jax.numpy"] = MagicMock()
sys.path.insert(0, HARD)
__import__("cases")
engines = __import__("engines")


def outputs(graph, more, args):
    """The output of each PyTorch variant, with PyTorch's default settings."""

    def plain(*args):
        return graph(engines.Torch(), *args)

    found = {"eager": plain(*args), "inductor": torch.compile(plain, dynamic=False)(*args)}
    if not torch.equal(fused := graph(engines.Sdpa(), *args), found["eager"]):
        found["fused_attention"] = fused
    return found | {name: run(*args) for name, run in more.items()}


def run(name, dtype):
    """Writes one graph's files in one dtype, on the corpus's inputs, and returns its labels."""
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_grad_enabled(False)
    graph, recipes, _, more, _ = engines.CASES[name]
    tracer = engines.Tracer()
    graph(tracer, *map(tracer.input, recipes))
    Path(OUT, f"{name}.graph").write_text("\n".join(tracer.lines) + "\n")

    torch.manual_seed(zlib.crc32(name.encode()))
    inputs = {key: make().to(DTYPES[dtype]) for key, make in recipes.items()}
    found = outputs(graph, more, [x.to(DEVICE) for x in inputs.values()])
    tensors = {f"in.{key}": x for key, x in inputs.items()} | {f"out.{key}": x for key, x in found.items()}
    save_named(Path(OUT, f"{name}.{dtype}.safetensors"), {key: saved(x, dtype) for key, x in tensors.items()})
    return [f"{name}\t{dtype}\t{candidate}\tsound\n" for candidate in found]


def saved(tensor, dtype):
    return Saved(dtype.upper(), list(tensor.shape), tensor.cpu().contiguous().view(torch.uint8).numpy().tobytes())


if __name__ == "__main__":
    Path(OUT).mkdir(parents=True, exist_ok=True)
    every = [(name, dtype) for name, (*_, dtypes) in engines.CASES.items() for dtype in dtypes]
    chosen = [case for case in every if not WANTED or ".".join(case) in WANTED]
    # Compiling takes most of the time. Each process holds some of the device's memory.
    with multiprocessing.get_context("spawn").Pool(min(len(chosen), multiprocessing.cpu_count(), 16)) as pool:
        labels = sum(pool.starmap(run, chosen, chunksize=1), [])
    Path(OUT, "labels.tsv").write_text("graph\tdtype\tcandidate\tlabel\n" + "".join(labels))
