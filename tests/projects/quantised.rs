//! The quantised kernels of candle and ggml, in every format that they have.

use crate::launching::{Arguments, divisor, matrix};
use crate::sources::{CANDLE, GGML};
use Quant::*;
use tensor_parity::prelude::*;

/// The rows of the weights: one whole tile of candle's. In a partial tile, candle reads unwritten
/// shared memory for results that it then drops, and the emulator would report that read.
const ROWS: usize = 128;
const DEPTH: usize = 1024;

fn weights(g: &Graph, quant: Quant) -> Expr {
    g.scalar("format", Quant::ALL.iter().position(|&other| other == quant).unwrap() as f64);
    g.quantized("w", [ROWS, DEPTH], quant)
}

fn format(inputs: &Inputs) -> Quant {
    Quant::ALL[inputs.scalar("format") as usize]
}

/// The weights' format as it is written in the names of kernels, such as `q4_0` or `q4_K`.
fn suffix(inputs: &Inputs) -> String {
    format(inputs).to_string().to_lowercase().replace("_k", "_K")
}

#[parity_test(ulp = 0, stress, variants(), cuda_kernels(candle_dequantize))]
fn values_in_candle(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K)] quant: Quant,
) -> Expr {
    weights(g, quant)
}

#[parity_test(ulp = 0, stress, variants(), cuda_kernels(ggml_dequantize))]
fn values_in_ggml(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, MXFP4)] quant: Quant,
) -> Expr {
    weights(g, quant)
}

/// Adds the grid and the arguments that the dequantising kernel of this format takes.
fn dequantize(launch: CudaLaunch, quant: Quant) -> CudaLaunch {
    let (len, launch) = (ROWS * DEPTH, launch.input("w").output(0));
    match quant {
        Q5_0 | Q5_1 => launch.over(len / 512, 256).ints(&[len]),
        Q4_0 | Q4_1 | Q8_0 => launch.over(len / 256, 32).ints(&[len / 32]),
        Q4_K | Q8_K | MXFP4 => launch.over(len / 256, 32),
        _ => launch.over(len / 256, 64),
    }
}

fn candle_dequantize(inputs: &Inputs) -> CudaLaunch {
    dequantize(
        CANDLE.launch("quantized.cu", &format!("dequantize_block_{}_f32", suffix(inputs))),
        format(inputs),
    )
}

fn ggml_dequantize(inputs: &Inputs) -> CudaLaunch {
    dequantize(
        GGML.launch("convert.cu", &format!("dequantize_block_{}<float>", suffix(inputs))),
        format(inputs),
    )
}

#[parity_test(seeds = 2, variants(), cuda_kernels(candle_dequantize_mul_mat_vec))]
fn product_with_floats(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K)] quant: Quant,
) -> Expr {
    weights(g, quant).matmul(g.randn("x", [DEPTH]))
}

fn candle_dequantize_mul_mat_vec(inputs: &Inputs) -> CudaLaunch {
    let ending = if format(inputs).block_len() == 32 { "_cuda" } else { "" };
    let kernel = format!("dequantize_mul_mat_vec_{}{ending}", suffix(inputs).to_lowercase());
    let sizes = if format(inputs) == Q5_K { &[DEPTH][..] } else { &[DEPTH, ROWS] };
    CANDLE.launch("quantized.cu", &kernel).over(ROWS, 32).inputs(&["w", "x"]).output(0).ints(sizes)
}

fn product_with_bytes(g: &Graph, quant: Quant, tokens: usize) -> Expr {
    g.randn("x", [tokens, DEPTH]).fake_quant(Q8_1).matmul(weights(g, quant).transpose(0, 1))
}

#[parity_test(seeds = 3, variants(), cuda_kernels(candle_mul_mat_vec_q, candle_mul_mat_q))]
fn product_in_candle(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K)] quant: Quant,
) -> Expr {
    product_with_bytes(g, quant, 2)
}

#[parity_test(seeds = 3, variants(), cuda_kernels(ggml_mul_mat_vec_q))]
fn product_in_ggml(
    g: &Graph,
    #[values(Q4_0, Q5_0, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, MXFP4)] quant: Quant,
) -> Expr {
    product_with_bytes(g, quant, 2)
}

/// The kernel multiplies the scales of the two blocks in `f16`.
#[parity_test(variants(), cuda_kernels(ggml_mul_mat_vec_q), should_fail = wrong)]
fn product_with_minimums_in_ggml(g: &Graph, #[values(Q4_1, Q5_1)] quant: Quant) -> Expr {
    product_with_bytes(g, quant, 2)
}

trait Activations {
    /// Passes a pointer to the quantised blocks of `x`, with room for the 128 rows that a tile may
    /// read.
    fn activations(self) -> Self;
}

impl Activations for CudaLaunch {
    fn activations(self) -> Self {
        self.zeroed_scratch("activations", 128 * DEPTH / 32 * Q8_1.block_bytes(), DType::U8)
    }
}

fn candle_quantize(tokens: usize) -> CudaLaunch {
    let launch = CANDLE
        .launch("quantized.cu", "quantize_q8_1")
        .grid([DEPTH / 256, tokens, 1])
        .block([256, 1, 1]);
    launch.input("x").activations().ints(&[DEPTH, DEPTH])
}

fn candle_mul_mat_vec_q(inputs: &Inputs) -> CudaLaunch {
    let (tokens, _) = matrix(inputs);
    let launch =
        CANDLE.launch("quantized.cu", &format!("mul_mat_vec_{}_q8_1_cuda{tokens}", suffix(inputs)));
    let launch = launch.grid([ROWS / 2, 1, 1]).block([32, 4, 1]).input("w").activations().output(0);
    candle_quantize(tokens).then(launch.ints(&[DEPTH, ROWS, DEPTH, ROWS]))
}

fn candle_mul_mat_q(inputs: &Inputs) -> CudaLaunch {
    let (tokens, _) = matrix(inputs);
    let launch = CANDLE.launch("quantized.cu", &format!("mul_mat_{}", suffix(inputs)));
    let tiles = if [Q5_0, Q5_1, Q8_0, Q6_K].contains(&format(inputs)) { 2 } else { 1 };
    let launch = launch.grid([tiles, 1, 1]).block([32, 4, 1]).input("w").activations().output(0);
    candle_quantize(tokens).then(launch.ints(&[DEPTH, ROWS, tokens, DEPTH, ROWS]))
}

fn ggml_mul_mat_vec_q(inputs: &Inputs) -> CudaLaunch {
    /// A zeroed `ggml_cuda_mm_fusion_args_device`, which asks for no fusion.
    const NO_FUSION: [u64; 10] = [0; 10];
    let ((tokens, _), quant) = (matrix(inputs), format(inputs));
    let quantize = GGML
        .launch("quantize.cu", "quantize_q8_1")
        .grid([DEPTH / 256, tokens, 1])
        .block([256, 1, 1]);
    let quantize = quantize
        .input("x")
        .activations()
        .longs(&[DEPTH, DEPTH, 0, 0, DEPTH])
        .ints(&[tokens])
        .by_value(&divisor(1));
    let launch =
        GGML.launch("mmvq.cu", &format!("mul_mat_vec_q<GGML_TYPE_{quant}, {tokens}, false>"));
    let launch = launch
        .grid([ROWS / 2, 1, 1])
        .block([32, 4, 1])
        .input("w")
        .activations()
        .null()
        .by_value(&NO_FUSION);
    let launch = launch.output(0).ints(&[DEPTH]).by_value(&[0u32; 3]).ints(&[
        DEPTH / quant.block_len(),
        DEPTH / 32,
        ROWS,
    ]);
    quantize.then(launch.by_value(&divisor(1)).ints(&[0; 3]).by_value(&divisor(1)).ints(&[0; 4]))
}
