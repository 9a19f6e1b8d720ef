//! Importing ONNX models, and the errors for models that cannot be imported.

use crate::{assert_says, script};
use std::fs;
use tensor_parity::Fused;
use tensor_parity::prelude::*;
use tensor_parity_onnx::Model;

fn refusal(import: impl FnOnce(&Graph) -> Result<Vec<Expr>, Error>) -> String {
    let mut error = None;
    Case::new(DType::F32, |g| {
        error = import(g).err();
        g.randn("(nothing)", [])
    });
    error.map_or("none".into(), |error| error.to_string())
}

#[test]
#[ignore = "needs Python with torch, onnx and safetensors"]
fn models_from_other_tools_import_or_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    script("make_models.py", folder.path());
    let load = |name: &str| Model::load(folder.path().join(format!("{name}.onnx"))).unwrap();
    let tensor =
        |name| HostTensor::load_named(folder.path().join("tensors.safetensors"), name).unwrap();

    let network = load("network");
    let case = Case::new(DType::F32, |g| {
        network.import_with(g, &[("image", g.input("image", tensor("image")))])
    });
    for report in [case.judge(&[tensor("y")]), case.run(&Fused::cpu(), &rule!())] {
        assert!(report.passed(), "{report}");
    }
    assert_says(refusal(|g| network.import(g)), &["\"image\"", "[batch, 3, 17, 17] is not fixed"]);
    assert_says(
        refusal(|g| network.import_with(g, &[("x", g.randn("x", [1]))])),
        &["no input \"x\"", "[\"image\"]"],
    );
    assert_says(
        refusal(|g| network.import_with(g, &[("image", g.randn("x", [1]))])),
        &["it has shape [1]"],
    );
    fs::write(folder.path().join("weights"), "short").unwrap();
    assert_says(refusal(|g| network.import(g)), &["weights is truncated"]);

    for (name, words) in [
        ("operators", "not supported: Atan, com.example.Relu"),
        ("cycle", "the model has a cycle"),
        ("dangling", "reads \"t\", which nothing defines"),
        ("absent", "nowhere: No such file"),
        ("outside", "outside the model's folder"),
        ("functions", "\"flag\" is not a constant"),
        ("attribute", "Relu \"y\": its attribute `leak` is not supported"),
        ("bytes", "int16 is not supported"),
        ("integers", "it holds integers"),
        ("misfit", "Add \"y\": add: shapes [2] and [3] do not broadcast"),
        ("mistyped", "it is f32, but the model says f64"),
        ("slip", "`alpha` is not supported, or has the wrong type"),
        ("mixed", "its inputs are f32 and f16"),
        ("short", "does not split 4 positions"),
        ("twice", "defines \"y\" twice"),
        ("future", "operator set 99"),
    ] {
        assert_says(refusal(|g| load(name).import(g)), &[words]);
    }

    assert_says(
        refusal(|g| load("several").import(g)),
        &["not supported: Det", "int16 is not supported", "`leak` is not supported"],
    );
    let with_flag =
        |name, flag: bool| load(name).with_input("flag", HostTensor::from_vec(vec![flag], []));
    for (flag, expected) in [(true, [4.0, -1.0]), (false, [0.25, -1.0])] {
        assert_eq!(
            Case::new(DType::F32, |g| with_flag("functions", flag).import(g)).eager()[0]
                .to_f32_vec(),
            expected
        );
    }
    assert_says(
        refusal(|g| with_flag("recursive", false).import(g)),
        &["call each other in a cycle"],
    );

    // A constant expression that rounds is not folded on import. It stays in the graph, so that the
    // budget includes its error.
    let twice = Case::new(DType::F32, |g| {
        ["a.", "b."].map(|prefix| load("scaled").with_prefix(prefix).import(g))
    });
    assert_eq!(
        Vec::from_iter(twice.inputs().iter().map(|input| input.0)),
        ["a.x", "a.t", "b.x", "b.t"]
    );
    assert_eq!(
        twice.exact()[0].to_f64_vec()[0],
        twice.inputs()["a.x"].to_f64_vec()[0] * -f64::from(0.7f32).exp()
    );

    let outputs = |name| Case::new(DType::F32, |g| load(name).import(g)).eager().to_vec();
    assert_eq!(outputs("old_dropout")[1], HostTensor::from_vec(vec![1f32; 2], [2]));
    assert_eq!(outputs("dropout")[1], HostTensor::from_vec(vec![true; 2], [2]));
    assert_eq!(outputs("unsorted")[0].to_f32_vec(), [-1.0, -2.0]);
    assert_eq!(outputs("wraps")[0].to_f32_vec(), [0.0]);
    assert_eq!(outputs("last")[0].to_f32_vec(), [4.0, 5.0]);
    assert_eq!(outputs("inner")[0].to_f32_vec(), [2.0, 3.0]);
    assert_says(refusal(|g| load("cut").import(g)), &["counting is truncated"]);

    let flat =
        Case::new(DType::F32, |g| g.randn("x", [2, 3, 4]).flatten(1).softmax(1).reshape([2, 3, 4]));
    assert_eq!(Case::new(DType::F32, |g| load("old_softmax").import(g)).eager(), flat.eager());
}

/// `x + w`, where the weight `w` is `[[1, 2], [3, 4]]`.
const WITH_A_WEIGHT: &[u8] = include_bytes!("with_a_weight.onnx");

fn with_the_files_weight(inputs: &Inputs) -> HostTensor {
    let sums = inputs["x"].to_f32_vec().into_iter().zip([1.0, 2.0, 3.0, 4.0]).map(|(x, w)| x + w);
    HostTensor::from_vec(sums.collect(), [2, 2])
}

#[parity_test(variants(), stress, layouts, kernels(with_the_files_weight))]
fn a_models_weights_keep_their_values(g: &Graph) -> Result<Vec<Expr>, Error> {
    Model::from_bytes(WITH_A_WEIGHT)?.import(g)
}

fn small_model() -> Vec<u8> {
    let case = Case::new(DType::F16, |g| {
        let x = g.randn("x", [1, 2, 6, 6]).pad(2, 1, 0, 0.0);
        let x = x.conv2d(g.randn("w", [3, 2, 2, 2]), None, Conv::new()).avg_pool2d(2).flatten(1);
        (x.narrow(1, 1, 4) * 0.1).layer_norm(None, None, 1e-5).sum(0)
    });
    Model::export(case.program()).unwrap().to_bytes()
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), small_model());
    let path = folder.path().join("modèle 1.onnx");
    assert_says(Model::load(&path).unwrap_err(), &["modèle 1.onnx", "No such file"]);
    for (contents, cause) in
        [(&b""[..], "empty"), (b"version https://git-lfs", "LFS"), (b"plain text", "no ONNX model")]
    {
        fs::write(&path, contents).unwrap();
        assert_says(Model::load(&path).unwrap_err(), &["modèle 1.onnx", cause]);
    }
    for len in 1..whole.len() {
        assert_says(Model::from_bytes(&whole[..len]).unwrap_err(), &["truncated"]);
    }
}

#[test]
fn a_damaged_model_is_imported_or_refused_without_a_panic() {
    let whole = small_model();
    let damaged = (0..whole.len()).flat_map(|at| {
        [0, 1, 0x7f, 0xff].map(|byte| [&whole[..at], &[byte], &whole[at + 1..]].concat())
    });
    let models = damaged.filter_map(|bytes| Model::from_bytes(&bytes).ok());
    let refused = models.filter(|model| refusal(|g| model.import(g)) != "none").count();
    assert!(refused > whole.len() / 2, "only {refused} were refused");
}

#[test]
fn a_model_beyond_the_memory_is_refused_before_it_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    assert_says(
        Model::load(file.path()).unwrap_err(),
        &["a model of 1024.0 GiB", "this process may use"],
    );
}
