//! How to test your own Rust and CUDA kernels, as explained in docs/guides.
//!
//! Each kernel has a bug that a test with one shape and normally distributed values can miss.
//! `should_fail` names the expected verdict, so these tests pass. Remove it to see them fail.

use tensor_parity::prelude::*;

/// The graph that the kernel `mine` should compute. `#[dim]` sweeps the row length, `stress` adds
/// hard input values, and `variants()` leaves out the built-in variants.
#[parity_test(dtypes(f32, bf16), stress, variants(), kernels(mine<T>(should_fail = nonfinite)))]
fn softmax(g: &Graph, #[dim(1..=257)] n: usize) -> Expr {
    g.randn("x", [4, n]).softmax(-1)
}

/// Passes the test's inputs to the kernel. `T` is the Rust type of the test's dtype.
fn mine<T: Float>(inputs: &Inputs) -> Output<T> {
    let mut y = inputs.output(0);
    online_softmax(inputs.slice("x"), &mut y, inputs["x"].shape()[1]);
    y
}

/// The bug: if a row starts with -Inf, as a masked row can, `max - next` is NaN.
fn online_softmax<T: Float>(x: &[T], y: &mut [T], n: usize) {
    for (x, y) in x.chunks(n).zip(y.chunks_mut(n)) {
        let (mut max, mut sum) = (f32::NEG_INFINITY, 0.0);
        for x in x.iter().map(|x| x.to_f32()) {
            let next = max.max(x);
            (max, sum) = (next, sum * (max - next).exp() + (x - next).exp());
        }
        x.iter().zip(y).for_each(|(x, y)| *y = T::from_f32((x.to_f32() - max).exp() / sum));
    }
}

/// `cuda_kernels` generates two tests: `row_sum` for a GPU, and `row_sum_emulated`, which runs on
/// the CPU with the feature `cuda-emulator`.
#[parity_test(variants(), cuda_kernels(row_sum(should_fail = wrong)))]
fn sum(g: &Graph, #[dim(1..=1025)] n: usize) -> Expr {
    g.randn("x", [4, n]).sum(-1)
}

/// Describes the launch. The arguments are given in the order of the kernel's parameters.
fn row_sum(inputs: &Inputs) -> CudaLaunch {
    let launch = CudaLaunch::new(ROW_SUM, "row_sum").grid([4, 1, 1]).block([64, 1, 1]);
    launch.input("x").output(0).scalar(inputs["x"].shape()[1] as i32)
}

/// The bug: the shuffle only sums the first of the two warps, so the result is wrong for `n > 32`.
const ROW_SUM: &str = r"
__global__ void row_sum(const float *x, float *y, int n) {
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[blockIdx.x * n + i];
    for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(0xffffffff, sum, by);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}";

fn main() {
    println!("Run this example's tests: cargo test --example own_kernels -- --show-output");
}
