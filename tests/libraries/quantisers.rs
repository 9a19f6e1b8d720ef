//! Quantisers to int8, int4 and fp8, alone and before a matrix product.

use crate::buffers::{load, map_elements, map_rows, round, row, store};
use crate::elementary::rsqrt;
use crate::lanes::{
    add_scaled, fma_dot, lane_dot, largest_magnitude, maximum, mma_dot, scaled, tree,
};
use tensor_parity::half::f16;
use tensor_parity::prelude::*;

const TOKENS: usize = 16;
const DEPTH: usize = 512;
const OUTPUTS: usize = 24;
const GROUP: usize = 128;
const GROUPS: usize = DEPTH / GROUP;
const FP8_MAX: f32 = 448.0;

fn activations(g: &Graph) -> Expr {
    g.sample("x", [TOKENS, DEPTH], Fill::normal(0.0, 1.5))
}

/// The scale of each group of `len` elements in a row, which maps the group's largest magnitude to
/// `limit`.
fn symmetric_scales(x: Expr, len: usize, limit: f32) -> Expr {
    x.reshape([TOKENS, DEPTH / len, len]).abs().max(-1) / f64::from(limit)
}

fn int8_weights(g: &Graph) -> Expr {
    let codes = g.sample("w", [OUTPUTS, DEPTH], Fill::uniform(-127.0, 127.0).dtype(DType::I8));
    codes.dequantize(weight_scales(g, [OUTPUTS, 1]), 0).transpose(0, 1)
}

fn weight_scales(g: &Graph, shape: [usize; 2]) -> Expr {
    g.sample("scales", shape, Fill::uniform(2e-4, 8e-4).dtype(DType::F32))
}

fn to_fp8(x: Vec<f32>) -> Vec<f32> {
    let saturated = x.iter().map(|x| x.clamp(-FP8_MAX, FP8_MAX)).collect();
    HostTensor::from_f32(saturated, [x.len()], DType::F8E4M3).to_f32_vec()
}

fn integer_dot(a: &[f32], b: &[f32]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| a as i32 * b as i32).sum()
}

/// Applies `quantise` to each group of `len` elements of `x`, and returns the codes and the scales.
fn map_groups<T: Float>(
    inputs: &Inputs,
    len: usize,
    dtype: DType,
    quantise: impl Fn(&[f32]) -> (Vec<f32>, f32),
) -> (HostTensor, Output<T>) {
    let (codes, scales): (Vec<_>, Vec<_>) =
        inputs["x"].to_f32_vec().chunks(len).map(quantise).unzip();
    (HostTensor::from_f32(codes.concat(), [TOKENS, DEPTH], dtype), store(inputs, 1, scales))
}

/// Symmetric int8 codes from a multiply by `127 / absmax`, and their scale.
fn reciprocal_int8(x: &[f32]) -> (Vec<f32>, f32) {
    let largest = largest_magnitude(x);
    (x.iter().map(|x| (x * (127.0 / largest)).round_ties_even()).collect(), largest / 127.0)
}

/// fp8 codes from a division by the scale, and that scale.
fn divided_fp8(x: &[f32]) -> (Vec<f32>, f32) {
    let scale = largest_magnitude(x) / FP8_MAX;
    (to_fp8(x.iter().map(|x| x / scale).collect()), scale)
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(vllm_per_token_int8))]
fn per_token_int8(g: &Graph) -> [Expr; 2] {
    let x = activations(g).to_dtype(DType::F32);
    let scales = symmetric_scales(x, DEPTH, 127.0);
    [x.quantize(scales, 0, DType::I8), scales]
}

/// vLLM's dynamic int8 quantiser: a multiply by `127 / absmax`, and an f32 scale.
fn vllm_per_token_int8(inputs: &Inputs) -> (HostTensor, Output<f32>) {
    map_groups(inputs, DEPTH, DType::I8, reciprocal_int8)
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(inductor_per_token_int8<T>))]
fn per_token_int8_in_the_dtype(g: &Graph) -> [Expr; 2] {
    let x = activations(g);
    let scales = symmetric_scales(x, DEPTH, 127.0);
    [(x / scales).round().clamp(-127.0, 127.0).to_dtype(DType::I8), scales]
}

/// Inductor's fusion of a 16-bit quantiser: the scale and the quotient stay in f32 until they are
/// stored.
fn inductor_per_token_int8<T: Float>(inputs: &Inputs) -> (HostTensor, Output<T>) {
    map_groups(inputs, DEPTH, DType::I8, |x| {
        let scale = largest_magnitude(x) * 127f32.recip();
        (x.iter().map(|x| (x / scale).round_ties_even().clamp(-127.0, 127.0)).collect(), scale)
    })
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(sglang_per_group_fp8))]
fn per_group_fp8(g: &Graph) -> [Expr; 2] {
    let x = activations(g).to_dtype(DType::F32);
    let scales = symmetric_scales(x, GROUP, FP8_MAX);
    [x.quantize(scales, 0, DType::F8E4M3), scales]
}

/// SGLang's Triton fp8 quantiser for groups, which multiplies by the reciprocal of the rounded
/// scale.
fn sglang_per_group_fp8(inputs: &Inputs) -> (HostTensor, Output<f32>) {
    map_groups(inputs, GROUP, DType::F8E4M3, |x| {
        let scale = largest_magnitude(x) / FP8_MAX;
        (to_fp8(scaled(x, scale.recip())), scale)
    })
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(vllm_rms_norm_to_fp8<T>))]
fn rms_norm_to_fp8(g: &Graph) -> [Expr; 2] {
    let w = g.sample("w", [DEPTH], Fill::normal(1.0, 0.2));
    let y = activations(g).rms_norm(w, g.scalar("eps", 1e-6)).to_dtype(DType::F32);
    let scales = symmetric_scales(y, DEPTH, FP8_MAX);
    [y.quantize(scales, 0, DType::F8E4M3), scales]
}

/// vLLM's fused RMS norm and dynamic fp8 quantiser, which rounds to the dtype before and after the
/// weight.
fn vllm_rms_norm_to_fp8<T: Float>(inputs: &Inputs) -> (HostTensor, Output<f32>) {
    let [w] = load(inputs, ["w"]);
    map_groups(inputs, DEPTH, DType::F8E4M3, |x| {
        let rstd = rsqrt(lane_dot(256, x, x) / DEPTH as f32 + inputs.scalar("eps") as f32);
        let y = x.iter().zip(&w).map(|(x, w)| round::<T>(round::<T>(x * rstd) * w));
        divided_fp8(&y.collect::<Vec<_>>())
    })
}

#[parity_test(dtypes(f32, f16), variants(), kernels(awq_group_int4<T>))]
fn asymmetric_int4_round_trip(g: &Graph) -> Expr {
    let x = activations(g).reshape([TOKENS * GROUPS, GROUP]);
    let scale = (x.max_keepdim(1) - x.min_keepdim(1)) / 15.0;
    let zero = (-x.min_keepdim(1) / scale).round();
    (((x / scale).round() + zero).clamp(0.0, 15.0) - zero) * scale
}

/// AWQ's int4 round trip with a zero point for each group, with every step stored in the dtype.
fn awq_group_int4<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x] = load(inputs, ["x"]);
    let y = x.chunks(GROUP).flat_map(|x| {
        let lowest = -maximum(&scaled(x, -1.0));
        let scale = round::<T>(round::<T>(maximum(x) - lowest) * 15f32.recip());
        let steps = move |x: f32| round::<T>(x / scale).round_ties_even();
        let zero = -steps(lowest);
        x.iter().map(move |&x| ((steps(x) + zero).clamp(0.0, 15.0) - zero) * scale)
    });
    store(inputs, 0, y)
}

#[parity_test(dtypes(f32), variants(), kernels(xnnpack_magic_bias_quantiser<T>))]
fn static_uint8_round_trip(g: &Graph) -> Expr {
    let scale = g.sample("scale", [], Fill::constant(0.037));
    activations(g).quantize(scale, g.scalar("zero", 121.0), DType::U8).dequantize(scale, 121.0)
}

/// XNNPACK's scalar conversion: a multiply by the reciprocal, and rounding by adding `1.5 * 2^23`.
fn xnnpack_magic_bias_quantiser<T: Float>(inputs: &Inputs) -> Output<T> {
    const MAGIC: f32 = 12_582_912.0;
    let (scale, zero) = (inputs["scale"].to_f32_vec()[0], inputs.scalar("zero") as f32);
    map_elements(inputs, |x| {
        let biased = (x * scale.recip()).clamp(-zero, 255.0 - zero) + MAGIC;
        (biased.to_bits() as i32 - MAGIC.to_bits() as i32) as f32 * scale
    })
}

#[parity_test(dtypes(f32, bf16, f16), variants(), kernels(cutlass_w8a8<T>))]
fn int8_linear(g: &Graph) -> Expr {
    let x = activations(g).to_dtype(DType::F32);
    let scales = symmetric_scales(x, DEPTH, 127.0);
    x.quantize(scales, 0, DType::I8)
        .dequantize(scales, 0)
        .matmul(int8_weights(g))
        .to_dtype(g.dtype())
}

/// vLLM's CUTLASS W8A8 product: exact i32 sums, and both scales in the epilogue.
fn cutlass_w8a8<T: Float>(inputs: &Inputs) -> Output<T> {
    let [w, scales] = load(inputs, ["w", "scales"]);
    map_rows(inputs, |x| {
        let (codes, scale) = reciprocal_int8(x);
        let outputs = w.chunks(DEPTH).zip(&scales);
        outputs.map(|(w, own)| scale * (own * integer_dot(&codes, w) as f32)).collect()
    })
}

#[parity_test(dtypes(f32), variants(), kernels(mlas_dynamic_uint8_gemm<T>))]
fn asymmetric_linear(g: &Graph) -> Expr {
    let x = activations(g);
    let (lowest, highest) = (x.flatten(0).min(0).minimum(0.0), x.flatten(0).max(0).maximum(0.0));
    let scale = (highest - lowest) / 255.0;
    let zero = (-lowest / scale).round();
    x.quantize(scale, zero, DType::U8).dequantize(scale, zero).matmul(int8_weights(g))
}

/// MLAS's dynamic uint8 product, which corrects for the zero point with the sums of the weight's
/// rows.
fn mlas_dynamic_uint8_gemm<T: Float>(inputs: &Inputs) -> Output<T> {
    let [x, w, scales] = load(inputs, ["x", "w", "scales"]);
    let lowest = -maximum(&scaled(&x, -1.0)).max(0.0);
    let scale = (maximum(&x).max(0.0) - lowest) / 255.0;
    let zero = (-lowest / scale).round_ties_even();
    map_rows(inputs, |x| {
        let code = |x: &f32| ((x / scale).round_ties_even() + zero).clamp(0.0, 255.0);
        let codes: Vec<f32> = x.iter().map(code).collect();
        let sum = |w: &[f32]| integer_dot(&codes, w) - integer_dot(&[zero; DEPTH], w);
        w.chunks(DEPTH).zip(&scales).map(|(w, own)| sum(w) as f32 * (scale * own)).collect()
    })
}

#[parity_test(dtypes(bf16), variants(), kernels(deepgemm_grouped_fp8<T>))]
fn fp8_linear(g: &Graph) -> Expr {
    let x = activations(g).to_dtype(DType::F32);
    let scales = symmetric_scales(x, GROUP, FP8_MAX);
    let codes = g.sample("w", [OUTPUTS, DEPTH], Fill::normal(0.0, 80.0).dtype(DType::F8E4M3));
    let w = codes.dequantize(weight_scales(g, [1, GROUPS]), 0).transpose(0, 1);
    x.quantize(scales, 0, DType::F8E4M3).dequantize(scales, 0).matmul(w).to_dtype(g.dtype())
}

/// DeepGEMM: Hopper's fp8 accumulator keeps 14 bits, and is promoted to f32 after each group.
fn deepgemm_grouped_fp8<T: Float>(inputs: &Inputs) -> Output<T> {
    let [w, scales] = load(inputs, ["w", "scales"]);
    let step = |sum, (x, w)| f32::from_bits(mma_dot(32, sum, x, w).to_bits() >> 10 << 10);
    let groups: Vec<_> = inputs["x"].to_f32_vec().chunks(GROUP).map(divided_fp8).collect();
    let y = (0..TOKENS * OUTPUTS).map(|i| {
        (0..GROUPS).fold(0.0, |y, group| {
            let (codes, scale) = &groups[i / OUTPUTS * GROUPS + group];
            let w = row(&w, i % OUTPUTS * GROUPS + group, GROUP);
            (scale * scales[group]).mul_add(codes.chunks(32).zip(w.chunks(32)).fold(0.0, step), y)
        })
    });
    store(inputs, 0, y)
}

#[parity_test(dtypes(f16, bf16), variants(), kernels(marlin_w4a16<T>, mlx_factored_int4<T>))]
fn int4_weight_linear(g: &Graph) -> Expr {
    let codes = g.sample("w", [OUTPUTS, DEPTH], Fill::indices(16).dtype(DType::U8));
    let scales = g.sample("scales", [OUTPUTS, GROUPS], Fill::uniform(0.005, 0.02));
    activations(g).matmul(codes.dequantize(scales, 8.0).transpose(0, 1))
}

/// Marlin: int4 weights are scaled in the dtype, and then multiplied on tensor cores.
fn marlin_w4a16<T: Float>(inputs: &Inputs) -> Output<T> {
    let [codes, scales] = load(inputs, ["w", "scales"]);
    let weight = |i: usize| round::<T>((codes[i] - 8.0) * scales[i / GROUP]);
    let w: Vec<f32> = (0..codes.len()).map(weight).collect();
    map_rows(inputs, |x| w.chunks(DEPTH).map(|w| mma_dot(16, 0.0, x, w)).collect())
}

/// MLX's int4 matrix-vector product: the scale times a dot product with the raw codes, plus an
/// offset times the sum of `x`.
fn mlx_factored_int4<T: Float>(inputs: &Inputs) -> Output<T> {
    const PER_THREAD: usize = 16;
    let [codes, scales] = load(inputs, ["w", "scales"]);
    map_rows(inputs, |x| {
        let of_output = |(codes, scales): (&[f32], &[f32])| {
            let threads = x.chunks(PER_THREAD).enumerate().map(|(thread, x)| {
                let scale = scales[thread * PER_THREAD / GROUP];
                let products = fma_dot(0.0, x, row(codes, thread, PER_THREAD));
                scale.mul_add(products, -8.0 * scale * x.iter().sum::<f32>())
            });
            tree(threads.collect(), |a, b| a + b)
        };
        codes.chunks(DEPTH).zip(scales.chunks(GROUPS)).map(of_output).collect()
    })
}

#[parity_test(dtypes(f32), variants(), kernels(ggml_q4_0_dot<T>))]
fn block_linear(g: &Graph) -> Expr {
    let w = g.quantized("w", [OUTPUTS, DEPTH], Quant::Q4_0);
    activations(g).fake_quant(Quant::Q8_0).matmul(w.transpose(0, 1))
}

/// ggml's AVX2 `Q4_0` by `Q8_0` product: codes rounded to even, f16 scales, and eight lanes of
/// FMAs.
fn ggml_q4_0_dot<T: Float>(inputs: &Inputs) -> Output<T> {
    const BLOCK: usize = 32;
    let bytes = Quant::Q4_0.block_bytes();
    map_rows(inputs, |x| {
        let blocks: Vec<_> = x.chunks(BLOCK).map(reciprocal_int8).collect();
        let of_output = |weights: &[u8]| {
            let mut lanes = vec![0.0; 8];
            for (block, (codes, scale)) in weights.chunks(bytes).zip(&blocks) {
                let scale =
                    f16::from_le_bytes([block[0], block[1]]).to_f32() * round::<f16>(*scale);
                let nibble = |i: usize| f32::from((block[2 + i % 16] >> (i / 16 * 4)) & 15) - 8.0;
                let w: Vec<f32> = (0..BLOCK).map(nibble).collect();
                let sums = w.chunks(4).zip(codes.chunks(4)).map(|(w, x)| integer_dot(w, x) as f32);
                add_scaled(&mut lanes, scale, &sums.collect::<Vec<_>>());
            }
            tree(lanes, |a, b| a + b)
        };
        inputs.packed("w").chunks(bytes * DEPTH / BLOCK).map(of_output).collect()
    })
}
