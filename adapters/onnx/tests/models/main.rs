//! Real models on real engines. The environment variable `MODELS` names the folder that export.py
//! has filled. `MODEL` may select some of the models by comma-separated parts of their names.

use std::path::{Path, PathBuf};
use std::time::Instant;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Rule};
use tensor_parity_onnx::{Command, Model};
use tensor_parity_python::OnnxRuntime;

fn python() -> String {
    tensor_parity::adapter::python().display().to_string()
}

fn script(name: &str, arguments: &[&Path]) -> String {
    let output = std::process::Command::new(python())
        .arg(Path::new("tests/models").join(name))
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each model's folder, name and case.
fn models() -> impl Iterator<Item = (PathBuf, String, Case)> {
    let (all, wanted) =
        (std::env::var("MODELS").expect("set MODELS"), std::env::var("MODEL").unwrap_or_default());
    let mut folders =
        Vec::from_iter(std::fs::read_dir(all).unwrap().map(|entry| entry.unwrap().path()));
    folders.retain(|folder| {
        wanted.split(',').any(|part| folder.file_name().unwrap().to_string_lossy().contains(part))
    });
    assert!(!folders.is_empty(), "no model is chosen");
    folders.sort();
    folders.into_iter().map(|folder| {
        let case = Case::new(DType::F32, |g| {
            let model = Model::load(folder.join("model.onnx"))?;
            let load =
                |name| HostTensor::load_named(folder.join("inputs.safetensors"), name).unwrap();
            model.import_with(
                g,
                &Vec::from_iter(model.inputs().map(|name| (name, g.input(name, load(name))))),
            )
        });
        (folder.clone(), folder.file_name().unwrap().to_string_lossy().into(), case)
    })
}

/// Runs a case, prints the time and the report, and returns true if it passed.
fn passes(case: &Case, name: &str, backend: &dyn Backend, rule: &Rule) -> bool {
    let start = Instant::now();
    let report = case.run(backend, rule);
    println!("{name}, {:.1} s: {report}", start.elapsed().as_secs_f64());
    report.passed()
}

fn assert_all_pass(backends: &[(&str, &dyn Backend)]) {
    let failures = |(_, model, case): (PathBuf, String, Case)| {
        backends
            .iter()
            .filter(|(name, backend)| {
                !passes(&case, &format!("{model} on {name}"), *backend, &rule!())
            })
            .count()
    };
    assert_eq!(models().map(failures).sum::<usize>(), 0);
}

#[test]
#[ignore = "needs the models"]
fn they_pass_on_eager_fused_cpu_and_onnx_runtime() {
    assert_all_pass(&[
        ("eager", &Eager),
        ("ONNX Runtime", &OnnxRuntime::cpu()),
        ("fused_cpu", &Fused::cpu()),
    ]);
}

#[cfg(feature = "tract")]
#[test]
#[ignore = "needs the models"]
fn they_pass_on_tract() {
    assert_all_pass(&[("tract", &tensor_parity_onnx::Tract::new())]);
}

#[test]
#[ignore = "needs the models"]
fn they_pass_on_rten() {
    assert_all_pass(&[("rten", &tensor_parity_rten::Rten::new())]);
}

#[test]
#[ignore = "needs the models"]
fn what_onnx_runtime_makes_of_them_passes() {
    let mut failures = 0;
    for (folder, name, case) in models() {
        let out = tempfile::tempdir().unwrap();
        script("convert.py", &[&folder, out.path()]);
        for level in
            ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]
        {
            let as_it_is =
                Command::new(python()).args(["examples/run_onnx_runtime.py", "ORT_DISABLE_ALL"]);
            let engine = as_it_is.model(out.path().join(format!("{level}.onnx")));
            failures +=
                usize::from(!passes(&case, &format!("{name} at {level}"), &engine, &rule!()));
        }
        let half = OnnxRuntime::cpu().model(out.path().join("f16.onnx"));
        failures +=
            usize::from(!passes(&case, &format!("{name} in f16"), &half, &rule!(precision = f16)));
    }
    assert_eq!(failures, 0);
}

/// The size of a fault: the faulty engine's RMS error divided by the correct engine's, for the
/// output where that ratio is largest.
fn size(exact: &[HostTensor], faulty: &[HostTensor], correct: &[HostTensor]) -> f64 {
    let error = |at: usize, of: &[HostTensor]| {
        of[at]
            .to_f64_vec()
            .into_iter()
            .zip(exact[at].to_f64_vec())
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f64>()
            .sqrt()
    };
    (0..exact.len()).map(|at| error(at, faulty) / error(at, correct)).fold(0.0, f64::max)
}

#[test]
#[ignore = "needs the models"]
fn planted_faults_are_caught_and_named() {
    let each = std::env::var("FAULTS").unwrap_or("1".into());
    let (mut large, mut caught, mut named) = (0, 0, 0);
    for (folder, model, case) in models() {
        let (out, exact, correct) = (
            tempfile::tempdir().unwrap(),
            case.exact(),
            case.outputs_of(&OnnxRuntime::cpu()).unwrap(),
        );
        for line in script("plant.py", &[&folder, out.path(), each.as_ref()]).lines() {
            let (fault, node) = line.split_once(' ').unwrap();
            let engine = OnnxRuntime::cpu().model(out.path().join(format!("{fault}.onnx")));
            let (size, start) =
                (size(&exact, &case.outputs_of(&engine).unwrap(), &correct), Instant::now());
            let report = case.run(&engine, &rule!());
            let layer = report.causes().find(|cause| cause.kind == "layer");
            let is_named = layer.is_some_and(|layer| layer.text.starts_with(&format!("`{node}`")));
            println!(
                "{model} {fault}: size {size:.1}, {}, named: {is_named}, {:.0} s",
                report.verdict(),
                start.elapsed().as_secs_f64()
            );
            if !report.passed() && !is_named {
                println!("it is in `{node}`: {report}");
            }
            if size > 10.0 {
                (large, caught, named) = (
                    large + 1,
                    caught + usize::from(report.verdict() == Verdict::Wrong),
                    named + usize::from(is_named),
                );
            }
        }
    }
    println!("of {large} faults of a size over 10, {caught} are caught and {named} named");
    assert!(large > 0 && caught == large && 10 * named >= 9 * large);
}
