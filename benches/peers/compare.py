"""Times the fused variants beside PyTorch eager and Inductor, and a model beside ONNX Runtime.

It needs torch 2.11 and a C++ compiler.
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
from graphs import LARGE, LAYERS, STANDARD, memory_bound
from timing import cargo_bench, median_ms, print_head, print_row, table

WORKLOADS = STANDARD | LAYERS | LARGE


def on_device(call: Callable[[], object], device: str) -> float:
    def call_and_wait() -> None:
        call()
        torch.accelerator.synchronize()

    return median_ms(call_and_wait if device == "cuda" else call)


def pytorch(name: str, device: str) -> dict[str, float]:
    function, inputs = WORKLOADS[name].function, WORKLOADS[name].inputs(device)
    calls = {"eager": function, "Inductor": torch.compile(function, dynamic=False)}
    calls["Inductor"](*inputs)
    return {peer: on_device(partial(call, *inputs), device) for peer, call in calls.items()}


def copy(name: str, device: str) -> float:
    """The time of a copy of as many bytes as the workload must read and write."""
    inputs = WORKLOADS[name].inputs(device)
    source = torch.ones(sum(x.nbytes for x in [inputs[0], *inputs]) // 8, device=device)
    return on_device(partial(torch.empty_like(source).copy_, source), device)


def arithmetic(command: list[str], name: str) -> float:
    """The time on all cores with no memory traffic, from one core's time on 1/32 of the data."""
    # That much data stays in the core's cache.
    ((ms,),) = table(["env", "PARITY_THREADS=1", *command, "--tsv", f"{name}_small"]).values()
    return ms * 32 / (os.cpu_count() or 1)


def onnx_runtime(folder: Path) -> float:
    import onnxruntime
    from safetensors.numpy import load_file

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return median_ms(partial(session.run, None, load_file(folder / "inputs.safetensors")))


def peers(name: str, device: str) -> dict[str, float]:
    if name in WORKLOADS:
        return pytorch(name, device)
    if name == "assert_close_16M":
        values = torch.randn(1 << 24)
        return {"`assert_close`": median_ms(partial(torch.testing.assert_close, values, values.clone()))}
    return {"ONNX Runtime": onnx_runtime(Path(name))}


def print_goal(title: str, goal: float, speeds: dict[str, float]) -> None:
    """Says whether every workload reaches `goal`, which is a share of a peer's speed."""
    missed = sum(speed < goal for speed in speeds.values())
    outcome = "not measured" if not speeds else f"missed by {missed} of {len(speeds)}" if missed else "met"
    shares = "".join(f"; {name} {speed:.0%}" for name, speed in speeds.items())
    print(f"Goal, {goal:.0%} of {title}: {outcome}{shares}")


def print_gpu_goals(speeds: dict[str, dict[str, float]]) -> None:
    """`speeds` has our speed over each peer's, for each workload. PyTorch's eager `matmul` calls cuBLAS."""

    def over(peer: str, names: Iterable[str]) -> dict[str, float]:
        return {name: speeds[name][peer] for name in names if name in speeds}

    products = [name for name, workload in LARGE.items() if workload.function is torch.matmul]
    print()
    print_goal("Inductor's speed", 1.0, over("Inductor", WORKLOADS))
    print_goal("a copy's bandwidth", 0.9, over("copy", memory_bound("_large", 1)))
    print_goal("cuBLAS's speed", 0.7, over("eager", products))


def main(device: str, binary: str | None, names: list[str]) -> None:
    features = ["cuda"] * (device == "cuda") + ["engines"] * any(Path(name).is_dir() for name in names)
    command = [binary] if binary else cargo_bench("workloads", *features)
    ours = table([*command, "--tsv", *(["--gpu", "--all"] if device == "cuda" else []), *names])
    print_head("Workload", "Ours, ms", "Peers, ms", "Speed over the fastest", "Share of the limit")
    speeds, by_peer = {}, {}
    for name, (own,) in ours.items():
        theirs = peers(name, device)
        speeds[name] = min(theirs.values()) / own
        limits = {}
        if name.removesuffix("_large") in memory_bound("", 1):
            limits["copy"] = copy(name, device)
            if device == "cpu":
                limits["arithmetic"] = arithmetic(command, name)
        by_peer[name] = {peer: ms / own for peer, ms in (theirs | limits).items()}
        share = ", ".join(f"{limit} {ms / own:.0%}" for limit, ms in limits.items())
        times = ", ".join(f"{peer} {ms:.3f}" for peer, ms in theirs.items())
        print_row(Path(name).name, f"{own:.3f}", times, f"{speeds[name]:.2f}x", share)
    if STANDARD.keys() <= speeds.keys():
        print(f"\nGeometric mean of the first six: {statistics.geometric_mean(speeds[name] for name in STANDARD):.2f}x")
    if device == "cuda":
        print_gpu_goals(by_peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--binary", help="the built `workloads` benchmark, on a machine without cargo")
    parser.add_argument("names", nargs="*", help="workloads, or folders of models; by default all workloads")
    torch.set_grad_enabled(False)
    main(**vars(parser.parse_args()))
