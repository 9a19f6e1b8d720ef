//! Exporting graphs as ONNX models.

use crate::{assert_says, script};
use tensor_parity::Eager;
use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::{BEYOND_DENSE, RandomGraph, catalogue};
use tensor_parity_onnx::Model;

/// Named cases of each operation in each float dtype, and of random graphs.
fn cases() -> impl Iterator<Item = (String, Case)> {
    let operations = catalogue::FLOATS.into_iter().flat_map(|dtype| {
        let case = move |op: &catalogue::CatalogueEntry| {
            (format!("{}_{dtype}", op.0), catalogue::case(op, dtype, true))
        };
        catalogue::OPERATIONS.iter().map(case)
    });
    let random = (0..1000u64).map(|seed| {
        let seed = seed + seed / 500 * BEYOND_DENSE;
        (format!("random_{seed}"), RandomGraph::new(seed).case())
    });
    operations.chain(random)
}

#[test]
#[ignore = "needs Python with onnx"]
fn every_model_passes_the_checker_with_strict_types_and_shapes() {
    let folder = tempfile::tempdir().unwrap();
    let save = |(name, case): (String, Case)| {
        Model::export(case.program()).unwrap().save(folder.path().join(name)).unwrap();
    };
    let count = cases().map(save).count();
    assert_eq!(script("check.py", folder.path()).trim(), format!("{count} checked"));
}

#[test]
fn an_exported_model_imports_as_a_correct_implementation() {
    let rule = rule!(allow_inconclusive);
    let is_in_range =
        |case: &Case| case.outputs_of(&Eager).is_ok() && case.run(&Eager, &rule).passed();
    for (name, case) in cases().filter(|(_, case)| is_in_range(case)) {
        let exported =
            Model::from_bytes(&Model::export(case.program()).unwrap().to_bytes()).unwrap();
        let model = case
            .inputs()
            .iter()
            .fold(exported, |model, (name, x)| model.with_input(name, x.clone()));
        let imported =
            Case::new(DType::F32, |g| model.import(g).map_err(|error| format!("{name}: {error}")));
        // Import widens a model's `int32` outputs to `i64`, so they are converted back.
        let outputs = imported.eager().iter().zip(case.eager()).map(|(x, own)| {
            if own.dtype() == DType::I32 { x.to_dtype(DType::I32) } else { x.clone() }
        });
        let report = case.judge_by(&Vec::from_iter(outputs), &rule);
        assert!(report.passed(), "{name}: {report}");
    }
}

#[test]
fn names_never_collide() {
    let names = ["output_0", "", "input", "Add_0", "constant_0"];
    let case = Case::new(DType::F32, |g| {
        names.map(|name| g.randn(name, [3])).into_iter().reduce(|a, b| a + b).unwrap() * 2.0
    });
    let model = Model::export(case.program()).unwrap();
    assert_eq!(
        Vec::from_iter(model.inputs()),
        ["output_0", "input_", "input", "Add_0", "constant_0"]
    );
    assert_eq!(Vec::from_iter(model.outputs()), ["output_0_"]);
    let inputs = model.inputs().zip(case.inputs().iter());
    let model =
        inputs.fold(model.clone(), |model, (name, (_, x))| model.with_input(name, x.clone()));
    assert_eq!(Case::new(DType::F32, |g| model.import(g)).eager(), case.eager());
}

#[test]
fn a_custom_operation_is_refused() {
    let case = Case::new(DType::F32, |g| g.randn("x", [3]).map("cube_root", f64::cbrt));
    assert_says(
        Model::export(case.program()).unwrap_err(),
        &["cannot export `custom`", "export.rs"],
    );
}
