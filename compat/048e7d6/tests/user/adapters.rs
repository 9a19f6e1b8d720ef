//! The ONNX and Python adapters, as far as they go without an engine.

use crate::{Rerun, implements, stored};
use std::fmt::Debug;
use tensor_parity::prelude::*;
use tensor_parity_onnx::{Command, Model};
use tensor_parity_python::{OnnxRuntime, Torch};

implements! {
    Model => [Clone, Debug];
    Command => [Clone, Debug, Backend];
    Torch => [Copy, Debug, Backend];
    OnnxRuntime => [Clone, Debug, Backend];
}

#[parity_test(variants(), backends(engine = Command::new("false")))]
#[ignore = "it fails, for other tests to look at"]
fn broken_engine(g: &Graph) -> Expr {
    g.randn("x", [2, 3]).matmul(g.randn("w", [3, 4])).softmax(-1)
}

fn saved(file: &str, name: &str) -> Result<HostTensor, Error> {
    HostTensor::load_named(stored(&format!("broken_engine/{file}.safetensors")), name)
}

#[test]
fn a_saved_model_gives_the_saved_outputs_for_the_saved_inputs() -> Result<(), Error> {
    let model = Model::load(stored("broken_engine/model.onnx"))?;
    let model = model.with_prefix("old.").with_input("w", saved("inputs", "w")?);
    let x = saved("inputs", "x")?;
    let case = Case::new(DType::F32, |g| model.import_with(g, &[("x", g.input("x", x))]));
    assert_eq!(case.eager(), [saved("outputs", "eager.0")?]);
    assert_eq!(case.inputs()["old.w"], saved("inputs", "w")?);
    Ok(())
}

#[test]
fn a_seed_gives_an_imported_model_the_same_inputs() -> Result<(), Error> {
    let model = Model::load(stored("broken_engine/model.onnx"))?;
    let case = Case::with_seed(DType::F32, 0, |g| model.import(g));
    assert_eq!(case.inputs()["x"], saved("inputs", "x")?);
    assert_eq!(case.inputs()["w"], saved("inputs", "w")?);
    Ok(())
}

#[test]
fn an_exported_model_keeps_its_names_in_bytes_and_in_a_file() -> Result<(), Error> {
    let (case, folder) = (Case::new(DType::F32, broken_engine), tempfile::tempdir().unwrap());
    let bytes: Vec<u8> = Model::export(case.program())?.to_bytes();
    Model::from_bytes(&bytes)?.save(folder.path().join("model.onnx"))?;
    let model = Model::load(folder.path().join("model.onnx"))?;
    assert_eq!(model.inputs().chain(model.outputs()).collect::<Vec<_>>(), ["x", "w", "output_0"]);
    Ok(())
}

#[test]
fn a_command_gets_the_model_the_inputs_and_the_file_to_write() -> Result<(), Error> {
    let (case, folder) = (Case::new(DType::F32, broken_engine), tempfile::tempdir().unwrap());
    let file = |name: &str| folder.path().join(name);
    HostTensor::save_named(file("answer"), [("output_0", &case.eager()[0])])?;
    let script = r#"cp "$1" "$KEPT/model" && cp "$2" "$KEPT/inputs" && cp "$KEPT/answer" "$3""#;
    let engine = Command::new("sh").arg("-c").args([script, "engine"]).env("KEPT", folder.path());
    assert_eq!(case.outputs_of(&engine)?, case.eager());
    assert_eq!(Model::load(file("model"))?.inputs().count(), 2);
    assert_eq!(HostTensor::load_named(file("inputs"), "w")?, case.inputs()["w"]);
    Ok(())
}

#[parity_test(
    variants(),
    backends(
        torch = Torch::eager(),
        inductor = Torch::inductor(),
        on_gpu = Torch::eager().cuda(),
        ort = OnnxRuntime::cpu()
    )
)]
#[ignore = "another test runs it"]
fn in_python(g: &Graph) -> Expr {
    g.randn("x", [3]).exp()
}

#[test]
fn parity_python_names_the_interpreter() {
    for backend in ["torch", "inductor", "on_gpu", "ort"] {
        let test = format!("adapters::in_python::{backend}");
        let mut rerun = Rerun::of(&test).env("PARITY_PYTHON", "no-such-python");
        assert!(rerun.fails().contains("no-such-python"));
        assert!(rerun.saved(&test).join("reproduce.py").is_file(), "{test}");
    }
}
