//! What the CUDA emulator refuses, and how it reports a kernel that hangs, crashes or traps.

use std::time::Duration;
use tensor_parity::prelude::*;
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch};

/// The emulator's error for a kernel with this `body` and the parameters `float *y, int zero`.
/// `head` is source text that precedes the kernel, and `change` edits the launch.
fn error_of(head: &str, body: &str, change: impl FnOnce(&mut Launch)) -> Error {
    let arguments = vec![Argument::Buffer(0), Argument::Integer(vec![0; 4])];
    let mut launch = Launch {
        source: 0,
        kernel: "k".into(),
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 0,
        arguments,
    };
    change(&mut launch);
    let job = Job {
        sources: vec![
            format!("{head}\n__global__ void k(float *y, int zero) {{\n{body}\n}}").into(),
        ],
        is_generated: false,
        buffers: vec![Buffer::output("output 0".into(), &[64], DType::F32)],
        launches: vec![launch],
        results: vec![0],
    };
    let mut toolchain = tensor_parity::__suite::toolchain().unwrap().clone();
    toolchain.timeout = Duration::from_secs(if body.contains("i += 2") { 12 } else { 120 });
    emulator::run(&job, Order::Forward, &toolchain).err().expect("an error")
}

#[track_caller]
fn assert_error(error: Error, is_memory_fault: bool, words: &str) {
    assert!(
        error.is_memory_fault() == is_memory_fault && error.to_string().contains(words),
        "{error}"
    );
}

#[test]
fn a_hang_a_crash_and_a_trap_are_errors_and_no_verdicts() {
    let endless = "for (long i = 0; i != zero - 1L; i += 2) y[threadIdx.x] += i;";
    assert_error(error_of("", endless, |_| {}), false, "the kernel hangs");
    let call = "((void (*)())((long)zero + 8))();";
    assert_error(error_of("", call, |_| {}), false, "the kernel crashed");
    assert_error(error_of("", "__trap();", |_| {}), false, "the kernel called __trap");
    assert_error(
        error_of("", "assert(threadIdx.x != 40);", |_| {}),
        false,
        "failed, in thread (40, 0, 0)",
    );
}

#[test]
fn stray_accesses_are_memory_faults() {
    assert_error(error_of("", "y[zero - 1] = 0;", |_| {}), true, "element -1 of output 0");
    assert_error(
        error_of("", "y[(1 << 30) + zero] = 0;", |_| {}),
        true,
        "element 1073741824 of output 0",
    );
    assert_error(error_of("", "*(float *)(long)(zero + 64) = 0;", |_| {}), true, "is in no buffer");
    let two_arrays = "__shared__ float a[32], b[32]; a[threadIdx.x] = b[threadIdx.x % 32] = 1; __syncthreads(); y[0] = a[zero] + b[zero];";
    assert_error(error_of("", two_arrays, |_| {}), true, "byte 128 of shared `a`, which has 128");
}

#[test]
fn barriers_and_shuffles_must_be_reached_together() {
    let two_barriers = "if (threadIdx.x < 32) { y[threadIdx.x] = 1; __syncthreads(); y[threadIdx.x]++; }\n\
                        else { __syncthreads(); y[threadIdx.x] = y[0] * 0; }";
    assert_error(
        error_of("", two_barriers, |_| {}),
        true,
        "the same barrier: warp 0 waits at kernel.cu:3",
    );
    assert_error(error_of("", "__syncwarp(zero);", |_| {}), true, "the mask 0x0 leaves out");
    let half_a_warp =
        "if (threadIdx.x % 2) y[0] = __shfl_xor_sync(~0u, 1.0f, 2);\n__syncthreads();";
    assert_error(error_of("", half_a_warp, |_| {}), true, "not all lanes of the mask 0xffffffff");
    let spin = "while (*(volatile float *)y != 1) {}";
    assert_error(
        error_of("", spin, |_| {}),
        true,
        "warps 0, 1 of block (0, 0, 0): in the loop at kernel.cu:3",
    );
}

#[test]
fn a_launch_that_a_device_would_refuse_is_refused() {
    let refused =
        |change: fn(&mut Launch), words| assert_error(error_of("", "", change), false, words);
    refused(|launch| launch.block = [64, 32, 1], "2048 threads in a block");
    refused(|launch| launch.block = [1, 1, 65], "a block of [1, 1, 65]");
    refused(|launch| launch.grid = [1, 65536, 1], "a grid of [1, 65536, 1]");
    refused(|launch| launch.grid = [0, 1, 1], "a grid of [0, 1, 1]");
    refused(|launch| launch.shared_bytes = 1 << 20, "1048576 bytes of shared memory");
    refused(|launch| launch.kernel = "k); evil(".into(), "is not the name of a kernel");
    let large = "__shared__ float a[13000]; a[threadIdx.x] = 1; *y = a[zero];";
    assert_error(error_of("", large, |_| {}), false, "52000 bytes of static shared memory");
    let both =
        error_of("", "__shared__ float a[9000]; a[threadIdx.x] = 1; *y = a[zero];", |launch| {
            launch.shared_bytes = 200_000
        });
    assert_error(both, false, "36000 bytes of static and 200000 of dynamic");
    let bounded = "__global__ void __launch_bounds__(32, 2) small(float *, int) {}";
    let error = error_of(bounded, "", |launch| launch.kernel = "small".into());
    assert_error(error, false, "64 threads in a block: its `__launch_bounds__` allow 32");
}

#[test]
fn arguments_must_match_the_parameters() {
    let refused =
        |change: fn(&mut Launch), words| assert_error(error_of("", "", change), false, words);
    refused(|launch| launch.arguments.truncate(1), "has 2 parameters, but the launch gives 1");
    refused(
        |launch| launch.arguments[1] = Argument::Integer(vec![0; 8]),
        "has 4 bytes, but its argument has 8",
    );
    refused(
        |launch| launch.arguments[1] = Argument::Float(vec![0; 4]),
        "parameter 1 (`zero`) of `k` is an integer, but its argument is a float",
    );
    refused(
        |launch| launch.arguments[0] = Argument::Value(vec![1; 8]),
        "is a pointer, but its argument is a value",
    );
    for (pointee, words) in [("const half2", "f16"), ("double", "f64"), ("volatile int", "i32")] {
        let other = format!(
            "#include <cuda_fp16.h>\n__global__ void other({pointee} *__restrict__ out, int) {{}}"
        );
        let error = error_of(&other, "", |launch| launch.kernel = "other".into());
        assert_error(
            error,
            false,
            &format!("(`out`) of `other` points to {words}, but output 0 is f32"),
        );
    }
}

#[test]
fn what_the_emulator_lacks_is_refused_by_name_and_line_where_it_is_reached() {
    let body = r#"if (zero) asm volatile("pmevent.mask 1;");
                  asm volatile("pmevent 1;");"#;
    let error = error_of("", body, |_| {}).to_string();
    assert!(error.contains("lacks `pmevent`") && error.contains("kernel.cu:4"), "{error}");
}

#[test]
fn a_compile_error_is_the_compilers_own() {
    let error = error_of("", "y[0] = first;\ny[1] = second;", |_| {}).to_string();
    assert!(
        error.contains("kernel.cu(3): error") && error.contains("kernel.cu(4): error"),
        "{error}"
    );
}

#[parity_test(variants(), cuda_kernels(beside_shared_arrays))]
fn other_static_variables_are_not_taken_for_shared_memory(
    g: &Graph,
    #[values(0, 1, 2)] first: usize,
) -> Expr {
    g.scalar("first", first as f64);
    g.randn("x", [32])
}

/// A kernel with static shared memory, dynamic shared memory and a `__device__` variable. The
/// scalar `first` chooses which of the three is declared first.
fn beside_shared_arrays(inputs: &Inputs) -> CudaLaunch {
    let mut parts = [
        "__device__ float fixed(float x) { __shared__ float a[32]; a[threadIdx.x] = x; return a[threadIdx.x]; }",
        "__device__ float sized(float x) { extern __shared__ float b[]; b[threadIdx.x] = x; return b[threadIdx.x]; }",
        "__device__ float zero = 0;",
    ];
    parts.rotate_left(inputs.scalar("first") as usize);
    let kernel = "__global__ void k(const float *x, float *y) { y[threadIdx.x] = sized(fixed(x[threadIdx.x])) + zero; }";
    let launch =
        CudaLaunch::new(&(parts.join("\n") + kernel), "k").grid([1, 1, 1]).block([32, 1, 1]);
    launch.shared_memory(128).input("x").output(0)
}
