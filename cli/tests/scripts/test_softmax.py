import pytest
import torch

from kernels import softmax


@pytest.mark.parametrize("fault", ["mask", ""])
def test_softmax(fault):
    x = torch.randn(5, 33, device="cuda")
    torch.testing.assert_close(softmax(x, fault), x.softmax(-1))


def test_a_seed_gives_the_same_numbers_and_leaves_the_cpus_alone():
    def draw():
        torch.manual_seed(1)
        return torch.rand(2, 4, device="cuda").cpu(), torch.rand(4, device="cuda").cpu(), torch.rand(4)

    (first, second, on_cpu), again = draw(), draw()
    assert first.equal(again[0]) and not first[0].equal(second)
    assert on_cpu.equal(torch.rand(4, generator=torch.Generator().manual_seed(1)))
