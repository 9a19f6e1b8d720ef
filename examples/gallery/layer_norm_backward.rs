//! The backward pass of layer norm, from the saved mean and reciprocal standard deviation.

use crate::{add_scaled, dot, floats, like};
use tensor_parity::prelude::*;

const ROWS: usize = 24;
const WIDTH: usize = 96;
const EPS: f64 = 1e-5;

#[parity_test(dtypes(bf16, f32), stress(except(nonfinite)), kernels(correct, forgets_the_mean(should_fail = wrong)))]
fn layer_norm_backward(g: &Graph) -> Vec<Expr> {
    let (x, w, b) = (g.randn("x", [ROWS, WIDTH]), g.randn("w", [WIDTH]), g.randn("b", [WIDTH]));
    let wide = x.to_dtype(DType::F32);
    // `save_as` gives kernels a value from the forward pass as one more input.
    wide.mean(-1).save_as("mean");
    (wide.var(-1, 0) + EPS).rsqrt().save_as("rstd");
    x.layer_norm(w, b, EPS).grads(&[x, w, b], g.randn("dy", [ROWS, WIDTH]))
}

fn correct(inputs: &Inputs) -> [HostTensor; 3] {
    run(inputs, false)
}

fn forgets_the_mean(inputs: &Inputs) -> [HostTensor; 3] {
    run(inputs, true)
}

/// With `has_bug`, `dx` follows the formula for RMS norm, which lacks the term for the mean.
fn run(inputs: &Inputs, has_bug: bool) -> [HostTensor; 3] {
    let [x, w, dy, mean, rstd] = floats(inputs, ["x", "w", "dy", "mean", "rstd"]);
    let (mut dx, mut dw, mut db) = (vec![], vec![0.0; WIDTH], vec![0.0; WIDTH]);
    for (row, (x, dy)) in x.chunks(WIDTH).zip(dy.chunks(WIDTH)).enumerate() {
        let unit: Vec<f32> = x.iter().map(|x| (x - mean[row]) * rstd[row]).collect();
        let of_unit: Vec<f32> = dy.iter().zip(&w).map(|(dy, w)| dy * w).collect();
        let along = dot(&of_unit, &unit) / WIDTH as f32;
        let common = if has_bug { 0.0 } else { dot(dy, &w) / WIDTH as f32 };
        dx.extend((0..WIDTH).map(|i| (of_unit[i] - common - unit[i] * along) * rstd[row]));
        (0..WIDTH).for_each(|i| dw[i] += dy[i] * unit[i]);
        add_scaled(&mut db, 1.0, dy);
    }
    [like(&inputs["x"], dx), like(&inputs["w"], dw), like(&inputs["b"], db)]
}
