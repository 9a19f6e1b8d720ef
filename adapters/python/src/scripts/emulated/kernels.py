"""Gives the emulator a Triton kernel's source lines and its arguments, and keeps autotuners from timing it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ..hooks import Object, wrap
from . import library

Function = Callable[..., Object]


def load_ptx(compiler: Object) -> None:
    """The copy of the PTX inside a cubin lacks the source lines."""

    def make(original: Function, kernel: Object, *args: Object, **kwargs: Object) -> None:
        original(kernel, *args, **kwargs)
        kernel.kernel = kernel.asm["ptx"].encode() + b"\0"

    wrap(compiler.CompiledKernel, "__init__", make)


def has_memory(x: Object) -> bool:
    import torch

    return isinstance(x, torch.Tensor) and type(x).__name__ != "FakeTensor" and x.numel() > 0


def name_storages(arguments: Iterable[tuple[str, Object]]) -> None:
    """Makes reports call each tensor's storage by the name of its argument."""
    import torch

    for name, value in arguments:
        for x in filter(has_memory, torch.utils._pytree.tree_leaves(value)):
            library.name_buffer(x.data_ptr(), f"`{name}`".encode(), x.element_size())


def bound_writes(arguments: Object) -> None:
    """Forbids writes to the rest of the tensors' storages, until `library.forget_views`."""
    import torch

    leaves = torch.utils._pytree.tree_leaves(arguments)
    # A descriptor or a wrapper may reach other parts of a storage than the tensors beside it.
    if any(not isinstance(x, torch.Tensor) and (hasattr(x, "base") or hasattr(x, "data_ptr")) for x in leaves):
        return
    for x in filter(has_memory, leaves):
        length = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        library.add_view(x.data_ptr(), length * x.element_size())


def describe_arguments(jit: Object) -> None:
    def run(original: Function, function: Object, *args: Object, **kwargs: Object) -> Object:
        name_storages([*zip(function.arg_names, args, strict=False), *kwargs.items()])
        bound_writes((args, kwargs))
        try:
            return original(function, *args, **kwargs)
        finally:
            library.forget_views()

    wrap(jit.JITFunction, "run", run)


def describe_inductors_kernels(launchers: Object) -> None:
    """Inductor loads and launches kernels by itself."""

    def load(original: Function, kernel: Object, *args: Object) -> None:
        if kernel.cubin_path and (ptx := Path(kernel.cubin_path).with_suffix(".ptx")).is_file():
            kernel.cubin_path = str(ptx)
        original(kernel, *args)

    def run(original: Function, kernel: Object, x: int, y: int, z: int, stream: int, *args: Object) -> None:
        # Its writes get no bounds, since Inductor may write to the padding that it has allocated behind a tensor.
        name_storages(zip(kernel.arg_names, args, strict=False))
        original(kernel, x, y, z, stream, *args)

    wrap(launchers.StaticallyLaunchedTritonKernel, "load_kernel", load)
    wrap(launchers.StaticallyLaunchedTritonKernel, "run", run)


def run_once(function: Callable[[], object], quantiles: list[float] | None = None, **_: Object) -> Object:
    """Each configuration runs once with all checks, and takes the same time. So the first one is chosen."""
    function()
    return [1.0] * len(quantiles) if quantiles else 1.0


def untime_triton(autotuner: Object) -> None:
    autotuner.Autotuner.do_bench = staticmethod(run_once)


def untime_inductor(benchmarking: Object) -> None:
    for benchmarker in [benchmarking.TritonBenchmarker, benchmarking.InductorBenchmarker]:
        benchmarker.benchmark_gpu = staticmethod(run_once)
