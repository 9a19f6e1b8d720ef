//! Export, import and the backends. The ignored tests need Python, and `.ci/run` runs them.

mod command;
mod export;
mod import;
mod integers;
mod layers;
mod node_tests;
mod quantised;
mod resize;
#[cfg(feature = "tract")]
mod tract;

use std::path::Path;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused};
use tensor_parity_onnx::Model;

fn python() -> String {
    tensor_parity::adapter::python().display().to_string()
}

/// Runs one of the scripts beside this file on a folder, and returns what it printed.
fn script(name: &str, folder: &Path) -> String {
    let path = Path::new("tests/onnx").join(name);
    let output = std::process::Command::new(python()).arg(path).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A model for each of these graphs in ONNX's text format.
fn parsed(opset: u32, graphs: impl IntoIterator<Item: AsRef<str>>) -> Vec<Model> {
    let folder = tempfile::tempdir().unwrap();
    let write = |(at, graph): (usize, &str)| {
        let path = folder.path().join(format!("{at}.txt"));
        let text = format!("<ir_version: 10, opset_import: [\"\": {opset}]> g {graph}");
        std::fs::write(&path, text).unwrap();
        path.with_extension("onnx")
    };
    let graphs = Vec::from_iter(graphs);
    let paths = Vec::from_iter(graphs.iter().map(AsRef::as_ref).enumerate().map(write));
    script("parse.py", folder.path());
    paths.iter().map(|path| Model::from_bytes(&std::fs::read(path).unwrap()).unwrap()).collect()
}

/// Asserts that each graph gives the expected values and passes, on `eager` and `fused_cpu`. Import
/// itself checks the output's shape and type against those that the graph declares.
#[track_caller]
fn assert_values(opset: u32, table: &[(&str, &[f64])]) {
    let mut failures = vec![];
    for (model, (graph, expected)) in parsed(opset, table.iter().map(|row| row.0)).iter().zip(table)
    {
        // The test's dtype is f16, to check that the model keeps its own, wider types.
        let case =
            Case::new(DType::F16, |g| model.import(g).map_err(|error| format!("{graph}: {error}")));
        for backend in [&Eager as &dyn Backend, &Fused::cpu()] {
            let found = case.outputs_of(backend).unwrap()[0].to_f64_vec();
            let report = case.run(backend, &rule!());
            if found != *expected || !report.passed() {
                failures.push(format!("{graph}\ngives {found:?} for {expected:?}\n{report}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} are not in: {text}");
}
