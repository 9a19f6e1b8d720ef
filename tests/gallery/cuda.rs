//! Faults in CUDA kernels. Their source is in `faults.cu`.
//!
//! Only the emulator is certain to detect a race or a read of unwritten shared memory. So those
//! tests are in the module `emulator_only`, which is skipped on a GPU, together with the tests that
//! would crash a GPU.

use crate::exhibit;
use tensor_parity::prelude::*;

/// Launches `kernel` with one block of 128 threads for each row of `x`.
fn per_row(kernel: &str, is_faulty: bool, inputs: &Inputs) -> CudaLaunch {
    let (x, name) = (&inputs["x"], format!("{kernel}<{is_faulty}>"));
    let launch = CudaLaunch::new(include_str!("faults.cu"), &name)
        .grid([x.shape()[0], 1, 1])
        .block([128, 1, 1]);
    launch.input("x").output(0).scalar(x.shape()[1] as i32)
}

exhibit! {
    /// The last threads write past the end.
    missing_bounds_check() cuda_kernels fails with memory, saying ["a write out of bounds: element 100 of output 0", "at kernel.cu:20"];
    graph(g: &Graph) { g.randn("x", [1, 100]) * 2.0 }
    kernel(inputs) -> CudaLaunch { per_row("write_all", FAULTY, inputs) }
}

exhibit! {
    /// The loop over `float4` does not handle the remaining elements.
    vector_tail() cuda_kernels fails with memory, saying ["case n = 5,", "never written"];
    graph(g: &Graph, #[dim(4..=600)] n: usize) { g.randn("x", [1, n]) * 2.0 }
    kernel(inputs) -> CudaLaunch { per_row("by_float4", FAULTY, inputs) }
}

exhibit! {
    /// The kernel uses its input as scratch memory.
    changed_input() cuda_kernels fails with memory, saying ["changed element 0 of input `x`"];
    graph(g: &Graph) { g.randn("x", [2, 100]) * 2.0 }
    kernel(inputs) -> CudaLaunch { per_row("in_place", FAULTY, inputs) }
}

exhibit! {
    /// Only the first warp's sum is used.
    one_warp_of_four() cuda_kernels fails with wrong, saying ["case n = 33,"];
    graph(g: &Graph, #[dim(1..=300)] n: usize) { g.randn("x", [4, n]).sum(-1) }
    kernel(inputs) -> CudaLaunch { per_row("warp_sums", FAULTY, inputs) }
}

exhibit! {
    /// `fmaxf` drops a NaN.
    fmaxf_and_nan(stress) cuda_kernels fails with nonfinite, saying ["family `nan_start`"];
    graph(g: &Graph) { g.randn("x", [2, 100]).relu() }
    kernel(inputs) -> CudaLaunch { per_row("relu", FAULTY, inputs) }
}

exhibit! {
    /// The sum is kept in `half2`.
    half2_accumulator(dtypes(f16)) cuda_kernels fails with wrong, saying ["would pass with `accumulate = f16`"];
    graph(g: &Graph) { g.sample("x", [16, 8192], Fill::uniform(0.0, 1.0)).sum(-1) }
    kernel(inputs) -> CudaLaunch { per_row("sum_half2", FAULTY, inputs).block([1, 1, 1]) }
}

exhibit! {
    /// The store rounds toward zero.
    truncating_store(dtypes(bf16), rounding = once) cuda_kernels fails with wrong, saying ["truncation"];
    graph(g: &Graph) { g.randn("x", [2, 100]) * 0.3 }
    kernel(inputs) -> CudaLaunch { per_row("scale_bf16", FAULTY, inputs) }
}

exhibit! {
    /// Atomics add into an output that nobody cleared.
    uncleared_output(nondeterministic) cuda_kernels fails with nonfinite, saying ["arises inside"];
    graph(g: &Graph) { g.randn("x", [4, 300]).sum(-1) }
    kernel(inputs) -> CudaLaunch {
        let launch = CudaLaunch::new(include_str!("faults.cu"), "atomic_sum").grid([4, 1, 1]).block([128, 1, 1]).input("x");
        if FAULTY { launch.output(0) } else { launch.zeroed_output(0) }.scalar(300)
    }
}

exhibit! {
    /// Working in place, the kernel computes the second result from an operand that the first has
    /// overwritten.
    overwritten_operand() cuda_kernels fails with wrong, saying ["elements outside"];
    graph(g: &Graph) {
        let x = g.randn("x", [2, 100]);
        let (a, b) = (x.narrow(0, 0, 1), x.narrow(0, 1, 1));
        Expr::cat(&[a + b, a - b], 0)
    }
    kernel(inputs) -> CudaLaunch {
        CudaLaunch::new(include_str!("faults.cu"), &format!("butterfly<{FAULTY}>")).block([64, 1, 1]).in_place("x", 0).scalar(100)
    }
}

mod emulator_only {
    use super::*;

    exhibit! {
        /// Working in place, a thread may read an element that its neighbour has already
        /// overwritten.
        overwritten_neighbour() cuda_kernels fails with memory, saying ["a race", "of output 0 (in place of `x`)", "a read by thread"];
        graph(g: &Graph) {
            let x = g.randn("x", [64]);
            Expr::cat(&[x.narrow(0, 1, 63), x.narrow(0, 0, 1)], 0)
        }
        kernel(inputs) -> CudaLaunch {
            CudaLaunch::new(include_str!("faults.cu"), &format!("shift<{FAULTY}>")).block([64, 1, 1]).in_place("x", 0).scalar(64)
        }
    }

    exhibit! {
        /// The maximum includes values that are shuffled from lanes which have exited.
        exited_lanes() cuda_kernels fails with memory, saying ["depends on a shuffle's value from lane"];
        graph(g: &Graph) { g.randn("x", [4, 20]).max(-1) }
        kernel(inputs) -> CudaLaunch { per_row("lane_max", FAULTY, inputs) }
    }

    exhibit! {
        /// The tree reduction has no barrier between its levels.
        missing_barrier() cuda_kernels fails with memory, saying ["a race, such as a missing barrier", "of shared `sums`", "at kernel.cu:75"];
        graph(g: &Graph) { g.randn("x", [4, 300]).sum(-1) }
        kernel(inputs) -> CudaLaunch { per_row("tree_sum", FAULTY, inputs) }
    }

    exhibit! {
        /// Threads beyond the end of the row never write their element of shared memory.
        unwritten_slots() cuda_kernels fails with memory, saying ["a read of unwritten shared memory: byte 400 of shared `slots`"];
        graph(g: &Graph) { g.randn("x", [4, 100]).sum(-1) }
        kernel(inputs) -> CudaLaunch { per_row("slot_sum", FAULTY, inputs) }
    }

    exhibit! {
        /// The two branches of a divergent `if` each call the helper that has the barrier.
        divergent_barrier() cuda_kernels fails with memory, saying ["not all threads reach the same barrier", "called from kernel.cu:"];
        graph(g: &Graph) { g.randn("x", [2, 100]) * 2.0 }
        kernel(inputs) -> CudaLaunch { per_row("staged", FAULTY, inputs).shared_memory(512) }
    }

    exhibit! {
        /// The launch gives the size of shared memory in elements instead of bytes.
        short_shared_memory() cuda_kernels fails with memory, saying ["a write out of bounds: byte 128 of shared"];
        graph(g: &Graph) { g.randn("x", [2, 100]) * 2.0 }
        kernel(inputs) -> CudaLaunch { per_row("staged", false, inputs).shared_memory(if FAULTY { 128 } else { 512 }) }
    }

    exhibit! {
        /// With an odd row length, the second row is not aligned for `float4`.
        misaligned_row() cuda_kernels fails with memory, saying ["misaligned"];
        graph(g: &Graph) { g.randn("x", [2, 101]) * 2.0 }
        kernel(inputs) -> CudaLaunch { per_row(if FAULTY { "by_float4" } else { "write_all" }, false, inputs) }
    }

    exhibit! {
        /// A value is read out of bounds and then not used, so the output cannot reveal the fault.
        unused_overread() cuda_kernels fails with memory, saying ["a read out of bounds: element 100 of input `x`"];
        graph(g: &Graph) { g.randn("x", [1, 100]) * 2.0 }
        kernel(inputs) -> CudaLaunch { per_row("prefetch", FAULTY, inputs) }
    }
}
