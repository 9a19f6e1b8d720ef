"""The sample inputs of PyTorch's own table of operators, `op_db`, as functions of tensors."""

import functools
import json
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

warnings.simplefilter("ignore")
ENTRIES = {entry.full_name: entry for entry in op_db}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@functools.lru_cache(maxsize=1)
def samples(name, dtype):
    torch.manual_seed(0)
    return list(ENTRIES[name].sample_inputs("cpu", DTYPES[dtype]))


def parts(name, dtype, number):
    sample = samples(name, dtype)[number]
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    return leaves, structure, [at for at, leaf in enumerate(leaves) if is_input(leaf)]


def is_input(leaf):
    """Tensors of other kinds stay in the function."""
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool]
    dtypes += [torch.int8, torch.uint8, torch.int32, torch.int64]
    return torch.is_tensor(leaf) and leaf.layout == torch.strided and leaf.dtype in dtypes


def operator(name, dtype, number):
    """The operator with all arguments of a sample fixed, but for its tensors."""
    leaves, structure, positions = parts(name, dtype, number)
    entry = functools.partial(ENTRIES[name].op)

    def call(*tensors):
        given = dict(zip(positions, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)], structure)
        return entry(first, *args, **kwargs)

    return call


@functools.cache
def enable_flag_gems():
    import flag_gems

    flag_gems.enable()


def with_flag_gems(function):
    enable_flag_gems()
    return function


def save_all(folder, wanted, most):
    """Saves the tensors of at most `most` samples of each entry, and lists the samples in `index.json`."""
    from safetensors.torch import save_file

    index = []
    for name, entry in ENTRIES.items():
        for dtype in (key for key in DTYPES if DTYPES[key] in entry.supported_dtypes("cpu")):
            count = len(samples(name, dtype)) if any(part in f"<{name}>" for part in wanted or [""]) else 0
            for number in sorted({count * at // most for at in range(most)} if count > most else range(count)):
                leaves, _, positions = parts(name, dtype, number)
                tensors = [leaves[at].detach().clone(memory_format=torch.contiguous_format) for at in positions]
                save_file({str(at): x for at, x in enumerate(tensors)}, f"{folder}/{len(index)}.safetensors")
                index.append([name, dtype, number, len(tensors)])
    with open(f"{folder}/index.json", "w") as file:
        json.dump([len(ENTRIES), index], file)


if __name__ == "__main__":
    import sys

    save_all(sys.argv[1], sys.argv[3:], int(sys.argv[2]))
