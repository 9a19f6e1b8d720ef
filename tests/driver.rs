//! Functions that drive the GPU themselves, through cudarc.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::compile_ptx;
use tensor_parity::prelude::*;

type Outputs = Result<HostTensor, Box<dyn std::error::Error>>;

/// Runs a kernel with this body on one block of 64 threads. It ignores the launch's error, as host code may.
fn run(body: &str, inputs: &Inputs) -> Outputs {
    let source = format!(
        "extern \"C\" __global__ void kernel(const float *x, float *y, int n) {{ int i = threadIdx.x; {body} }}"
    );
    let context = CudaContext::new(0)?;
    let (stream, kernel) = (
        context.default_stream(),
        context.load_module(compile_ptx(source)?)?.load_function("kernel")?,
    );
    let x = stream.clone_htod(inputs.slice::<f32>("x"))?;
    // SAFETY: the kernel is meant to write all of it.
    let (mut y, n) = (unsafe { stream.alloc::<f32>(x.len()) }?, x.len() as i32);
    let one_block =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the arguments fit the kernel, and the faulty kernels run only in the emulator.
    _ = unsafe { stream.launch_builder(&kernel).arg(&x).arg(&mut y).arg(&n).launch(one_block) };
    Ok(HostTensor::from_vec(stream.clone_dtoh(&y)?, [x.len()]))
}

fn reversed(g: &Graph) -> Expr {
    g.randn("x", [50]).index_select(49.0 - g.arange(50), 0)
}

fn through_shared_memory(inputs: &Inputs) -> Outputs {
    run(
        "__shared__ float s[64]; if (i < n) s[i] = x[i]; __syncthreads(); if (i < n) y[i] = s[n - 1 - i];",
        inputs,
    )
}

/// It reads unwritten shared memory, and drops it.
fn with_padding(inputs: &Inputs) -> Outputs {
    run(
        "volatile __shared__ float s[64]; if (i < n) s[n - 1 - i] = x[i]; __syncthreads(); float v = s[i]; if (i < n) y[i] = v;",
        inputs,
    )
}

#[parity_test(
    variants(),
    cuda_kernels(through_shared_memory, through_shared_memory_isolated(isolate), with_padding)
)]
fn reverse(g: &Graph) -> Expr {
    reversed(g)
}

use through_shared_memory as through_shared_memory_isolated;

mod emulator_only {
    use super::*;

    fn past_the_end(inputs: &Inputs) -> Outputs {
        run("y[i] = i < n ? x[n - 1 - i] : 0;", inputs)
    }

    fn without_a_barrier(inputs: &Inputs) -> Outputs {
        run(
            "__shared__ float s[64]; if (i < n) s[i] = x[i]; if (i < n) y[i] = s[n - 1 - i];",
            inputs,
        )
    }

    fn without_the_last(inputs: &Inputs) -> Outputs {
        run("if (i < n - 1) y[i] = x[n - 1 - i];", inputs)
    }

    /// The right values come out only if unwritten memory holds NaN.
    fn from_unwritten_memory(inputs: &Inputs) -> Outputs {
        run("volatile __shared__ float s[64]; if (i < n) y[i] = fmaxf(x[n - 1 - i], s[i]);", inputs)
    }

    #[parity_test(variants(), should_fail = memory, cuda_kernels(past_the_end, without_a_barrier, without_the_last, from_unwritten_memory))]
    fn reverse(g: &Graph) -> Expr {
        reversed(g)
    }

    fn with_a_graph(inputs: &Inputs) -> Outputs {
        let stream = CudaContext::new(0)?.new_stream()?;
        _ = stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
        through_shared_memory(inputs)
    }

    fn on_the_host(inputs: &Inputs) -> HostTensor {
        HostTensor::from_vec(inputs.slice::<f32>("x").iter().rev().copied().collect(), [50])
    }

    #[ignore = "the next test runs these"]
    #[parity_test(variants(), cuda_kernels(with_a_graph, on_the_host))]
    fn unusual(g: &Graph) -> Expr {
        reversed(g)
    }

    #[test]
    fn what_is_not_emulated_is_named() {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let output = tests
            .args(["with_a_graph_emulated", "on_the_host_emulated", "--ignored"])
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        for words in [
            "lacks `cuStreamBeginCapture_v2`",
            "no kernel on the emulated GPU",
            "1 passed; 1 failed",
        ] {
            assert!(text.contains(words), "{text}");
        }
    }
}
