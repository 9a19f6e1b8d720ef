"""Runs our benchmark and PyTorch's, and prints the ratios: python compare.py [cpu|cuda] [OUR_BINARY]"""

import statistics
import subprocess
import sys
from pathlib import Path

STANDARD = ["rope", "layer_norm", "softmax", "bias_gelu", "addmm_cnn", "kv_attention"]


def table(command: list[str]) -> dict[str, list[float]]:
    """The rows of the TSV that a command prints, by their names."""
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return {name: [float(cell) for cell in cells] for name, *cells in (line.split("\t") for line in lines[1:])}


def main(device: str, binary: list[str]) -> None:
    on_gpu = device == "cuda"
    cargo = ["cargo", "bench", "--quiet", "--bench", "workloads", *(["--features", "cuda"] if on_gpu else []), "--"]
    ours = table([*(binary or cargo), "--tsv", *(["--gpu", "--all"] if on_gpu else [])])
    theirs = table([sys.executable, str(Path(__file__).with_name("bench.py")), device])

    print("| Workload | Ours, ms | Eager, ms | Inductor, ms | Speed over the faster | Share of copy bandwidth |")
    print("|---|---|---|---|---|---|")
    speeds = {name: min(theirs[name][:2]) / own for name, (own,) in ours.items()}
    for name, (own,) in ours.items():
        peers = [f"{ms:.3f}" for ms in theirs[name][:2]] + [""]
        share = "".join(f"{copy / own:.0%}" for copy in theirs[name][2:])
        print(f"| {name} | {own:.3f} | {peers[0]} | {peers[1]} | {speeds[name]:.2f}x | {share} |")
    print(f"\nGeometric mean of the six: {statistics.geometric_mean(speeds[name] for name in STANDARD):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu", sys.argv[2:])
