//! Files that the real PyTorch, NumPy, safetensors and gguf packages write.

use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::process::Command;
use tensor_parity::prelude::*;
use tensor_parity_kernels::tensor::file::read;
use tensor_parity_kernels::tensor::random::RandomStream;

/// One test runs all checks, since starting PyTorch takes longer than they do.
#[test]
#[ignore = "needs Python with torch, safetensors, huggingface_hub and gguf"]
fn files_of_other_programs_load_or_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let python = tensor_parity::adapter::python();
    let status = Command::new(python).arg("tests/python/files.py").arg(folder.path()).status();
    assert!(status.unwrap().success());
    every_tensor_loads_from_every_format(folder.path());
    anything_else_is_refused_and_never_run(folder.path());
    damaged_checkpoints_never_panic_and_cut_ones_never_load(folder.path());
    a_gguf_file_loads_with_any_keys_and_never_panics_when_damaged(folder.path());
}

fn every_tensor_loads_from_every_format(folder: &Path) {
    let load = |file: &str, name: &str| HostTensor::load_named(folder.join(file), name).unwrap();
    let names: Vec<String> =
        serde_json::from_slice(&fs::read(folder.join("names.json")).unwrap()).unwrap();
    for file in [
        "zip.pt",
        "protocol_5.pt",
        "legacy.pt",
        "no_checksums.pt",
        "single.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin.index.json",
    ] {
        for name in &names {
            let loaded = load(file, name);
            assert_eq!(loaded, load("expected.safetensors", name), "{name} in {file}");
            assert!(loaded.is_contiguous(), "{name} in {file}");
        }
    }
    assert_eq!(
        HostTensor::load(folder.join("bare.pt")),
        Ok(load("expected.safetensors", "sliced"))
    );

    use DType::{I8, I32, I64, U8, U32};
    let names = ["int8", "uint8", "int32", "uint32", "int64", "int16", "uint16", "uint64"];
    for (name, dtype) in names.into_iter().zip([I8, U8, I32, U32, I64, I64, I64, I64]) {
        let name = format!("torch.{name}");
        let loaded = load("integers.npz", &name);
        assert_eq!((loaded.dtype(), loaded), (dtype, load("expected.safetensors", &name)));
    }
}

fn anything_else_is_refused_and_never_run(folder: &Path) {
    for (file, name, cause) in [
        ("zip.pt", Some("complex"), "`torch.ComplexFloatStorage`, which is not a supported dtype"),
        ("zip.pt", Some("sparse"), "only dense tensors"),
        ("zip.pt", Some("meta"), "only dense tensors with data"),
        ("zip.pt", Some("negated"), "resolve_neg"),
        ("zip.pt", Some("0.weight"), "\"model.0.weight\""),
        ("zip.pt", None, "choose one with `load_named`"),
        ("bare.pt", Some("x"), "use `load`"),
        ("code.pt", Some("code"), "open` at \"code\", which only running Python code could load"),
        ("object.pt", Some("args.rate"), "`argparse.Namespace` at \"args\""),
        ("object.pt", None, "use `load_named` to read the tensor \"x\""),
        ("module.pt", None, "Sequential`, which only running Python code could load"),
        ("script.pt", None, "TorchScript"),
        ("ambiguous.pt", Some("a.b"), "several of its tensors have the name"),
        ("huge.pt", None, "before it is expanded"),
        ("cycle.pt", None, "contain themselves"),
        ("doubling.pt", None, "far more entries"),
    ] {
        let path = folder.join(file);
        let loaded = name
            .map_or_else(|| HostTensor::load(&path), |name| HostTensor::load_named(&path, name));
        let message = loaded.unwrap_err().to_string();
        assert!(message.contains(file) && message.contains(cause), "{message}");
    }
    let beside_objects =
        HostTensor::load_named(folder.join("expected.safetensors"), "whole").unwrap();
    for file in ["code.pt", "object.pt", "object_legacy.pt"] {
        assert_eq!(HostTensor::load_named(folder.join(file), "x").unwrap(), beside_objects);
    }
    assert!(!folder.join("made_by_the_pickle").exists());
}

/// `count` copies of a file, each with up to three bytes overwritten at random.
fn damaged(whole: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = RandomStream::new(0, "damage");
    (0..count).map(move |_| {
        let mut bytes = whole.to_vec();
        for _ in 0..=random.below(3) {
            bytes[random.below(whole.len())] = random.below(256) as u8;
        }
        bytes
    })
}

fn damaged_checkpoints_never_panic_and_cut_ones_never_load(folder: &Path) {
    let load = |bytes: &[u8]| read(Cursor::new(bytes), Some("a"));
    for (file, has_checksums) in [("small.pt", true), ("small_legacy.pt", false)] {
        let whole = fs::read(folder.join(file)).unwrap();
        let original = load(&whole).unwrap();
        assert!((0..whole.len()).all(|len| load(&whole[..len]).is_err()), "{file}");
        for tensor in damaged(&whole, 20_000).filter_map(|bytes| load(&bytes).ok()) {
            assert_eq!(tensor.to_f64_vec().len(), tensor.len());
            assert!(!has_checksums || tensor == original, "{tensor:?}");
        }
    }
}

fn a_gguf_file_loads_with_any_keys_and_never_panics_when_damaged(folder: &Path) {
    let path = folder.join("model.gguf");
    let load = || Packed::load(&path, "blk.0.W-1");
    let packed = load().unwrap();
    assert_eq!((packed.quant(), packed.shape()), (Quant::Q8_0, &[2, 32][..]));
    assert_eq!(packed.blocks().to_vec::<u8>(), Vec::from_iter(0..68));

    let is_refused = |bytes: &Vec<u8>| {
        fs::write(&path, bytes).unwrap();
        load().is_err()
    };
    let refused = damaged(&fs::read(&path).unwrap(), 5000).filter(is_refused).count();
    assert!(refused > 1000, "only {refused} were refused");
}
