//! The backward pass of causal attention, from the forward pass's saved output and log-sum-exp.

use crate::{add_scaled, dot, floats, like};
use tensor_parity::prelude::*;

const POSITIONS: usize = 48;
const WIDTH: usize = 32;
const SCALE: f64 = 0.2;

#[parity_test(dtypes(f16, bf16, f32), seeds = 3, kernels(correct, skips_the_diagonal(should_fail = wrong)))]
fn attention_backward(g: &Graph) -> Vec<Expr> {
    let [q, k, v, dy] = ["q", "k", "v", "dy"].map(|name| g.randn(name, [1, 1, POSITIONS, WIDTH]));
    let y = q.attention(k, v, Attention::new().causal().scale(SCALE));
    // `save_as` gives kernels a value from the forward pass as one more input.
    y.save_as("y");
    let logits = q.to_dtype(DType::F32).matmul(k.transpose(2, 3)) * SCALE;
    let is_seen = g.arange(POSITIONS).le(g.arange(POSITIONS).unsqueeze(1));
    is_seen.where_cond(logits, f64::NEG_INFINITY).logsumexp(-1).save_as("lse");
    y.grads(&[q, k, v], dy)
}

fn correct(inputs: &Inputs) -> [HostTensor; 3] {
    run(inputs, false)
}

fn skips_the_diagonal(inputs: &Inputs) -> [HostTensor; 3] {
    run(inputs, true)
}

/// With `has_bug`, the causal mask uses `<` instead of `<=`, so no query attends to itself.
fn run(inputs: &Inputs, has_bug: bool) -> [HostTensor; 3] {
    let [q, k, v, dy, y, lse] = floats(inputs, ["q", "k", "v", "dy", "y", "lse"]);
    // Rounds to the test's dtype, as a kernel must before it passes an operand to tensor cores.
    let narrowed = |x: f32| HostTensor::from_f32(vec![x], [], inputs["q"].dtype()).to_f32_vec()[0];
    let row = |at: usize| at * WIDTH..(at + 1) * WIDTH;
    let [mut dq, mut dk, mut dv] = [(); 3].map(|()| vec![0.0; q.len()]);
    for i in 0..POSITIONS {
        let row_term = dot(&dy[row(i)], &y[row(i)]);
        for j in 0..i + usize::from(!has_bug) {
            let weight = (dot(&q[row(i)], &k[row(j)]) * SCALE as f32 - lse[i]).exp();
            let of_logit =
                narrowed(weight * (dot(&dy[row(i)], &v[row(j)]) - row_term)) * SCALE as f32;
            add_scaled(&mut dq[row(i)], of_logit, &k[row(j)]);
            add_scaled(&mut dk[row(j)], of_logit, &q[row(i)]);
            add_scaled(&mut dv[row(j)], narrowed(weight), &dy[row(i)]);
        }
    }
    [dq, dk, dv].map(|values| like(&inputs["q"], values))
}
