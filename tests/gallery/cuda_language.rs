//! Correct kernels in everyday CUDA style, from `language.cu`. They must pass both on a GPU and in
//! the emulator.

use tensor_parity::prelude::*;

const SOURCE: &str = include_str!("language.cu");

fn typed(kernel: &str, inputs: &Inputs) -> CudaLaunch {
    CudaLaunch::new(SOURCE, &format!("{kernel}<{}>", CudaLaunch::type_name(inputs["x"].dtype())))
}

#[parity_test(
    dtypes(f16, bf16, f32),
    variants(),
    cuda_kernels(block_softmax),
    stress,
    layouts,
    batch_invariant(x)
)]
fn softmax(g: &Graph, #[dim(1..=1025)] n: usize) -> Expr {
    g.randn("x", [3, n]).softmax(-1)
}

fn block_softmax(inputs: &Inputs) -> CudaLaunch {
    let x = &inputs["x"];
    let launch = typed("softmax", inputs).grid([3, 1, 1]).block([96, 1, 1]).input("x").output(0);
    launch.scalar(x.shape()[1] as i32).scalar(x.strides()[0]).scalar(x.strides()[1])
}

#[parity_test(dtypes(f16, bf16), variants(), cuda_kernels(in_pairs))]
fn packed_arithmetic(g: &Graph) -> Expr {
    let x = g.randn("x", [512]);
    (x * x + 1.0).rsqrt() * x.maximum(-x).exp() - x / 4.0
}

fn in_pairs(inputs: &Inputs) -> CudaLaunch {
    let pair = if inputs["x"].dtype() == DType::F16 { "half2" } else { "__nv_bfloat162" };
    CudaLaunch::new(SOURCE, &format!("pairs<{pair}>"))
        .grid([2, 1, 1])
        .block([128, 1, 1])
        .input("x")
        .output(0)
}

#[parity_test(variants(), cuda_kernels(votes))]
fn counts(g: &Graph) -> (Expr, Expr) {
    let is_positive = g.randn("x", [4, 64]).gt(0.0);
    (is_positive.sum(-1), is_positive.reshape([8, 32]).sum(-1))
}

fn votes(_: &Inputs) -> CudaLaunch {
    CudaLaunch::new(SOURCE, "counting::votes")
        .grid([1, 2, 2])
        .block([16, 4, 1])
        .input("x")
        .output(0)
        .output(1)
}

#[parity_test(dtypes(f32, f64), variants(), cuda_kernels(two_launches))]
fn centered(g: &Graph) -> Expr {
    let x = g.randn("x", [5000]);
    x - x.mean(0)
}

fn two_launches(inputs: &Inputs) -> CudaLaunch {
    let dtype = inputs["x"].dtype();
    let step = |kernel| {
        typed(kernel, inputs)
            .grid([20, 1, 1])
            .block([256, 1, 1])
            .input("x")
            .scratch("partial", 20, dtype)
    };
    step("partial_sums")
        .scalar(5000)
        .shared_memory(256 * dtype.size())
        .then(step("subtract_mean").output(0).scalar(5000))
}

#[parity_test(variants(), cuda_kernels(tiled))]
fn matmul(g: &Graph, #[dim(1..=40)] m: usize, #[dim(1..=40)] k: usize) -> Expr {
    g.randn("a", [m, k]).matmul(g.randn("b", [k, 19]))
}

fn tiled(inputs: &Inputs) -> CudaLaunch {
    let (m, k) = (inputs["a"].shape()[0], inputs["a"].shape()[1]);
    let launch = CudaLaunch::new(include_str!("../../benches/tiled.cu"), "matmul")
        .grid([2, m.div_ceil(16), 1])
        .block([16, 16, 1]);
    launch.input("a").input("b").output(0).scalar(m as i32).scalar(k as i32).scalar(19)
}
