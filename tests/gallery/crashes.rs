//! Faults in unsafe Rust that would end the whole test binary, or go unseen, without `isolate`.

use crate::exhibit;
use std::sync::atomic::{AtomicBool, Ordering};
use tensor_parity::prelude::*;

/// Doubles `x`. `stray` gives the offsets of an element's read and write from their right places.
fn doubled(inputs: &Inputs, stray: impl Fn(isize) -> [isize; 2]) -> Output<f32> {
    let (x, mut y) = (inputs.slice::<f32>("x"), inputs.output::<f32>(0));
    for at in 0..x.len() as isize {
        let [read, write] = stray(at);
        // SAFETY: none, unless both offsets are 0. Guard pages stop any out-of-bounds access.
        unsafe {
            x.as_ptr().offset(at + read).read_volatile();
            y.as_mut_ptr().offset(at + write).write_volatile(2.0 * x[at as usize]);
        }
    }
    y
}

exhibit! {
    /// The last vector of four elements is loaded whole, even if the input ends inside it.
    read_past_the_end(isolate) kernels fails with memory, saying ["case n = 1,", "element 3 of input `x`, which has 1", "at tests/gallery/crashes.rs:14"];
    graph(g: &Graph, #[dim(1..=40)] n: usize) { g.randn("x", [n]) * 2.0 }
    kernel(inputs) -> Output<f32> { doubled(inputs, |at| [if FAULTY { 3 - at % 4 } else { 0 }, 0]) }
}

exhibit! {
    /// A neighbour before the first element is read.
    read_before_the_start(isolate) kernels fails with memory, saying ["element -1 of input `x`"];
    graph(g: &Graph) { g.randn("x", [100]) * 2.0 }
    kernel(inputs) -> Output<f32> { doubled(inputs, |_| [-isize::from(FAULTY), 0]) }
}

exhibit! {
    /// Each result is written one element too far.
    write_past_the_end(isolate) kernels fails with memory, saying ["element 100 of output 0, which has 100"];
    graph(g: &Graph) { g.randn("x", [100]) * 2.0 }
    kernel(inputs) -> Output<f32> { doubled(inputs, |_| [0, FAULTY.into()]) }
}

exhibit! {
    /// The kernel uses its input as scratch memory.
    write_to_an_input(isolate) kernels fails with memory, saying ["a write to element 0 of input `x`"];
    graph(g: &Graph) { g.randn("x", [100]) * 2.0 }
    kernel(inputs) -> Output<f32> {
        if FAULTY {
            // SAFETY: none. The page is read-only, so the write stops the process.
            unsafe { inputs.slice::<f32>("x").as_ptr().cast_mut().write_volatile(0.0) };
        }
        doubled(inputs, |_| [0, 0])
    }
}

exhibit! {
    /// State left by the first call corrupts the second. `isolate` must not hide that.
    stale_state(isolate) kernels fails with unrepeatable, saying ["second run"];
    graph(g: &Graph) { g.randn("x", [100]) * 2.0 }
    kernel(inputs) -> Output<f32> {
        static HAS_RUN: AtomicBool = AtomicBool::new(false);
        let mut y = doubled(inputs, |_| [0, 0]);
        if FAULTY && HAS_RUN.swap(true, Ordering::Relaxed) {
            y[0] = 0.0;
        }
        y
    }
}

exhibit! {
    /// Working in place, the kernel subtracts a neighbour that it has already overwritten.
    overwritten_neighbour(isolate) kernels fails with wrong, saying ["98 of 100 elements outside"];
    graph(g: &Graph) {
        let x = g.randn("x", [100]);
        Expr::cat(&[x.narrow(0, 0, 1), x.narrow(0, 1, 99) - x.narrow(0, 0, 99)], 0)
    }
    kernel(inputs) -> Output<f32> {
        let mut x = inputs.in_place("x", 0);
        for step in 1..100 {
            let at = if FAULTY { step } else { 100 - step };
            x[at] -= x[at - 1];
        }
        x
    }
}

/// `isolate` forks, and the backend must cope with having no thread pool in the child.
#[parity_test(isolate, variants(), backends(compiled = tensor_parity::Fused::cpu()))]
fn a_backend_with_threads(g: &Graph) -> Expr {
    g.randn("x", [512, 1024]).softmax(-1)
}

#[parity_test(isolate, variants(), kernels(endless, aborting, exiting))]
#[ignore = "the next test runs it, since no test may expect the verdict `error`"]
fn breakdown(g: &Graph) -> Expr {
    g.randn("x", [4])
}

fn endless(_: &Inputs) -> HostTensor {
    loop {
        std::thread::park();
    }
}

fn aborting(_: &Inputs) -> HostTensor {
    std::process::abort()
}

fn exiting(_: &Inputs) -> HostTensor {
    std::process::exit(0)
}

#[test]
fn a_hang_an_abort_and_an_exit_each_fail_their_own_test() {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["crashes::breakdown::", "--ignored"]).env("PARITY_TIMEOUT", "2");
    let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
    for words in [
        "`endless` did not finish in 2 s",
        "`aborting` aborted",
        "`exiting` ended its process",
        "0 passed; 3 failed",
    ] {
        assert!(report.contains(words), "{report}");
    }
}
