"""Times other libraries in the same way as benches/timing.rs, and reads our benchmarks' times."""

import statistics
import subprocess
import time
from collections.abc import Callable


def median_ms(call: Callable[[], object]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + 1.5
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def cargo_bench(name: str, *features: str) -> list[str]:
    return ["cargo", "bench", "--quiet", "--bench", name, f"--features={','.join(features)}", "--"]


def table(command: list[str]) -> dict[str, list[float]]:
    """The rows of the TSV that a command prints, by their names."""
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return {name: [float(cell) for cell in cells] for name, *cells in (line.split("\t") for line in lines[1:])}


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
