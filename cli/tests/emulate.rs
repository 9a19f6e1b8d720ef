//! Runs `cargo parity emulate` as a user does.

use std::path::Path;
use std::process::Command;

/// Runs a program, and checks the exit code and that the output has each phrase.
#[track_caller]
fn emulate(folder: &Path, words: &[&str], code: i32, phrases: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-parity"));
    let output =
        command.current_dir(folder).args(["parity", "emulate"]).args(words).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(code) && phrases.iter().all(|phrase| text.contains(phrase)),
        "{}: {text}",
        output.status
    );
}

#[test]
fn a_program_runs_with_its_runtime_linked_in_or_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: &[&str], code, phrases: &[&str]| emulate(folder.path(), words, code, phrases);
    std::fs::write(folder.path().join("sum.cu"), include_str!("scripts/sum.cu")).unwrap();
    for runtime in ["-cudart static", "-cudart shared"] {
        let build = format!("nvcc sum.cu -o sum {runtime} && ./sum right");
        run(
            &["sh", "-c", &build],
            0,
            &["the sum is 1980 after 1 launch", "1  sum", "Findings: 0."],
        );
        run(&["./sum", "race"], 1, &["a race", "sum.cu:13", "the kernel failed"]);
        run(&["./sum", "overrun"], 1, &["out of bounds: byte 4000", "sum.cu:11"]);
        run(&["--json", "./sum", "freed"], 1, &["may have been freed", "\"exit_code\": 1"]);
        run(&["./sum", "reset"], 1, &["may have been freed"]);
        run(
            &["./sum", "direction"],
            1,
            &["`cudaMemcpyDeviceToHost`, but the destination is the device's"],
        );
        run(&["./sum", "pinned"], 1, &["needs `cudaFree`"]);
        run(&["./sum", "stream"], 1, &["on a stream that was destroyed"]);
        run(&["./sum", "array"], 2, &["lacks `cudaMallocArray`"]);
    }
    run(&["sh", "-c", "nvcc sum.cu -o sum && strip sum && ./sum right"], 2, &["-cudart shared"]);
}

#[test]
fn a_build_script_finds_the_card_and_the_libraries_to_link() {
    let folder = tempfile::tempdir().unwrap();
    let run = |script, phrase| emulate(folder.path(), &["sh", "-c", script], 2, &[phrase]);
    run("nvidia-smi --query-gpu=compute_cap --format=csv", "compute_cap\n9.0\n");
    run("nvidia-smi --query-gpu=index,name --format=csv,noheader", "0, tensor-parity emulator\n");
    run("nvidia-smi --query-gpu=fan.speed --format=csv || true", "lacks the field fan.speed");
    std::fs::write(
        folder.path().join("main.c"),
        "int cublasSgemm_v2(); int main() { cublasSgemm_v2(); }",
    )
    .unwrap();
    run("gcc main.c -lcuda -lnvrtc -lcublas -lcurand && ./a.out", "lacks `cublasSgemm_v2`");
}

#[test]
fn a_program_that_runs_no_kernel_is_no_success() {
    emulate(Path::new("."), &["true"], 2, &["nothing was checked"]);
    emulate(Path::new("."), &["false"], 1, &["The program failed"]);
    emulate(Path::new("."), &["./absent"], 2, &["cannot run `./absent`"]);
}

#[test]
#[ignore = "needs Python with torch, triton and pytest"]
fn pytest_goes_on_after_a_fault() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("kernels.py", include_str!("../../adapters/python/tests/triton/kernels.py"));
    write("test_softmax.py", include_str!("scripts/test_softmax.py"));
    let python = tensor_parity::adapter::python();
    let phrases =
        ["1 failed, 2 passed", "of `x_ptr`", "ran on the CPU", "_softmax", "Findings: 1."];
    emulate(folder.path(), &[python.to_str().unwrap(), "-m", "pytest"], 1, &phrases);
}

#[test]
#[ignore = "needs Python with torch and triton"]
fn views_locks_and_statistics_of_memory() {
    let python = tensor_parity::adapter::python();
    let phrases = [
        "element 100 of `view`, which is a view that has 100",
        "element 100 of `pinned`",
        "of `counts` in `add_under_lock`",
        "Findings: 4.",
        "could not run: the emulator cannot run `aten::histc`",
        "all assertions hold",
    ];
    emulate(Path::new("tests/scripts"), &[python.to_str().unwrap(), "tensors.py"], 1, &phrases);
}
