//! Checks that CUDA's functions and instructions behave as its manuals say, both on a GPU and in
//! the emulator.

use crate::exhibit;
use tensor_parity::prelude::*;

/// Declares a test for each named kernel of `conformance.cu`. A kernel's output is 0, or the line
/// number of a check that failed.
macro_rules! conforms {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[parity_test(variants(), cuda_kernels(checks))]
            fn failed_line(g: &Graph) -> Expr {
                g.input("none", HostTensor::from_vec(vec![0i64], [1]))
            }

            fn checks(_: &Inputs) -> CudaLaunch {
                let launch = CudaLaunch::new(include_str!("conformance.cu"), stringify!($name));
                launch.block([64, 1, 1]).shared_memory(1024).zeroed_output(0)
            }
        }
    )*};
}

conforms!(standard_names, casts, floats, integers, halves, quarters, warps, groups, collectives);
conforms!(sorting, narrow_limits, instructions, copies, same_dynamic_array);

fn product(a: Expr, b: Expr) -> Expr {
    a.to_dtype(DType::F32).matmul(b.to_dtype(DType::F32).transpose(0, 1))
}

fn by_one_warp(kernel: &str, inputs: &Inputs) -> CudaLaunch {
    let launch = CudaLaunch::new(include_str!("tensor_cores.cu"), kernel).block([32, 1, 1]);
    launch.input("a").input("b").output(0).scalar(inputs["a"].shape()[1] as i32)
}

fn wmma(inputs: &Inputs) -> CudaLaunch {
    by_one_warp(&format!("with_wmma<{}>", CudaLaunch::type_name(inputs["a"].dtype())), inputs)
}

fn ptx(inputs: &Inputs) -> CudaLaunch {
    by_one_warp("with_ptx<true>", inputs)
}

fn bytes(inputs: &Inputs) -> CudaLaunch {
    by_one_warp("with_bytes", inputs)
}

#[parity_test(dtypes(f16, bf16), variants(), cuda_kernels(wmma), stress)]
fn products(g: &Graph) -> Expr {
    product(g.randn("a", [16, 64]), g.randn("b", [16, 64]))
}

#[parity_test(dtypes(f16), variants(), cuda_kernels(wmma, ptx))]
fn long_positive_products(g: &Graph) -> Expr {
    let operand = |name| g.sample(name, [16, 4096], Fill::uniform(0.0, 1.0));
    product(operand("a"), operand("b"))
}

#[parity_test(variants(), cuda_kernels(bytes), ulp = 0)]
fn integer_products(g: &Graph) -> Expr {
    let operand = |name| g.sample(name, [16, 64], Fill::indices(256)).to_dtype(DType::F32) - 128.0;
    product(operand("a"), operand("b"))
}

/// Each exact sum is 1.75 ulp above 1. Rounding would give 2 ulp above 1, but tensor cores
/// truncate, and give 1 ulp above 1.
#[parity_test(dtypes(f16), variants(), cuda_kernels(wmma, ptx), ulp = 0)]
fn sums_are_cut_and_not_rounded(g: &Graph) -> Expr {
    let rows = |second: f32| {
        HostTensor::from_f32(
            [&[1.0, second][..], &[0.0; 14]].concat().repeat(16),
            [16, 16],
            DType::F16,
        )
    };
    _ = g.input("a", rows(1.75 / 4096.0));
    _ = g.input("b", rows(1.0 / 2048.0));
    g.sample("expected", [16, 16], Fill::constant(1.0)).to_dtype(DType::F32)
        + f64::from(f32::EPSILON)
}

/// Compares the emulator's model of Hopper's tensor core sums with a real GPU, bit for bit. Older
/// GPUs add the products in groups of another size, and fail this test.
#[parity_test(dtypes(f16, bf16), variants(), cuda_kernels(wmma), ulp = 0)]
fn products_have_the_emulators_bits(
    g: &Graph,
    #[values(0.0, 1.0)] mean: f64,
    #[values(1.0, 1e-4)] scale: f64,
) -> Result<Expr, Error> {
    let operands = |g: &Graph| {
        ["a", "b"].map(|name| g.sample(name, [16, 1024], Fill::normal(mean * scale, scale)))
    };
    let case = Case::with_seed(g.dtype(), g.seed(), |g| {
        let [a, b] = operands(g);
        product(a, b)
    });
    let emulated = case.outputs_of(&tensor_parity::__suite::emulated(wmma))?.remove(0);
    _ = operands(g);
    Ok(g.input("emulated", emulated))
}

mod emulator_only {
    use super::*;

    exhibit! {
        /// The kernel reads the tiles without waiting for their asynchronous copies.
        missing_wait(dtypes(f16)) cuda_kernels fails with memory, saying ["a race, such as a missing wait"];
        graph(g: &Graph) { product(g.randn("a", [16, 32]), g.randn("b", [16, 32])) }
        kernel(inputs) -> CudaLaunch { by_one_warp(&format!("with_ptx<{}>", !FAULTY), inputs) }
    }
}
