//! Running a model's original file or a converted copy on an engine, and finding the first wrong
//! layer. make_layers.py writes the models.

use crate::{assert_says, python, script};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use tensor_parity::Rule;
use tensor_parity::prelude::*;
use tensor_parity_onnx::{Command, Model};
use tensor_parity_python::OnnxRuntime;

fn path(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
        script("make_layers.py", &folder);
        folder
    });
    FOLDER.join(format!("{name}.onnx"))
}

fn graph(g: &Graph, name: &str) -> Result<Vec<Expr>, Error> {
    Model::load(path(name))?.import_with(g, &[("x", g.randn("rows", [16, 64]))])
}

fn run(original: &str, engine: &dyn Backend, rule: &Rule) -> Report {
    Case::new(DType::F32, |g| graph(g, original)).run(engine, rule)
}

fn ort(converted: &str) -> OnnxRuntime {
    OnnxRuntime::cpu().model(path(converted))
}

fn odd(habit: &str) -> Command {
    Command::new(python()).args(["tests/onnx/odd_engine.py", habit])
}

#[track_caller]
fn cause(report: &Report, kind: &str) -> String {
    report
        .causes()
        .find(|cause| cause.kind == kind)
        .unwrap_or_else(|| panic!("{report}"))
        .text
        .clone()
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn an_engine_gets_the_original_file_unless_the_graph_is_more() {
    let says_its_file = Command::new("sh").args(["-c", "echo $1; exit 1", "sh"]);
    assert_says(run("correct", &says_its_file, &rule!()), &["correct.onnx"]);
    let more = Case::new(DType::F32, |g| graph(g, "correct").map(|outputs| outputs[0].relu()));
    assert_says(more.run(&says_its_file, &rule!()), &["model.onnx"]);
    assert!(more.run(&OnnxRuntime::cpu(), &rule!()).passed());
    assert!(run("correct", &OnnxRuntime::cpu(), &rule!()).passed());
    assert_says(run("correct", &ort("none"), &rule!()), &["cannot load", "none.onnx"]);
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn every_engine_names_the_layer() {
    let script = Command::new(python()).arg("examples/run_onnx_runtime.py").model(path("epsilon"));
    #[cfg(feature = "tract")]
    let tract = tensor_parity_onnx::Tract::new().model(path("epsilon"));
    for engine in [
        &ort("epsilon") as &dyn Backend,
        &script,
        #[cfg(feature = "tract")]
        &tract,
    ] {
        let report = run("correct", engine, &rule!());
        assert!(cause(&report, "layer").starts_with("`epsilon3` (Add) is off"), "{report}");
    }
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn values_that_an_optimiser_removed_or_changed_are_passed_over() {
    let report = run("correct", &ort("unnamed"), &rule!());
    assert_says(cause(&report, "layer"), &["`root3` (Sqrt)"]);
    assert_says(report, &["together with `epsilon3`"]);
    assert_says(cause(&run("correct", &ort("misnamed"), &rule!()), "layer"), &["`epsilon3` (Add)"]);
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn a_fault_that_inner_values_hide_is_found_by_bisection() {
    let report = run("correct", &odd("bad_fusion"), &rule!());
    assert_says(cause(&report, "layer"), &["`norm3` (Div)"]);
    assert_says(
        report,
        &["together with `variance3`, `epsilon3`, `root3`", "no layer alone is wrong"],
    );
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn a_fusion_whose_inner_values_are_computed_twice_is_not_blamed() {
    let report = run("shifted", &odd("twice"), &rule!());
    assert!(report.passed(), "{report}");
    let report = run("shifted", &odd("twice").model(path("shifted_epsilon")), &rule!());
    assert!(cause(&report, "layer").starts_with("`epsilon3` (Add) is off"), "{report}");
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn a_conversion_passes_with_its_precision_and_a_fault_in_it_does_not() {
    assert_says(run("correct", &ort("correct_f16"), &rule!()), &["wrong", "add `precision = f16`"]);
    for engine in [&ort("correct_f16") as &dyn Backend, &odd("half")] {
        let report = run("correct", engine, &rule!(precision = f16));
        assert!(report.passed() && report.headroom() < Some(6.0), "{report}");
    }
    assert_says(
        cause(&run("correct", &ort("epsilon_f16"), &rule!(precision = f16)), "layer"),
        &["`epsilon3`"],
    );
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn the_nodes_that_must_stay_in_f32_are_named() {
    let overflow = cause(&run("large", &odd("half"), &rule!(precision = f16)), "keep_f32");
    assert!(
        overflow.starts_with("`square0`, `variance0`, since `square0` is the first that overflows"),
        "{overflow}"
    );
    let lost = cause(&run("shifted", &ort("shifted_f16"), &rule!(precision = f16)), "keep_f32");
    assert!(
        lost.starts_with("`shifted`, `mean0`, `centre0`, since `centre0` is the first that loses"),
        "{lost}"
    );
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn a_fault_that_a_long_sums_budget_hides_fails_by_its_layer() {
    assert!(run("long", &OnnxRuntime::cpu(), &rule!()).passed());
    let report = run("long", &ort("long_scaled"), &rule!());
    assert!(report.verdict() == Verdict::Wrong && report.headroom() > Some(1.0), "{report}");
    assert_says(cause(&report, "layer"), &["`scaled` (Mul)"]);
}

#[ignore = "needs Python with onnx and onnxruntime"]
#[parity_test(variants(), isolate, backends(correct = OnnxRuntime::cpu(), faulty(should_fail = wrong) = ort("long_scaled")))]
fn layers_are_checked_in_isolation_too(g: &Graph) -> Result<Vec<Expr>, Error> {
    graph(g, "long")
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn layers_settle_digits_that_may_be_lost_but_not_those_that_are() {
    let (case, rule) = (Case::new(DType::F32, |g| graph(g, "one_far_row")), rule!(precision = f16));
    assert_eq!(case.judge_by(case.eager(), &rule).verdict(), Verdict::Inconclusive);
    assert!(case.run(&OnnxRuntime::cpu(), &rule).passed());
    assert_eq!(case.run(&odd("half"), &rule).verdict(), Verdict::Inconclusive);
}

#[ignore = "`a_failure_saves_the_layer_and_no_weights` runs it"]
#[parity_test(variants(), backends(faulty(should_fail = wrong) = ort("epsilon")))]
fn saved(g: &Graph) -> Result<Vec<Expr>, Error> {
    graph(g, "correct")
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn a_failure_saves_the_layer_and_no_weights() {
    let output = tempfile::tempdir().unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(
        again
            .args(["--ignored", "saved::faulty"])
            .env("PARITY_OUTPUT", output.path())
            .output()
            .unwrap()
            .status
            .success()
    );
    let folder = output.path().join("tensor-parity-onnx/onnx/layers.saved.faulty");
    // The runs of the engine in the search for the layer leave no files of their own.
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().ends_with("reproduce.py")).count(), 1);
    assert_eq!(HostTensor::load(folder.join("inputs.safetensors")).unwrap().shape(), [16, 64]);
    assert_says(
        fs::read_to_string(folder.join("report.html")).unwrap(),
        &["Error over budget by layer", "<title>epsilon3: "],
    );

    let python = |arguments: &[&Path]| {
        std::process::Command::new(python()).args(arguments).output().unwrap().stdout
    };
    assert_says(
        String::from_utf8_lossy(&python(&[&folder.join("reproduce.py")])),
        &["the same bits as in the test"],
    );
    let [layer, inputs, again] =
        ["layer.onnx", "layer.safetensors", "again"].map(|name| folder.join(name));
    python(&["examples/run_onnx_runtime.py".as_ref(), &layer, &inputs, &again]);
    assert_eq!(
        HostTensor::load(again).unwrap(),
        HostTensor::load_named(folder.join("layer.outputs.safetensors"), "result.0").unwrap()
    );
}
