"""Times an edit of a Triton softmax up to its verdict, beside PyTorch's import and Triton's compile.

`python triton_turnaround.py FOLDER` makes a crate in that folder, and needs cargo, torch and triton.
"""

import os
import random
import sys
from pathlib import Path

from timing import print_head, print_row
from turnaround import HERE, OVERRIDE, crate, run, seconds

REPOSITORY = HERE.parent.parent
DEPENDENCIES = f"""
tensor-parity = {{ path = '{REPOSITORY / "runtime"}', features = ["cuda-emulator"] }}
tensor-parity-python = {{ path = '{REPOSITORY / "adapters/python"}' }}
"""
TEST = """
use tensor_parity::prelude::*;
use tensor_parity_python::Function;

#[parity_test(dtypes(bf16), variants(), cuda_backends(triton = Function::new("kernels.py", "softmax").cuda()))]
fn softmax(g: &Graph) -> Result<Vec<Expr>, Error> {
    Function::new("torch", "lambda x: x.softmax(-1)").trace(g, &[g.randn("x", [64, 781])])
}
"""
KERNELS = """
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * n + columns
    x = tl.load(x_ptr + places, columns < n, PADDING).to(tl.float32)
    powers = tl.exp(x - tl.max(x))
    tl.store(y_ptr + places, powers / tl.sum(powers), columns < n)

def softmax(x):
    y = torch.empty_like(x)
    kernel[(len(x),)](x, y, x.shape[1], 1024)
    return y

if __name__ == "__main__":
    signature = {"x_ptr": "*bf16", "y_ptr": "*bf16", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(kernel, signature, {"BLOCK": 1024})
    triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
"""


def main(folder: Path) -> None:
    def edit() -> None:
        """Changes a constant in the kernel, so that it is not in any cache."""
        (folder / "kernels.py").write_text(KERNELS.replace("PADDING", str(random.uniform(-9e4, -1e4))))

    if not folder.exists():
        (crate(folder, DEPENDENCIES + OVERRIDE) / "tests/user.rs").write_text(TEST)
    os.environ["PARITY_PYTHON"] = sys.executable
    edit()
    run(["cargo", "test"], folder)
    ours, peer = (seconds(command, folder, 5, edit) for command in [["cargo", "test"], [sys.executable, "kernels.py"]])
    print_head("Edit to verdict, s", "Import and compile, s", "Ratio")
    print_row(f"{ours:.2f}", f"{peer:.2f}", f"{ours / peer:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
