//! Which families of hard values `stress` runs, which inputs it changes, and what values they get.

use crate::endings::says;
use crate::sweeps::{copy_unless, right, wrong_beside_nan};
use tensor_parity::prelude::*;

fn has(inputs: &Inputs, name: &str, is_wanted: impl Fn(f64) -> bool) -> bool {
    inputs[name].to_f64_vec().into_iter().any(is_wanted)
}

fn wrong_if_nonfinite(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| has(inputs, "x", |x| !x.is_finite()))
}

fn wrong_if_huge_or_nonfinite(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| has(inputs, "x", |x| x.is_nan() || x.abs() > 1e10))
}

fn wrong_if_huge(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| has(inputs, "x", |x| x.is_finite() && x.abs() > 1e10))
}

#[parity_test(variants(), stress(except(nonfinite)), kernels(
    wrong_if_nonfinite,
    wrong_if_huge(should_fail = wrong),
    wrong_if_huge_or_nonfinite(stress(except(nonfinite, huge))),
    wrong_beside_nan(stress(only(nonfinite), except(nan_start, nan_middle, nan_end))),
))]
fn families_are_left_out(g: &Graph) -> Expr {
    g.randn("x", [2, 5])
}

#[parity_test(variants(), stress(only(large_mean)), kernels(
    wrong_if_huge_or_nonfinite,
    wrong_if_huge(stress(only(huge)), should_fail = wrong),
    wrong_beside_nan(stress(only(nonfinite)), should_fail = wrong),
    wrong_if_nonfinite(stress = false),
))]
fn families_are_chosen(g: &Graph) -> Expr {
    g.randn("x", [2, 5])
}

fn wrong_if_w_changes(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| has(inputs, "w", |w| !(1e-3..5.0).contains(&w.abs())))
}

fn also_wrong_if_w_changes(inputs: &Inputs) -> HostTensor {
    wrong_if_w_changes(inputs)
}

#[parity_test(variants(), stress(fixed(w)), kernels(
    wrong_if_w_changes,
    also_wrong_if_w_changes(stress(only(huge)), should_fail = wrong),
    wrong_if_huge(stress(only(huge), fixed("w")), should_fail = wrong),
))]
fn a_fixed_input_keeps_its_values(g: &Graph) -> Expr {
    let _ = g.randn("w", [3]);
    g.randn("x", [2, 5])
}

mod spans {
    use super::*;

    fn graph(g: &Graph) -> Expr {
        let _ = g.sample("decay", [4, 500], Fill::uniform(0.8, 1.0));
        let _ = g.sample("log", [8], Fill::uniform(-3.0, -1.0));
        let _ = g.sample("cosine", [8], Fill::uniform(-1.0, 1.0));
        let _ = g.sample("listed", [2], Fill::values([0.0, 6.0]));
        let _ = g.sample("mask", [8], Fill::mask(0.5).dtype(g.dtype()));
        let _ = g.input("data", HostTensor::from_vec(vec![1f32, 2.0], [2]));
        g.randn("x", [2, 5])
    }

    fn asserts_the_spans(inputs: &Inputs) -> HostTensor {
        let holds = |name, is_right: fn(f64) -> bool| {
            assert!(
                !has(inputs, name, |x| !x.is_nan() && !is_right(x)),
                "{name}: {:?}",
                inputs[name]
            );
        };
        holds("decay", |x| x > 0.0 && x <= 1.0 || x == f64::INFINITY);
        holds("log", |x| (-3.0..0.0).contains(&x) || x == f64::NEG_INFINITY);
        holds("cosine", |x| x.abs() <= 1.0 || x.is_infinite());
        holds("listed", |x| x.is_sign_positive() && (x <= 6.0 || x.is_infinite()));
        holds("mask", |x| x == 0.0 || x == 1.0);
        holds("data", |x| x > 0.0);
        inputs["x"].clone()
    }

    #[parity_test(dtypes(f16, bf16, f32, f64), variants(), stress, kernels(asserts_the_spans))]
    fn every_family_keeps_them(g: &Graph) -> Expr {
        graph(g)
    }

    fn wrong_on_tiny_decays(inputs: &Inputs) -> HostTensor {
        copy_unless(inputs, |_| has(inputs, "decay", |x| x < 1e-10))
    }

    fn wrong_on_large_data(inputs: &Inputs) -> HostTensor {
        copy_unless(inputs, |_| has(inputs, "data", |x| x > 1e10))
    }

    #[parity_test(variants(), should_fail = wrong, kernels(
        wrong_on_tiny_decays(stress(only(tiny))),
        wrong_on_large_data(stress(only(huge))),
    ))]
    fn hard_values_within_them_still_come(g: &Graph) -> Expr {
        graph(g)
    }
}

mod attention {
    use super::*;

    const WIDTH: usize = 64;

    /// Attention whose running maximum starts at `start`. A row whose weights are all 0 gives 0.
    fn attend(inputs: &Inputs, start: f32) -> HostTensor {
        let [q, k, v] = ["q", "k", "v"].map(|name| inputs[name].to_f32_vec());
        let mut out = vec![];
        for q in q.chunks(WIDTH) {
            let logit = |k: &[f32]| q.iter().zip(k).map(|(q, k)| q * k).sum::<f32>() / 8.0;
            let logits: Vec<f32> = k.chunks(WIDTH).map(logit).collect();
            let max = logits.iter().copied().fold(start, f32::max);
            let weights: Vec<f32> = logits.iter().map(|logit| (logit - max).exp()).collect();
            let total = weights.iter().sum::<f32>().max(f32::MIN_POSITIVE);
            let column =
                |at| weights.iter().zip(v.chunks(WIDTH)).map(|(w, v)| w * v[at]).sum::<f32>();
            out.extend((0..WIDTH).map(|at| column(at) / total));
        }
        HostTensor::from_f32(out, inputs["q"].shape(), inputs["q"].dtype())
    }

    fn from_minus_infinity(inputs: &Inputs) -> HostTensor {
        attend(inputs, f32::NEG_INFINITY)
    }

    fn from_a_stand_in(inputs: &Inputs) -> HostTensor {
        attend(inputs, -5e4)
    }

    #[parity_test(
        dtypes(f16, bf16, f32),
        variants(),
        stress(only(opposite_signs)),
        kernels(from_minus_infinity, from_a_stand_in(should_fail = wrong))
    )]
    fn whose_maximum_starts_too_high_is_found(g: &Graph) -> Expr {
        let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [16, WIDTH]).to_dtype(DType::F32));
        (q.matmul(k.transpose(0, 1)) / 8.0).softmax(-1).matmul(v).to_dtype(g.dtype())
    }
}

#[ignore = "run by the test below"]
#[parity_test(variants(), stress(except(inf_middle)), kernels(wrong_if_huge_or_nonfinite))]
fn several(g: &Graph) -> Expr {
    g.randn("x", [2, 5])
}

#[test]
fn every_failing_family_is_listed() {
    let list = "fails in huge, nan_start, nan_middle, nan_end, inf_start, inf_end, neg_inf_start, \
                neg_inf_middle, neg_inf_end, masked_first_half, masked_second_half, masked_row: wrong";
    says("stress::several", &["stress family `huge`", list]);
}

#[ignore = "run by the test below"]
#[parity_test(
    variants(),
    kernels(
        right(stress(fixed(y))),
        wrong_if_huge(stress(fixed(x))),
        wrong_beside_nan(stress(only(negative_mean))),
        wrong_if_nonfinite(stress(except(
            large_mean,
            negative_mean,
            large,
            huge,
            small,
            tiny,
            subnormal,
            constant,
            large_constant,
            zeros,
            halves,
            negative_zero,
            tail_spike,
            opposite_signs,
            nonfinite,
        ))),
    )
)]
fn refused(g: &Graph) -> Expr {
    g.sample("x", [2, 5], Fill::uniform(1.0, 2.0))
}

#[test]
fn a_choice_that_cannot_be_run_is_an_error() {
    says(
        "stress::refused",
        &[
            "0 passed; 4 failed",
            "`stress(fixed(y))`: the graph has no input \"y\"; it has [\"x\"]",
            "`stress(fixed(x))` leaves nothing to run",
            "`stress(only(negative_mean))` leaves nothing to run",
            "stress keeps `x` within (0, 2]",
            "nonfinite))` leaves nothing to run",
        ],
    );
}
