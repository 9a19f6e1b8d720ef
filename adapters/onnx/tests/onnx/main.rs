//! Export, import and the backends. The ignored tests need Python, and `.ci/run` runs them.

mod command;
mod export;
mod import;
mod layers;
mod node_tests;
#[cfg(feature = "tract")]
mod tract;

use std::path::Path;

fn python() -> String {
    std::env::var("PARITY_PYTHON").unwrap_or("python3".into())
}

/// Runs one of the scripts beside this file on a folder, and returns what it printed.
fn script(name: &str, folder: &Path) -> String {
    let path = Path::new("tests/onnx").join(name);
    let output = std::process::Command::new(python()).arg(path).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} are not in: {text}");
}
