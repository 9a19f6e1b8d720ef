//! A mixture of experts with a top-2 router.
//!
//! In bf16, two experts' scores for a token can be within rounding of each other. A kernel may then
//! pick either expert, and is judged against the result for the one that it picked.

use crate::{add_scaled, dot, floats, like};
use tensor_parity::prelude::*;

const TOKENS: usize = 64;
const WIDTH: usize = 32;
const EXPERTS: usize = 8;
const CHOSEN: usize = 2;

#[parity_test(dtypes(bf16, f32), kernels(correct, does_not_renormalise(should_fail = wrong)))]
fn experts(g: &Graph) -> Expr {
    let weights = Fill::normal(0.0, 0.2);
    let x = g.randn("x", [TOKENS, WIDTH]);
    let scores = x.matmul(g.sample("router", [EXPERTS, WIDTH], weights.clone()).transpose(0, 1));
    let (top, ids) = scores.topk(CHOSEN, -1);
    let chosen = g.sample("experts", [EXPERTS, WIDTH, WIDTH], weights).index_select(ids, 0);
    let outputs = chosen.matmul(x.reshape([TOKENS, 1, WIDTH, 1])).squeeze(-1).silu();
    (outputs * top.softmax(-1).unsqueeze(-1)).sum(1)
}

fn correct(inputs: &Inputs) -> HostTensor {
    run(inputs, false)
}

fn does_not_renormalise(inputs: &Inputs) -> HostTensor {
    run(inputs, true)
}

/// With `has_bug`, the gates are normalised over all experts instead of the chosen ones.
fn run(inputs: &Inputs, has_bug: bool) -> HostTensor {
    let [x, router, experts] = floats(inputs, ["x", "router", "experts"]);
    let mut out = vec![0.0; x.len()];
    for (token, out) in x.chunks(WIDTH).zip(out.chunks_mut(WIDTH)) {
        let mut scores: Vec<_> =
            router.chunks(WIDTH).map(|row| dot(token, row)).enumerate().collect();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        let gate = |score: f32| (score - scores[0].1).exp();
        let total: f32 =
            scores[..if has_bug { EXPERTS } else { CHOSEN }].iter().map(|x| gate(x.1)).sum();
        for &(expert, score) in &scores[..CHOSEN] {
            let rows = experts[expert * WIDTH * WIDTH..].chunks(WIDTH).take(WIDTH);
            let y: Vec<f32> =
                rows.map(|row| dot(token, row)).map(|h| h / (1.0 + (-h).exp())).collect();
            add_scaled(out, gate(score) / total, &y);
        }
    }
    like(&inputs["x"], out)
}
