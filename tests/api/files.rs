//! Loading tensors from files.

use std::io::Cursor;
use tensor_parity::prelude::*;
use tensor_parity_kernels::tensor::file::{read, to_safetensors};
use tensor_parity_kernels::tensor::random::RandomStream;

/// The bytes of a `.npy` file of this format version. `code`, `order` and `shape` are the header's
/// `descr`, `fortran_order` and `shape`.
fn npy(version: u8, code: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    let len = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &len[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn loaded(bytes: &[u8], name: Option<&str>) -> Result<HostTensor, String> {
    read(Cursor::new(bytes), name).map_err(|error| error.to_string())
}

/// A file from `numpy.savez_compressed`. Its array `a` has the f32 values 0 to 5 in the shape `[2,
/// 3]`, and `b` has the i16 values -1 and 2.
const NPZ: &[u8] = include_bytes!("two_arrays.npz");

#[test]
fn npy_files_load_in_every_version_order_and_type() {
    assert_eq!(
        loaded(&npy(1, "|i1", "True", "(2, 3)", &[1, 4, 2, 5, 3, 255]), None),
        Ok(HostTensor::from_vec(vec![1i8, 2, 3, 4, 5, -1], [2, 3]))
    );
    assert_eq!(
        loaded(&npy(2, ">u2", "False", "(1,)", &[255, 1]), None),
        Ok(HostTensor::from_vec(vec![65281i64], [1]))
    );
    assert_eq!(
        loaded(&npy(3, "<i4", "False", "(0, 2)", &[]), None),
        Ok(HostTensor::from_vec(Vec::<i32>::new(), [0, 2]))
    );
    assert_eq!(
        loaded(&npy(1, ">i4", "False", "()", &(-2i32).to_be_bytes()), None),
        Ok(HostTensor::from_vec(vec![-2i32], []))
    );
    assert_eq!(
        loaded(&npy(1, ">f4", "False", "()", &1.5f32.to_be_bytes()), None),
        Ok(HostTensor::from_vec(vec![1.5f32], []))
    );
    assert_eq!(
        loaded(&npy(1, "|b1", "False", "(2,)", &[0, 7]), None),
        Ok(HostTensor::from_vec(vec![false, true], [2]))
    );
}

#[test]
fn named_tensors_load_and_a_missing_name_lists_them() {
    let x = HostTensor::from_f32(vec![1.0, -2.0], [2], DType::BF16);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("poids é.safetensors");
    HostTensor::save_named(&path, [("x", &x), ("y", &x)]).unwrap();
    assert_eq!(HostTensor::load_named(&path, "y"), Ok(x));
    let message = HostTensor::load_named(&path, "z").unwrap_err().to_string();
    assert!(
        message.contains("poids é.safetensors")
            && message.ends_with(r#"it has no tensor "z"; it has ["x", "y"]"#),
        "{message}"
    );
    assert_eq!(loaded(NPZ, Some("b")), Ok(HostTensor::from_vec(vec![-1i64, 2], [2])));
    assert!(loaded(NPZ, None).unwrap_err().contains(r#"choose one with `load_named`: ["a", "b"]"#));
}

#[test]
fn an_index_leads_to_the_shard_and_a_bad_one_names_its_cause() {
    let (folder, x) = (tempfile::tempdir().unwrap(), HostTensor::from_vec(vec![7i32], [1]));
    HostTensor::save_named(folder.path().join("first"), [("x", &x)]).unwrap();
    let load = |index: &str| {
        let path = folder.path().join("model.safetensors.index.json");
        std::fs::write(&path, index).unwrap();
        HostTensor::load_named(path, "x").map_err(|error| error.to_string())
    };
    assert_eq!(load(r#" {"weight_map": {"w": "not downloaded", "x": "first"}}"#), Ok(x));
    for (index, cause) in [
        (r#"{"weight_map": {"w": "first"}}"#, r#"it has no tensor "x"; it has ["w"]"#),
        (r#"{"weight_map": {"x": "second"}}"#, "second: No such file"),
        (r#"{"weight_map": {"x": "../first"}}"#, "outside its own folder"),
        (r#"{"weight_map": {"x": "model.safetensors.index.json"}}"#, "it is JSON"),
        (r#"{"weight_map": {"x": 1}}"#, "no file name"),
        (r#"{"weight_map": {"x": "fir"#, "truncated"),
        (r#"{"hidden_size": 768}"#, "not the index of a sharded model"),
    ] {
        let message = load(index).unwrap_err();
        assert!(message.contains("index.json") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_bad_file_names_its_cause() {
    for (bytes, cause) in [
        (vec![], "empty"),
        (b"\x80\x04\x95 pickle".to_vec(), "pickled"),
        (npy(1, "|O", "False", "(1,)", &[]), "pickled"),
        (
            npy(1, "<f8", "False", "(100000000000,)", &[0; 8]),
            "truncated: its data should have 800000000000 bytes, and has 8",
        ),
        (npy(1, "<f8", "False", "(4294967296, 4294967296)", &[]), "beyond the limit"),
        (npy(1, "<u8", "False", "()", &[255; 8]), "beyond i64"),
        (npy(1, "<c8", "False", "()", &[0; 8]), "<c8"),
        (b"\xff\xff\xff\x7f\0\0\0\0{}".to_vec(), "truncated"),
        (NPZ[..NPZ.len() - 30].to_vec(), "truncated or damaged"),
    ] {
        let message = loaded(&bytes, None).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn damaged_files_never_panic_and_cut_ones_never_load() {
    let safetensors =
        to_safetensors(&[("a".to_owned(), HostTensor::from_vec(vec![1.0f32; 6], [2, 3]))]).unwrap();
    let mut random = RandomStream::new(0, "damage");
    for (whole, name) in [
        (npy(1, "<i2", "True", "(2, 3)", &[1; 12]), None),
        (safetensors, Some("a")),
        (NPZ.to_vec(), Some("a")),
    ] {
        assert!(
            (0..whole.len()).all(|len| loaded(&whole[..len], name).is_err())
                && loaded(&whole, name).is_ok()
        );
        for _ in 0..20_000 {
            let mut bytes = whole.clone();
            for _ in 0..=random.below(3) {
                let at = random.below(bytes.len());
                bytes[at] = if random.below(2) == 0 {
                    random.below(256) as u8
                } else {
                    b"0199,()[]'\"-"[random.below(12)]
                };
            }
            if let Ok(tensor) = loaded(&bytes, name) {
                assert_eq!(tensor.to_f64_vec().len(), tensor.len());
            }
        }
    }
}

#[test]
fn a_name_that_a_file_cannot_hold_is_an_error() {
    let (folder, x) = (tempfile::tempdir().unwrap(), HostTensor::from_vec(vec![1f32], [1]));
    let path = folder.path().join("x.safetensors");
    let error = |names: [&str; 2]| {
        HostTensor::save_named(&path, names.map(|name| (name, &x))).unwrap_err().to_string()
    };
    assert!(error(["x", "x"]).contains("two tensors are named \"x\""));
    assert!(error(["x", "__metadata__"]).contains("safetensors reserves"));
    assert!(!path.exists());
}
