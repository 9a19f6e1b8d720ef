//! How to test common machine-learning kernels.
//!
//! Each file has a graph that defines the result, a correct kernel, and a kernel with a typical
//! bug. `should_fail = wrong` makes the faulty kernel's test pass only if the bug is caught.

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

/// The named inputs as row-major `f32` values.
fn floats<const N: usize>(inputs: &Inputs, names: [&str; N]) -> [Vec<f32>; N] {
    names.map(|name| inputs[name].to_f32_vec())
}

/// A tensor of `values` with the shape and dtype of `input`.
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
