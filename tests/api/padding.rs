//! `only_where`, which marks elements of an output as padding that is not judged.

use crate::cases::{assert_says, case, spoiled};
use tensor_parity::prelude::*;

fn first_columns(g: &Graph, filled: f64) -> Expr {
    g.randn("x", [3, 8]).exp().only_where(g.arange(8).lt(filled))
}

fn leaves_padding_unwritten(inputs: &Inputs) -> Output<f32> {
    let (x, mut y) = (inputs["x"].to_f32_vec(), inputs.output(0));
    (0..x.len()).filter(|at| at % 8 < 5).for_each(|at| y[at] = x[at].exp());
    y
}

#[parity_test(stress, layouts, batch_size_invariant(x), kernels(leaves_padding_unwritten))]
fn padded(g: &Graph) -> Expr {
    first_columns(g, 5.0).reshape([3, 2, 4])
}

#[test]
fn padding_may_hold_anything_under_any_rule_and_the_rest_may_not() {
    let case = case(DType::BF16, |g| first_columns(g, 5.0).transpose(0, 1).to_dtype(DType::F32));
    for rule in [rule!(), rule!(ulp = 0, nonfinite = forbid)] {
        assert!(case.judge_by(&spoiled(&case, |y| y[15..].fill(f64::NAN)), &rule).passed());
        assert!(!case.judge_by(&spoiled(&case, |y| y[14] += 1.0), &rule).passed());
    }
}

#[test]
fn an_output_of_nothing_but_padding_is_inconclusive() {
    let case = case(DType::F32, |g| first_columns(g, 0.0));
    assert_says(&case.judge(case.eager()), Verdict::Inconclusive, &["all of output 0 is padding"]);
}
