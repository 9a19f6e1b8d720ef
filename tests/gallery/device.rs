//! Kernels whose verdicts depend on how a device really computes and orders memory. Their source is
//! in `device.cu`. The expected results are from NVIDIA's documents, and were not seen on a card.

use crate::exhibit;
use tensor_parity::prelude::*;

const SOURCE: &str = include_str!("device.cu");

fn launch(kernel: &str, blocks: usize, threads: usize) -> CudaLaunch {
    CudaLaunch::new(SOURCE, kernel)
        .grid([blocks, 1, 1])
        .block([threads, 1, 1])
        .input("x")
        .output(0)
        .scalar(32)
}

fn reversed(g: &Graph, n: usize) -> Expr {
    let order = HostTensor::from_vec(Vec::from_iter((0..n as i64).rev()), [n]);
    g.randn("x", [n]).index_select(g.input("order", order), 0)
}

/// Declares a test of one block of the kernel with this name.
macro_rules! passes {
    ($($(#[$doc:meta])* $name:ident($threads:literal): |$g:ident| $graph:expr;)*) => {$(
        $(#[$doc])*
        mod $name {
            use super::*;

            #[parity_test(variants(), cuda_kernels(kernel))]
            fn result($g: &Graph) -> Expr {
                $graph
            }

            fn kernel(_: &Inputs) -> CudaLaunch {
                launch(stringify!($name), 1, $threads)
            }
        }
    )*};
}

passes! {
    /// A shift by 32 gives 0, so the mask has all lanes.
    mask_by_shift(32): |g| g.randn("x", [32]).narrow(0, 0, 1).broadcast_as([32]);
    integer_relu(4): |g| g.sample("x", [4], Fill::values([-3.0, -1.0, 2.0, 5.0])).relu();
    half_to_char(4): |g| g.sample("x", [4], Fill::values([200.0, -200.0, 128.0, 5.0])).clamp(-128.0, 127.0);
    large_lrint(2): |g| g.sample("x", [2], Fill::values([1e30, 3.0])).minimum(127.0);
    exchange(4): |g| g.randn("x", [4]) * 1.0;
    /// The arrays after CUB's storage are aligned because of its real size.
    after_cubs_storage(64): |g| g.randn("x", [64]).sum(0).broadcast_as([64]);
    /// The padding of the tile is loaded, and then dropped.
    dropped_padding(64): |g| g.randn("x", [32]) * 1.0;
    with_cuda_barrier(64): |g| reversed(g, 64);
}

exhibit! {
    /// `__powf` is `exp2f(y * __log2f(x))`, which is NaN for a negative base.
    fast_power() cuda_kernels fails with nonfinite, saying ["NaN"];
    graph(g: &Graph) { g.randn("x", [64]).powf(3.0) }
    kernel(inputs) -> CudaLaunch { launch(&format!("cube<{FAULTY}>"), 1, 64) }
}

exhibit! {
    /// A shift by 32 clears the bits. On x86 it would keep them.
    shifted_out() cuda_kernels fails with wrong, saying ["32 of 32"];
    graph(g: &Graph) { g.randn("x", [32]) * 1.0 }
    kernel(inputs) -> CudaLaunch { launch(&format!("shifted<{FAULTY}>"), 1, 32) }
}

#[parity_test(variants(), cuda_kernels(by_cub))]
fn scan_and_sort(g: &Graph) -> (Expr, Expr) {
    let x = g.sample("x", [20_000], Fill::indices(100));
    (x.cumsum(0), x.sort(0).0)
}

fn by_cub(_: &Inputs) -> CudaLaunch {
    CudaLaunch::host("tests/gallery/device_wide.cu", "scan_and_sort")
        .input("x")
        .output(0)
        .output(1)
        .scalar(20_000)
}

mod emulator_only {
    use super::*;

    exhibit! {
        /// CUB's storage is used again with no barrier in between.
        reused_storage() cuda_kernels fails with memory, saying ["a race", "called from kernel.cu:"];
        graph(g: &Graph) { g.randn("x", [1024]) * 1.0 }
        kernel(inputs) -> CudaLaunch { launch(&format!("load_twice<{FAULTY}>"), 1, 128) }
    }

    exhibit! {
        /// The last block reads the others' partial sums, which no fence has made visible.
        missing_fence() cuda_kernels fails with memory, saying ["a missing fence", "a write by thread (0, 0, 0) of block (0, 0, 0)"];
        graph(g: &Graph) { g.randn("x", [128]).sum(0) }
        kernel(inputs) -> CudaLaunch { launch(&format!("last_block<{FAULTY}, float>"), 4, 32) }
    }

    exhibit! {
        /// `volatile` does not take the place of the fence.
        missing_fence_with_volatile() cuda_kernels fails with memory, saying ["a missing fence", "a volatile read"];
        graph(g: &Graph) { g.randn("x", [128]).sum(0) }
        kernel(inputs) -> CudaLaunch { launch(&format!("last_block<{FAULTY}, volatile float>"), 4, 32) }
    }

    exhibit! {
        /// The loop writes one element past a thread's own array.
        local_overrun() cuda_kernels fails with memory, saying ["a write out of bounds: byte 128 of the thread's local memory"];
        graph(g: &Graph) { reversed(g, 32) }
        kernel(inputs) -> CudaLaunch { launch(&format!("through_local<{FAULTY}>"), 1, 32) }
    }

    exhibit! {
        /// The blocks read each other's results without the barrier of the grid.
        missing_grid_barrier() cuda_kernels fails with memory, saying ["a race", "of `parts`"];
        graph(g: &Graph) { reversed(g, 128) }
        kernel(inputs) -> CudaLaunch {
            CudaLaunch::host("tests/gallery/device.cu", &format!("reverse_grid<{FAULTY}>")).input("x").output(0)
        }
    }
}
