"""Lets PyTorch, Triton and Inductor run in a process whose GPU is the emulator."""

import importlib
import os
import sys

from ..hooks import Object, after_import


def is_active() -> bool:
    return "PARITY_EMULATOR_SESSION" in os.environ


def logs_operators() -> bool:
    """False while a call is traced, since the tracer runs operators of its own."""
    return not getattr(sys, "tensor_parity_traces", False)


def install() -> None:
    """Nothing is imported until the program itself does so. Only one copy of this package installs its hooks."""
    if vars(sys).setdefault("tensor_parity_hooks", install) is not install:
        return
    # Each tensor gets an allocation of its own, whose bounds the emulator knows.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    # Times from the emulator must not end up among those of a real card, and workers would only import slowly.
    os.environ.update(TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE="0", TRITON_CACHE_AUTOTUNING="0")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    hooks = {
        "torch": ("operators", "run_on_cpu"),
        "torch.cuda.memory": ("memory", "count_allocations"),
        "triton.compiler.compiler": ("kernels", "load_ptx"),
        "triton.runtime.jit": ("kernels", "describe_arguments"),
        "triton.runtime.autotuner": ("kernels", "untime_triton"),
        "torch._inductor.runtime.static_triton_launcher": ("kernels", "describe_inductors_kernels"),
        "torch._inductor.runtime.benchmarking": ("kernels", "untime_inductor"),
    }
    for watched, (module, name) in hooks.items():

        def then(imported: Object, module: str = module, name: str = name) -> None:
            getattr(importlib.import_module(f"{__package__}.{module}"), name)(imported)

        after_import(watched, then)
