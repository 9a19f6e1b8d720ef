//! Matrix products, as linear layers: the weight holds one row for each output.

use crate::buffers::{load, round, store};
use crate::elementary::fast_exp;
use crate::lanes::{WARP, fma_dot, lane_dot, mma_dot, strided, tree};
use tensor_parity::prelude::*;

const DEPTH: usize = 1024;
const OUTPUTS: usize = 32;

fn linear(g: &Graph) -> Expr {
    let w = g.sample("w", [OUTPUTS, DEPTH], Fill::normal(0.0, 0.03));
    g.randn("x", [16, DEPTH]).matmul(w.transpose(0, 1))
}

/// Applies `product` to each row of `x` with each row of `w`.
fn products(inputs: &Inputs, product: impl Fn(&[f32], &[f32]) -> f32) -> Vec<f32> {
    let ([x, w], product) = (&load(inputs, ["x", "w"]), &product);
    x.chunks(DEPTH).flat_map(|x| w.chunks(DEPTH).map(move |w| product(x, w))).collect()
}

/// Rounds to TF32's ten bits of mantissa, with ties away from zero.
fn to_tf32(x: &[f32]) -> Vec<f32> {
    x.iter().map(|x| f32::from_bits((x.to_bits() + (1 << 12)) >> 13 << 13)).collect()
}

#[parity_test(
    dtypes(f32),
    variants(),
    kernels(blis_panel_gemm<T>, tf32_gemm<T>(matmul = tf32), cutlass_3xtf32_gemm<T>)
)]
fn single_precision(g: &Graph) -> Expr {
    linear(g)
}

/// The BLIS and OpenBLAS loop: a chain of FMAs for each panel of the depth, added to the output.
fn blis_panel_gemm<T: Float>(inputs: &Inputs) -> Output<T> {
    const PANEL: usize = 256;
    let y = products(inputs, |x, w| {
        x.chunks(PANEL).zip(w.chunks(PANEL)).map(|(x, w)| fma_dot(0.0, x, w)).sum()
    });
    store(inputs, 0, y)
}

/// cuBLAS with TF32 tensor cores: rounded operands, and a truncating f32 accumulator.
fn tf32_gemm<T: Float>(inputs: &Inputs) -> Output<T> {
    store(inputs, 0, products(inputs, |x, w| mma_dot(8, 0.0, &to_tf32(x), &to_tf32(w))))
}

/// CUTLASS's 3xTF32: each operand in two TF32 parts, without the product of the two small parts.
fn cutlass_3xtf32_gemm<T: Float>(inputs: &Inputs) -> Output<T> {
    let split = |x: &[f32]| {
        let big = to_tf32(x);
        (to_tf32(&x.iter().zip(&big).map(|(x, big)| x - big).collect::<Vec<_>>()), big)
    };
    let step = |(x, w): (&[f32], &[f32])| {
        let ((x_small, x_big), (w_small, w_big)) = (split(x), split(w));
        let corrections = mma_dot(8, mma_dot(8, 0.0, &x_small, &w_big), &x_big, &w_small);
        mma_dot(8, corrections, &x_big, &w_big)
    };
    store(inputs, 0, products(inputs, |x, w| x.chunks(16).zip(w.chunks(16)).map(step).sum()))
}

#[parity_test(
    dtypes(f16),
    variants(),
    kernels(split_k_gemm<T>(accumulate = f16), half2_gemv<T>(accumulate = f16))
)]
fn half_precision(g: &Graph) -> Expr {
    linear(g)
}

/// CUTLASS's serial split-K: each slice accumulates in f32, and is then added to the 16-bit output.
fn split_k_gemm<T: Float>(inputs: &Inputs) -> Output<T> {
    let y = products(inputs, |x, w| {
        let slices = x.chunks(DEPTH / 4).zip(w.chunks(DEPTH / 4));
        slices.fold(0.0, |y, (x, w)| round::<T>(y + mma_dot(16, 0.0, x, w)))
    });
    store(inputs, 0, y)
}

/// ggml's CUDA matrix-vector product: `half2` accumulators in each thread, and an f32 warp sum.
fn half2_gemv<T: Float>(inputs: &Inputs) -> Output<T> {
    let y = products(inputs, |x, w| {
        let halves = strided(2 * WARP, DEPTH, 0.0, |sum, i| round::<T>(x[i].mul_add(w[i], sum)));
        tree(halves.chunks(2).map(|pair| pair[0] + pair[1]).collect(), |a, b| a + b)
    });
    store(inputs, 0, y)
}

#[parity_test(dtypes(bf16, f16), variants(), kernels(tensor_core_gemm_with_epilogue<T>(fast_math)))]
fn linear_bias_silu(g: &Graph) -> Expr {
    (linear(g) + g.randn("b", [OUTPUTS])).silu()
}

/// A CUTLASS tensor core product, whose epilogue applies the bias and SiLU to the accumulator.
fn tensor_core_gemm_with_epilogue<T: Float>(inputs: &Inputs) -> Output<T> {
    let ([b], sums) = (load(inputs, ["b"]), products(inputs, |x, w| mma_dot(16, 0.0, x, w)));
    let biased = sums.iter().zip(b.iter().cycle()).map(|(sum, b)| sum + b);
    store(inputs, 0, biased.map(|h| h / (1.0 + fast_exp(-h))))
}

#[parity_test(dtypes(f32), variants(), kernels(matmul_pairwise_distance<T>))]
fn pairwise_distance(g: &Graph) -> Expr {
    let differences = g.randn("x", [8, 1, DEPTH]) - g.randn("w", [OUTPUTS, DEPTH]);
    differences.sqr().sum(-1).sqrt()
}

/// PyTorch's `cdist` and FAISS: the sum of both squared norms, minus twice a matrix product.
fn matmul_pairwise_distance<T: Float>(inputs: &Inputs) -> Output<T> {
    let y = products(inputs, |x, w| {
        (-2.0 * fma_dot(0.0, x, w) + lane_dot(8, x, x) + lane_dot(8, w, w)).max(0.0).sqrt()
    });
    store(inputs, 0, y)
}
