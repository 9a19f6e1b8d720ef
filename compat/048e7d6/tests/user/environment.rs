//! The environment variables.

use crate::{Rerun, record};
use std::fs;
use std::time::Duration;
use tensor_parity::prelude::*;

#[parity_test(seed = 5, variants(eager, fused_cpu, fused_gpu_emulated), kernels(record), backends(timed = Timed))]
#[ignore = "other tests run it"]
fn subject(g: &Graph, #[dim(3..=3)] n: usize) -> Expr {
    g.randn("x", [n]).maximum(-99.0)
}

/// Passes only under `PARITY_TIMEOUT=77.5`.
struct Timed;

impl Backend for Timed {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        assert_eq!(request.timeout(), Duration::from_secs_f64(77.5));
        Ok(vec![request.inputs()["x"].clone()])
    }
}

#[test]
#[ignore = "another test runs it"]
fn a_new_case_has_the_seed_9() {
    assert_eq!(Case::new(DType::F32, |g| g.randn("x", [1])).seed(), 9);
}

fn variant(name: &str) -> Rerun {
    Rerun::of(&format!("environment::subject::{name}"))
}

#[test]
fn parity_seed_overrides_a_tests_own_unless_it_is_empty() {
    for (value, seed) in [("9", 9), ("", 5)] {
        let mut rerun = variant("record").env("PARITY_SEED", value);
        rerun.passes();
        let case = Case::with_seed(DType::F32, seed, |g| subject(g, 3));
        assert_eq!(rerun.recorded(DType::F32, "x"), case.inputs()["x"]);
    }
    Rerun::of("a_new_case_has_the_seed_9").env("PARITY_SEED", "9").passes();
}

#[test]
fn parity_case_chooses_one_size() {
    let test = "stored::dropped_tail::bf16::in_fours";
    Rerun::of(test).env("PARITY_CASE", "n=8").passes();
    Rerun::of(test).env("PARITY_CASE", "n=9").fails();
}

#[test]
fn parity_report_prints_a_pass() {
    let mentions = |value| {
        variant("eager").env("PARITY_REPORT", value).passes().matches("subject::eager").count()
    };
    assert!(mentions("1") > mentions("0"));
}

#[test]
fn parity_output_gets_an_index_and_a_failures_files() {
    let test = "stored::skipped_rounding::bf16::fused_cpu";
    let mut rerun = Rerun::of(test);
    rerun.fails();
    assert!(
        fs::read_to_string(rerun.folder.path().join("index.html"))
            .unwrap()
            .contains("skipped_rounding")
    );
    for file in ["report.html", "kernels.c"] {
        assert!(rerun.saved(test).join(file).is_file(), "{file} is missing");
    }
}

#[test]
fn parity_timeout_reaches_a_backend() {
    variant("timed").env("PARITY_TIMEOUT", "77.5").passes();
    variant("timed").fails();
}

#[test]
fn parity_cache_or_else_xdg_cache_home_keeps_built_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let has_entries = |name| fs::read_dir(folder.path().join(name)).unwrap().count() > 0;
    variant("fused_cpu")
        .env("PARITY_CACHE", folder.path().join("own"))
        .env("PARITY_CACHE_MB", "10")
        .passes();
    variant("fused_cpu").env("PARITY_CACHE", "").env("XDG_CACHE_HOME", folder.path()).passes();
    assert!(has_entries("own") && has_entries("tensor-parity"));
}

#[test]
fn generated_code_runs_under_each_parity_cpu_and_parity_threads() {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        variant("fused_cpu").env("PARITY_CPU", "avx2").passes();
    }
    variant("fused_cpu").env("PARITY_CPU", "native").env("PARITY_THREADS", "1").passes();
    variant("fused_cpu").env("PARITY_CPU", "baseline").env("PARITY_THREADS", "3").passes();
}

#[test]
fn cc_names_the_compiler() {
    assert!(variant("fused_cpu").env("CC", "no-such-cc").fails().contains("no-such-cc"));
}

#[test]
#[cfg(feature = "cuda-emulator")]
fn cxx_names_the_emulators_compiler() {
    let kernel = Rerun::of("kernels::arguments::every_scalar_emulated");
    assert!(kernel.env("CXX", "no-such-cxx").fails().contains("no-such-cxx"));
}

#[test]
#[cfg(feature = "cuda-emulator")]
fn parity_cubin_asks_for_the_library_in_parity_nvrtc() {
    let emulated = || variant("fused_gpu_emulated").env("PARITY_NVRTC", "no-such-nvrtc");
    emulated().passes();
    assert!(emulated().env("PARITY_CUBIN", "sm_90").fails().contains("no-such-nvrtc"));
}

#[test]
fn a_bad_value_fails_a_test_with_the_variables_name() {
    for name in ["SEED", "CASE", "REPORT", "GPU", "CUBIN", "CPU", "THREADS", "TIMEOUT", "CACHE_MB"]
    {
        let name = format!("PARITY_{name}");
        assert!(variant("eager").env(&name, "nonsense").fails().contains(&name), "{name}");
    }
}
