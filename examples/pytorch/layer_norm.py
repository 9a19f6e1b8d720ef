"""A reported NaN that comes from an overflow: layer norm on values that fit f32 but not f16 (pytorch#173885).

Run `cargo parity explain layer_norm.py`. In the first call, eager mode gives the same row of NaN, because the input
has already overflowed. In the second call the results really differ, because the compiler drops the conversion.
"""

import torch

if __name__ == "__main__":
    torch.manual_seed(0)
    norm = torch.nn.LayerNorm(768, dtype=torch.float16).requires_grad_(False)
    x = torch.randn(4, 768) * 100
    x[1, 5] = 7e4

    def convert_and_normalize(x: torch.Tensor) -> torch.Tensor:
        return norm(x.half())

    print("rows with NaN:", torch.compile(norm)(x.half()).isnan().any(-1).tolist())
    print("rows with NaN:", torch.compile(convert_and_normalize)(x).isnan().any(-1).tolist())
