"""Times a whole verdict and the PyTorch check that it replaces: python verdict.py"""

from functools import partial
from statistics import geometric_mean

import torch
from graphs import STANDARD, Workload
from timing import cargo_bench, median_ms, print_head, print_row, table
from torch import Tensor


def check(workload: Workload, inputs: list[Tensor]) -> None:
    """Compares with an f64 run. The tolerances are wide because a failure would take longer."""
    exact = workload.function(*(x.double() for x in inputs))
    torch.testing.assert_close(workload.function(*inputs), exact, rtol=0.05, atol=0.05, check_dtype=False)


def main() -> None:
    ours = table(cargo_bench("verdict"))
    of_failure = ("A failure over a pass", "Its memory over a pass's")
    print_head("Workload", "A pass, ms", "PyTorch's check, ms", "Ours over it", "Peak memory", *of_failure)
    costs = []
    for name, workload in STANDARD.items():
        passing, failing, peak, failure_peak, live = ours[name]
        theirs = median_ms(partial(check, workload, workload.inputs("cpu")))
        costs.append(passing / theirs)
        ratios = (f"{ratio:.2f}x" for ratio in (costs[-1], peak / live, failing / passing, failure_peak / peak))
        print_row(name, f"{passing:.1f}", f"{theirs:.1f}", *ratios)
    print_row("Geometric mean", "", "", f"{geometric_mean(costs):.2f}x", "", "", "")
    for what in ("size", "depth"):
        time, _, memory, *_ = (a / b for a, b in zip(ours[f"ten_times_the_{what}"], ours["chain"], strict=True))
        print(f"\nTen times the {what}: {time:.1f}x the time, {memory:.1f}x the memory")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    main()
