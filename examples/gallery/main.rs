//! The kernels that people write today. Each file has a graph, a sound kernel, and one with a typical bug.

mod adamw;
mod attention_backward;
mod cross_entropy;
mod experts;
mod fp8_matmul;
mod layer_norm_backward;
mod paged_attention;
mod q4_k_matvec;
mod selective_scan;

use tensor_parity::prelude::*;

/// Some inputs as `f32`.
fn floats<const N: usize>(inputs: &Inputs, names: [&str; N]) -> [Vec<f32>; N] {
    names.map(|name| inputs[name].to_f32_vec())
}

/// An output with the shape and the dtype of an input.
fn like(input: &HostTensor, values: Vec<f32>) -> HostTensor {
    HostTensor::from_f32(values, input.shape(), input.dtype())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(to: &mut [f32], factor: f32, row: &[f32]) {
    to.iter_mut().zip(row).for_each(|(to, x)| *to += factor * x);
}

fn main() {
    println!("Run this example's tests: cargo test --example gallery -- --show-output");
}
