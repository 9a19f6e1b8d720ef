//! Triton kernels, Inductor's CUDA code and a CUDA extension, on the emulator.

use tensor_parity::prelude::*;
use tensor_parity_python::{Function, Torch};

fn kernel(expression: &str) -> Function {
    Function::new("tests/triton/kernels.py", expression).cuda()
}

/// Runs another test of this file, and returns its report on one line.
fn report_of(test: &str) -> String {
    let name = std::env::current_exe().unwrap();
    let mut run = std::process::Command::new(name);
    let folder = tempfile::tempdir().unwrap();
    run.args([test, "--exact", "--ignored", "--show-output"]).env("PARITY_OUTPUT", folder.path());
    let output = run.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[ignore = "needs Python with torch and triton"]
#[parity_test(dtypes(bf16), variants(), cuda_backends(
    right(stress, layouts) = kernel("softmax"),
    unmasked(should_fail = memory) = kernel("lambda x: softmax(x, 'mask')"),
    short(should_fail = memory) = kernel("lambda x: softmax(x, 'tail')"),
    strided(layouts(transposed), should_fail = wrong) = kernel("lambda x: softmax(x, 'stride')"),
))]
fn softmax(g: &Graph) -> Expr {
    g.randn("x", [5, 33]).softmax(-1)
}

#[ignore = "needs Python with torch and triton"]
#[parity_test(variants(), cuda_backends(triton = kernel("lambda x, dy: torch.autograd.grad(Softmax.apply(x), x, dy)")))]
fn softmax_backward(g: &Graph) -> Expr {
    let x = g.randn("x", [5, 33]);
    x.softmax(-1).grad(x, g.randn("dy", [5, 33]))
}

/// Only the autotuner's last tile does not divide the depth.
#[ignore = "needs Python with torch and triton"]
#[parity_test(dtypes(f16), variants(), cuda_backends(
    right = kernel("matmul"),
    whole_tiles(should_fail = wrong) = kernel("lambda a, b: matmul(a, b, 'whole tiles')"),
))]
fn matmul(g: &Graph) -> Expr {
    g.randn("a", [64, 96]).matmul(g.randn("b", [96, 64]))
}

#[ignore = "needs Python with torch and triton"]
#[parity_test(variants(), cuda_backends(
    right = kernel("reverse"),
    racing(should_fail = memory) = kernel("lambda x: reverse(x, 'barrier')"),
    extension = Function::new("tests/triton/extension.py", "reverse").cuda(),
))]
fn reverse(g: &Graph) -> Expr {
    g.randn("x", [256]).index_select(255.0 - g.arange(256), 0)
}

#[ignore = "needs Python with torch and triton"]
#[parity_test(dtypes(f16), variants(), cuda_backends(inductor = Torch::inductor().cuda()))]
fn linear_and_norm(g: &Graph) -> Expr {
    g.randn("x", [7, 33]).matmul(g.randn("w", [33, 65])).gelu().layer_norm(None, None, 1e-5)
}

#[ignore = "needs Python with torch and triton"]
#[parity_test(variants(), cuda_backends(
    right = kernel("scale_by_first"),
    racing(should_fail = memory) = kernel("lambda x: scale_by_first(x, 'race')"),
))]
fn in_place(g: &Graph, #[values(8, 64)] size: usize) -> Expr {
    let x = g.randn("x", [size]);
    x * x.narrow(0, 0, 1)
}

#[test]
#[ignore = "needs Python with torch and triton"]
fn reports_name_the_line_the_configuration_and_what_ran_on_the_cpu() {
    let line =
        1 + include_str!("kernels.py").lines().position(|line| line.ends_with("# load")).unwrap();
    for (test, phrases) in [
        (
            "softmax::bf16::unmasked_emulated",
            ["element 165 of `x_ptr`".into(), format!("kernels.py:{line}")],
        ),
        ("matmul::f16::whole_tiles_emulated", ["configuration 3 of 3".into(), "TILE: 64".into()]),
        (
            "linear_and_norm::f16::inductor_emulated",
            ["emulated".into(), "operators on the CPU: mm".into()],
        ),
    ] {
        let report = report_of(test);
        assert!(phrases.iter().all(|phrase| report.contains(phrase)), "{report}");
    }
}
