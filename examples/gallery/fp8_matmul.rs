//! An fp8 matmul, with a scale for each token and one for each 128 by 128 tile of the weight.

use crate::{dot, floats};
use tensor_parity::prelude::*;

const TOKENS: usize = 8;
const SIZE: usize = 256;
const TILE: usize = 128;
const TILES: usize = SIZE / TILE;

#[parity_test(dtypes(bf16, f32), seeds = 3, kernels(correct, transposes_the_scales(should_fail = wrong)))]
fn fp8_matmul(g: &Graph) -> Expr {
    let codes = g.sample("w", [SIZE, SIZE], Fill::normal(0.0, 64.0).dtype(DType::F8E4M3));
    let w = codes.dequantize(
        g.sample("scales", [TILES, TILES], Fill::uniform(1e-3, 2e-3).dtype(DType::F32)),
        0,
    );
    let x = g.randn("x", [TOKENS, SIZE]).to_dtype(DType::F32);
    // 448 is the largest finite value of `F8E4M3`.
    let scale = x.abs().max_keepdim(-1) / 448.0;
    let x = x.quantize(scale, 0, DType::F8E4M3).dequantize(scale, 0);
    x.matmul(w.transpose(0, 1)).to_dtype(g.dtype())
}

fn correct(inputs: &Inputs) -> HostTensor {
    run(inputs, false)
}

fn transposes_the_scales(inputs: &Inputs) -> HostTensor {
    run(inputs, true)
}

/// With `has_bug`, the matrix of tile scales is indexed with its row and column swapped.
fn run(inputs: &Inputs, has_bug: bool) -> HostTensor {
    let ([x, w, scales], mut out) = (floats(inputs, ["x", "w", "scales"]), vec![]);
    for token in x.chunks(SIZE) {
        let scale = token.iter().fold(0f32, |largest, x| largest.max(x.abs())) / 448.0;
        let scaled = token.iter().map(|x| x * (1.0 / scale)).collect();
        let codes = HostTensor::from_f32(scaled, [SIZE], DType::F8E4M3).to_f32_vec();
        out.extend(w.chunks(SIZE).enumerate().map(|(row, weights)| {
            let of_tile = |tile: usize| {
                let at =
                    if has_bug { tile * TILES + row / TILE } else { row / TILE * TILES + tile };
                scales[at] * dot(&codes[tile * TILE..][..TILE], &weights[tile * TILE..])
            };
            scale * (0..TILES).map(of_tile).sum::<f32>()
        }));
    }
    HostTensor::from_f32(out, [TOKENS, SIZE], inputs["x"].dtype())
}
