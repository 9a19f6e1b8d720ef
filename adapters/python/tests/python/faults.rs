//! A Python that is missing, broken or stuck, and the script that a failure saves to reproduce it.
//!
//! The Python worker and the environment variables are shared by a whole process, so the tests run
//! this binary again as a child process.

use std::fs;
use std::path::Path;
use std::process::Command;
use tensor_parity::prelude::*;
use tensor_parity_python::{OnnxRuntime, Torch};

#[ignore = "needs Python with torch and onnxruntime"]
#[parity_test(variants(), backends(a = Torch::eager(), b = Torch::eager(), compiled = Torch::inductor(), ort = OnnxRuntime::cpu()))]
fn subject(g: &Graph) -> Expr {
    g.randn("x", [3, 5]).exp()
}

#[ignore = "needs Python with torch and onnxruntime"]
#[parity_test(ulp = 0, should_fail = rounding, variants(), backends(inductor = Torch::inductor(), ort = OnnxRuntime::cpu()))]
fn failing(g: &Graph) -> Expr {
    g.randn("it's x", [8, 300]).matmul(g.randn("w", [300, 9])).softmax(-1)
}

fn words(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Runs these ignored tests with these environment variables, and asserts that they print all of
/// `expected`.
#[track_caller]
fn run(tests: &[&str], variables: &[(&str, &str)], expected: &[&str]) {
    let output = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--test-threads=1"]).args(tests);
    let ran = command.env("PARITY_OUTPUT", output.path()).envs(variables.iter().copied()).output();
    let text = words(&ran.unwrap().stdout);
    assert!(expected.iter().all(|words| text.contains(words)), "{expected:?} are not in: {text}");
}

/// Runs the two eager tests with a Python that first runs `code`, which can hook into imports.
/// `seconds` is the timeout.
#[track_caller]
fn run_after(code: &str, seconds: &str, expected: &[&str]) {
    let folder = tempfile::Builder::new().prefix("à part ").tempdir().unwrap();
    fs::write(folder.path().join("sitecustomize.py"), code).unwrap();
    let path = folder.path().to_str().unwrap();
    let variables = [("PYTHONPATH", path), ("TMPDIR", path), ("PARITY_TIMEOUT", seconds)];
    run(&["subject::a", "subject::b"], &variables, expected);
}

/// Python code that runs `action` when PyTorch is imported, in the first worker only.
fn on_first_import(action: &str) -> String {
    format!(
        "import os, sys\n\
         def hook(event, arguments):\n    \
             if event == 'import' and arguments[0] == 'torch' and not os.path.exists(__file__ + '.done'):\n        \
                 open(__file__ + '.done', 'w').close(); print('last words'); {action}\n\
         sys.addaudithook(hook)\n"
    )
}

#[test]
fn a_missing_python_is_named() {
    run(
        &["subject::a"],
        &[("PARITY_PYTHON", "/no/python")],
        &["cannot run `/no/python`", "1 failed"],
    );
}

#[test]
#[ignore = "needs Python"]
fn a_missing_package_is_named() {
    run_after(
        "import sys; sys.modules['torch'] = None",
        "120",
        &["has no package `torch`", "2 failed"],
    );
}

#[test]
#[ignore = "needs Python with torch"]
fn a_crash_fails_one_test_and_the_next_gets_a_new_worker() {
    let expected = ["crashed", "SIGSEGV", "last words", "1 passed; 1 failed"];
    run_after(&on_first_import("os.kill(os.getpid(), 11)"), "120", &expected);
}

#[test]
#[ignore = "needs Python with torch"]
fn a_hang_is_stopped_and_shows_where_it_was() {
    let code = on_first_import("import time; time.sleep(600)");
    run_after(&code, "2", &["did not finish in 2 s", "last words", "in hook"]);
}

#[test]
#[ignore = "needs Python with torch"]
fn all_tests_of_a_process_share_one_worker() {
    run_after(
        "import os\ntry: os.mkdir(__file__ + '.once')\nexcept OSError: os._exit(9)",
        "120",
        &["2 passed"],
    );
}

#[test]
#[ignore = "needs Python with torch"]
fn inductor_never_falls_back_to_eager() {
    run(&["subject::compiled"], &[("TORCHDYNAMO_DISABLE", "1")], &["did not compile", "1 failed"]);
}

#[test]
#[ignore = "needs Python with onnxruntime"]
fn a_dtype_that_the_engine_lacks_is_an_error_with_its_own_words() {
    let case = Case::new(DType::F64, |g| g.randn("x", [1, 1, 4, 4]).avg_pool2d(2));
    let error = case.outputs_of(&OnnxRuntime::cpu()).unwrap_err().to_string();
    assert!(error.contains("NOT_IMPLEMENTED") && error.contains("AveragePool"), "{error}");
}

#[test]
#[ignore = "needs Python with torch and onnxruntime"]
fn a_failure_leaves_a_script_that_reproduces_it() {
    let output = tempfile::tempdir().unwrap();
    run(&["failing::"], &[("PARITY_OUTPUT", output.path().to_str().unwrap())], &["2 passed"]);
    for test in ["inductor", "ort"] {
        let folder = format!("tensor-parity-python/python/faults.failing.{test}");
        let python = std::env::var("PARITY_PYTHON").unwrap_or("python3".into());
        let script = output.path().join(folder).join("reproduce.py");
        let ran = Command::new(python)
            .arg("-I")
            .arg(script)
            .current_dir(Path::new("/"))
            .output()
            .unwrap();
        let text = words(&[ran.stdout, ran.stderr].concat());
        assert!(text.contains("output 0 (the same bits as in the test) worst error"), "{text}");
    }
}
