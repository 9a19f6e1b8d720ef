//! Compares the f32 matmul of `fused_cpu` with the `gemm` crate and with the processor's peak rate,
//! on the same number of threads.
//!
//! `cargo bench --bench matmul --features gemm`

#[allow(dead_code, reason = "only the products are needed here")]
#[path = "workloads/graphs.rs"]
mod graphs;
mod timing;

use std::hint::black_box;
use tensor_parity::prelude::*;
use tensor_parity_kernels::compile::{self, Passes};
use tensor_parity_kernels::run::cpu::Executable;
use timing::median_ms;

fn main() -> Result<(), Error> {
    let toolchain = tensor_parity::__suite::toolchain()?;
    let peak = peak_gflops(toolchain.threads);
    println!(
        "| Product | Ours, GFLOP/s | gemm, GFLOP/s | Ours over gemm | Share of {peak:.0} GFLOP/s |"
    );
    println!("|---|---|---|---|---|");
    for workload in graphs::CPU_MATMULS {
        let case = Case::new(workload.dtype, workload.graph);
        let inputs = ["a", "b"].map(|name| case.inputs()[name].clone());
        let executable =
            Executable::new(&compile::plan(case.program(), Passes::default())?, toolchain)?;
        let rate = |run: &dyn Fn() -> Result<Vec<HostTensor>, Error>| {
            assert!(case.judge(&run()?).passed());
            Ok::<_, Error>(workload.flops.unwrap_or_default() / median_ms(run) / 1e6)
        };
        let ours = rate(&|| executable.run(&inputs))?;
        let theirs = rate(&|| Ok(vec![with_gemm(&inputs, toolchain.threads)]))?;
        let [over_gemm, of_peak] = [theirs, peak].map(|other| 100.0 * ours / other);
        println!(
            "| {} | {ours:.0} | {theirs:.0} | {over_gemm:.0}% | {of_peak:.0}% |",
            workload.name
        );
    }
    Ok(())
}

fn with_gemm([a, b]: &[HostTensor; 2], threads: usize) -> HostTensor {
    let (m, k, n) = (a.shape()[0], a.shape()[1], b.shape()[1]);
    let (a, b) = (a.as_slice::<f32>().as_ptr(), b.as_slice::<f32>().as_ptr());
    let (mut out, on) = (Vec::with_capacity(m * n), gemm::Parallelism::Rayon(threads));
    let (to, a_row, row) = (out.as_mut_ptr(), k as isize, n as isize);
    // SAFETY: all three matrices are row-major with these sizes, and `gemm` writes every element of
    // the output without reading it.
    unsafe {
        gemm::gemm(
            m, n, k, to, 1, row, false, a, 1, a_row, b, 1, row, 0.0, 1.0, false, false, false, on,
        );
        out.set_len(m * n);
    }
    HostTensor::from_vec(out, [m, n])
}

/// The processor's peak GFLOP/s on this many threads, measured with independent fused
/// multiply-adds.
fn peak_gflops(threads: usize) -> f64 {
    const ROUNDS: usize = 5_000_000;

    /// Runs `LANES` independent chains of FMAs, and returns the number of floating-point
    /// operations. Callers choose enough lanes to fill at least twelve vector registers.
    #[inline(always)]
    fn chains<const LANES: usize>() -> usize {
        let (mut sums, factor) = (black_box([1f32; LANES]), black_box(0.5));
        for _ in 0..ROUNDS {
            sums = sums.map(|sum| sum.mul_add(factor, factor));
        }
        black_box(sums);
        2 * LANES * ROUNDS
    }

    #[cfg(target_arch = "x86_64")]
    fn widest() -> usize {
        #[target_feature(enable = "avx512f")]
        fn avx512() -> usize {
            chains::<{ 12 * 16 }>()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() -> usize {
            chains::<{ 12 * 8 }>()
        }
        match () {
            // SAFETY: the processor has the feature.
            _ if is_x86_feature_detected!("avx512f") => unsafe { avx512() },
            // SAFETY: the processor has both features.
            _ if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => unsafe {
                avx2()
            },
            _ => chains::<{ 12 * 4 }>(),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let widest = chains::<{ 24 * 4 }>;

    let on_all = || std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(widest)));
    (threads * widest()) as f64 / median_ms(on_all) / 1e6
}
