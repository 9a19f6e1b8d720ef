//! Checks the PTX and the cubins that NVRTC builds for the benchmark kernels. No GPU is needed.

#[path = "../benches/workloads/graphs.rs"]
#[allow(dead_code, reason = "only the graphs are needed here")]
mod graphs;

use tensor_parity::prelude::*;
use tensor_parity_kernels::compile::{self, Passes};
use tensor_parity_kernels::run::cuda::{self, nvrtc};

fn built(workload: &graphs::Workload, architecture: &str) -> nvrtc::Module {
    let case = Case::new(workload.dtype, workload.graph);
    let inputs: Vec<_> = case.inputs().iter().map(|(_, input)| input.clone()).collect();
    let plan = compile::plan(case.program(), Passes::default()).unwrap();
    let job = cuda::job(&plan, &inputs, architecture != "sm_75").unwrap();
    let (text, _) = job.sources[0].text().unwrap();
    let module =
        nvrtc::build(text, architecture, tensor_parity::__suite::toolchain().unwrap()).unwrap();
    assert!(module.cubin.starts_with(b"\x7fELF"));
    module
}

#[test]
#[ignore = "needs NVRTC; .ci/run runs it"]
fn nothing_spills() {
    for workload in graphs::STANDARD.iter().chain(graphs::CPU_MATMULS).chain(&graphs::LARGE[4..]) {
        let log = built(workload, "sm_90").log;
        let frames: Vec<&str> = log.lines().filter(|line| line.contains("stack frame")).collect();
        let is_clean = |line: &&str| {
            line.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
        };
        assert!(!frames.is_empty() && frames.iter().all(is_clean), "{}: {log}", workload.name);
    }
}

#[test]
#[ignore = "needs NVRTC; .ci/run runs it"]
fn memory_bound_kernels_move_16_bytes_at_a_time() {
    for workload in &graphs::STANDARD[..4] {
        let ptx = built(workload, "sm_90").ptx;
        let accesses: Vec<&str> = ptx
            .lines()
            .filter(|line| line.contains("ld.global") || line.contains("st.global"))
            .collect();
        let is_wide = |line: &&str| {
            [".v4.u32", ".v4.f32", ".v4.b32", ".v2.u64", ".v2.b64"]
                .iter()
                .any(|wide| line.contains(wide))
        };
        assert!(
            !accesses.is_empty() && accesses.iter().all(is_wide),
            "{}: {accesses:#?}",
            workload.name
        );
    }
}

#[test]
#[ignore = "needs NVRTC; .ci/run runs it"]
fn half_precision_products_use_tensor_cores_where_there_are_any() {
    for workload in &graphs::LARGE[4..] {
        assert!(built(workload, "sm_80").ptx.contains("mma.sync"));
        assert!(!built(workload, "sm_75").ptx.contains("mma.sync"));
    }
}

#[test]
#[ignore = "needs NVRTC; .ci/run runs it"]
fn a_card_that_nvrtc_does_not_know_gets_an_earlier_architecture_or_an_error() {
    let of = |card| nvrtc::architecture_for(card, tensor_parity::__suite::toolchain().unwrap());
    assert_eq!([of(90), of(91)], [Ok(90), Ok(90)]);
    assert!(of(990).is_ok_and(|newest| (90..990).contains(&newest)));
    assert!(of(20).is_err_and(|error| error.to_string().contains("as old as sm_20")));
}
