"""Times fused_cpu and PyTorch eager while another process loads each core: python busy.py"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from graphs import LAYERS, STANDARD
from timing import cargo_bench, median_ms, print_head, print_row, table

WORKLOADS = STANDARD | LAYERS


@contextmanager
def busy_cores() -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()


def times() -> dict[str, tuple[float, float]]:
    ours = table([*cargo_bench("workloads"), "--tsv", *WORKLOADS])
    return {
        name: (ours[name][0], median_ms(partial(workload.function, *workload.inputs("cpu"))))
        for name, workload in WORKLOADS.items()
    }


def main() -> None:
    idle = times()
    with busy_cores():
        busy = times()
    print_head("Workload", "Idle, ms", "Busy, ms", "Slower by", "PyTorch eager is slower by")
    for name in WORKLOADS:
        ratios = (f"{slow / fast:.1f}x" for slow, fast in zip(busy[name], idle[name], strict=True))
        print_row(name, f"{idle[name][0]:.3f}", f"{busy[name][0]:.3f}", *ratios)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    main()
