"""A reported mismatch that is only rounding: a small CNN in f32 that ends in three linear layers (pytorch#179567).

Run `cargo parity explain addmm.py`, or add the argument `cuda`. Each output is a sum of thousands of terms, whose order
changes its last digits.
"""

import sys

import torch
from torch import nn


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 64, 1), nn.Conv2d(64, 128, 1)])
        self.weights = nn.ParameterList(torch.randn(shape) for shape in [(2048, 512), (512, 256), (256, 10)])
        self.biases = nn.ParameterList(torch.randn(width) for width in [512, 256, 10])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution in self.convolutions:
            x = convolution(x)
            x = nn.functional.max_pool2d(0.5 * x * (1 + torch.erf(x * 0.5**0.5)), 2)
        x = torch.relu(x.flatten(1) @ self.weights[0] + self.biases[0])
        x = torch.relu(self.biases[1] + x @ self.weights[1])
        return x @ self.weights[2] + self.biases[2]


if __name__ == "__main__":
    torch.manual_seed(0)
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    network, x = Network().eval().to(device), torch.randn(4, 3, 32, 32, device=device)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(network)(x), network(x), rtol=1.3e-6, atol=1e-5)
