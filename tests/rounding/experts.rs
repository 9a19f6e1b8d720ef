//! Mixtures of experts in bf16. A router may choose any expert whose logit is within rounding error
//! of the best, and no other.

use crate::*;
use tensor_parity::prelude::*;

/// Enough tokens for each layer to have several whose best logits are nearly equal.
const TOKENS: usize = 48;
const WIDTH: usize = 16;
const EXPERTS: usize = 8;
/// A value below every logit, to mask experts out.
const NEVER: f64 = -100.0;

/// Computes a layer's result from its tokens, their logits and the experts' matrices.
type Routing = fn(Expr, Expr, Expr) -> Expr;

fn top_one(x: Expr, logits: Expr, experts: Expr) -> Expr {
    x.unsqueeze(1).matmul(experts.index_select(logits.argmax(-1), 0)).squeeze(1)
}

fn is_best(logits: Expr) -> Expr {
    logits.ge(logits.max_keepdim(-1))
}

fn without_best(logits: Expr) -> Expr {
    is_best(logits).where_cond(NEVER, logits)
}

/// The chosen experts' results, mixed by the softmax of their logits.
fn mixture(x: Expr, is_chosen: Expr, logits: Expr, experts: Expr) -> Expr {
    let gates = is_chosen.where_cond(logits, NEVER).softmax(-1);
    (x.matmul(experts) * gates.transpose(0, 1).unsqueeze(-1)).sum(0)
}

/// Routes each token to its best expert and to the best of the remaining experts.
fn top_two(x: Expr, logits: Expr, experts: Expr) -> Expr {
    mixture(x, is_best(logits).maximum(is_best(without_best(logits))), logits, experts)
}

/// Routes each token to all experts whose logit is at least the second best.
fn top_two_by_threshold(x: Expr, logits: Expr, experts: Expr) -> Expr {
    mixture(x, logits.ge(without_best(logits).max_keepdim(-1)), logits, experts)
}

#[derive(Clone, Copy)]
struct Model {
    routing: Routing,
    layers: usize,
    has_attention: bool,
}

impl Model {
    /// The model as a case. If `misrouted` names a token, that token prefers the worst experts in
    /// the first layer.
    fn case(self, seed: u64, misrouted: Option<usize>) -> Case {
        Case::with_seed(DType::BF16, seed, |g| {
            let mut x = g.randn("x", [TOKENS, WIDTH]);
            for layer in 0..self.layers {
                if self.has_attention {
                    x = x + self_attention(g, layer, x);
                }
                let h = x.rms_norm(None, 1e-5);
                let mut logits = h.matmul(weights(g, "router", layer, &[WIDTH, EXPERTS]));
                if let Some(token) = misrouted.filter(|_| layer == 0) {
                    let signs = Fill::constant(1.0).set([token, 0], -1.0);
                    logits = logits * g.sample("signs", [TOKENS, 1], signs);
                }
                let experts = weights(g, "experts", layer, &[EXPERTS, WIDTH, WIDTH]);
                x = x + (self.routing)(h, logits, experts).tanh();
            }
            x
        })
    }

    fn is_tight(self) {
        for seed in seeds() {
            let case = self.case(seed, None);
            assert_verdict(&case, case.eager(), Verdict::Pass);
            assert_verdict(&case, &fused(&case), Verdict::Pass);
            for token in (0..TOKENS).step_by(12) {
                assert_verdict(&case, self.case(seed, Some(token)).eager(), Verdict::Wrong);
            }
            let slightly_large = spoiled(&case, |y| y.iter_mut().for_each(|y| *y *= 1.04));
            assert_verdict(&case, &slightly_large, Verdict::Wrong);
        }
    }
}

fn alone(routing: Routing, layers: usize) -> Model {
    Model { routing, layers, has_attention: false }
}

fn with_attention(routing: Routing, layers: usize) -> Model {
    Model { routing, layers, has_attention: true }
}

table! {
    one_layer_of_top_one_is_tight: alone(top_one, 1).is_tight();
    one_layer_of_top_two_is_tight: alone(top_two, 1).is_tight();
    four_layers_of_top_one_are_tight: alone(top_one, 4).is_tight();
    four_layers_of_top_two_are_tight: alone(top_two, 4).is_tight();
    one_layer_of_top_two_by_threshold_is_tight: alone(top_two_by_threshold, 1).is_tight();
    four_layers_of_top_two_by_threshold_are_tight: alone(top_two_by_threshold, 4).is_tight();
    top_one_after_attention_is_tight: with_attention(top_one, 1).is_tight();
    two_layers_of_top_one_with_attention_are_tight: with_attention(top_one, 2).is_tight();
    two_layers_of_top_two_with_attention_are_tight: with_attention(top_two, 2).is_tight();
    four_layers_of_top_one_with_attention_are_tight: with_attention(top_one, 4).is_tight();
}

/// The verdict on one token if the graph has `logits`, with the error of one rounding, and the
/// kernel routes by the logits `used` instead.
fn verdict_for(routing: Routing, logits: [f64; 4], used: [f64; 4]) -> Verdict {
    let layer = |logits: [f64; 4]| {
        case(DType::BF16, |g| {
            let logits = g.sample("logits", [1, 4], Fill::values(logits)) * 1.1;
            routing(g.randn("x", [1, WIDTH]), logits, weights(g, "experts", 0, &[4, WIDTH, WIDTH]))
        })
    };
    layer(logits).judge(layer(used).eager()).verdict()
}

#[test]
fn top_one_may_take_the_runner_up_only_within_rounding() {
    let runner_up = [0.0, 9.0, 0.0, 0.0];
    assert_eq!(verdict_for(top_one, [1.008, 1.0, 0.5, 0.0], runner_up), Verdict::Pass);
    assert_eq!(verdict_for(top_one, [1.05, 1.0, 0.5, 0.0], runner_up), Verdict::Wrong);
    assert_eq!(verdict_for(top_one, [1.008, 0.5, 1.0, 0.0], runner_up), Verdict::Wrong);
}

#[test]
fn top_two_may_take_the_third_only_within_rounding() {
    let third = [2.0, 0.0, 1.0, 0.0];
    assert_eq!(verdict_for(top_two, [2.0, 1.008, 1.0, 0.0], third), Verdict::Pass);
    assert_eq!(verdict_for(top_two, [2.0, 1.05, 1.0, 0.0], third), Verdict::Wrong);
}

fn the_second_expert_may_not_be_dropped(routing: Routing, logits: [f64; 4]) {
    let only_the_first = [logits[0], -50.0, -60.0, -70.0];
    assert_eq!(verdict_for(routing, logits, only_the_first), Verdict::Wrong);
}

table! {
    top_two_needs_its_second_expert:
        the_second_expert_may_not_be_dropped(top_two, [2.0, 1.5, 0.5, 0.0]);
    top_two_needs_its_second_expert_at_a_tie_for_the_lead:
        the_second_expert_may_not_be_dropped(top_two, [1.008, 1.0, 0.5, 0.0]);
    top_two_by_threshold_needs_its_second_expert:
        the_second_expert_may_not_be_dropped(top_two_by_threshold, [2.0, 1.5, 0.5, 0.0]);
}
