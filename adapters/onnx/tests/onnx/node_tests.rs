//! ONNX's own tests of its operators, from the installed package.

use crate::script;
use std::collections::BTreeMap;
use std::path::Path;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};
use tensor_parity_onnx::Model;

/// Imports the model with the test's inputs. An input becomes a constant if import requires that,
/// or if it holds integers of 2^53 or more. The others stay inputs of the graph.
fn import(mut model: Model, tensors: &Path) -> Result<Case, Error> {
    let load = |name: &str| HostTensor::load_named(tensors, &format!("in.{name}"));
    let mut variable: Vec<String> =
        model.inputs().filter(|name| load(name).is_ok()).map(From::from).collect();
    let is_huge = |x: &HostTensor| {
        x.dtype() == DType::I64 && x.to_f64_vec().iter().any(|x| x.abs() >= 2f64.powi(53))
    };
    for name in variable.extract_if(.., |name| is_huge(&load(name).unwrap())) {
        model = model.with_input(&name, load(&name)?);
    }
    loop {
        let mut refusal = None;
        let case = Case::new(DType::F32, |g| {
            let inputs = Vec::from_iter(
                variable.iter().map(|name| (&name[..], g.input(name, load(name).unwrap()))),
            );
            model.import_with(g, &inputs).unwrap_or_else(|error| {
                refusal = Some(error);
                vec![g.randn("(nothing)", [])]
            })
        });
        let Some(refusal) = refusal else { return Ok(case) };
        let is_wanted =
            |name: &String| refusal.to_string().contains(&format!("{name:?} is not a constant"));
        let name = variable.remove(variable.iter().position(is_wanted).ok_or(refusal)?);
        model = model.with_input(&name, load(&name)?);
    }
}

/// Describes the first output that is outside the ONNX test's own tolerance, if there is one.
fn difference(
    outputs: &[HostTensor],
    expected: &[HostTensor],
    [rtol, atol]: [f64; 2],
) -> Option<String> {
    let differs = |(output, expected): &(&HostTensor, &HostTensor)| {
        // As in ONNX's runner, a bf16 result gets two units in the last place.
        let rtol = if output.dtype() == DType::BF16 { rtol.max(2f64.powi(-6)) } else { rtol };
        let is_close = |(a, b): (f64, f64)| {
            a == b
                || a.is_nan() && b.is_nan()
                || b.is_finite() && (a - b).abs() <= atol + rtol * b.abs()
        };
        (output.shape(), output.dtype()) != (expected.shape(), expected.dtype())
            || !output.to_f64_vec().into_iter().zip(expected.to_f64_vec()).all(is_close)
    };
    outputs
        .iter()
        .zip(expected)
        .find(differs)
        .map(|(output, expected)| format!("{output:?}\nfor {expected:?}"))
}

#[test]
#[ignore = "needs Python with onnx and safetensors"]
fn each_passes_on_eager_and_fused_cpu_or_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let (mut counts, mut failures) = (BTreeMap::<String, [usize; 2]>::new(), vec![]);
    for line in script("dump_node_tests.py", folder.path()).lines() {
        let [name, operator, rtol, atol] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let [model, tensors] =
            ["onnx", "safetensors"].map(|kind| folder.path().join(format!("{name}.{kind}")));
        let model = Model::load(model).unwrap();
        match import(model.clone(), &tensors).map_err(|error| error.to_string()) {
            Ok(case) => {
                let load = |name| HostTensor::load_named(&tensors, &format!("out.{name}")).unwrap();
                let (expected, limits) = (
                    Vec::from_iter(model.outputs().map(load)),
                    [rtol, atol].map(|x| x.parse().unwrap()),
                );
                // A chain of f16 operators may round differently from NumPy, which computed the
                // expected values, by more than the test's tolerance.
                let is_chain = operator == "several" && expected[0].dtype() == DType::F16;
                for backend in [&Eager as &dyn Backend, &Fused::cpu()] {
                    let report = case.run(backend, &rule!(allow_inconclusive));
                    failures.extend((!report.passed()).then(|| format!("{name}: {report}")));
                    match difference(&case.outputs_of(backend).unwrap(), &expected, limits) {
                        Some(_) if is_chain && case.judge(&expected).passed() => {
                            println!("{name}: differs by rounding")
                        }
                        found => failures.extend(found.map(|found| format!("{name}: {found}"))),
                    }
                }
                counts.entry(operator.into()).or_default()[0] += 1;
            }
            Err(error) if error.starts_with("these operators are not supported") => {
                assert!(operator == "several" || error.contains(operator), "{name}: {error}");
                counts.entry("unclaimed".into()).or_default()[1] += 1;
            }
            Err(error)
                if error.contains("is not supported")
                    || operator == "several" && error.contains("is not a constant") =>
            {
                println!("{name}: {error}");
                counts.entry(operator.into()).or_default()[1] += 1;
            }
            Err(error) => failures.push(format!("{name}: {error}")),
        }
    }
    println!("passed and refused: {counts:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    let [passed, refused] = [0, 1].map(|at| counts.values().map(|count| count[at]).sum::<usize>());
    println!("in all {passed} pass, and {refused} are refused");
    assert!(passed >= 1500, "{passed}");

    // The manual must list each supported operator, and each must pass at least one test.
    let manual = std::fs::read_to_string("../../docs/reference/onnx.md").unwrap();
    for (operator, [passed, _]) in
        counts.iter().filter(|(name, _)| name.starts_with(char::is_uppercase))
    {
        assert!(*passed > 0 && manual.contains(&format!("`{operator}`")), "{operator}");
    }
}
