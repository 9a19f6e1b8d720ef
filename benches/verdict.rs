//! What a verdict costs: exact's time beside eager's, peak memory, and how both grow.

#[allow(dead_code, reason = "only the graphs are needed here")]
#[path = "workloads/graphs.rs"]
mod graphs;
mod timing;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use tensor_parity::Fused;
use tensor_parity::prelude::*;
use tensor_parity_kernels::budget;
use tensor_parity_kernels::graph::live_elements;
use tensor_parity_kernels::reference::eager;
use timing::median_ms;

/// The system's allocator, counting the bytes in use and their peak.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(IN_USE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The time and the peak bytes of a whole verdict on `fused_cpu`, from drawing the inputs on.
fn verdict(case: impl Fn() -> Case) -> (f64, f64) {
    let judge = || assert!(case().run(&Fused::cpu(), &rule!()).passed());
    let before = IN_USE.load(Relaxed);
    PEAK.store(before, Relaxed);
    (median_ms(judge), (PEAK.load(Relaxed) - before) as f64)
}

fn main() {
    let threads = tensor_parity::__private::toolchain().expect("a valid environment").threads;
    println!("| Workload | Eager, ms | Exact, ms | Over eager | On one thread | Peak memory |");
    println!("|---|---|---|---|---|---|");
    for workload in graphs::STANDARD {
        let case = || Case::new(workload.dtype, workload.graph);
        let (program, inputs) = (
            case().program().clone(),
            case().inputs().iter().map(|(_, input)| input.clone()).collect::<Vec<_>>(),
        );
        let eager = median_ms(|| eager::run(&program, &inputs));
        let [exact, alone] = [threads, 1].map(|threads| {
            median_ms(|| budget::run(&program, &inputs, Default::default(), threads))
        });
        let memory = verdict(case).1 / (4 * live_elements(&program)) as f64;
        println!(
            "| {} | {eager:.1} | {exact:.1} | {:.1}x | {:.1}x | {memory:.1}x |",
            workload.name,
            exact / eager,
            alone / eager
        );
    }
    let chain = |rows: usize, steps: usize| {
        verdict(|| {
            Case::new(DType::F32, |g| {
                (0..steps).fold(g.randn("x", [rows, 1000]), |x, _| {
                    (x * 0.75 + x.tanh()).rms_norm(None, 1e-5)
                })
            })
        })
    };
    for (what, small, large) in
        [("elements", chain(200, 1), chain(2000, 1)), ("operations", chain(50, 2), chain(50, 20))]
    {
        println!(
            "\nTen times the {what}: {:.1}x the time, {:.1}x the memory",
            large.0 / small.0,
            large.1 / small.1
        );
    }
}
