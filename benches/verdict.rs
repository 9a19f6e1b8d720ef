//! Measures the time and memory that a verdict takes, and how they grow with the size and depth of
//! a graph. `benches/peers/verdict.py` compares them with PyTorch.
//!
//! `cargo bench --bench verdict -- [NAME..]` prints a TSV.

#[allow(dead_code, reason = "only the graphs are needed here")]
#[path = "workloads/graphs.rs"]
mod graphs;
mod heap;
#[allow(dead_code, reason = "each call here needs a fresh case")]
mod timing;

use tensor_parity::Fused;
use tensor_parity::prelude::*;
use tensor_parity_kernels::graph::live_elements;
use timing::median_ms_on;

/// The median milliseconds of `judge` on a new case, without generating the inputs, and the peak
/// memory in bytes, including the inputs.
fn cost(case: impl Fn() -> Case, judge: impl Fn(&Case)) -> (f64, f64) {
    (median_ms_on(&case, &judge), heap::peak_of(|| judge(&case())) as f64)
}

/// The cost of a passing verdict on `fused_cpu`.
fn passing(case: impl Fn() -> Case) -> (f64, f64) {
    cost(case, |case| assert!(case.run(&Fused::cpu(), &rule!()).passed()))
}

/// The cost of a failing verdict and its diagnosis, on outputs in which every thousandth element is
/// doubled. Its memory includes those outputs.
fn failing(case: impl Fn() -> Case) -> (f64, f64) {
    let spoil = |output: HostTensor| {
        let mut values = output.to_f32_vec();
        values.iter_mut().step_by(1000).for_each(|x| *x *= 2.0);
        HostTensor::from_f32(values, output.shape(), output.dtype())
    };
    let outputs = case().outputs_of(&Fused::cpu()).expect("it runs");
    let outputs: Vec<HostTensor> = outputs.into_iter().map(spoil).collect();
    let (ms, peak) = cost(case, |case| assert_eq!(case.judge(&outputs).verdict(), Verdict::Wrong));
    (ms, peak + outputs.iter().map(|x| x.len() * x.dtype().size()).sum::<usize>() as f64)
}

fn chain(rows: usize, steps: usize) -> Case {
    Case::new(DType::F32, |g| {
        let step = |x: Expr, _| (x * 0.75 + x.tanh()).rms_norm(None, 1e-5);
        (0..steps).fold(g.randn("x", [rows, 1000]), step)
    })
}

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    let row = |name: &str, case: &dyn Fn() -> Case| {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            let ((ms, peak), live) = (passing(case), 4 * live_elements(case().program()));
            let (failure_ms, failure_peak) = failing(case);
            println!("{name}\t{ms:.2}\t{failure_ms:.2}\t{peak}\t{failure_peak}\t{live}");
        }
    };
    println!("workload\tpass_ms\tfailure_ms\tpeak_bytes\tfailure_peak_bytes\tlive_bytes");
    for workload in graphs::STANDARD {
        row(workload.name, &|| Case::new(workload.dtype, workload.graph));
    }
    row("chain", &|| chain(300, 2));
    row("ten_times_the_size", &|| chain(3000, 2));
    row("ten_times_the_depth", &|| chain(300, 20));
}
