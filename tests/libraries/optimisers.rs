//! One step of an optimiser. Hyperparameters are f64 where the library's host code derives them,
//! and f32 otherwise.

use crate::buffers::{load, round, store_all};
use crate::elementary::rsqrt;
use crate::lanes::{lane_dot, scaled};
use std::array::from_fn;
use tensor_parity::prelude::*;

const LEN: usize = 4096;
const STEP: i32 = 10;
const RATE: f64 = 1e-3;
const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const DECAY: f64 = 0.01;
const EPS: f64 = 1e-8;
/// Lion's second beta, and RMSprop's alpha.
const SMOOTHING: f64 = 0.99;

/// The weight, its gradient, and the running means of the gradient and of its square.
fn state(g: &Graph) -> [Expr; 4] {
    let normal = |name, deviation| g.sample(name, [LEN], Fill::normal(0.0, deviation));
    let v = g.sample("v", [LEN], Fill::uniform(1e-7, 2e-6));
    [normal("w", 0.02), normal("dw", 0.01), normal("m", 0.002), v]
}

/// Applies `step` to each element's `[w, dw, m, v]`.
fn map_state<const N: usize>(
    inputs: &Inputs,
    step: impl Fn([f32; 4]) -> [f32; N],
) -> [Vec<f32>; N] {
    let state = load(inputs, ["w", "dw", "m", "v"]);
    let results: Vec<_> = (0..LEN).map(|i| step(from_fn(|which| state[which][i]))).collect();
    from_fn(|which| results.iter().map(|result| result[which]).collect())
}

fn bias_correction(beta: f64) -> f64 {
    1.0 - beta.powi(STEP)
}

/// The weight, Adam's direction of descent, and the new moments.
fn adam_direction(g: &Graph) -> [Expr; 4] {
    let [w, dw, m, v] = state(g);
    let (m, v) = (BETA1 * m + (1.0 - BETA1) * dw, BETA2 * v + (1.0 - BETA2) * dw.sqr());
    [w, m / bias_correction(BETA1) / ((v / bias_correction(BETA2)).sqrt() + EPS), m, v]
}

/// Apex's AdamW direction and moments. The kernel gets the betas as f32, and subtracts them from
/// one.
fn apex_direction([w, dw, m, v]: [f32; 4]) -> [f32; 3] {
    let [beta1, beta2, decay, eps] = [BETA1, BETA2, DECAY, EPS].map(|x| x as f32);
    let [first, second] = [beta1, beta2].map(|beta| bias_correction(beta.into()) as f32);
    let m = beta1.mul_add(m, (1.0 - beta1) * dw);
    let v = beta2.mul_add(v, (1.0 - beta2) * dw * dw);
    [decay.mul_add(w, m / first / ((v / second).sqrt() + eps)), m, v]
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_foreach_adamw<T>, apex_fused_adamw<T>))]
fn adamw(g: &Graph) -> [Expr; 3] {
    let [w, direction, m, v] = adam_direction(g);
    [w * (1.0 - RATE * DECAY) - RATE * direction, m, v]
}

/// PyTorch's default AdamW: `lerp`, `addcmul` and `addcdiv`, with f64 rates and a store after each.
fn torch_foreach_adamw<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let step_size = (RATE / bias_correction(BETA1)) as f32;
    let results = map_state(inputs, |[w, dw, m, v]| {
        let w = round::<T>(w * (1.0 - RATE * DECAY) as f32);
        let m = round::<T>(((1.0 - BETA1) as f32).mul_add(dw - m, m));
        let v = round::<T>(((1.0 - BETA2) as f32).mul_add(dw * dw, round::<T>(v * BETA2 as f32)));
        let root = round::<T>(round::<T>(v.sqrt()) / bias_correction(BETA2).sqrt() as f32);
        [(-step_size).mul_add(m / round::<T>(root + EPS as f32), w), m, v]
    });
    store_all(inputs, results)
}

/// Apex's fused AdamW: f32 rates, and the weight decay as a term of the update.
fn apex_fused_adamw<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let results = map_state(inputs, |state| {
        let [direction, m, v] = apex_direction(state);
        [direction.mul_add(-RATE as f32, state[0]), m, v]
    });
    store_all(inputs, results)
}

#[parity_test(dtypes(f32), variants(), kernels(bitsandbytes_folded_adam<T>))]
fn adam(g: &Graph) -> [Expr; 3] {
    let [w, direction, m, v] = adam_direction(g);
    [w - RATE * direction, m, v]
}

/// bitsandbytes' 32-bit Adam: f32 bias corrections, folded into the step size and into epsilon.
fn bitsandbytes_folded_adam<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let [rate, beta1, beta2, eps] = [RATE, BETA1, BETA2, EPS].map(|x| x as f32);
    let root_correction = (1.0 - beta2.powf(STEP as f32)).sqrt();
    let step_size = -rate * root_correction / (1.0 - beta1.powf(STEP as f32));
    let results = map_state(inputs, |[w, dw, m, v]| {
        let m = m.mul_add(beta1, (1.0 - beta1) * dw);
        let v = v.mul_add(beta2, (1.0 - beta2) * (dw * dw));
        [step_size.mul_add(m / eps.mul_add(root_correction, v.sqrt()), w), m, v]
    });
    store_all(inputs, results)
}

#[parity_test(dtypes(f32), variants(), kernels(apex_lamb<T>))]
fn lamb(g: &Graph) -> [Expr; 1] {
    let [w, direction, ..] = adam_direction(g);
    let update = direction + DECAY * w;
    [w - RATE * (w.sqr().sum(0).sqrt() / update.sqr().sum(0).sqrt()) * update]
}

/// Apex's LAMB: one stage stores the update, and a second scales it by the ratio of two norms.
fn apex_lamb<T: Float>(inputs: &Inputs) -> [Output<T>; 1] {
    let ([w], [update, ..]) = (load(inputs, ["w"]), map_state(inputs, apex_direction));
    let [w_norm, update_norm] = [&w, &update].map(|x| lane_dot(512, x, x).sqrt());
    let ratio = RATE as f32 * (w_norm / update_norm);
    store_all(inputs, [w.iter().zip(update).map(|(w, u)| u.mul_add(-ratio, *w)).collect()])
}

/// A known false alarm. The kernel's `(m - dw) * beta + dw` suffers from cancellation, and the
/// graph's `beta * m + (1 - beta) * dw` does not.
#[parity_test(dtypes(f32, bf16), variants(), kernels(triton_lion<T>), should_fail = wrong)]
fn lion(g: &Graph) -> [Expr; 2] {
    let [w, dw, m, _] = state(g);
    let blend = BETA1 * m + (1.0 - BETA1) * dw;
    let sign = blend.gt(0.0).where_cond(1.0, blend.lt(0.0).where_cond(-1.0, 0.0));
    [w * (1.0 - RATE * DECAY) - RATE * sign, SMOOTHING * m + (1.0 - SMOOTHING) * dw]
}

/// The Triton kernel of lion-pytorch, which forms both blends from the one difference `m - dw`.
fn triton_lion<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let [rate, decay, beta1, beta2] = [RATE, DECAY, BETA1, SMOOTHING].map(|x| x as f32);
    let results = map_state(inputs, |[w, dw, m, _]| {
        let difference = round::<T>(m - dw);
        let blend = difference.mul_add(beta1, dw);
        let sign = if blend == 0.0 { 0.0 } else { blend.signum() };
        [w * (1.0 - rate * decay) - rate * sign, difference.mul_add(beta2, dw)]
    });
    store_all(inputs, results)
}

#[parity_test(dtypes(f32), variants(), kernels(tensorflow_rmsprop<T>))]
fn rmsprop(g: &Graph) -> [Expr; 3] {
    let [w, dw, m, v] = state(g);
    let v = SMOOTHING * v + (1.0 - SMOOTHING) * dw.sqr();
    let m = BETA1 * m + RATE * dw / (v + EPS).sqrt();
    [w - m, m, v]
}

/// TensorFlow's RMSprop with momentum: f32 rates, a mean square moved by a difference, and `rsqrt`.
fn tensorflow_rmsprop<T: Float>(inputs: &Inputs) -> [Output<T>; 3] {
    let [rate, momentum, rho, eps] = [RATE, BETA1, SMOOTHING, EPS].map(|x| x as f32);
    let results = map_state(inputs, |[w, dw, m, v]| {
        let v = v + (dw * dw - v) * (1.0 - rho);
        let m = m * momentum + rate * dw * rsqrt(v + eps);
        [w - m, m, v]
    });
    store_all(inputs, results)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_fused_nesterov<T>))]
fn nesterov(g: &Graph) -> [Expr; 2] {
    let [w, dw, m, _] = state(g);
    let dw = dw + DECAY * w;
    let m = BETA1 * m + dw;
    [w - RATE * (dw + BETA1 * m), m]
}

/// PyTorch's fused SGD: the f64 hyperparameters promote each statement to f64, and its result is
/// stored in f32.
fn torch_fused_nesterov<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let axpy = |rate: f64, x: f32, y: f32| rate.mul_add(x.into(), y.into()) as f32;
    let results = map_state(inputs, |[w, dw, m, _]| {
        let dw = axpy(DECAY, w, dw);
        let m = axpy(BETA1, m, dw);
        [axpy(-RATE, axpy(BETA1, m, dw), w), m]
    });
    store_all(inputs, results)
}

#[parity_test(dtypes(f32, bf16), variants(), kernels(torch_clip_by_norm_of_norms<T>))]
fn gradient_clipping(g: &Graph) -> [Expr; 2] {
    let dw = g.sample("dw", [LEN], Fill::normal(0.0, 0.05));
    let norm = dw.sqr().sum(0).sqrt();
    [dw * (norm + g.scalar("guard", 1e-6)).recip().minimum(1.0), norm]
}

/// PyTorch's `clip_grad_norm_`: the total norm is the norm of the tensors' own norms, each of which
/// is rounded to the dtype.
fn torch_clip_by_norm_of_norms<T: Float>(inputs: &Inputs) -> [Output<T>; 2] {
    let norm = |x: &[f32]| round::<T>(lane_dot(128, x, x).sqrt());
    let [dw] = load(inputs, ["dw"]);
    let total = norm(&dw.chunks(LEN / 8).map(norm).collect::<Vec<_>>());
    let factor = round::<T>(round::<T>(total + inputs.scalar("guard") as f32).recip()).min(1.0);
    store_all(inputs, [scaled(&dw, factor), vec![total]])
}
