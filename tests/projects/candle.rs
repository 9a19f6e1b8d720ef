//! candle's CUDA kernels. The comment on a `should_fail` test gives the cause of the failure.

use crate::launching::{Arguments, matrix};
use crate::sources::CANDLE;
use crate::{rotate_halves, rotate_neighbours};
use tensor_parity::prelude::*;

const EPS: f32 = 1e-5;

/// A launch of the kernel `name`, with the suffix for the dtype of `x`.
fn typed(inputs: &Inputs, file: &str, name: &str) -> CudaLaunch {
    CANDLE.launch(file, &format!("{name}_{}", inputs["x"].dtype()))
}

/// The sizes and then the strides of each of these inputs, as candle's kernels take them.
fn layouts(inputs: &Inputs, names: &[&str]) -> Vec<u8> {
    let layout = |name: &&str| [inputs[*name].shape(), inputs[*name].strides()].concat();
    names.iter().flat_map(layout).flat_map(usize::to_ne_bytes).collect()
}

fn norm_threads(columns: usize) -> usize {
    if columns < 1024 { 32 } else { 1024 }
}

#[parity_test(dtypes(f32, f16), stress, variants(), cuda_kernels(rmsnorm))]
fn rms_norm(g: &Graph, #[dim(1..=1025)] n: usize) -> Expr {
    g.randn("x", [2, n]).rms_norm(g.randn("w", [n]), EPS.into())
}

fn rmsnorm(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = typed(inputs, "reduce.cu", "rmsnorm").over(rows, norm_threads(n));
    launch.input("x").output(0).input("w").ints(&[n, norm_threads(n)]).scalar(EPS)
}

#[parity_test(stress(except(large_mean, negative_mean)), variants(), cuda_kernels(layernorm))]
fn layer_norm(g: &Graph) -> Expr {
    g.randn("x", [2, 1025]).layer_norm(g.randn("w", [1025]), g.randn("b", [1025]), EPS.into())
}

/// The kernel computes the variance as the mean square minus the squared mean, which cancels.
#[parity_test(stress(only(large_mean)), variants(), cuda_kernels(layernorm), should_fail = nonfinite)]
fn layer_norm_of_a_large_mean(g: &Graph) -> Expr {
    layer_norm(g)
}

fn layernorm(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = typed(inputs, "reduce.cu", "layernorm").over(rows, norm_threads(n));
    launch.input("x").output(0).inputs(&["w", "b"]).ints(&[n, norm_threads(n)]).scalar(EPS)
}

#[parity_test(stress, variants(), cuda_kernels(softmax_rows))]
fn softmax(g: &Graph) -> Expr {
    g.randn("x", [4, 333]).softmax(-1)
}

/// The kernel rounds `x - max` to bf16 before the exponential.
#[parity_test(dtypes(bf16), variants(), cuda_kernels(softmax_rows), should_fail = wrong)]
fn softmax_in_bf16(g: &Graph) -> Expr {
    softmax(g)
}

fn softmax_rows(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = typed(inputs, "reduce.cu", "softmax").grid([rows, 1, 1]).block([1, 32, 1]);
    launch.input("x").output(0).ints(&[n])
}

const HEADS: usize = 3;
const POSITIONS: usize = 5;
const WIDTH: usize = 16;

fn angles(g: &Graph) -> [Expr; 2] {
    ["cos", "sin"].map(|name| g.sample(name, [POSITIONS, WIDTH / 2], Fill::uniform(-1.0, 1.0)))
}

fn rotation(inputs: &Inputs, name: &str) -> CudaLaunch {
    typed(inputs, "reduce.cu", name).over(1, 1024).inputs(&["x", "cos", "sin"]).output(0)
}

#[parity_test(dtypes(f32, f16), stress, variants(), cuda_kernels(rope))]
fn rope_of_halves(g: &Graph) -> Expr {
    let [cos, sin] = angles(g);
    rotate_halves(g.randn("x", [HEADS, POSITIONS, WIDTH]), cos, sin)
}

fn rope(inputs: &Inputs) -> CudaLaunch {
    rotation(inputs, "rope").ints(&[HEADS, POSITIONS * WIDTH, WIDTH, 0])
}

#[parity_test(stress, variants(), cuda_kernels(rope_i))]
fn rope_of_neighbours(g: &Graph) -> Expr {
    let [cos, sin] = angles(g);
    rotate_neighbours(g.randn("x", [HEADS, POSITIONS, WIDTH]), cos, sin)
}

fn rope_i(inputs: &Inputs) -> CudaLaunch {
    rotation(inputs, "rope_i").ints(&[HEADS, POSITIONS * WIDTH, 0])
}

#[parity_test(stress, variants(), cuda_kernels(rope_thd))]
fn rope_with_heads_inside(g: &Graph) -> Expr {
    let [cos, sin] = angles(g).map(|angle| angle.unsqueeze(1));
    rotate_halves(g.randn("x", [POSITIONS, HEADS, WIDTH]), cos, sin)
}

fn rope_thd(inputs: &Inputs) -> CudaLaunch {
    rotation(inputs, "rope_thd").ints(&[1, POSITIONS, HEADS, WIDTH, 0])
}

fn reduction(inputs: &Inputs, name: &str) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = typed(inputs, "reduce.cu", name).over(rows, n.min(1024).next_power_of_two());
    launch.longs(&[rows * n, n, 2]).bytes(layouts(inputs, &["x"])).input("x").output(0)
}

#[parity_test(dtypes(f32, bf16), stress, layouts, variants(), cuda_kernels(fast_sum))]
fn sum(g: &Graph) -> Expr {
    g.randn("x", [3, 1500]).sum(-1)
}

/// The kernel keeps its partial sums in f16.
#[parity_test(dtypes(f16), stress(only(large)), variants(), cuda_kernels(fast_sum), should_fail = wrong)]
fn sum_in_f16(g: &Graph) -> Expr {
    sum(g)
}

fn fast_sum(inputs: &Inputs) -> CudaLaunch {
    reduction(inputs, "fast_sum")
}

#[parity_test(
    stress(except(nan_start, nan_middle, nan_end)),
    layouts,
    variants(),
    cuda_kernels(fast_max)
)]
fn max(g: &Graph) -> Expr {
    g.randn("x", [3, 100]).max(-1)
}

/// The kernel uses `fmaxf`, which drops a NaN.
#[parity_test(stress(only(nan_middle)), variants(), cuda_kernels(fast_max), should_fail = nonfinite)]
fn max_of_nan(g: &Graph) -> Expr {
    max(g)
}

fn fast_max(inputs: &Inputs) -> CudaLaunch {
    reduction(inputs, "fast_max")
}

fn unary(inputs: &Inputs, name: &str) -> CudaLaunch {
    let launch = typed(inputs, "unary.cu", name).over(1, 1024).longs(&[inputs["x"].len(), 2]);
    launch.bytes(layouts(inputs, &["x"])).input("x").output(0)
}

#[parity_test(dtypes(f32, bf16), stress, layouts, variants(), cuda_kernels(usilu))]
fn silu(g: &Graph) -> Expr {
    g.randn("x", [3, 101]).silu()
}

fn usilu(inputs: &Inputs) -> CudaLaunch {
    unary(inputs, "usilu")
}

#[parity_test(stress, variants(), cuda_kernels(ugelu))]
fn gelu_tanh(g: &Graph) -> Expr {
    g.randn("x", [3, 101]).gelu_tanh()
}

/// The kernel computes `1 + tanh` in f16, which cancels for negative arguments.
#[parity_test(dtypes(f16), variants(), cuda_kernels(ugelu), should_fail = wrong)]
fn gelu_tanh_in_f16(g: &Graph) -> Expr {
    gelu_tanh(g)
}

fn ugelu(inputs: &Inputs) -> CudaLaunch {
    unary(inputs, "ugelu")
}

#[parity_test(stress(fixed(w)), variants(), cuda_kernels(conv2d))]
fn convolution(g: &Graph) -> Expr {
    let options = Conv::new().stride(2).padding(1);
    g.randn("x", [2, 3, 9, 9]).conv2d(g.randn("w", [4, 3, 3, 3]), None, options)
}

/// The kernel skips the padding instead of multiplying it, so a NaN weight is lost at the border.
#[parity_test(stress(only(nan_start), fixed(x)), variants(), cuda_kernels(conv2d), should_fail = nonfinite)]
fn convolution_with_a_nan_weight(g: &Graph) -> Expr {
    convolution(g)
}

fn conv2d(inputs: &Inputs) -> CudaLaunch {
    let (side, stride, padding, dilation) = (5, 2, 1, 1);
    let launch = typed(inputs, "conv.cu", "conv2d").over(1, 1024);
    let launch = launch.longs(&[inputs["x"].len(), side, side, stride, padding, dilation]);
    launch.bytes(layouts(inputs, &["x", "w"])).inputs(&["x", "w"]).output(0)
}

#[parity_test(stress, variants(), cuda_kernels(avg_pool2d))]
fn average_pool(g: &Graph) -> Expr {
    g.randn("x", [2, 3, 9, 9]).avg_pool2d(3)
}

/// The f64 kernel holds the reciprocal of the window's size in a `float`.
#[parity_test(dtypes(f64), variants(), cuda_kernels(avg_pool2d), should_fail = wrong)]
fn average_pool_in_f64(g: &Graph) -> Expr {
    average_pool(g)
}

fn avg_pool2d(inputs: &Inputs) -> CudaLaunch {
    let launch = typed(inputs, "conv.cu", "avg_pool2d").over(1, 1024);
    launch
        .longs(&[inputs["x"].len(), 3, 3, 3, 3])
        .bytes(layouts(inputs, &["x"]))
        .input("x")
        .output(0)
}

const EXPERTS: usize = 2;
const TOKENS_EACH: usize = 37;

/// Multiplies each expert's tokens by that expert's weights, on tensor cores.
#[parity_test(dtypes(bf16), variants(), cuda_kernels(moe_wmma))]
fn experts(g: &Graph) -> Expr {
    let w = g.randn("w", [EXPERTS, 40, 128]);
    g.randn("x", [EXPERTS, TOKENS_EACH, 128]).matmul(w.transpose(1, 2))
}

/// The f16 kernel converts the bit pattern of each result to `half`, as if it were an integer.
#[parity_test(dtypes(f16), variants(), cuda_kernels(moe_wmma), should_fail = wrong)]
fn experts_in_f16(g: &Graph) -> Expr {
    experts(g)
}

fn moe_wmma(inputs: &Inputs) -> CudaLaunch {
    let ((tokens, k), n) = (matrix(inputs), inputs["w"].shape()[1]);
    let element = CudaLaunch::type_name(inputs["x"].dtype());
    CANDLE
        .launch(
            "moe/moe_wmma.cu",
            &format!("vllm_rs::moe_gemm_grouped_kernel<{element}, 16, 16, 2>"),
        )
        .grid([EXPERTS, n.div_ceil(32), 1])
        .block([128, 1, 1])
        .shared_memory(6144)
        .inputs(&["x", "w"])
        .int_table(0..tokens)
        .int_table((0..=tokens).step_by(TOKENS_EACH))
        .null()
        .output(0)
        .ints(&[EXPERTS, 1, tokens, n, k])
}
