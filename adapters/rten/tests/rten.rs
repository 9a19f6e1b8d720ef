//! Runs rten on exported graphs and on a model's original file.

use tensor_parity::prelude::*;
use tensor_parity_onnx::Model;
use tensor_parity_rten::Rten;

#[parity_test(dtypes(f16, f32), layouts, variants(), backends(rten = Rten::new()))]
fn block(g: &Graph) -> (Expr, Expr, Expr) {
    let x = g.randn("table", [50, 32]).index_select(g.sample("ids", [9], Fill::indices(50)), 0);
    let y = x
        .layer_norm(g.randn("w", [32]), g.randn("b", [32]), 1e-5)
        .matmul(g.randn("up", [32, 65]))
        .gelu();
    (y, y.argmax(-1), y.gt(0.5))
}

fn two_layers(g: &Graph, scale: f64) -> Expr {
    (g.randn("x", [4, 16]).matmul(g.randn("w", [16, 16])).tanh() * scale).softmax(-1)
}

#[test]
fn a_converted_file_has_its_wrong_layer_named() {
    let [original, faulty] = [0.5, 0.501].map(|scale| {
        let path = format!("{}/scaled by {scale}.onnx", env!("CARGO_TARGET_TMPDIR"));
        Model::export(Case::new(DType::F32, |g| two_layers(g, scale)).program())
            .unwrap()
            .save(&path)
            .unwrap();
        path
    });
    let case = Case::new(DType::F32, |g| Model::load(&original)?.import(g));
    let report = case.run(&Rten::new(), &rule!());
    assert!(report.passed(), "{report}");
    let report = case.run(&Rten::new().model(faulty), &rule!());
    assert!(
        report.causes().any(|cause| cause.kind == "layer" && cause.text.contains("(Mul)")),
        "{report}"
    );
}

#[test]
fn what_rten_lacks_is_an_error() {
    let error = |dtype, graph: fn(&Graph) -> Expr| {
        Case::new(dtype, graph).outputs_of(&Rten::new()).unwrap_err().to_string()
    };
    assert!(error(DType::F64, |g| g.randn("x", [4]).exp().gt(1.0)).contains("no f64"));
    assert!(error(DType::BF16, |g| g.randn("x", [4]).exp()).contains("no bf16"));
    assert!(
        error(DType::F32, |g| -g.input("x", HostTensor::from_vec(vec![1i64 << 40], [1])))
            .contains("too small for 1099511627776")
    );
}
