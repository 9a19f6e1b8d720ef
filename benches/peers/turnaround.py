"""Times what a user waits for, beside PyTorch and candle: python turnaround.py

It makes crates in a temporary folder, and needs cargo, torch 2.11 and a C++ compiler. The crates
that depend on the repository through git get its last commit.
"""

import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import print_head, print_row

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
FROM_GIT = f"tensor-parity = {{ git = '{REPOSITORY.as_uri()}' }}"
FROM_PATH = f"tensor-parity = {{ path = '{REPOSITORY / 'runtime'}' }}"
OVERRIDE = re.findall(r"\n\[profile\.dev\.package\][^`]*", (REPOSITORY / "README.md").read_text())[0]
ROPE = """
use tensor_parity::prelude::*;

#[parity_test(dtypes(bf16))]
fn rope(g: &Graph) -> Expr {
    let q = g.randn("q", [2, 3, 5, 8]);
    let [cos, sin] = ["cos", "sin"].map(|name| g.randn(name, [2, 5, 8]).unsqueeze(1));
    (q * cos + Expr::cat(&[-q.narrow(-1, 4, 4), q.narrow(-1, 0, 4)], -1) * sin) * SCALE
}
"""
SMALL_TESTS = f"""
use tensor_parity::prelude::*;

#[parity_test(variants(eager, fused_cpu))]
fn small(g: &Graph, #[values({", ".join(map(str, range(1, 101)))})] rows: usize) -> Expr {{
    (g.randn("x", [rows, 96]).matmul(g.randn("w", [96, 64])) + g.randn("b", [64])).gelu().softmax(-1)
}}
"""


def run(command: list[str], folder: Path) -> str:
    """Lets Python cache its bytecode, without which PyTorch takes twice as long."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stderr


def seconds(command: list[str], folder: Path, runs: int, before: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(runs):
        before()
        start = time.perf_counter()
        run(command, folder)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def crate(folder: Path, dependency: str) -> Path:
    (folder / "tests").mkdir(parents=True)
    (folder / "tests/user.rs").touch()
    (folder / "Cargo.toml").write_text(f'[package]\nname = "user"\nedition = "2024"\n[dependencies]\n{dependency}\n')
    run(["cargo", "fetch"], folder)
    return folder


def edit_to_verdict(folder: Path) -> float:
    def edit() -> None:
        """Changes a constant in the test, so that its kernel is not in any cache."""
        (folder / "tests/user.rs").write_text(ROPE.replace("SCALE", str(random.uniform(1, 2))))

    return seconds(["cargo", "test"], folder, 7, edit)


def main(root: Path) -> None:
    build = ["cargo", "test", "--no-run"]
    plain, tuned = crate(root / "plain", FROM_GIT), crate(root / "tuned", FROM_GIT + OVERRIDE)
    local = crate(root / "local", FROM_PATH + OVERRIDE)
    candle = seconds(build, crate(root / "candle", 'candle-core = "0.11"'), 1)
    rows = [("Clean debug build", seconds(build, plain, 1), "candle-core", candle)]
    rows.append(("With the README's profile line", seconds(build, tuned, 1), "candle-core", candle))
    rows.append(("The same as a path dependency", seconds(build, local, 1), "candle-core", candle))

    script = [sys.executable, "time_to_verdict.py"]
    run(script, HERE)
    torch = seconds(script, HERE, 3)
    rows.append(("Edit the RoPE graph, then `cargo test`", edit_to_verdict(tuned), "PyTorch", torch))
    rows.append(("The same as a path dependency", edit_to_verdict(local), "PyTorch", torch))
    binary = re.findall(r"\((target/.*)\)", run(build, tuned))
    rows.append(("The built RoPE test binary", seconds(binary, tuned, 21), "PyTorch", torch))

    (tuned / "tests/user.rs").write_text(SMALL_TESTS)
    binary = re.findall(r"\((target/.*)\)", run(build, tuned))
    run(binary, tuned)
    alone = seconds(["env", "PARITY_THREADS=1", *binary], tuned, 21)
    rows.append(("200 small tests, their kernels cached", seconds(binary, tuned, 21), "`PARITY_THREADS=1`", alone))

    print_head("Wait", "Ours, s", "Peer", "Peer, s", "Sooner by")
    for name, ours, peer, theirs in rows:
        print_row(name, f"{ours:.3g}", peer, f"{theirs:.3g}", f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
