//! A matrix in ggml's `Q4_K` format times a vector, which the kernel first quantises to 8 bits.

use tensor_parity::half::f16;
use tensor_parity::prelude::*;

const ROWS: usize = 24;
const DEPTH: usize = 1024;
const BLOCK: usize = 256;
const GROUP: usize = 32;

#[parity_test(stress(except(nonfinite)), kernels(correct, swaps_nibbles(should_fail = wrong)))]
fn q4_k_matvec(g: &Graph) -> Expr {
    let w = g.quantized("w", [ROWS, DEPTH], Quant::Q4_K);
    // `fake_quant` puts the kernel's quantisation of `x` in the graph, so it is not seen as an
    // error.
    g.randn("x", [1, DEPTH]).fake_quant(Quant::Q8_K).matmul(w.transpose(0, 1))
}

fn correct(inputs: &Inputs) -> Output<f32> {
    run(inputs, false)
}

fn swaps_nibbles(inputs: &Inputs) -> Output<f32> {
    run(inputs, true)
}

/// A block holds 256 weights in 8 groups: an f16 scale and minimum, 12 bytes of scales and minimums
/// for the groups, and then two 4-bit codes in each byte. With `has_bug`, the low and high nibbles
/// of those bytes are swapped.
fn run(inputs: &Inputs, has_bug: bool) -> Output<f32> {
    let x: Vec<_> = inputs.slice("x").chunks(BLOCK).map(quantised).collect();
    let blocks = inputs.packed("w").chunks(Quant::Q4_K.block_bytes());
    let mut out = inputs.output(0);
    out.fill(0.0);
    for (at, block) in blocks.enumerate() {
        let (step, activations) = &x[at % x.len()];
        let [scale, minimum] =
            [0, 2].map(|at| f16::from_le_bytes([block[at], block[at + 1]]).to_f32());
        let (mut products, mut offsets) = (0, 0);
        for (group, activations) in activations.chunks(GROUP).enumerate() {
            let shift = 4 * ((group % 2) ^ usize::from(has_bug));
            let codes =
                block[16 + group / 2 * GROUP..].iter().map(|byte| i32::from((byte >> shift) & 15));
            let [own_scale, own_minimum] = of_group(&block[4..16], group);
            products += own_scale * codes.zip(activations).map(|(w, x)| w * x).sum::<i32>();
            offsets += own_minimum * activations.iter().sum::<i32>();
        }
        out[at / x.len()] += step * (scale * products as f32 - minimum * offsets as f32);
    }
    out
}

/// Quantises a block to 8 bits. Returns the scale, and each value as a multiple of it.
fn quantised(block: &[f32]) -> (f32, Vec<i32>) {
    let step = block.iter().fold(0f32, |largest, x| largest.max(x.abs())) / 127.0;
    (step, block.iter().map(|x| (x / step).round() as i32).collect())
}

/// Unpacks a group's 6-bit scale and minimum. Groups 0 to 3 use the low 6 bits of the first 8
/// bytes. Groups 4 to 7 use a nibble of the last 4 bytes, and the top 2 bits of the first 8.
fn of_group(bytes: &[u8], group: usize) -> [i32; 2] {
    [0, 4]
        .map(|at| match group.checked_sub(4) {
            None => bytes[at + group] & 63,
            Some(group) => ((bytes[8 + group] >> at) & 15) | (bytes[at + group] >> 6 << 4),
        })
        .map(i32::from)
}

#[test]
fn the_report_names_the_nibbles() {
    let case = Case::new(DType::F32, q4_k_matvec);
    let report = case.judge(&[swaps_nibbles(case.inputs()).into()]);
    assert_eq!(report.causes().next().map(|cause| cause.kind), Some("swapped_nibbles"), "{report}");
}

#[test]
fn a_graph_that_leaves_the_quantiser_out_is_told_so() {
    let case = Case::new(DType::F32, |g| {
        g.randn("x", [1, DEPTH])
            .matmul(g.quantized("w", [ROWS, DEPTH], Quant::Q4_K).transpose(0, 1))
    });
    let report = case.judge(&[correct(case.inputs()).into()]);
    assert!(
        report.causes().any(|cause| cause.text.contains("`x.fake_quant(Quant::Q8_K)`")),
        "{report}"
    );
}
