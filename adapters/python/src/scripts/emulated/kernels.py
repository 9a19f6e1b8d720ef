"""Gives the emulator a Triton kernel's source lines and names, and keeps autotuners from timing it."""

from collections.abc import Callable

from ..hooks import Object, wrap
from . import library

Function = Callable[..., Object]


def load_ptx(compiler: Object) -> None:
    """The copy of the PTX inside a cubin lacks the source lines."""

    def make(original: Function, kernel: Object, *args: Object, **kwargs: Object) -> None:
        original(kernel, *args, **kwargs)
        kernel.kernel = kernel.asm["ptx"].encode() + b"\0"

    wrap(compiler.CompiledKernel, "__init__", make)


def name_buffers(jit: Object) -> None:
    def run(original: Function, function: Object, *args: Object, **kwargs: Object) -> Object:
        for name, value in [*zip(function.arg_names, args, strict=False), *kwargs.items()]:
            if getattr(value, "is_cuda", False) and type(value).__name__ != "FakeTensor":
                library.describe(value.data_ptr(), f"`{name}`".encode(), value.element_size())
        return original(function, *args, **kwargs)

    wrap(jit.JITFunction, "run", run)


def run_once(function: Callable[[], object], quantiles: list[float] | None = None, **_: Object) -> Object:
    """Each configuration runs once with all checks, and takes the same time. So the first one is chosen."""
    function()
    return [1.0] * len(quantiles) if quantiles else 1.0


def untime_triton(autotuner: Object) -> None:
    autotuner.Autotuner.do_bench = staticmethod(run_once)


def untime_inductor(benchmarking: Object) -> None:
    for benchmarker in [benchmarking.TritonBenchmarker, benchmarking.InductorBenchmarker]:
        benchmarker.benchmark_gpu = staticmethod(run_once)
