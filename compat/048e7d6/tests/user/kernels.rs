//! The forms of Rust kernels, CUDA kernels and backends.

use crate::each;
use tensor_parity::half::{bf16, f16};
use tensor_parity::prelude::*;
use tensor_parity::{CudaScalar, Eager, Fused, KernelOutputs};

#[parity_test(
    dtypes(f16, bf16, f32, f64),
    variants(),
    kernels(generic<T>, elsewhere::inferred::<_>(ulp = 0), fallible, own_type),
    backends(built = Eager, boxed(ulp = 0) = Box::new(Eager))
)]
fn negation(g: &Graph) -> Expr {
    -g.randn("x", [2, 5])
}

fn generic<T: Float>(inputs: &Inputs) -> Output<T> {
    let mut y = inputs.output(0);
    y.iter_mut().zip(inputs.slice::<T>("x")).for_each(|(y, &x): (&mut T, _)| *y = -x);
    y
}

mod elsewhere {
    pub fn inferred<T: tensor_parity::Float>(
        inputs: &tensor_parity::Inputs,
    ) -> [tensor_parity::Output<T>; 1] {
        [super::generic(inputs)]
    }
}

fn fallible(inputs: &Inputs) -> Result<Vec<HostTensor>, std::io::Error> {
    Ok(vec![each(inputs, |x| -x)])
}

struct Wrapped(HostTensor);

impl KernelOutputs for Wrapped {
    fn into_outputs(self) -> Result<Vec<HostTensor>, Error> {
        self.0.into_outputs()
    }
}

fn own_type(inputs: &Inputs) -> Wrapped {
    Wrapped(each(inputs, |x| -x))
}

#[parity_test(kernels(pair), backends(fused = Fused::cpu()))]
fn two_outputs(g: &Graph) -> Result<(Expr, Expr), Error> {
    let x = g.randn("x", [2, 5]);
    Ok((-x, x.abs()))
}

fn pair(inputs: &Inputs) -> (Output<f32>, HostTensor) {
    (generic(inputs), each(inputs, f64::abs))
}

#[parity_test(dtypes(f32, bf16), variants(fused_gpu, fused_gpu_emulated), cuda_kernels(two_launches, overrun(should_fail = memory)))]
fn scaled_sum(g: &Graph) -> Expr {
    (g.randn("x", [4, 8]) * g.scalar("scale", 2.0)).sum(-1)
}

const SOURCE: &str = r"
#include <cuda_bf16.h>

template <typename T> __global__ void scale(const T *x, float *scaled, float by) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    scaled[at] = float(x[at]) * by;
}

template <typename T> __global__ void sum(const float *scaled, const float *zero, T *y, int n) {
    extern __shared__ float row[];
    row[threadIdx.x] = scaled[blockIdx.x * n + threadIdx.x];
    __syncthreads();
    if (threadIdx.x > 0) return;
    float total = *zero + float(y[blockIdx.x]);
    for (int i = 0; i < n; i++) total += row[i];
    y[blockIdx.x] = T(total);
}

template <typename T> __global__ void overrun(T *y) { y[threadIdx.x] = T(1.0f); }
";

fn launch(inputs: &Inputs, kernel: &str) -> CudaLaunch {
    CudaLaunch::new(SOURCE, &format!("{kernel}<{}>", CudaLaunch::type_name(inputs["x"].dtype())))
}

fn two_launches(inputs: &Inputs) -> CudaLaunch {
    let by_row = |kernel| launch(inputs, kernel).grid([4, 1, 1]).block([8, 1, 1]);
    let scale = by_row("scale").input("x").scratch("scaled", 32, DType::F32);
    let sum = by_row("sum").shared_memory(32).scratch("scaled", 32, DType::F32);
    let sum = sum.zeroed_scratch("zero", 1, DType::F32).zeroed_output(0).scalar(8i32);
    scale.scalar(inputs.scalar("scale") as f32).then(sum)
}

fn overrun(inputs: &Inputs) -> CudaLaunch {
    launch(inputs, "overrun").block([5, 1, 1]).output(0)
}

#[parity_test(variants(), cuda_kernels(every_scalar))]
fn arguments(g: &Graph) -> Expr {
    g.sample("x", [15], Fill::values((1..=15).map(f64::from).collect::<Vec<_>>()))
}

fn every_scalar(_: &Inputs) -> CudaLaunch {
    let source = r"
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        __global__ void list(float *y, bool a, signed char b, short c, int d, long long e, long long f,
                unsigned char g, unsigned short h, unsigned i, unsigned long long j, size_t k,
                __half l, __nv_bfloat16 m, float n, double o) {
            float all[] = {float(a), float(b), float(c), float(d), float(e), float(f), float(g), float(h),
                float(i), float(j), float(k), float(l), float(m), n, float(o)};
            for (int at = 0; at < 15; at++) y[at] = all[at];
        }";
    let launch = CudaLaunch::new(source, "list").output(0).scalar(CudaScalar::from(true));
    let launch = launch.scalar(2i8).scalar(3i16).scalar(4i32).scalar(5i64).scalar(6isize);
    let launch = launch.scalar(7u8).scalar(8u16).scalar(9u32).scalar(10u64).scalar(11usize);
    launch.scalar(f16::from_f32(12.0)).scalar(bf16::from_f32(13.0)).scalar(14f32).scalar(15f64)
}

#[test]
fn dtypes_keep_their_names_in_cuda() {
    let all = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::Bool, DType::I64];
    let names = ["__half", "__nv_bfloat16", "float", "double", "bool", "long long"];
    assert_eq!(all.map(CudaLaunch::type_name), names);
}
