//! Helpers for the kernels: loading inputs as f32, and storing outputs in the test's dtype.

use tensor_parity::prelude::*;

pub fn load<const N: usize>(inputs: &Inputs, names: [&str; N]) -> [Vec<f32>; N] {
    names.map(|name| inputs[name].to_f32_vec())
}

pub fn load_indices(inputs: &Inputs, name: &str) -> Vec<usize> {
    inputs.slice::<i64>(name).iter().map(|&index| index as usize).collect()
}

/// The value that is read back after a store in `T`.
pub fn round<T: Float>(x: f32) -> f32 {
    T::from_f32(x).to_f32()
}

/// Fills the output at `position`.
pub fn store<T: Float>(
    inputs: &Inputs,
    position: usize,
    values: impl IntoIterator<Item = f32>,
) -> Output<T> {
    let mut output = inputs.output(position);
    output.copy_from_slice(&values.into_iter().map(T::from_f32).collect::<Vec<_>>());
    output
}

/// Fills the first `N` outputs.
pub fn store_all<T: Float, const N: usize>(
    inputs: &Inputs,
    values: [Vec<f32>; N],
) -> [Output<T>; N] {
    std::array::from_fn(|position| store(inputs, position, values[position].iter().copied()))
}

pub fn store_indices(inputs: &Inputs, position: usize, indices: &[usize]) -> Output<i64> {
    let mut output = inputs.output(position);
    output.copy_from_slice(&indices.iter().map(|&index| index as i64).collect::<Vec<_>>());
    output
}

/// Applies a function to each element of the input `x`.
pub fn map_elements<T: Float>(inputs: &Inputs, function: impl Fn(f32) -> f32) -> Output<T> {
    store(inputs, 0, inputs["x"].to_f32_vec().into_iter().map(function))
}

/// Applies a function to each row of the input `x`, and joins the results.
pub fn map_rows<T: Float>(inputs: &Inputs, function: impl Fn(&[f32]) -> Vec<f32>) -> Output<T> {
    let width = *inputs["x"].shape().last().unwrap();
    store(inputs, 0, inputs["x"].to_f32_vec().chunks(width).flat_map(function))
}

pub fn row(matrix: &[f32], index: usize, width: usize) -> &[f32] {
    &matrix[index * width..][..width]
}

pub fn transposed(matrix: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| matrix[column..].iter().step_by(width).copied()).collect()
}
