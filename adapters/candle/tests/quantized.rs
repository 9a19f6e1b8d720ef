//! candle's block formats and its quantised matmul on the CPU.

use Quant::*;
use tensor_parity::prelude::*;
use tensor_parity_candle::Candle;

#[parity_test(ulp = 0, stress, variants(), backends(candle = Candle::cpu()))]
fn blocks_are_read_bit_for_bit(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K)] quant: Quant,
) -> Expr {
    g.quantized("w", [16, 1024], quant)
}

#[parity_test(ulp = 0, seeds = 3, variants(), backends(candle = Candle::cpu()))]
fn quantisers_round_bit_for_bit(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q8_K)] quant: Quant,
) -> Expr {
    g.randn("x", [64, 1024]).fake_quant(quant)
}

/// The format to which candle quantises the activations for weights in the format `quant`.
fn of_activations(quant: Quant) -> Quant {
    match quant {
        Q4_0 | Q5_0 | Q8_0 => Q8_0,
        Q4_1 | Q5_1 | Q8_1 => Q8_1,
        _ => Q8_K,
    }
}

/// Leaves out the stress families that overflow the f16 sum in a `Q8_1` block.
/// `matmul_of_a_large_mean` covers that overflow.
#[parity_test(seeds = 3, stress(except(nonfinite, large_mean, negative_mean, huge)), variants(), backends(candle = Candle::cpu()))]
fn matmul(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K)] quant: Quant,
    #[values(1, 5)] rows: usize,
) -> Expr {
    let w = g.quantized("w", [24, 1024], quant);
    g.randn("x", [rows, 1024]).fake_quant(of_activations(quant)).matmul(w.transpose(0, 1))
}

#[parity_test(stress(only(huge)), variants(), backends(candle = Candle::cpu()))]
fn matmul_with_the_largest_scales(
    g: &Graph,
    #[values(Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K)] quant: Quant,
    #[values(1, 5)] rows: usize,
) -> Expr {
    matmul(g, quant, rows)
}

/// A `Q8_1` block stores the sum of its values in `f16`, which a large mean overflows.
#[parity_test(stress(only(large_mean)), variants(), backends(candle = Candle::cpu()), should_fail = nonfinite)]
fn matmul_of_a_large_mean(g: &Graph) -> Expr {
    matmul(g, Q4_1, 1)
}
