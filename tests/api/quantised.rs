//! Quantised tensors: their inputs, their verdicts and their reports.

use crate::cases::{assert_says, case, given, panic_of, spoiled};
use tensor_parity::half::f16;
use tensor_parity::prelude::*;

fn product(g: &Graph, w: Expr) -> Expr {
    g.randn("x", [2, w.dim(1)]).matmul(w.transpose(0, 1))
}

fn weights(g: &Graph) -> Expr {
    g.quantized("w", [24, 128], Quant::Q4_0)
}

/// The report on a kernel that computes `graph` correctly, but from packed weights whose bytes
/// `change` has edited.
fn with_blocks(graph: fn(&Graph, Expr) -> Expr, change: impl Fn(&mut [u8])) -> Report {
    let right = case(DType::F32, |g| graph(g, weights(g)));
    let mut bytes = right.inputs().packed("w").to_vec();
    change(&mut bytes);
    let packed = Packed::new(Quant::Q4_0, [24, 128], &bytes).unwrap();
    right.judge(case(DType::F32, |g| graph(g, g.packed("w", &packed))).eager())
}

#[test]
fn random_blocks_have_zero_negative_large_and_subnormal_scales() {
    let case = case(DType::F32, weights);
    let scales: Vec<f16> = case
        .inputs()
        .packed("w")
        .chunks(18)
        .map(|block| f16::from_le_bytes([block[0], block[1]]))
        .collect();
    let kinds: [fn(f16) -> bool; 4] = [
        |d| d == f16::ZERO,
        |d| d < f16::ZERO,
        |d| d.to_f32() > 8.0,
        |d| d != f16::ZERO && !d.is_normal(),
    ];
    assert!(kinds.iter().all(|&is| scales.iter().copied().any(is)));
    assert_eq!(case.inputs()["w"], case.eager()[0]);
}

#[test]
fn a_seed_gives_the_same_blocks_in_every_release() {
    let sum = |quant: &Quant| {
        let case = case(DType::F32, |g| g.quantized("w", [8, 512], *quant));
        case.inputs()
            .packed("w")
            .iter()
            .fold(0u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
    };
    insta::assert_snapshot!(
        Vec::from_iter(Quant::ALL.iter().map(|quant| format!("{quant} {:08x}", sum(quant))))
            .join("\n")
    );
}

#[test]
fn a_misread_block_is_named() {
    let swapped = |bytes: &mut [u8]| {
        bytes.chunks_mut(18).flat_map(|block| &mut block[2..]).for_each(|x| *x = x.rotate_left(4))
    };
    assert_says(
        &with_blocks(product, swapped),
        Verdict::Wrong,
        &["nibbles of each byte swapped, in every Q4_0 block of `w`"],
    );
    let next_scale = |bytes: &mut [u8]| {
        (18..bytes.len()).step_by(18).for_each(|at| bytes.copy_within(at..at + 2, at - 18))
    };
    assert_says(
        &with_blocks(product, next_scale),
        Verdict::Wrong,
        &["the scale of the next block"],
    );
    let third_lost = |bytes: &mut [u8]| {
        bytes.chunks_mut(18).skip(2).step_by(4).for_each(|block| block[..2].fill(0))
    };
    assert_says(
        &with_blocks(product, third_lost),
        Verdict::Wrong,
        &["block 2 of the 4 in each row counts 0.00 times"],
    );
    let one_byte = |bytes: &mut [u8]| bytes[5 * 18 + 2 + 7] ^= 0x10;
    assert_says(
        &with_blocks(|_, w| w, one_byte),
        Verdict::Wrong,
        &["1 of 96 blocks of 32 are wrong, at position 23: [1, 1]"],
    );
}

#[test]
fn a_wrong_zero_point_or_scale_of_a_group_is_named() {
    let graph = |zero: f64, turn: usize| {
        case(DType::F16, move |g| {
            let codes =
                g.sample("w", [24, 16], Fill::indices(1 << 32).dtype(DType::I32)).unpack(4, 1);
            let scales = g.sample("scales", [24, 4], Fill::uniform(0.01, 0.03));
            product(
                g,
                codes.dequantize(scales.index_select((g.arange(4) + turn as f64) & 3, 1), zero),
            )
        })
    };
    assert_says(
        &graph(8.0, 0).judge(graph(7.0, 0).eager()),
        Verdict::Wrong,
        &["a zero point that is 1 too small"],
    );
    assert_says(
        &graph(8.0, 0).judge(graph(8.0, 1).eager()),
        Verdict::Wrong,
        &["the next scale along axis 1"],
    );
}

#[test]
fn a_quantiser_is_no_noise_to_hide_in() {
    let plain = case(DType::F32, |g| product(g, weights(g)));
    let quantised = case(DType::F32, |g| {
        let w = weights(g);
        g.randn("x", [2, 128]).fake_quant(Quant::Q8_0).matmul(w.transpose(0, 1))
    });
    assert_eq!(quantised.judge(plain.eager()).verdict(), Verdict::Wrong);
    assert_says(
        &plain.judge(quantised.eager()),
        Verdict::Wrong,
        &["say so with `x.fake_quant(Quant::Q8_1)`"],
    );
}

#[test]
fn at_a_tie_either_neighbour_is_right_and_elsewhere_only_one() {
    let blocks = case(DType::F32, |g| {
        given(g, "x", &[127.0, 2.5, 2.4, 0.0].repeat(8)).fake_quant(Quant::Q8_0)
    });
    let passes =
        |case: &Case, at: usize, value| case.judge(&spoiled(case, |y| y[at] = value)).passed();
    assert!(
        passes(&blocks, 1, 2.0)
            && passes(&blocks, 1, 3.0)
            && !passes(&blocks, 1, 2.5)
            && !passes(&blocks, 2, 3.0)
    );

    let fp8 = case(DType::F32, |g| {
        (given(g, "x", &[51.0, 53.0]) / 3.0).to_dtype(DType::F8E4M3).to_dtype(DType::F32)
    });
    assert!(
        passes(&fp8, 0, 16.0)
            && passes(&fp8, 0, 18.0)
            && !passes(&fp8, 0, 17.0)
            && !passes(&fp8, 1, 16.0)
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let error = |graph: fn(&Graph) -> Expr| panic_of(|| case(DType::F32, graph));
    assert!(
        error(|g| g.quantized("w", [2, 100], Quant::Q4_K))
            .contains("[2, 100] is not a multiple of 256, the block length of Q4_K")
    );
    assert!(error(|g| g.randn("x", [33]).fake_quant(Quant::Q8_0)).contains("not a multiple of 32"));
    assert!(
        error(|g| g.randn("x", [256]).fake_quant(Quant::Q4_K))
            .contains("no single correct quantiser")
    );
    assert!(
        error(|g| g.randn("x", [10]).dequantize(g.randn("s", [3]), 0))
            .contains("into equal blocks")
    );
    assert!(error(|g| g.randn("x", [10]) & 1).contains("it takes integers, not f32"));
    assert!(
        error(|g| g.sample("x", [2], Fill::indices(9).dtype(DType::U8)).unpack(3, 0))
            .contains("codes of 3 bits")
    );
    assert!(
        Packed::new(Quant::Q8_0, [32], &[0; 33])
            .unwrap_err()
            .to_string()
            .contains("takes 34 bytes")
    );
}

#[test]
fn codes_beyond_the_range_of_an_f16_scale_are_dequantised_and_judged() {
    let case = Case::new(DType::F16, |g| {
        let codes = g.input("codes", HostTensor::from_vec(vec![100_000i32], [1]));
        codes.dequantize(g.sample("scale", [], Fill::constant(0.001)), 0)
    });
    assert_eq!(case.eager(), [HostTensor::from_f32(vec![100.04], [1], DType::F16)]);
    let verdict = |y| case.judge(&[HostTensor::from_f32(vec![y], [1], DType::F16)]).verdict();
    assert_eq!(
        [100.04, 101.0, f32::INFINITY].map(verdict),
        [Verdict::Pass, Verdict::Wrong, Verdict::NonFinite]
    );

    let with_zero_point = Case::new(DType::F16, |g| {
        let codes = g.input("codes", HostTensor::from_vec(vec![100_003i32], [1]));
        codes.dequantize(g.sample("scale", [], Fill::constant(0.5)), 100_000)
    });
    assert_eq!(with_zero_point.eager(), [HostTensor::from_f32(vec![1.5], [1], DType::F16)]);
}

#[test]
fn short_integers_and_fp8_come_back_from_a_file_as_they_were_saved() -> Result<(), Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    for dtype in [DType::I8, DType::U8, DType::I32, DType::U32, DType::F8E4M3, DType::F8E5M2] {
        let tensor = HostTensor::from_f32(vec![0.0, 96.0, -3.0], [3], dtype);
        HostTensor::save_named(file.path(), [("x", &tensor)])?;
        assert_eq!(HostTensor::load(file.path())?, tensor);
    }
    Ok(())
}

#[test]
fn types_promote_as_in_pytorch() {
    use DType::*;
    case(F16, |g| {
        let of = |dtype: DType, shape: &[usize]| {
            g.sample(&format!("{dtype} {shape:?}"), shape, Fill::constant(1.0).dtype(dtype))
        };
        let [i8, u8, i32, fp8, half] = [I8, U8, I32, F8E4M3, F16].map(|dtype| of(dtype, &[2]));
        let results = [
            i8 + u8,
            u8 + i32,
            u8 + 300,
            u8 * 0.5,
            u8 / 2,
            u8.sum(0),
            i8 + of(I64, &[]),
            fp8 * fp8,
            fp8 * half,
        ];
        assert_eq!(results.map(Expr::dtype), [I32, I32, U8, F32, F32, I64, I8, F32, F16]);
        half
    });
}
