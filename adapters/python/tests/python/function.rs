//! The user's own PyTorch code, as the reference and as a backend.

use tensor_parity::prelude::*;
use tensor_parity::{Eager, adapter};
use tensor_parity_python::Function;

const SOURCE: &str = "tests/python/function.py";

fn function(expression: &str) -> Function {
    Function::new(SOURCE, expression)
}

/// The `file:line` that ends in this comment.
fn line_of(comment: &str) -> String {
    let mut lines = include_str!("function.py").lines();
    format!(
        "{SOURCE}:{}",
        1 + lines.position(|line| line.ends_with(&format!("# {comment}"))).unwrap()
    )
}

fn of_x(dtype: DType, expression: &str) -> Case {
    Case::with_seed(dtype, 0, |g| function(expression).trace(g, &[g.randn("x", [3, 8])]))
}

fn refusal(function: Function) -> String {
    adapter::trace(|g| function.trace(g, &[g.randn("x", [3, 8])]))
        .expect_err("an error")
        .to_string()
}

#[test]
#[ignore = "needs Python with torch"]
fn pytorch_and_the_built_in_variants_agree_with_the_trace() {
    let expressions = [
        "views",
        "lambda x: nested(x, scale=0.3, shift=1)",
        "made_inside",
        "casts",
        "autocast",
        "gradient",
        "shrunk_and_normalised_gradient",
        "own_backward",
        "unsorted",
        "update",
        "Block(8).eval()",
        "Block(8)",
    ];
    for (expression, dtype) in expressions.iter().flat_map(|x| [(x, DType::F32), (x, DType::F16)]) {
        let case = of_x(dtype, expression);
        for backend in [&function(expression) as &dyn Backend, &Eager, &tensor_parity::Fused::cpu()]
        {
            let report = case.run(backend, &rule!());
            assert!(report.passed(), "{expression} in {dtype}: {report}");
        }
    }
}

#[test]
#[ignore = "needs Python with torch"]
fn results_are_flattened_and_keep_their_dtypes() {
    let dtypes = |expression| {
        Vec::from_iter(of_x(DType::F16, expression).eager().iter().map(HostTensor::dtype))
    };
    assert_eq!(dtypes("nested"), [DType::F16, DType::F16, DType::I64]);
    assert_eq!(dtypes("casts"), [DType::BF16]);
}

#[ignore = "needs Python with torch"]
#[parity_test(dtypes(f32, bf16), layouts, variants(fused_cpu), backends(
    torch = function("rms_norm"),
    wrong(should_fail = wrong, stress(only(tiny))) = function("large_epsilon"),
))]
fn swept(g: &Graph, #[dim(1..=40)] width: usize) -> Result<Vec<Expr>, Error> {
    function("rms_norm").trace(g, &[g.randn("x", [3, width]), g.randn("weight", [width])])
}

#[ignore = "needs Python with torch"]
#[parity_test(stress, variants(fused_cpu), backends(torch = function("nn.Linear(8, 4)")))]
fn stressed(g: &Graph) -> Result<Vec<Expr>, Error> {
    function("nn.Linear(8, 4)").trace(g, &[g.randn("x", [3, 8])])
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(fused_cpu), backends(torch = function(
    "lambda x, weight, dy: torch.autograd.grad(rms_norm(x, weight), [x, weight], dy)"
)))]
fn differentiated(g: &Graph) -> Result<Vec<Expr>, Error> {
    let [x, weight] = [g.randn("x", [3, 8]), g.randn("weight", [8])];
    let (y, dy) = (function("rms_norm").trace(g, &[x, weight])?[0], g.randn("dy", [3, 8]));
    Ok(vec![y.grad(x, dy), y.grad(weight, dy)])
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(
    contiguous = function("ignoring_strides"),
    strided(layouts(transposed), should_fail = wrong) = function("ignoring_strides"),
    in_place(should_fail = memory) = function("lambda x: x.mul_(2)"),
))]
fn doubled(g: &Graph) -> Expr {
    g.randn("x", [3, 8]) * 2.0
}

#[ignore = "needs Python with torch"]
#[parity_test(variants(), backends(
    right(layouts) = function("cached"),
    other_row(should_fail = wrong) = function("lambda cache, x: cached(cache, x, 2)"),
    unchanged(should_fail = wrong) = function("lambda cache, x: cached(cache, x, None)"),
))]
fn changing_its_input(g: &Graph) -> Result<Vec<Expr>, Error> {
    function("cached").trace(g, &[g.randn("cache", [3, 8]), g.randn("x", [8])])
}

#[test]
#[ignore = "needs Python with torch"]
fn results_are_matched_by_their_keys_and_weights_by_their_shapes() {
    let verdict =
        |reference, other| of_x(DType::F32, reference).run(&function(other), &rule!()).verdict();
    let both = "lambda x: dict(a=x * 2, b=x * 3)";
    assert_eq!(verdict(both, "lambda x: dict(b=x * 3, a=x * 2)"), Verdict::Pass);
    assert_eq!(verdict(both, "lambda x: dict(b=x * 2, a=x * 3)"), Verdict::Wrong);
    assert_eq!(verdict("nn.Linear(8, 4)", "nn.Linear(8, 5)"), Verdict::Error);
    assert_eq!(verdict("nn.BatchNorm1d(8)", "nn.BatchNorm1d(8, momentum=0.9)"), Verdict::Wrong);
}

#[test]
#[ignore = "needs Python with torch"]
fn a_modules_weights_are_inputs_in_the_tests_dtype() {
    let case = of_x(DType::BF16, "Block(8).eval()");
    for name in ["x", "up.weight", "down.bias", "norm.running_var"] {
        assert_eq!(case.inputs()[name].dtype(), DType::BF16, "{name}");
    }
}

#[test]
#[ignore = "needs Python with torch"]
fn a_cause_and_a_nan_point_into_python() {
    let case = Case::with_seed(DType::F32, 0, |g| {
        function("rms_norm").trace(g, &[g.randn("x", [30, 8]), g.randn("weight", [8])])
    });
    let report = case.run(&function("large_epsilon"), &rule!());
    assert!(
        report.causes().any(|cause| cause.kind == "epsilon" && cause.text.contains(SOURCE)),
        "{report}"
    );

    let report = of_x(DType::F32, "logarithm").run(&Eager, &rule!(nonfinite = forbid));
    assert!(
        report.chain().unwrap().contains(&format!("`log` ({})", line_of("logarithm"))),
        "{report}"
    );
}

#[test]
#[ignore = "needs Python with torch"]
fn what_cannot_be_traced_is_an_error_with_its_line() {
    for (name, words) in [
        ("branch", "branches on a tensor's value"),
        ("item", "`item`"),
        ("listed", "`tolist`"),
        ("through_numpy", "`numpy`"),
        ("selected", "shape depends on a tensor's values"),
        ("noise", "random numbers"),
        ("python_noise", "something else in each call"),
        ("threaded", "something else in each call"),
        ("split", "positions that a tensor gives"),
        ("lacking", "lacks the operator `aten::_linalg_svd`"),
        ("uninitialised", "no PyTorch operator has written"),
    ] {
        let error = refusal(function(name));
        assert!(error.contains(words) && error.contains(&format!("{}:", line_of(name))), "{error}");
    }
}

#[test]
#[ignore = "needs Python with torch"]
fn an_exception_shows_its_traceback() {
    let error = refusal(function("raising"));
    assert!(
        error.contains("RuntimeError") && error.contains("in raising\n    return x.reshape(1000)"),
        "{error}"
    );
    assert!(refusal(function("missing")).contains("name 'missing' is not defined"));
    assert!(refusal(function("3")).contains("not a function"));
    assert!(refusal(Function::new("absent.py", "f")).contains("cannot read"));
    assert!(refusal(Function::new("absent_module", "f")).contains("no package `absent_module`"));
}

#[test]
#[ignore = "needs Python with torch"]
fn the_source_may_be_an_installed_module() {
    let silu = Function::new("torch.nn.functional", "silu");
    let case = Case::with_seed(DType::F32, 0, |g| g.randn("x", [64]).silu());
    assert!(case.run(&silu, &rule!()).passed());
}

#[test]
#[ignore = "needs Python with torch"]
fn an_edit_of_an_imported_file_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("model.py", "from factors import FACTOR\ndef scaled(x): return x * FACTOR\n");
    for factor in [2.0, 3.0] {
        write("factors.py", &format!("FACTOR = {factor}\n"));
        let scaled = Function::new(folder.path().join("model.py"), "scaled");
        let case =
            Case::new(DType::F32, |g| scaled.trace(g, &[g.sample("x", [1], Fill::constant(1.0))]));
        assert_eq!(case.eager()[0].to_f32_vec(), [factor]);
    }
}

#[test]
#[ignore = "needs Python with torch"]
fn a_compiled_modules_first_wrong_operation_is_named() {
    let report =
        of_x(DType::F32, "Miscompiled()").run(&function("Miscompiled()").compiled(), &rule!());
    let is_named = |text: &str| text.contains(&line_of("miscompiled"));
    assert!(
        report.causes().any(|cause| cause.kind == "divergence" && is_named(&cause.text)),
        "{report}"
    );
}
