//! A failure's report names the engine's optimisation without which the test passes.

use tensor_parity::prelude::*;
use tensor_parity_python::{OnnxRuntime, Torch};

fn blamed(report: &Report) -> Vec<&str> {
    report.causes().flat_map(|cause| &cause.switches).map(String::as_str).collect()
}

#[test]
#[ignore = "needs Python with torch"]
fn inductor_is_blamed_for_a_dropped_cast() {
    let case = Case::with_seed(DType::F32, 0, |g| {
        (g.randn("x", [64]) * 3.0).to_dtype(DType::F16).to_dtype(DType::F32) + 1.0
    });
    let report = case.run(&Torch::inductor(), &rule!(ulp = 0));
    assert_eq!(blamed(&report), ["fused_casts"], "{report}");
}

#[test]
#[ignore = "needs Python with torch"]
fn inductor_is_blamed_for_keeping_values_wide() {
    let case = Case::with_seed(DType::BF16, 0, |g| (g.randn("x", [64]) * 3.0).sqr() + 1.0);
    let report = case.run(&Torch::inductor(), &rule!(ulp = 0));
    assert_eq!(blamed(&report), ["fusion"], "{report}");
}

/// ONNX Runtime applies the factor after the product instead of before it, which rounds
/// differently.
#[test]
#[ignore = "needs Python with onnxruntime"]
fn onnx_runtime_is_blamed_at_the_level_that_fuses() {
    let case = Case::with_seed(DType::F32, 0, |g| {
        (g.randn("a", [64, 1]) * 0.3).matmul(g.randn("b", [1, 64]))
    });
    let report = case.run(&OnnxRuntime::cpu(), &rule!(ulp = 0));
    assert_eq!(blamed(&report), ["ORT_ENABLE_EXTENDED"], "{report}");
}
