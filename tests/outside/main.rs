//! Runs a user's crate, outside the workspace, under a real `cargo test`. The tests cover test
//! names, output, replay lines, saved files, and machines on which something that a test needs is
//! missing or broken. The crate's sources are in `fixture/`.

mod adapter;
mod cuda;
mod install;
mod project;
mod toolchain;
mod tutorial;

use project::{Project, project, run, test};
use serde_json::Value;
use tensor_parity::prelude::*;

#[test]
fn tests_are_named_by_dtype_value_and_variant() {
    let output = run(&[], &["named"]);
    for line in [
        "test named::bf16::n_33::shift_neg_1::eager ... ok",
        "test named::f32::n_1::shift_1::fused_cpu ... ok",
        "test named::f32::n_1::shift_1::add ... ok",
        "test named::bf16::n_1::shift_1::fused_gpu ... ignored, needs the `cuda` feature",
        "test named_and_ignored::eager ... ignored, too slow",
        "24 passed; 0 failed; 11 ignored",
    ] {
        output.has(line);
    }
    output.lacks("emulated").lacks("headroom").lacks("switched_off");
}

#[test]
fn unit_tests_work_too() {
    project().cargo("cargo test --lib").succeeded().has("test inside::eager ... ok");
}

#[test]
fn a_pass_prints_one_line_when_asked() {
    let name = "named::f32::n_33::shift_1::fused_cpu";
    run(&[], &[name, "--show-output"])
        .has(&format!("{name}: passed with"))
        .has("headroom under the budget, 1 kernel");
    run(&[("PARITY_REPORT", "1")], &[name]).has("headroom");
}

#[test]
fn each_failure_has_a_report_and_the_other_tests_go_on() {
    let output = run(&[], &["broken"]);
    output.has("test broken::kernels::correct ... ok").has("1 passed; 9 failed");
    output
        .has("`panics` panicked at tests/my-kernels.rs:")
        .has("the kernel returned an error: no such tile");
    output
        .has("the graph function panicked at tests/my-kernels.rs:")
        .has("shapes [2, 3] and [4] do not broadcast");
    output.has("could not run: the graph function returned an error: cannot load missing.npy");
    output.has("two `tolerance!` in module `my_kernels::broken::conflict` conflict");
    output
        .has("passed, but should fail with `wrong`")
        .has("should fail with `wrong`, but its verdict is `error`");
    assert_eq!(output.text.matches("  replay    PARITY_SEED=").count(), 9);
    output.lacks("\x1b[");
}

#[test]
fn a_replay_line_reruns_just_the_failing_case() {
    let first = test(&[("PARITY_SEED", "41")], "swept::fails_on_nan_at_odd_sizes");
    first
        .has("case n = 1, stress family `nan_start` in input `x`, seed 41")
        .has("passes at n = 2, 4, 6");
    let line = first.text.lines().find_map(|line| line.strip_prefix("  replay    ")).unwrap();
    let again = project().cargo(line);
    again.has("0 passed; 1 failed").has(line).lacks("passes at");
}

#[test]
fn a_replay_line_builds_the_same_binary() {
    let version = project().cargo("rustc -vV");
    let host = version.text.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
    let copy = Project::with("replayed", "[profile.quick]\ninherits = \"dev\"\n");
    copy.cargo("mkdir -p tests && cp src/lib.rs tests/cuda_norm.rs").succeeded();
    let flags = format!("--profile quick --target {host} --features tensor-parity/cuda-emulator");
    let failing = |command: &str| copy.cargo(&format!("export PARITY_THREADS=0; {command}"));
    let first = failing(&format!("cargo test --test cuda_norm {flags} inside::fused_gpu_emulated"));
    let line = first.text.lines().find_map(|line| line.strip_prefix("  replay    ")).unwrap();
    first.has(&format!("{flags} inside::fused_gpu_emulated"));
    failing(line).has("0 passed; 1 failed").has(line).lacks("Compiling");
}

#[test]
fn a_case_that_the_test_does_not_have_is_refused_and_one_that_it_has_is_announced() {
    let with = |case| test(&[("PARITY_CASE", case)], "swept::fails_on_nan_at_odd_sizes");
    with("n=42").has("1 failed").has("this test sweeps `n` over 1..=40");
    with("n=3,stress=nan_start.1").has("1 failed").has("has no such input");
    with("n=3,layout=sliced").has("1 failed").has("which this test does not run");
    with("n=20").succeeded().has("narrowed PARITY_CASE=n=20 is set");
    test(&[("PARITY_CASE", "stress=huge.0")], "named::f32::n_1::shift_1::eager")
        .has("`huge`, which this test does not run");
}

#[test]
fn a_limit_on_the_process_counts_as_too_little_memory() {
    let binary = project().tests(&[]).get_program().to_owned();
    for limit in ["-v", "-d"] {
        project()
            .cargo(&format!("ulimit {limit} 1048576; {binary:?} enormous --ignored"))
            .has("takes over 14.9 GiB of memory, and this process may use 1.0");
    }
}

#[test]
fn values_beyond_ascii_name_their_tests() {
    run(&[], &["accented"]).has("s_é::eager ... ok").has("s_è::eager").has("s_u3b1::eager");
}

#[test]
fn a_stress_family_that_eager_cannot_handle_is_left_out() {
    run(&[], &["overflowing::f16::eager", "--show-output"])
        .succeeded()
        .has("left out large_mean,")
        .has("eager overflows or underflows");
}

#[test]
fn a_failure_leaves_its_files_and_the_index_lists_every_test() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("résultats de test");
    run(
        &[("PARITY_OUTPUT", root.to_str().unwrap())],
        &["saved", "named::f32::n_1::shift_1::eager"],
    )
    .has("1 passed; 1 failed");
    let saved = root.join("outside/my_kernels/saved.bf16.fused_cpu");
    let text = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap();

    let report: Value = serde_json::from_str(&text(saved.join("report.json"))).unwrap();
    assert_eq!(
        (&report["version"], &report["verdict"], &report["seed"]),
        (&1.into(), &"rounding".into(), &"3".into())
    );
    let inputs = HostTensor::load(saved.join("inputs.safetensors")).unwrap();
    let [result, exact] = ["result.0", "exact.0"]
        .map(|name| HostTensor::load_named(saved.join("outputs.safetensors"), name).unwrap());
    assert_eq!(
        exact.to_f64_vec(),
        inputs.to_f64_vec().iter().map(|x| x * x + x).collect::<Vec<_>>()
    );
    assert_parity!(result, exact, ulp = 0);
    assert!(
        text(saved.join("kernels.c")).contains("KERNEL(run)")
            && !text(saved.join("kernels.c")).contains("script")
    );

    let page = text(saved.join("report.html"));
    assert!(
        ["Heat map", "Histogram", "kernel 1 of 1", "&#60;script&#62;"]
            .iter()
            .all(|words| page.contains(words))
            && !page.contains("<script")
    );
    let index = text(root.join("index.html"));
    assert!(
        index.contains("2 tests, of which 1 failed")
            && index.contains("./outside/my_kernels/saved.bf16.fused_cpu/report.html")
    );
}

#[test]
fn a_failure_to_write_changes_no_verdict() {
    let unwritable = [("PARITY_OUTPUT", "/dev/null/parity")];
    test(&unwritable, "saved::bf16::fused_cpu").has("this is rounding").has("could not be written");
    test(&unwritable, "named::f32::n_1::shift_1::eager").succeeded();
}

#[test]
fn a_full_disk_gives_the_right_verdict_or_a_clear_error() {
    // With this limit no file can grow, and a write fails as it does on a full disk.
    let on_full_disk = |test: &str| {
        let (folder, binary) =
            (tempfile::tempdir().unwrap(), project().tests(&[]).get_program().to_owned());
        let variables = format!("PARITY_OUTPUT={0:?} PARITY_CACHE={0:?}", folder.path());
        project()
            .cargo(&format!("trap '' XFSZ; ulimit -f 0; {variables} {binary:?} {test} --exact"))
    };
    on_full_disk("named::f32::n_1::shift_1::eager").has("1 passed");
    on_full_disk("swept::fails_on_nan_at_odd_sizes").has("`nan_start`").has("could not be written");
    on_full_disk("named::f32::n_1::shift_1::fused_cpu").has("cannot write").has("File too large");
}

#[test]
fn a_gpu_test_that_is_forced_to_run_without_the_feature_fails() {
    run(&[], &["named::f32::n_1::shift_1::fused_gpu", "--ignored"])
        .has("1 failed")
        .has("needs tensor-parity's `cuda` feature");
}
