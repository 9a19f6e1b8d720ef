//! AdamW, whose kernels get their hyperparameters as `f32` and compute `1 - beta` from the rounded
//! value.

use crate::*;
use std::ops::RangeInclusive;
use tensor_parity::prelude::*;

const LEN: usize = 512;
const RATE: f64 = 1e-3;
const DECAY: f64 = 0.01;
const EPS: f64 = 1e-8;
const USUAL_BETAS: [f64; 2] = [0.9, 0.999];

/// Computes the update of the weights from both moments and their bias corrections.
type Update = fn([Expr; 2], [f64; 2]) -> Expr;

fn as_in_the_paper([m, v]: [Expr; 2], [first, second]: [f64; 2]) -> Expr {
    RATE * (m / first) / ((v / second).sqrt() + EPS)
}

fn as_in_pytorch([m, v]: [Expr; 2], [first, second]: [f64; 2]) -> Expr {
    (RATE / first) * m / (v.sqrt() / second.sqrt() + EPS)
}

#[derive(Clone)]
struct Training {
    betas: [f64; 2],
    steps: RangeInclusive<i32>,
    /// The standard deviation of the weights. Small weights do not hide the error of the update.
    weights: f64,
    update: Update,
}

impl Training {
    fn usual(steps: RangeInclusive<i32>) -> Self {
        Self { betas: USUAL_BETAS, steps, weights: 0.02, update: as_in_the_paper }
    }

    /// A case whose outputs are the weights and both moments after the steps.
    fn case(&self) -> Case {
        let [beta1, beta2] = self.betas;
        let seen = self.betas.map(|beta| 1.0 - beta.powi(self.steps.start() - 1));
        case(DType::F32, |g| {
            let mut w = g.sample("w", [LEN], Fill::normal(0.0, self.weights));
            let mut m = g.sample("m", [LEN], Fill::normal(0.0, 0.2 * seen[0]));
            let mut v = g.sample("v", [LEN], Fill::uniform(0.5 * seen[1], 1.5 * seen[1]));
            for step in self.steps.clone() {
                let gradient = g.randn(&format!("gradient{step}"), [LEN]);
                m = beta1 * m + (1.0 - beta1) * gradient;
                v = beta2 * v + (1.0 - beta2) * gradient * gradient;
                let corrections = self.betas.map(|beta| 1.0 - beta.powi(step));
                w = w * (1.0 - RATE * DECAY) - (self.update)([m, v], corrections);
            }
            [w, m, v]
        })
    }

    /// The outputs of a kernel that computes in `f32` throughout, and whose step counter is ahead
    /// by `miscount`.
    fn kernel(&self, case: &Case, miscount: i32) -> Outputs {
        let [beta1, beta2] = self.betas.map(|beta| beta as f32);
        let [rate, decay, eps] = [RATE, DECAY, EPS].map(|scalar| scalar as f32);
        let [mut w, mut m, mut v] = ["w", "m", "v"].map(|name| input(case, name));
        for step in self.steps.clone() {
            let [first, second] = [beta1, beta2].map(|x| 1.0 - x.powf((step + miscount) as f32));
            for (i, gradient) in input(case, &format!("gradient{step}")).into_iter().enumerate() {
                m[i] = beta1 * m[i] + (1.0 - beta1) * gradient;
                v[i] = beta2 * v[i] + (1.0 - beta2) * gradient * gradient;
                w[i] -= rate * (m[i] / first / ((v[i] / second).sqrt() + eps) + decay * w[i]);
            }
        }
        outputs(case, [w, m, v])
    }

    #[track_caller]
    fn is_tight(&self) {
        let case = self.case();
        assert_snug(&case, [self.kernel(&case, 0)]);
    }
}

fn each_step_is_tight(betas: [f64; 2], weights: f64, update: Update) {
    for step in [1, 2, 10, 1000, 100_000] {
        Training { betas, steps: step..=step, weights, update }.is_tight();
    }
}

table! {
    a_step_is_tight: each_step_is_tight(USUAL_BETAS, 0.02, as_in_the_paper);
    a_step_with_other_betas_is_tight: each_step_is_tight([0.95, 0.98], 0.02, as_in_the_paper);
    a_step_with_a_slow_first_moment_is_tight:
        each_step_is_tight([0.99, 0.95], 0.0, as_in_the_paper);
    a_step_from_zero_weights_is_tight: each_step_is_tight(USUAL_BETAS, 0.0, as_in_the_paper);
    a_step_in_pytorchs_form_is_tight: each_step_is_tight(USUAL_BETAS, 0.0, as_in_pytorch);
    a_step_in_pytorchs_form_with_a_slow_first_moment_is_tight:
        each_step_is_tight([0.99, 0.95], 0.0, as_in_pytorch);
    the_first_twenty_steps_are_tight: Training::usual(1..=20).is_tight();
    twenty_later_steps_are_tight: Training::usual(501..=520).is_tight();
}

#[test]
fn a_bias_correction_that_is_one_step_ahead_is_wrong() {
    for steps in [1..=1, 1000..=1000, 1..=20] {
        let training = Training::usual(steps);
        let case = training.case();
        assert_verdict(&case, &training.kernel(&case, 1), Verdict::Wrong);
    }
}

#[test]
fn the_weights_alone_show_a_fault_of_a_thousandth_in_their_update() {
    let training = Training::usual(1..=20);
    let faulty = Training { update: |x, y| as_in_the_paper(x, y) * 1.001, ..training.clone() };
    assert_verdict(&training.case(), faulty.case().eager(), Verdict::Wrong);
}
