//! One step of the AdamW optimiser, by a kernel that updates the weights and moments in place.

use tensor_parity::prelude::*;

const LEN: usize = 1000;
const STEP: i32 = 7;

#[parity_test(stress(except(nonfinite)), kernels(correct, decays_the_gradient(should_fail = wrong)))]
fn adamw(g: &Graph) -> [Expr; 3] {
    // `g.scalar` makes a constant available to kernels, as `inputs.scalar(name)`.
    let (rate, decay, eps) =
        (g.scalar("rate", 1e-3), g.scalar("decay", 0.01), g.scalar("eps", 1e-8));
    let (beta1, beta2) = (g.scalar("beta1", 0.9), g.scalar("beta2", 0.999));
    let (w, dw) = (g.randn("w", [LEN]), g.randn("dw", [LEN]));
    let m = beta1 * g.randn("m", [LEN]) + (1.0 - beta1) * dw;
    let v = beta2 * g.sample("v", [LEN], Fill::uniform(0.0, 1.0)) + (1.0 - beta2) * dw.sqr();
    let update = m / (1.0 - beta1.powi(STEP)) / ((v / (1.0 - beta2.powi(STEP))).sqrt() + eps);
    [w * (1.0 - rate * decay) - rate * update, m, v]
}

fn correct(inputs: &Inputs) -> [Output<f32>; 3] {
    run(inputs, false)
}

fn decays_the_gradient(inputs: &Inputs) -> [Output<f32>; 3] {
    run(inputs, true)
}

/// With `has_bug`, weight decay is added to the gradient as in plain Adam, and enters the moments.
fn run(inputs: &Inputs, has_bug: bool) -> [Output<f32>; 3] {
    let [rate, decay, eps, beta1, beta2] =
        ["rate", "decay", "eps", "beta1", "beta2"].map(|name| inputs.scalar(name) as f32);
    let [mut w, mut m, mut v]: [Output<f32>; 3] =
        [inputs.in_place("w", 0), inputs.in_place("m", 1), inputs.in_place("v", 2)];
    for (i, mut dw) in inputs.slice::<f32>("dw").iter().copied().enumerate() {
        match has_bug {
            true => dw += decay * w[i],
            false => w[i] -= rate * decay * w[i],
        }
        m[i] = beta1 * m[i] + (1.0 - beta1) * dw;
        v[i] = beta2 * v[i] + (1.0 - beta2) * dw * dw;
        let (mean, square) = (m[i] / (1.0 - beta1.powi(STEP)), v[i] / (1.0 - beta2.powi(STEP)));
        w[i] -= rate * (mean / (square.sqrt() + eps));
    }
    [w, m, v]
}
