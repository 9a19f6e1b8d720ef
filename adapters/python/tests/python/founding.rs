//! Runs the four public bug reports in `examples/` on the engines that they were reported for, or
//! on the most similar engine that is available.

#![allow(dead_code, reason = "the examples have a `main`")]

#[path = "../../../../examples/addmm.rs"]
mod addmm;
#[path = "../../../../examples/batch_attention.rs"]
mod batch_attention;
#[path = "../../../../examples/layer_norm.rs"]
mod layer_norm;
#[path = "../../../../examples/rope.rs"]
mod rope;

use tensor_parity::prelude::*;
use tensor_parity_python::{OnnxRuntime, Torch};

/// PyTorch's eager result equals ours bit for bit. Inductor rounds only once, and so differs from
/// it by more than the bug report's tolerance.
#[ignore = "needs Python with torch"]
#[parity_test(dtypes(bf16), variants(), backends(
    torch(ulp = 0) = Torch::eager(),
    inductor(rounding = once) = Torch::inductor(),
    reporters_rule(atol = 1.5 / 256.0, should_fail = rounding) = Torch::inductor(),
))]
fn rope_is_rounding(g: &Graph) -> Expr {
    rope::rope(g)
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(
    torch = Torch::eager(),
    inductor = Torch::inductor(),
    reporters_rule(rtol = 1.3e-6, atol = 1e-5, should_fail = rounding) = Torch::inductor(),
))]
fn addmm_is_rounding(g: &Graph) -> Expr {
    addmm::addmm(g)
}

#[ignore = "needs Python with torch"]
#[parity_test(nonfinite = forbid, variants(), backends(torch = Torch::eager(), inductor = Torch::inductor()))]
fn layer_norm_is_finite_in_f32(g: &Graph) -> Expr {
    layer_norm::in_f32(g)
}

/// Eager PyTorch and Inductor give the same row of NaN, although no input is NaN.
#[ignore = "needs Python with torch"]
#[parity_test(dtypes(f16), variants(), backends(
    torch = Torch::eager(),
    inductor = Torch::inductor(),
    torch_new_nan(nonfinite = no_new_nan, should_fail = nonfinite) = Torch::eager(),
    inductor_new_nan(nonfinite = no_new_nan, should_fail = nonfinite) = Torch::inductor(),
))]
fn layer_norm_overflows_in_f16(g: &Graph) -> Expr {
    layer_norm::in_f32(g)
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(torch = Torch::eager(), inductor(should_fail = nonfinite) = Torch::inductor()))]
fn inductor_drops_the_cast(g: &Graph) -> Expr {
    layer_norm::cast_inside(g)
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(torch = Torch::eager(), inductor = Torch::inductor()))]
fn layer_norm_has_a_stable_variance(g: &Graph) -> Expr {
    layer_norm::large_mean(g)
}

#[ignore = "needs Python with onnxruntime"]
#[parity_test(dtypes(f16), batch_invariant(x, q), variants(), backends(ort = OnnxRuntime::cpu()))]
fn attention_is_batch_invariant(g: &Graph) -> (Expr, Expr) {
    batch_attention::batch_attention(g)
}

mod on_cuda {
    use super::*;

    #[ignore = "needs Python with torch, and a GPU"]
    #[parity_test(dtypes(bf16), layouts, variants(), backends(
        torch(ulp = 0) = Torch::eager().cuda(),
        inductor(rounding = once) = Torch::inductor().cuda(),
    ))]
    fn rope_is_rounding(g: &Graph) -> Expr {
        rope::rope(g)
    }

    /// By default PyTorch lets cuDNN's convolutions use tf32.
    #[ignore = "needs Python with torch, and a GPU"]
    #[parity_test(matmul = tf32, variants(), backends(torch = Torch::eager().cuda(), inductor = Torch::inductor().cuda()))]
    fn addmm_is_rounding(g: &Graph) -> Expr {
        addmm::addmm(g)
    }

    #[ignore = "needs Python with torch, and a GPU"]
    #[parity_test(nonfinite = forbid, variants(), backends(torch = Torch::eager().cuda(), inductor = Torch::inductor().cuda()))]
    fn layer_norm_is_finite_in_f32(g: &Graph) -> Expr {
        layer_norm::in_f32(g)
    }

    #[ignore = "needs Python with torch, and a GPU"]
    #[parity_test(dtypes(f16), variants(), backends(torch = Torch::eager().cuda(), inductor = Torch::inductor().cuda()))]
    fn attention_is_rounding(g: &Graph) -> (Expr, Expr) {
        batch_attention::batch_attention(g)
    }

    #[ignore = "needs Python with torch, and a GPU"]
    #[parity_test(variants(), backends(
        torch = Torch::eager().cuda(),
        inductor(should_fail = nonfinite) = Torch::inductor().cuda(),
    ))]
    fn inductor_drops_the_cast(g: &Graph) -> Expr {
        layer_norm::cast_inside(g)
    }
}
