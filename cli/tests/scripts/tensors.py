"""Right and wrong uses of tensors in Triton kernels, for `cargo parity emulate`."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def fill(view, pinned):
    tl.store((pinned if view is None else view) + tl.arange(0, 128), 1.0)


@triton.jit
def add_under_lock(rows, total, lock, counts):
    """All threads load the count, while one of them may already be setting it."""
    columns = tl.arange(0, 512)
    row = tl.load(rows + tl.program_id(0) * 512 + columns)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(counts) == 0:
        tl.atomic_xchg(counts, 1)
    else:
        row += tl.load(total + columns)
    tl.store(total + columns, row)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def divide_when_last(first, sums):
    """Only the thread that adds to the sums also stores their quotient. It reads past the view `first`."""
    tl.atomic_add(sums, tl.sum(tl.load(first + tl.arange(0, 128))), sem="relaxed")
    tl.atomic_add(sums + 1, 1, sem="release")
    if tl.load(sums + 1) == tl.num_programs(0):
        tl.store(sums + 2, tl.load(sums) / 2)


def summed(rows, total):
    add_under_lock[(len(rows),)](rows, total, *(torch.zeros(1, dtype=torch.int32, device="cuda") for _ in "ab"))
    return total


whole = torch.zeros(200, device="cuda")
assert torch.cuda.memory_allocated() == 800
assert whole.repeat(10).numel() and torch.cuda.max_memory_allocated() >= 8800
torch.cuda.reset_peak_memory_stats()
assert torch.cuda.max_memory_allocated() == 800

for arguments in [(whole[:100], None), (None, torch.zeros(100).pin_memory())]:
    with pytest.raises(RuntimeError):
        fill[(1,)](*arguments)
fill[(1,)](whole[72:], None)
assert whole.sum() == 128

sums = torch.zeros(3, device="cuda")
divide_when_last[(1,)](whole[72:73], sums)
assert sums[2] == 64

# The race is harmless if the total starts as zeros.
rows = torch.randn(6, 512, device="cuda")
torch.testing.assert_close(summed(rows, torch.zeros(512, device="cuda")), rows.sum(0))
with pytest.raises(RuntimeError):
    summed(rows, torch.empty(512, device="cuda"))

with pytest.raises(RuntimeError, match=r"(?s)element 0 of `out_ptr0`.*\.py:\d"):
    torch.compile(lambda x, ids, y: x.scatter_(0, ids, y))(whole, torch.zeros(512, device="cuda").long(), rows[0])

with pytest.raises(NotImplementedError):
    torch.arange(4, device="cuda").histc()
print("all assertions hold")
