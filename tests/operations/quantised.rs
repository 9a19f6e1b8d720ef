//! Block formats, quantisers, and products of quantised operands.

use tensor_parity::prelude::*;

#[parity_test(ulp = 0, signed_zero, stress, layouts)]
fn every_format_is_read_bit_for_bit(g: &Graph) -> Vec<Expr> {
    Quant::ALL.iter().map(|&quant| g.quantized(&quant.to_string(), [4, 256], quant)).collect()
}

/// The other operand is an identity matrix, so each result is one weight and no sum can hide a
/// wrong bit.
#[parity_test(variants(fused_cpu), ulp = 0)]
fn a_product_reads_every_format_bit_for_bit(g: &Graph) -> Vec<Expr> {
    let picks = g.arange(512).unsqueeze(1).eq(g.arange(512)).to_dtype(DType::F32);
    let weights = |quant: &Quant| g.quantized(&quant.to_string(), [19, 512], *quant);
    Quant::ALL.iter().map(|quant| picks.matmul(weights(quant).transpose(0, 1))).collect()
}

/// `fused_cpu` multiplies a K format by rows that were quantised to `Q8_K` in integer arithmetic.
mod k_formats {
    use super::*;

    fn times_each(g: &Graph, product: impl Fn(Expr) -> Expr) -> Vec<Expr> {
        use Quant::*;
        let weights = |quant: Quant| g.quantized(&quant.to_string(), [19, 512], quant);
        [Q2_K, Q3_K, Q4_K, Q5_K, Q6_K].map(weights).map(product).into()
    }

    #[parity_test(variants(fused_cpu), stress, batch_invariant(x))]
    fn on_the_right(g: &Graph) -> Vec<Expr> {
        let x = g.randn("x", [5, 512]).fake_quant(Quant::Q8_K);
        times_each(g, |w| x.matmul(w.transpose(0, 1)))
    }

    #[parity_test(variants(fused_cpu))]
    fn on_the_left(g: &Graph, #[values(1, 3)] rows: usize) -> Vec<Expr> {
        let x = g.randn("x", [rows, 512]).fake_quant(Quant::Q8_K);
        times_each(g, |w| w.matmul(x.transpose(0, 1)))
    }

    /// Each row of `x` has one nonzero element and so selects one weight. No sum can hide a wrong
    /// code.
    #[parity_test(variants(fused_cpu), seeds = 3)]
    fn one_weight_at_a_time(g: &Graph) -> Vec<Expr> {
        let picks = g.arange(512).unsqueeze(1).eq(g.arange(512)).to_dtype(DType::F32);
        let x = (picks * g.randn("sizes", [512])).fake_quant(Quant::Q8_K);
        times_each(g, |w| x.matmul(w.transpose(0, 1)))
    }
}

#[parity_test(variants(fused_cpu), batch_invariant(x), layouts)]
fn blocks_on_either_side_of_a_product(g: &Graph, #[values(2, 7)] rows: usize) -> (Expr, Expr) {
    let (x, w) = (g.randn("x", [rows, 256]), g.quantized("w", [33, 256], Quant::Q5_K));
    let biased = x.unsqueeze(1).matmul(w.transpose(0, 1)) + g.randn("b", [33]);
    (biased, w.matmul(x.transpose(0, 1)).transpose(0, 1))
}

#[parity_test(dtypes(bf16, f32), stress(except(nonfinite)))]
fn quantisers(g: &Graph) -> Vec<Expr> {
    use Quant::*;
    let x = g.randn("x", [3, 256]);
    [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_K, MXFP4].map(|quant| x.fake_quant(quant)).into()
}

#[parity_test(dtypes(f16, f32), seeds = 4)]
fn two_quantised_layers(g: &Graph) -> Expr {
    let up = g.quantized("up", [256, 512], Quant::Q4_K).transpose(0, 1);
    let down = g.quantized("down", [9, 256], Quant::Q6_K).transpose(0, 1);
    let x = g.randn("x", [3, 512]).rms_norm(None, 1e-5);
    x.fake_quant(Quant::Q8_1).matmul(up).tanh().fake_quant(Quant::Q8_K).matmul(down)
}

#[parity_test(dtypes(f16, f32), stress(except(nonfinite)))]
fn scales_and_zero_points(g: &Graph) -> Vec<Expr> {
    let words =
        |name, shape: [usize; 2]| g.sample(name, shape, Fill::indices(1 << 32).dtype(DType::I32));
    let scales = g.sample("scales", [2, 16], Fill::uniform(0.01, 0.02));
    let w =
        words("w", [8, 16]).unpack(4, 0).dequantize(scales, words("zeros", [2, 2]).unpack(4, 1));
    let x = g.randn("x", [4, 64]);
    let of_rows = x.abs().max_keepdim(-1).to_dtype(DType::F32).maximum(1e-6) / 448.0;
    let codes = x.quantize(of_rows, 0, DType::F8E4M3);
    vec![
        x.matmul(w),
        codes,
        codes.dequantize(of_rows, 0).matmul(w),
        x.quantize(scales, 128, DType::U8),
    ]
}
