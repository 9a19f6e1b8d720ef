//! ggml's CUDA kernels. The comment on a `should_fail` test gives the cause of the failure.

use crate::launching::{Arguments, divisor, matrix};
use crate::rotate_halves;
use crate::sources::GGML;
use tensor_parity::prelude::*;

const EPS: f32 = 1e-5;
/// Enough dynamic shared memory for ggml's reductions over a block.
const SHARED_BYTES: usize = 256;

/// Launches a kernel of norm.cu with one block for each row. A block has 1024 threads if the rows
/// are at least that long, and 32 otherwise.
fn of_rows(inputs: &Inputs, name: &str) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let threads = if n < 1024 { 32 } else { 1024 };
    let launch = GGML.launch("norm.cu", &format!("{name}<{threads}>"));
    launch.over(rows, threads).shared_memory(SHARED_BYTES)
}

fn with_strides(inputs: &Inputs, name: &str) -> CudaLaunch {
    let (_, n) = matrix(inputs);
    of_rows(inputs, name).input("x").output(0).ints(&[n]).longs(&[n, 0, 0]).scalar(EPS)
}

#[parity_test(stress(except(large_mean, negative_mean)), variants(), cuda_kernels(norm))]
fn layer_norm(g: &Graph) -> Expr {
    g.randn("x", [3, 1100]).layer_norm(None, None, EPS.into())
}

/// The kernel computes the variance as the mean square minus the squared mean, which cancels.
#[parity_test(stress(only(large_mean)), variants(), cuda_kernels(norm), should_fail = nonfinite)]
fn layer_norm_of_a_large_mean(g: &Graph) -> Expr {
    layer_norm(g)
}

fn norm(inputs: &Inputs) -> CudaLaunch {
    with_strides(inputs, "norm_f32")
}

#[parity_test(stress, variants(), cuda_kernels(group_norm))]
fn norm_of_groups(g: &Graph) -> Expr {
    g.randn("x", [3, 1100]).layer_norm(None, None, EPS.into())
}

fn group_norm(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    of_rows(inputs, "group_norm_f32").input("x").output(0).ints(&[n, rows * n]).scalar(EPS)
}

#[parity_test(stress, variants(), cuda_kernels(rms_norm))]
fn weighted_rms_norm(g: &Graph) -> Expr {
    g.randn("x", [3, 333]).rms_norm(g.randn("w", [333]), EPS.into())
}

fn rms_norm(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let sizes =
        |launch: CudaLaunch, sizes: [[u32; 3]; 4]| sizes.iter().fold(launch, CudaLaunch::by_value);
    let launch = GGML
        .launch("norm.cu", "rms_norm_f32<256, true>")
        .over(rows, 256)
        .shared_memory(SHARED_BYTES);
    let launch = launch.input("x").output(0).ints(&[n]).longs(&[n, 0, 0]).scalar(EPS);
    let launch = sizes(launch.input("w").longs(&[0; 3]), [n, 1, 1, 1].map(divisor));
    sizes(launch.null().longs(&[0; 3]), [[0; 3]; 4]).scalar(1f32)
}

#[parity_test(stress, variants(), cuda_kernels(rms_norm_back))]
fn rms_norm_backward(g: &Graph) -> Expr {
    let (x, dy) = (g.randn("x", [3, 333]), g.randn("dy", [3, 333]));
    let squares = (x * x).mean_keepdim(-1) + f64::from(EPS);
    (dy - x * (x * dy).mean_keepdim(-1) / squares) * squares.rsqrt()
}

fn rms_norm_back(inputs: &Inputs) -> CudaLaunch {
    let launch = of_rows(inputs, "rms_norm_back_f32").inputs(&["dy", "x"]).output(0);
    launch.ints(&[matrix(inputs).1]).scalar(EPS)
}

#[parity_test(stress(except(nan_start, nan_middle, nan_end)), variants(), cuda_kernels(l2_norm))]
fn unit_length(g: &Graph) -> Expr {
    let x = g.randn("x", [3, 333]);
    x / (x * x).sum_keepdim(-1).sqrt().maximum(f64::from(EPS))
}

/// If the sum of squares is NaN, the kernel's `fmaxf` drops it and divides the row by epsilon.
#[parity_test(stress(only(nan_middle)), variants(), cuda_kernels(l2_norm), should_fail = nonfinite)]
fn unit_length_of_nan(g: &Graph) -> Expr {
    unit_length(g)
}

fn l2_norm(inputs: &Inputs) -> CudaLaunch {
    with_strides(inputs, "l2_norm_f32")
}

/// The layout of ggml's `soft_max_params`.
#[repr(C)]
#[derive(Clone, Copy, Default, bytemuck::NoUninit)]
struct Softmax {
    heads: i64,
    heads_log2: u32,
    padding: u32,
    columns: i64,
    unused_sizes: [i64; 6],
    mask_strides: [i64; 3],
    mask_sizes: [i64; 2],
    scale: f32,
    alibi: [f32; 3],
}

#[parity_test(stress, variants(), cuda_kernels(soft_max))]
fn masked_softmax(g: &Graph) -> Expr {
    (g.randn("x", [4, 333]) * 0.125 + g.randn("mask", [4, 333])).softmax(-1)
}

fn soft_max(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let (columns, mask_strides) = (n as i64, [4 * n as i64, 0, 0]);
    let parameters =
        Softmax { columns, mask_strides, mask_sizes: [1; 2], scale: 0.125, ..Softmax::default() };
    let launch = GGML.launch("softmax.cu", "soft_max_f32<true, 0, 0, float>");
    let launch =
        launch.over(rows, n.next_power_of_two()).shared_memory(4 * (n.next_multiple_of(32) + 32));
    launch.inputs(&["x", "mask"]).null().output(0).by_value(&parameters)
}

#[parity_test(stress, variants(), cuda_kernels(soft_max_back))]
fn softmax_backward(g: &Graph) -> Expr {
    let (y, dy) = (g.sample("x", [4, 333], Fill::uniform(0.0, 0.006)), g.randn("dy", [4, 333]));
    (dy - (y * dy).sum_keepdim(-1)) * y
}

fn soft_max_back(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = GGML.launch("softmax.cu", "soft_max_back_f32").over(rows, 32);
    launch.inputs(&["dy", "x"]).output(0).ints(&[n]).scalar(1f32)
}

#[parity_test(stress, variants(), cuda_kernels(reduce_rows))]
fn mean(g: &Graph, #[dim(1..=4097)] n: usize) -> Expr {
    g.randn("x", [2, n]).mean(-1)
}

fn reduce_rows(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    GGML.launch("mean.cu", "reduce_rows_f32<true>").over(rows, 128).input("x").output(0).ints(&[n])
}

#[parity_test(variants(), cuda_kernels(cumsum_cub))]
fn running_sum(g: &Graph) -> Expr {
    g.randn("x", [2, 2500]).cumsum(-1)
}

/// Each thread subtracts its own sum from an inclusive scan, which turns Inf into NaN.
#[parity_test(stress(only(inf_middle)), variants(), cuda_kernels(cumsum_cub), should_fail = nonfinite)]
fn running_sum_of_inf(g: &Graph) -> Expr {
    running_sum(g)
}

/// That subtraction also rounds sums that are exact in the order of the scan.
#[parity_test(stress(except(nonfinite)), variants(), cuda_kernels(cumsum_cub), should_fail = wrong)]
fn running_sum_of_few_digits(g: &Graph) -> Expr {
    running_sum(g)
}

fn cumsum_cub(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = GGML.launch("cumsum.cu", "cumsum_cub_kernel<float, 256>").over(rows, 256);
    launch.input("x").output(0).longs(&[n, rows, 1, 1, n, 0, 0, n, 0, 0])
}

fn logits_and_labels(g: &Graph) -> (Expr, Expr) {
    (g.randn("x", [4, 333]), g.sample("labels", [4, 333], Fill::uniform(0.0, 0.006)))
}

#[parity_test(stress, variants(), cuda_kernels(cross_entropy_loss))]
fn cross_entropy(g: &Graph) -> Expr {
    let (x, labels) = logits_and_labels(g);
    -(x.log_softmax(-1) * labels).sum(-1) / 4.0
}

fn cross_entropy_loss(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = GGML.launch("cross-entropy-loss.cu", "cross_entropy_loss_f32<true>");
    launch.over(rows, 32).shared_memory(4 * n).inputs(&["x", "labels"]).output(0).ints(&[n, rows])
}

#[parity_test(stress, variants(), cuda_kernels(cross_entropy_loss_back))]
fn cross_entropy_backward(g: &Graph) -> Expr {
    let (x, labels) = logits_and_labels(g);
    (x.softmax(-1) - labels) * (g.randn("dy", [1]) / 4.0)
}

fn cross_entropy_loss_back(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = GGML.launch("cross-entropy-loss.cu", "cross_entropy_loss_back_f32<false>");
    launch.over(rows, 32).inputs(&["dy", "x", "labels"]).output(0).ints(&[n])
}

/// The learning rate, both betas, epsilon, the weight decay, and both bias corrections.
const ADAMW: [f32; 7] = [1e-2, 0.9, 0.999, 1e-8, 0.1, 2.0, 50.0];

#[parity_test(stress, variants(), cuda_kernels(opt_step_adamw))]
fn adamw(g: &Graph) -> Vec<Expr> {
    let [rate, beta1, beta2, eps, decay, unbias1, unbias2] = ADAMW.map(f64::from);
    let [x, dx, m] = ["x", "dx", "m"].map(|name| g.randn(name, [300]));
    let m = m * beta1 + dx * (1.0 - beta1);
    let v = g.sample("v", [300], Fill::uniform(0.0, 1.0)) * beta2 + dx * dx * (1.0 - beta2);
    vec![x * (1.0 - rate * decay) - m * unbias1 * rate / ((v * unbias2).sqrt() + eps), m, v]
}

fn opt_step_adamw(_: &Inputs) -> CudaLaunch {
    let launch = GGML.launch("opt-step-adamw.cu", "opt_step_adamw_f32").over(2, 256);
    let launch = launch.in_place("x", 0).input("dx").in_place("m", 1).in_place("v", 2);
    launch.bytes(ADAMW.map(f32::to_ne_bytes).concat()).longs(&[300])
}

#[parity_test(stress, variants(), cuda_kernels(softcap))]
fn capped(g: &Graph) -> Expr {
    (g.randn("x", [250]) * 0.03125).tanh() * 32.0
}

fn softcap(_: &Inputs) -> CudaLaunch {
    let launch = GGML.launch("softcap.cu", "softcap_f32").over(1, 256);
    launch.input("x").output(0).floats(&[0.03125, 32.0]).ints(&[250])
}

fn unary(operation: &str) -> CudaLaunch {
    let launch = GGML.launch("unary.cu", &format!("unary_op_kernel<{operation}, float>"));
    launch.over(1, 256).input("x").output(0).ints(&[250])
}

#[parity_test(stress, variants(), cuda_kernels(gelu_erf))]
fn gelu(g: &Graph) -> Expr {
    g.randn("x", [250]).gelu()
}

fn gelu_erf(_: &Inputs) -> CudaLaunch {
    unary("op_gelu_erf")
}

#[parity_test(variants(), cuda_kernels(softplus))]
fn soft_relu(g: &Graph) -> Expr {
    g.randn("x", [250]).map("softplus", |x| x.max(0.0) + (-x.abs()).exp().ln_1p())
}

/// The kernel computes `log(1 + exp(x))` without `log1p`, so it loses all digits far below zero.
#[parity_test(stress(only(large)), variants(), cuda_kernels(softplus), should_fail = wrong)]
fn soft_relu_far_below_zero(g: &Graph) -> Expr {
    soft_relu(g)
}

fn softplus(_: &Inputs) -> CudaLaunch {
    unary("op_softplus")
}

#[parity_test(dtypes(f16), stress, variants(), cuda_kernels(unary_gated))]
fn swiglu(g: &Graph) -> Expr {
    g.randn("x", [2, 125]).silu() * g.randn("gate", [2, 125])
}

fn unary_gated(_: &Inputs) -> CudaLaunch {
    let launch = GGML.launch("unary.cu", "unary_gated_op_kernel<op_silu, half>").over(1, 256);
    launch.inputs(&["x", "gate"]).output(0).longs(&[250, 125, 125, 125])
}

#[parity_test(stress, variants(), cuda_kernels(fwht))]
fn hadamard(g: &Graph) -> Expr {
    let butterflies = |x: Expr, step: usize| {
        let pairs = x.reshape([5, 32 >> step, 2, 1 << step]);
        let (a, b) = (pairs.narrow(2, 0, 1), pairs.narrow(2, 1, 1));
        Expr::cat(&[a + b, a - b], 2)
    };
    (0..6).fold(g.randn("x", [5, 64]) * 0.125, butterflies).reshape([5, 64])
}

fn fwht(_: &Inputs) -> CudaLaunch {
    let launch = GGML.launch("fwht.cu", "fwht_cuda<64, float>").grid([2, 1, 1]).block([32, 4, 1]);
    launch.input("x").output(0).longs(&[5]).scalar(0.125f32)
}

const POSITIONS: [usize; 3] = [0, 7, 4000];
const HEADS: usize = 2;
const WIDTH: usize = 64;
/// The ratio of each pair's rotation frequency to that of the pair before it.
const SLOWING: f32 = 0.75;

#[parity_test(stress(fixed(positions, pairs, slowing)), variants(), cuda_kernels(rope_neox))]
fn rope(g: &Graph) -> Expr {
    let positions = g.sample("positions", [3, 1, 1], Fill::values(POSITIONS.map(|at| at as f64)));
    let pairs = g.sample(
        "pairs",
        [WIDTH / 2],
        Fill::values(Vec::from_iter((0..WIDTH / 2).map(|at| at as f64))),
    );
    let angles = positions * g.sample("slowing", [1], Fill::constant(SLOWING.into())).powf(pairs);
    rotate_halves(g.randn("x", [POSITIONS.len(), HEADS, WIDTH]), angles.cos(), angles.sin())
}

fn rope_neox(_: &Inputs) -> CudaLaunch {
    let strides = [WIDTH, HEADS * WIDTH, 0];
    GGML.launch("rope.cu", "rope_neox<true, false, float, float>")
        .grid([POSITIONS.len() * HEADS, 1, 1])
        .block([1, 256, 1])
        .input("x")
        .output(0)
        .ints(&[[WIDTH, HEADS, POSITIONS.len()], strides, strides].concat())
        .ints(&[WIDTH, 0])
        .int_table(POSITIONS)
        .floats(&[1.0, 0.0, 1.0])
        .by_value(&[0f32; 2])
        .scalar(SLOWING)
        .null()
        .null()
        .scalar(0)
        .scalar(false)
}

const KEYS: usize = 512;

/// Attention of one query for each head, over an f16 cache of keys and values.
#[parity_test(stress, variants(), cuda_kernels(flash_attn_ext_vec))]
fn attention(g: &Graph) -> Expr {
    let half = |name, shape: &[usize]| {
        g.sample(name, shape, Fill::normal(0.0, 1.0).dtype(DType::F16)).to_dtype(DType::F32)
    };
    let (k, v) = (half("k", &[HEADS, KEYS, WIDTH]), half("v", &[HEADS, KEYS, WIDTH]));
    let logits = (g.randn("q", [HEADS, 1, WIDTH]) * 0.125).matmul(k.transpose(1, 2));
    (logits + half("mask", &[KEYS])).softmax(-1).matmul(v)
}

fn flash_attn_ext_vec(_: &Inputs) -> CudaLaunch {
    let (query_bytes, key_bytes) = (4 * WIDTH, 2 * WIDTH);
    let cache_strides =
        |launch: CudaLaunch| launch.ints(&[key_bytes, KEYS * key_bytes]).longs(&[0]);
    let launch = GGML
        .launch("fattn-vec.cuh", "flash_attn_ext_vec<64, 1, GGML_TYPE_F16, GGML_TYPE_F16, false>")
        .grid([1, 1, HEADS])
        .block([32, 4, 1])
        .inputs(&["q", "k", "v", "mask"])
        .null()
        .null()
        .output(0)
        .null()
        .floats(&[0.125, 0.0, 1.0, 1.0])
        .ints(&[HEADS])
        .scalar(0f32)
        .ints(&[WIDTH])
        .by_value(&divisor(1))
        .ints(&[HEADS, 1, query_bytes, query_bytes, 0])
        .ints(&[WIDTH, KEYS, HEADS, 1]);
    cache_strides(cache_strides(launch)).ints(&[1, 1, 1, 2 * KEYS, 0]).longs(&[0])
}
