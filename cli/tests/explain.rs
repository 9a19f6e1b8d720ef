//! Runs `cargo parity explain` as a user does.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{fs, str};
use tempfile::TempDir;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-parity"));
    command.current_dir(folder).args(["parity", "explain"]);
    command
}

/// The results of one run, and the folder that it ran in.
struct Run {
    json: Value,
    folder: TempDir,
}

impl Run {
    /// Runs a script, and checks its exit code and the verdicts on its calls.
    fn of(script: &str, words: &[&str], code: i32, verdicts: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a script.py"), script).unwrap();
        let output =
            command(folder.path()).args(["--json", "a script.py"]).args(words).output().unwrap();
        let json: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let found = Vec::from_iter(
            json["calls"].as_array().unwrap().iter().map(|call| call["verdict"].as_str().unwrap()),
        );
        assert_eq!(
            (output.status.code(), &*found),
            (Some(code), verdicts),
            "{json:#}\n{}",
            printed(&output)
        );
        assert_eq!(json["emulator"].is_object(), words.contains(&"cuda"), "{json:#}");
        Self { json, folder }
    }

    fn call(&self, at: usize) -> &Value {
        &self.json["calls"][at]
    }

    /// Runs the tests that the command has written, and returns what they printed.
    fn cargo_test(&self, name: &str) -> String {
        let package = self.folder.path().join("parity-cases");
        fs::copy(repository("Cargo.lock"), package.join("Cargo.lock")).unwrap();
        // Cargo tells two builds in one target folder apart by the names of their files.
        fs::rename(package.join("tests/a_script.rs"), package.join(format!("tests/{name}.rs")))
            .unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(package).env("CARGO_TARGET_DIR", repository("target"));
        // With the repository's own profile, its builds of the dependencies are reused.
        let profile =
            ["profile.dev.debug='line-tables-only'", "profile.dev.package.'*'.debug=false"];
        printed(
            &cargo
                .arg("test")
                .args(profile.iter().flat_map(|line| ["--config", line]))
                .output()
                .unwrap(),
        )
    }
}

fn printed(output: &Output) -> String {
    [&output.stdout, &output.stderr].map(|bytes| str::from_utf8(bytes).unwrap()).concat()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    assert!(text.to_string().contains(words), "`{words}` is not in: {}", text.to_string());
}

#[test]
#[ignore = "needs Python with torch"]
fn addmm_is_rounding() {
    let run = Run::of(include_str!("../../examples/pytorch/addmm.py"), &[], 0, &["rounding"]);
    assert!(run.call(0)["compiled"]["resolution"].as_f64().unwrap() < 1e-4);
}

#[test]
#[ignore = "needs Python with torch and triton, and no GPU"]
fn addmm_for_cuda_is_explained_on_the_emulator() {
    let run = Run::of(include_str!("../../examples/pytorch/addmm.py"), &["cuda"], 0, &["rounding"]);
    assert_says(&run.json["emulator"]["kernels"], "triton_poi_fused");
    assert_says(&run.json["emulator"]["on_cpu"], "convolution");
}

#[test]
#[ignore = "needs Python with torch and triton, and no GPU"]
fn a_script_that_catches_the_lack_of_a_gpu_gets_the_emulator() {
    let script = "import sys, torch
try:
    torch.compile(torch.relu)(torch.arange(5.0, device=sys.argv[1]))
except RuntimeError as error:
    print(error)";
    Run::of(script, &["cuda"], 0, &["identical"]);
}

#[test]
#[ignore = "needs Python with torch"]
fn a_second_run_leaves_no_trace_in_the_script() {
    let verdicts = ["identical", "rounding", "rounding", "identical", "identical", "not_judged"];
    let run = Run::of(include_str!("scripts/stateful.py"), &[], 2, &verdicts);
    assert_eq!(run.json["script"]["ending"], Value::Null);
}

#[test]
#[ignore = "needs Python with torch"]
fn a_lost_gradient_a_new_alias_and_a_copied_module_are_seen() {
    let run = Run::of(include_str!("scripts/links.py"), &["--no-blame"], 1, &["bug"; 4]);
    assert_says(&run.call(0)["reason"], "requires a gradient");
    assert_says(&run.call(1)["reason"], "shares memory with `x`");
}

#[test]
#[ignore = "needs Python with torch"]
fn rope_is_rounding_and_compiled_is_closer() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        command(folder.path()).arg(repository("examples/pytorch/rope.py")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    for words in [
        "rounding:",
        "by up to 0.015625",
        "is closer to exact than eager",
        "parity-cases/tests/rope.rs",
    ] {
        assert_says(printed(&output), words);
    }
}

#[test]
#[ignore = "needs Python with torch"]
fn layer_norm_overflows_and_inductor_drops_the_cast() {
    let run = Run::of(
        include_str!("../../examples/pytorch/layer_norm.py"),
        &[],
        1,
        &["identical", "bug"],
    );
    assert_says(&run.call(0)["nonfinite"], "turns Inf into NaN");
    assert_says(&run.call(1)["nonfinite"][0], "(a script.py:16) overflows f16 at [1, 5]");
    assert_says(&run.call(1)["compiled"]["causes"], "fused_casts");
}

#[test]
#[ignore = "needs Python with torch"]
fn correct_calls_pass_and_so_do_their_tests() {
    let run = Run::of(include_str!("scripts/correct.py"), &["x.pt"], 0, &["identical"; 6]);
    assert_eq!((&run.json["script"]["ending"], &run.call(2)["same_as"]), (&Value::Null, &2.into()));
    assert_says(&run.call(4)["outputs"], "the gradient of `0.weight`");
    assert_says(run.cargo_test("correct"), "10 passed; 0 failed");
}

#[test]
#[ignore = "needs Python with torch"]
fn wrong_calls_are_bugs_and_their_tests_fail() {
    let verdicts = ["bug", "identical", "bug", "bug", "bug"];
    let run = Run::of(include_str!("scripts/miscompiled.py"), &[], 1, &verdicts);
    assert_eq!(run.call(0)["outputs"][0]["closer"], "eager");
    assert_says(&run.call(4)["reason"], "torch.float64 [64] when compiled");
    assert_says(run.cargo_test("wrong"), "6 passed; 4 failed");
}

#[test]
#[ignore = "needs Python with torch"]
fn a_script_in_which_something_was_not_judged_is_no_success() {
    let with = |rest: &str| {
        format!(
            "import torch\nf = lambda f: torch.compile(f, backend='eager')(torch.randn(9))\n{rest}"
        )
    };
    assert!(!Run::of(&with(""), &[], 2, &[]).folder.path().join("parity-cases").exists());
    let run = Run::of(
        &with("f(torch.sin)\nf(lambda x: x * torch.rand(9))"),
        &[],
        2,
        &["identical", "not_judged"],
    );
    assert_says(&run.call(1)["reason"], "a script.py:4: `aten::rand` draws random numbers");
    Run::of(&with("f(torch.sin)\n1 / 0"), &[], 2, &["identical"]);
    Run::of(&with("f(torch.sin)\nimport os; os.abort()"), &[], 2, &["identical"]);
}

#[test]
#[ignore = "needs Python with torch"]
fn a_second_run_keeps_the_tests_of_the_first() {
    let script = "import torch\nfor _ in range(3): torch.compile(torch.sin, backend='eager')(torch.randn(9))";
    let run = Run::of(script, &["--max-calls", "1"], 0, &["identical"]);
    let inputs = || {
        fs::read(run.folder.path().join("parity-cases/tests/a_script/call_1.safetensors")).unwrap()
    };
    let before = inputs();
    let output =
        command(run.folder.path()).args(["--max-calls", "1", "a script.py"]).output().unwrap();
    assert_says(printed(&output), "--max-calls has left out: 2.");
    assert_says(printed(&output), "tests/a_script_2.rs");
    assert_eq!(before, inputs());
}

#[test]
fn a_missing_script_or_python_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut explain = command(folder.path());
    explain.arg("bug.py").env_remove("PARITY_PYTHON").env("VIRTUAL_ENV", "my-environment");
    for cause in ["cannot read bug.py", "cannot run `my-environment/bin/python`"] {
        let output = explain.output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_says(printed(&output), cause);
        fs::write(folder.path().join("bug.py"), "").unwrap();
    }
}
