//! How the release made `stored/`, but for the two files that NumPy wrote.

use crate::{Rerun, names, stored};
use std::fs;
use std::path::PathBuf;
use tensor_parity::HostTensor;

const FAILURES: [(&str, &str); 4] = [
    ("dropped_tail", "stored::dropped_tail::bf16::in_fours"),
    ("skipped_rounding", "stored::skipped_rounding::bf16::fused_cpu"),
    ("ignored_strides", "stored::ignored_strides::dense"),
    ("broken_engine", "adapters::broken_engine::engine"),
];

fn destination(name: &str) -> PathBuf {
    let folder = std::env::var_os("STORE_IN").expect("STORE_IN names the folder to write");
    let path = PathBuf::from(folder).join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

#[test]
#[ignore = "it writes to STORE_IN"]
fn failures() {
    for (folder, test) in FAILURES {
        let mut rerun = Rerun::of(test);
        rerun.fails();
        for file in ["report.json", "inputs.safetensors", "outputs.safetensors", "model.onnx"] {
            if let Ok(bytes) = fs::read(rerun.saved(test).join(file)) {
                fs::write(destination(&format!("{folder}/{file}")), bytes).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "it writes to STORE_IN"]
fn values() {
    for (file, tensors) in [("seeded", stored::seeded()), ("stressed", stored::stressed())] {
        let named = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor));
        HostTensor::save_named(destination(&format!("{file}.safetensors")), named).unwrap();
    }
}

#[test]
#[ignore = "it writes to STORE_IN"]
fn names_of_this_build() {
    fs::write(destination(&names::file()), names::lines().join("\n") + "\n").unwrap();
}
