//! The backend `Command`, which runs a model through an external program.

use crate::{assert_says, python};
use tensor_parity::prelude::*;
use tensor_parity_onnx::Command;

#[ignore = "needs Python with onnxruntime and safetensors"]
#[parity_test(dtypes(f16, f32), variants(), backends(ort = Command::new(python()).arg("examples/run_onnx_runtime.py")))]
fn on_onnx_runtime(g: &Graph) -> (Expr, Expr) {
    let x = g.randn("x\"; $(exit 1) é", [8, 64]).matmul(g.randn("w", [64, 33]));
    (x.softmax(-1), x.argmax(-1))
}

fn report(command: Command) -> Report {
    let report = Case::new(DType::F32, |g| g.randn("x", [3]).exp()).run(&command, &rule!());
    assert_eq!(report.verdict(), Verdict::Error);
    report
}

fn shell(line: &str) -> Command {
    Command::new("sh").args(["-c", line, "sh"])
}

#[test]
fn a_program_that_fails_is_reported_with_its_output() {
    assert_says(report(Command::new("no-such-engine")), &["cannot run `no-such-engine`"]);
    assert_says(
        report(shell("echo $WHY >&2; exit 3").env("WHY", "no licence")),
        &["exit status: 3", "no licence"],
    );
    assert_says(report(shell("echo oops; kill -SEGV $$")), &["SIGSEGV", "oops"]);
    assert_says(report(shell("echo done")), &["wrote no outputs file", "done"]);
    assert_says(report(shell("cp \"$2\" \"$3\"")), &["no tensor \"output_0\"", "[\"x\"]"]);
}

#[test]
fn a_program_that_hangs_is_stopped() {
    if std::env::var_os("PARITY_TIMEOUT").is_some_and(|seconds| seconds == "0.3") {
        let folder = tempfile::tempdir().unwrap();
        let wrapper = shell("echo waiting; (sleep 1; touch \"$LATE\"); true")
            .env("LATE", folder.path().join("late"));
        assert_says(report(wrapper), &["did not finish in 0.3 s", "waiting"]);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        return assert!(
            !folder.path().join("late").exists(),
            "the engine behind the script lived on"
        );
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.arg("a_program_that_hangs").env("PARITY_TIMEOUT", "0.3").output().unwrap();
    assert_says(String::from_utf8_lossy(&output.stdout), &["1 passed"]);
}
