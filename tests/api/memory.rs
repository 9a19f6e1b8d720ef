//! Under a memory limit that is enough for a test to pass, a failure must still get a report, with
//! less diagnosis.

use std::process::Command;
use tensor_parity::prelude::*;

fn right(inputs: &Inputs) -> HostTensor {
    let x = &inputs["x"];
    HostTensor::from_vec(x.as_slice::<f32>().iter().map(|x| x * 3.0).collect(), x.shape())
}

fn wrong(inputs: &Inputs) -> HostTensor {
    inputs["x"].clone()
}

#[ignore = "run by the test below"]
#[parity_test(variants(), kernels(right, wrong(should_fail = wrong)))]
fn large(g: &Graph) -> Expr {
    g.randn("x", [2048, 2048]) * 3.0
}

#[test]
fn a_failure_has_less_diagnosis_under_a_cap_and_says_so() {
    let under = |megabytes: usize, kernel: &str| {
        let folder = tempfile::tempdir().unwrap();
        let mut capped = Command::new("sh");
        capped.args(["-c", "ulimit -d $0 && exec \"$@\"", &(megabytes << 10).to_string()]);
        capped.arg(std::env::current_exe().unwrap());
        capped.args([&format!("memory::large::{kernel}"), "--ignored", "--show-output"]);
        let output =
            capped.env("PARITY_OUTPUT", folder.path()).env("PARITY_THREADS", "2").output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && text.contains("1 passed"), "{megabytes} MB: {text}");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    under(200, "right");
    let least = under(200, "wrong");
    for words in [
        "elements outside",
        "wrong reference error allowed",
        "the comparison with eager",
        "saving the tensors",
    ] {
        assert!(least.contains(words), "{words:?} is not in: {least}");
    }
    let more = under(500, "wrong");
    for words in ["pattern", "a wrong scale", "following the error through the graph was left out"]
    {
        assert!(more.contains(words), "{words:?} is not in: {more}");
    }
}
