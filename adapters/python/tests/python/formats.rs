//! Number formats and block formats against PyTorch, `ml_dtypes` and `gguf`, bit for bit.

use std::process::Command;
use tempfile::TempDir;
use tensor_parity::prelude::*;

const FP8: [DType; 2] = [DType::F8E4M3, DType::F8E5M2];

/// Runs formats.py on these tensors, and returns the folder with its results.
fn consulted(given: &[(String, HostTensor)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let named = given.iter().map(|(name, tensor)| (&**name, tensor));
    HostTensor::save_named(folder.path().join("given.safetensors"), named).unwrap();
    let python = tensor_parity::adapter::python();
    assert!(
        Command::new(python)
            .arg("tests/python/formats.py")
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    folder
}

fn found(folder: &TempDir, name: &str) -> HostTensor {
    HostTensor::load_named(folder.path().join("found.safetensors"), name).unwrap()
}

/// Asserts that two tensors have the same bits, except that all NaNs count as equal.
#[track_caller]
fn assert_same_bits(ours: &HostTensor, theirs: &HostTensor, name: &str) {
    assert_eq!(ours.shape(), theirs.shape(), "{name}");
    for (at, (a, b)) in ours.to_f64_vec().into_iter().zip(theirs.to_f64_vec()).enumerate() {
        assert!(
            a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(),
            "{name}, element {at}: {a} for {b}"
        );
    }
}

fn all_values(dtype: DType) -> HostTensor {
    HostTensor::from_vec((0..=u8::MAX).collect(), [256]).reinterpret(dtype)
}

#[test]
#[ignore = "needs Python with torch, ml_dtypes and gguf"]
fn every_byte_and_every_conversion_is_as_in_pytorch_and_numpy() {
    let mut given = vec![];
    for dtype in FP8 {
        let values = all_values(dtype).to_f32_vec();
        let ties = values.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).chain([
            464.0,
            61440.0,
            -61440.0,
            1e-30,
            f32::MAX,
        ]);
        let near: Vec<f32> =
            ties.chain(values.clone()).flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
        let near = HostTensor::from_vec(near.clone(), [near.len()]);
        given.extend([DType::F32, DType::F16, DType::BF16].map(|from| {
            (format!("convert {dtype} {from}"), near.to_dtype(from).to_dtype(DType::F32))
        }));
    }
    let edges = [7, 8, 31, 32, 40]
        .into_iter()
        .flat_map(|bits| [-1, 0, 1].map(|step| (1i64 << bits) + step));
    let whole = HostTensor::from_vec(edges.flat_map(|x| [x, -x]).collect(), [30]);
    for dtype in [DType::I8, DType::U8, DType::I32, DType::U32] {
        given.push((format!("convert {dtype} whole"), whole.clone()));
        given.push((
            format!("convert {dtype} fractions"),
            HostTensor::from_vec(vec![-0.9f32, 0.5, 1.5, 2.5, 127.9], [5]),
        ));
    }
    given.extend(
        [FP8[0], FP8[1], DType::I8, DType::U8]
            .map(|dtype| (format!("read {dtype}"), all_values(dtype))),
    );
    let folder = consulted(&given);
    for (name, tensor) in &given {
        let to = [FP8[0], FP8[1], DType::I8, DType::U8, DType::I32, DType::U32].into_iter();
        let to =
            to.clone().find(|dtype| name.split(' ').nth(1) == Some(&dtype.to_string())).unwrap();
        let case = Case::new(DType::F32, |g| g.input("x", tensor.clone()).to_dtype(to));
        for (peer, ours) in [("torch", &case.eager()[0]), ("numpy", &tensor.to_dtype(to))] {
            assert_same_bits(
                ours,
                &found(&folder, &format!("{peer} {name}")),
                &format!("{peer} {name}"),
            );
        }
    }
    for dtype in FP8 {
        assert_eq!(
            found(&folder, &format!("copy read {dtype}")).reinterpret(DType::U8),
            all_values(DType::U8)
        );
    }
    assert_eq!(found(&folder, "copy read i8"), all_values(DType::I8));
}

#[test]
#[ignore = "needs Python with torch, ml_dtypes and gguf"]
fn blocks_are_read_as_gguf_reads_them_also_from_its_file() {
    let quants = Quant::ALL.iter().filter(|quant| ![Quant::Q8_1, Quant::Q8_K].contains(quant));
    // Random bytes also give some blocks a scale of Inf or NaN.
    let arbitrary = |&quant: &Quant| {
        let shape = [64, 4 * quant.block_bytes()];
        let bytes = Case::new(DType::F32, |g| {
            g.sample("bytes", shape, Fill::indices(256).dtype(DType::U8))
        });
        Packed::new(quant, [64, 4 * quant.block_len()], bytes.inputs().slice("bytes")).unwrap()
    };
    let all: Vec<Packed> = quants.map(arbitrary).collect();
    let given = Vec::from_iter(
        all.iter().map(|packed| (format!("blocks {}", packed.quant()), packed.blocks().clone())),
    );
    let folder = consulted(&given);
    let file = folder.path().join("model.gguf");
    for (packed, (name, _)) in all.iter().zip(&given) {
        let loaded = Packed::load(&file, name).unwrap();
        assert_eq!(
            (loaded.quant(), loaded.shape(), loaded.blocks()),
            (packed.quant(), packed.shape(), packed.blocks())
        );
        let case = Case::new(DType::F32, |g| g.packed("w", &loaded));
        let fused = case.outputs_of(&tensor_parity::Fused::cpu()).unwrap();
        [&case.eager()[0], &fused[0]]
            .iter()
            .for_each(|ours| assert_same_bits(ours, &found(&folder, name), name));
    }

    let error = |name: &str| Packed::load(&file, name).unwrap_err().to_string();
    assert!(error("plain").contains("is in F32") && error("other").contains("\"blocks Q4_K\""));
    let contents = std::fs::read(&file).unwrap();
    for len in [0, 3, 20, 200, contents.len() - 100] {
        std::fs::write(&file, &contents[..len]).unwrap();
        let errors =
            Vec::from_iter(given.iter().filter_map(|(name, _)| Packed::load(&file, name).err()));
        assert!(
            !errors.is_empty()
                && errors.iter().all(|error| error.to_string().contains("truncated")),
            "{errors:?}"
        );
    }
}

#[test]
#[ignore = "needs Python with torch, ml_dtypes and gguf"]
fn quantisers_round_as_ggufs_do() {
    use Quant::*;
    // Ordinary rows, halfway cases, zeros, and tiny and large values. The largest f32 below 0.5 is
    // there too, since `floor(x + 0.5)` would round it up.
    let x = Case::new(DType::F32, |g| {
        let halves = g.sample("halves", [8, 256], Fill::indices(33)) * 0.5 - 8.0;
        let of_bytes = g.sample(
            "bytes",
            [1, 256],
            Fill::values([127.0, 0.5, -2.5, 0.5f32.next_down().into()]),
        );
        let (usual, zeros) =
            (g.randn("x", [200, 256]), g.sample("zeros", [1, 256], Fill::constant(0.0)));
        Expr::cat(&[usual, halves, of_bytes, zeros, usual * 1e-6, usual.abs() * 900.0], 0)
    });
    let quants = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, MXFP4];
    let given = quants.map(|quant| (format!("quantise {quant}"), x.eager()[0].clone()));
    let folder = consulted(&given);
    for (quant, (name, x)) in quants.into_iter().zip(&given) {
        let case = Case::new(DType::F32, |g| g.input("x", x.clone()).fake_quant(quant));
        let theirs = found(&folder, name);
        assert_same_bits(&case.eager()[0], &theirs, name);
        let report = case.judge(&[theirs]);
        assert!(report.passed(), "{name}: {report}");
    }
}
