//! The elementary functions that several families of kernels share.

use std::f32::consts::{LN_2, LOG2_E};

/// A polynomial by Horner's rule with FMA. The highest power comes first.
pub fn horner(x: f32, coefficients: &[f32]) -> f32 {
    coefficients.iter().fold(0.0, |sum, &coefficient| sum.mul_add(x, coefficient))
}

/// `2^n` for a whole `n` of at most 127, built in the exponent field. Subnormals are flushed.
pub fn power_of_two(n: f32) -> f32 {
    f32::from_bits(((n as i32 + 127).max(0) as u32) << 23)
}

/// Returns `(n, r)` with `x = n ln 2 + r`, by Cody and Waite's reduction with `ln 2` in two parts.
pub fn reduce_by_ln_2(x: f32) -> (f32, f32) {
    let [high, low] = [0x3f31_7200, 0x35bf_be8e].map(f32::from_bits);
    let n = (x * LOG2_E).round_ties_even();
    (n, n.mul_add(-low, n.mul_add(-high, x)))
}

/// `(e^r - 1) / r` for `|r| <= ln 2 / 2`, by the minimax polynomial of XNNPACK and oneDNN.
pub fn exp_slope(r: f32) -> f32 {
    let bits = [0x3c07_cfce, 0x3d2b_9d0d, 0x3e2a_ad40, 0x3eff_fee3, 0x3f7f_fffb];
    horner(r, &bits.map(f32::from_bits))
}

/// oneDNN's exponential and PyTorch's `exp_u20`, which reduce by a one-part `ln 2`.
pub fn onednn_exp(x: f32) -> f32 {
    let n = x.mul_add(LOG2_E, 0.5).floor();
    let r = n.mul_add(-LN_2, x);
    exp_slope(r).mul_add(r, 1.0) * power_of_two(n)
}

/// The vector exponential of Arm's optimised routines and of ggml, by Estrin's scheme.
pub fn arm_exp(x: f32) -> f32 {
    let bits = [0x3c07_2010, 0x3d2b_9f17, 0x3e2a_af33, 0x3eff_fedb, 0x3f7f_fff6];
    let [c5, c4, c3, c2, c1] = bits.map(f32::from_bits);
    let (n, r) = reduce_by_ln_2(x);
    let higher_terms = c5.mul_add(r, c4).mul_add(r * r, c3.mul_add(r, c2));
    higher_terms.mul_add(r * r, c1 * r).mul_add(power_of_two(n), power_of_two(n))
}

/// CUDA's `__expf` and Triton's `exp`: a rounded product, and the hardware's `exp2`.
pub fn fast_exp(x: f32) -> f32 {
    (x * LOG2_E).exp2()
}

pub fn rsqrt(x: f32) -> f32 {
    x.sqrt().recip()
}
