//! Libraries whose kernels run through their own launchers.

use crate::launching::Arguments;
use crate::sources::{CUTLASS, FLASH_ATTENTION, FLASHINFER};
use tensor_parity::prelude::*;

#[parity_test(dtypes(f16), variants(), cuda_kernels(flash_attention), fast_math, nondeterministic)]
fn attention_and_gradients(g: &Graph, #[values(128, 200)] n: usize) -> Vec<Expr> {
    let [q, k, v, dy] = ["q", "k", "v", "dy"].map(|name| g.randn(name, [1, 2, n, 64]));
    let y = q.attention(k, v, Attention::new().causal());
    [vec![y], y.grads(&[q, k, v], dy)].concat()
}

fn flash_attention(inputs: &Inputs) -> CudaLaunch {
    let launch = FLASH_ATTENTION.call("flash_attention.cu", "forward_and_backward").arch("sm_80");
    (0..4)
        .fold(launch.inputs(&["q", "k", "v", "dy"]), CudaLaunch::output)
        .ints(&inputs["q"].shape()[1..3])
}

const SIZES: [usize; 3] = [264, 136, 456];

#[parity_test(dtypes(f16), variants(), cuda_kernels(ampere, hopper))]
fn product_along_rows(g: &Graph) -> Expr {
    let [m, n, k] = SIZES;
    g.randn("a", [m, k])
        .to_dtype(DType::F32)
        .matmul(g.randn("b", [n, k]).to_dtype(DType::F32).transpose(0, 1))
}

#[parity_test(dtypes(f16), variants(), cuda_kernels(hopper_transposed))]
fn product(g: &Graph) -> Expr {
    let [m, n, k] = SIZES;
    g.randn("a", [m, k]).to_dtype(DType::F32).matmul(g.randn("b", [k, n]).to_dtype(DType::F32))
}

fn by_cutlass(file: &str, function: &str, architecture: &str) -> CudaLaunch {
    CUTLASS.call(file, function).arch(architecture).inputs(&["a", "b"]).output(0).ints(&SIZES)
}

fn ampere(_: &Inputs) -> CudaLaunch {
    by_cutlass("cutlass_sm80.cu", "product", "sm_80")
}

fn hopper(_: &Inputs) -> CudaLaunch {
    by_cutlass("cutlass_sm90.cu", "multiply<layout::ColumnMajor>", "sm_90a")
}

fn hopper_transposed(_: &Inputs) -> CudaLaunch {
    by_cutlass("cutlass_sm90.cu", "multiply<layout::RowMajor>", "sm_90a")
}

#[parity_test(dtypes(f16), variants(), cuda_kernels(flashinfer), fast_math)]
fn decode(g: &Graph, #[values(77, 1500)] n: usize) -> Expr {
    let [k, v] = ["k", "v"].map(|name| g.randn(name, [1, 4, n, 64]));
    g.randn("q", [1, 4, 1, 64]).attention(k, v, Attention::new())
}

fn flashinfer(inputs: &Inputs) -> CudaLaunch {
    FLASHINFER
        .call("flashinfer.cu", "decode")
        .inputs(&["q", "k", "v"])
        .output(0)
        .ints(&inputs["k"].shape()[1..3])
}
