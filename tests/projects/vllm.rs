//! vLLM's CUDA kernels. The comment on a `should_fail` test gives the cause of the failure.

use crate::launching::{Arguments, matrix};
use crate::sources::VLLM;
use crate::{rotate_halves, rotate_neighbours};
use tensor_parity::prelude::*;

const EPS: f32 = 1e-5;

/// A kernel of the namespace `vllm`. `$T` in its name stands for PyTorch's type of the input `x`.
fn typed(inputs: &Inputs, file: &str, kernel: &str) -> CudaLaunch {
    let element = match inputs["x"].dtype() {
        DType::F16 => "c10::Half",
        DType::BF16 => "c10::BFloat16",
        other => CudaLaunch::type_name(other),
    };
    VLLM.launch(file, &format!("vllm::{}", kernel.replace("$T", element)))
}

#[parity_test(dtypes(bf16), stress, variants(), cuda_kernels(rms_norm))]
fn weighted_rms_norm(g: &Graph) -> Expr {
    g.randn("x", [3, 1000]).rms_norm(g.randn("w", [1000]), EPS.into())
}

fn rms_norm(inputs: &Inputs) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch =
        typed(inputs, "layernorm_kernels.cu", "rms_norm_kernel<$T, 8, 2, true>").over(rows, n / 8);
    let launch = launch.output(0).input("x").longs(&[n, 0, 0, 0, 0]);
    launch.input("w").longs(&[0]).scalar(EPS).ints(&[rows, n])
}

#[parity_test(dtypes(f16), stress, variants(), cuda_kernels(fused_add_vectors, fused_add_scalars))]
fn residual_rms_norm(g: &Graph) -> Vec<Expr> {
    let sum = g.randn("x", [3, 1000]) + g.randn("residual", [3, 1000]);
    vec![sum.rms_norm(g.randn("w", [1000]), EPS.into()), sum]
}

fn fused_add(inputs: &Inputs, width: usize) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let kernel = format!("fused_add_rms_norm_kernel<$T, {width}, true>");
    let launch = typed(inputs, "layernorm_kernels.cu", &kernel).over(rows, n);
    let launch = launch.in_place("x", 0).longs(&[n]).in_place("residual", 1);
    launch.input("w").scalar(EPS).ints(&[rows, n]).longs(&[n])
}

fn fused_add_vectors(inputs: &Inputs) -> CudaLaunch {
    fused_add(inputs, 8)
}

fn fused_add_scalars(inputs: &Inputs) -> CudaLaunch {
    fused_add(inputs, 0)
}

const TOKENS: usize = 5;
const HEADS: usize = 3;
const WIDTH: usize = 32;

fn rotated(g: &Graph, rotate: fn(Expr, Expr, Expr) -> Expr) -> Expr {
    let cache = g.sample("cache", [20, 1, WIDTH], Fill::uniform(-1.0, 1.0));
    let angles = cache.index_select(g.sample("positions", [TOKENS], Fill::indices(20)), 0);
    let [cos, sin] = [0, WIDTH / 2].map(|start| angles.narrow(-1, start, WIDTH / 2));
    rotate(g.randn("x", [TOKENS, HEADS, WIDTH]), cos, sin)
}

fn rotary_embedding(inputs: &Inputs, is_neox: bool) -> CudaLaunch {
    typed(inputs, "pos_encoding_kernels.cu", &format!("rotary_embedding_kernel<$T, $T, {is_neox}>"))
        .over(TOKENS, HEADS * WIDTH / 2)
        .input("positions")
        .in_place("x", 0)
        .null()
        .input("cache")
        .ints(&[WIDTH])
        .longs(&[HEADS * WIDTH, 0, WIDTH])
        .ints(&[HEADS, HEADS, WIDTH])
        .longs(&[0])
        .scalar(false)
}

#[parity_test(dtypes(bf16), stress, variants(), cuda_kernels(rotary_neox))]
fn rope_of_halves(g: &Graph) -> Expr {
    rotated(g, rotate_halves)
}

fn rotary_neox(inputs: &Inputs) -> CudaLaunch {
    rotary_embedding(inputs, true)
}

#[parity_test(dtypes(f16), stress, variants(), cuda_kernels(rotary_gptj))]
fn rope_of_neighbours(g: &Graph) -> Expr {
    rotated(g, rotate_neighbours)
}

fn rotary_gptj(inputs: &Inputs) -> CudaLaunch {
    rotary_embedding(inputs, false)
}

#[parity_test(dtypes(bf16), stress, variants(), cuda_kernels(act_and_mul))]
fn swiglu(g: &Graph) -> Expr {
    let x = g.randn("x", [3, 512]);
    x.narrow(1, 0, 256).silu() * x.narrow(1, 256, 256)
}

fn act_and_mul(inputs: &Inputs) -> CudaLaunch {
    let kernel = "act_and_mul_kernel<$T, __nv_bfloat162, vllm::silu_kernel<$T>, \
                  vllm::packed_silu_kernel<__nv_bfloat162>, true, true, false>";
    let launch = typed(inputs, "activation_kernels.cu", kernel).over(3, 32);
    launch.output(0).input("x").ints(&[256]).floats(&[0.0, 1.0, 0.0])
}

#[parity_test(stress, variants(), cuda_kernels(gelu_new))]
fn gelu_tanh(g: &Graph) -> Expr {
    g.randn("x", [3, 250]).gelu_tanh()
}

/// The kernel computes `1 + tanh` in f16, which cancels for negative arguments.
#[parity_test(dtypes(f16), variants(), cuda_kernels(gelu_new), should_fail = wrong)]
fn gelu_tanh_in_f16(g: &Graph) -> Expr {
    gelu_tanh(g)
}

fn gelu_new(inputs: &Inputs) -> CudaLaunch {
    let kernel = "activation_kernel<$T, vllm::gelu_new_kernel<$T>, false>";
    typed(inputs, "activation_kernels.cu", kernel).over(3, 250).output(0).input("x").ints(&[250])
}

/// The kernel deliberately treats a log-sum-exp of +Inf as -Inf, meaning no keys, so the test
/// leaves out the `nonfinite` stress families.
#[parity_test(stress(except(nonfinite)), variants(), cuda_kernels(merge_attn_states))]
fn merged_attention(g: &Graph) -> Expr {
    let [x, y] = ["x", "y"].map(|name| g.randn(name, [TOKENS, HEADS, WIDTH]));
    let sums = ["x_sums", "y_sums"].map(|name| g.randn(name, [TOKENS, HEADS, 1]));
    let shares = Expr::cat(&sums, -1).softmax(-1);
    x * shares.narrow(-1, 0, 1) + y * shares.narrow(-1, 1, 1)
}

fn merge_attn_states(inputs: &Inputs) -> CudaLaunch {
    typed(inputs, "attention/merge_attn_states.cu", "merge_attn_states_kernel<$T, $T, 128, false>")
        .over(1, 128)
        .output(0)
        .null()
        .inputs(&["x", "x_sums", "y", "y_sums"])
        .ints(&[TOKENS, HEADS, WIDTH, WIDTH, WIDTH])
        .ints(&[1, HEADS].repeat(3))
        .ints(&[TOKENS])
        .null()
}

/// Launches one of the router's kernels. They deliberately write 0 for NaN, so their tests leave
/// out the `nonfinite` stress families.
fn router(inputs: &Inputs, name: &str) -> CudaLaunch {
    let (rows, n) = matrix(inputs);
    let launch = typed(inputs, "moe/topk_softmax_kernels.cu", &format!("moe::{name}<256, $T>"));
    launch.over(rows, 256).input("x").null().output(0).ints(&[n]).longs(&[n])
}

#[parity_test(stress(except(nonfinite)), variants(), cuda_kernels(moe_softmax))]
fn router_softmax(g: &Graph) -> Expr {
    g.randn("x", [4, 300]).softmax(-1)
}

fn moe_softmax(inputs: &Inputs) -> CudaLaunch {
    router(inputs, "moeSoftmax")
}

#[parity_test(stress(except(nonfinite)), fast_math, variants(), cuda_kernels(moe_sigmoid))]
fn router_sigmoid(g: &Graph) -> Expr {
    g.randn("x", [4, 300]).sigmoid()
}

fn moe_sigmoid(inputs: &Inputs) -> CudaLaunch {
    router(inputs, "moeSigmoid")
}

#[parity_test(stress, variants(), cuda_kernels(repetition_penalties))]
fn penalised(g: &Graph) -> Expr {
    let (x, penalty) =
        (g.randn("x", [3, 500]), g.sample("penalty", [3, 1], Fill::uniform(1.0, 2.0)));
    let [asked, said] = ["asked", "said"].map(|name| g.sample(name, [3, 500], Fill::mask(0.2)));
    let lowered = x.gt(0.0).where_cond(x / penalty, x * penalty);
    asked.where_cond(lowered, said.where_cond(lowered, x))
}

fn repetition_penalties(inputs: &Inputs) -> CudaLaunch {
    let launch = typed(inputs, "sampler.cu", "apply_repetition_penalties_kernel<$T>");
    let launch = launch.grid([3, 2, 1]).block([256, 1, 1]).in_place("x", 0);
    launch.inputs(&["asked", "said", "penalty"]).ints(&[3, 500, 256])
}
