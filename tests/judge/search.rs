//! The search for failing inputs. No single stress family finds these faults, because they need
//! other constants, sizes or layouts, or several of those at once.

use crate::endings::says;
use crate::sweeps::copy_unless;
use tensor_parity::prelude::*;

fn each(inputs: &Inputs, function: fn(f32) -> f32) -> HostTensor {
    let x = &inputs["x"];
    HostTensor::from_f32(x.to_f32_vec().into_iter().map(function).collect(), x.shape(), x.dtype())
}

fn from_a_sigmoid(inputs: &Inputs) -> HostTensor {
    each(inputs, |x| 2.0 / (1.0 + (-2.0 * x).exp()) - 1.0)
}

fn from_the_library(inputs: &Inputs) -> HostTensor {
    each(inputs, f32::tanh)
}

#[parity_test(stress, variants(), kernels(from_a_sigmoid(should_fail = wrong), from_the_library))]
fn tanh_keeps_its_digits_near_zero(g: &Graph) -> Expr {
    g.randn("x", [4, 33]).tanh()
}

mod softmax {
    use super::*;

    /// A softmax whose running maximum starts at `-10^POWER`.
    fn starting_at<const POWER: i32>(inputs: &Inputs) -> HostTensor {
        let (x, start) = (&inputs["x"], -(10f32.powi(POWER)));
        let mut y = x.to_f32_vec();
        for row in y.chunks_mut(x.shape()[1]) {
            let max = row.iter().copied().fold(start, f32::max);
            row.iter_mut().for_each(|x| *x = (*x - max).exp());
            let sum: f32 = row.iter().sum();
            row.iter_mut().for_each(|x| *x /= sum);
        }
        HostTensor::from_f32(y, x.shape(), x.dtype())
    }

    fn from_1e9(inputs: &Inputs) -> HostTensor {
        starting_at::<9>(inputs)
    }

    fn from_1e38(inputs: &Inputs) -> HostTensor {
        starting_at::<38>(inputs)
    }

    fn from_infinity(inputs: &Inputs) -> HostTensor {
        starting_at::<39>(inputs)
    }

    #[parity_test(dtypes(f32, bf16), stress, variants(), kernels(
        from_1e9(should_fail = nonfinite),
        from_1e38(should_fail = nonfinite),
        from_1e38_unless_excepted(stress(except(huge))),
        from_infinity,
    ))]
    fn any_finite_start_is_passed(g: &Graph) -> Expr {
        g.randn("x", [4, 16]).softmax(-1)
    }

    use from_1e38 as from_1e38_unless_excepted;

    #[ignore = "run by the test below"]
    #[parity_test(stress, variants(), kernels(from_1e38))]
    fn shrunk(g: &Graph, #[dim(1..=40)] n: usize) -> Expr {
        g.randn("x", [4, n]).softmax(-1)
    }

    #[test]
    fn a_find_is_shrunk_and_can_be_replayed() {
        let case = "n=1,input.0=below:127";
        says(
            "search::softmax::shrunk",
            &["n = 1, input `x` around -2^127", &format!("PARITY_CASE={case} ")],
        );
        let replay = |case: &str| {
            let mut again = std::process::Command::new(std::env::current_exe().unwrap());
            let folder = tempfile::tempdir().unwrap();
            again
                .args(["search::softmax::shrunk::", "--ignored"])
                .env("PARITY_OUTPUT", folder.path());
            String::from_utf8(again.env("PARITY_CASE", case).output().unwrap().stdout).unwrap()
        };
        assert!(replay(case).contains("the verdict is `nonfinite`"));
        assert!(replay("n=1,input.0=below:126").contains("1 passed"));
        assert!(replay("n=1,input.1=below:126").contains("do not allow those values"));
    }
}

fn wrong_if_long_and_large(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| {
        x.shape()[x.shape().len() - 1] > 20_000 && x.to_f32_vec()[0].abs() > 1e6
    })
}

#[parity_test(stress, variants(), kernels(wrong_if_long_and_large), should_fail = wrong)]
fn hard_values_reach_the_end_of_a_range(g: &Graph, #[dim(1..=20_001)] n: usize) -> Expr {
    g.randn("x", [n])
}

#[parity_test(stress, variants(), kernels(wrong_if_long_and_large), should_fail = wrong)]
fn and_of_each_of_several(g: &Graph, #[dim(1..=3)] m: usize, #[dim(1..=20_001)] n: usize) -> Expr {
    g.randn("x", [m, n])
}

fn wrong_if_tall_and_transposed(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.strides()[0] == 1 && x.shape()[0] > x.shape()[1] && x.shape()[1] > 1)
}

fn wrong_if_wide_and_transposed(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.strides()[0] == 1 && x.shape()[0] < x.shape()[1] && x.shape()[0] > 1)
}

#[parity_test(layouts, variants(), should_fail = wrong, kernels(wrong_if_tall_and_transposed, wrong_if_wide_and_transposed))]
fn layouts_meet_unequal_sizes(g: &Graph, #[dim(1..=33)] m: usize, #[dim(1..=33)] n: usize) -> Expr {
    g.randn("x", [m, n])
}

fn wrong_if_layouts_differ(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.strides() != inputs["y"].strides())
}

#[parity_test(layouts, variants(), should_fail = wrong, kernels(wrong_if_layouts_differ))]
fn inputs_get_layouts_of_their_own(g: &Graph) -> Expr {
    let _ = g.randn("y", [4, 6]);
    g.randn("x", [4, 6])
}

fn wrong_if_strided_and_hard(inputs: &Inputs) -> HostTensor {
    let is_hard = |x: &HostTensor| x.to_f32_vec().iter().all(|x| !(0.1..3.0).contains(&x.abs()));
    copy_unless(inputs, |x| !x.is_contiguous() && x.len() > 20 && is_hard(x))
}

#[parity_test(layouts, stress, variants(), should_fail = wrong, kernels(wrong_if_strided_and_hard))]
fn hard_values_come_in_layouts(g: &Graph, #[dim(3..=40)] n: usize) -> Expr {
    g.randn("x", [8, n])
}

fn dividing_last(inputs: &Inputs) -> HostTensor {
    let [x, v] = ["x", "v"].map(|name| inputs.slice::<f32>(name));
    let max = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights = || x.iter().map(|x| (x - max).exp());
    let sum: f32 = weights().zip(v).map(|(weight, v)| weight * v).sum();
    HostTensor::from_vec(vec![sum / weights().sum::<f32>()], [1, 1])
}

#[parity_test(stress(except(nonfinite)), variants(), kernels(dividing_last))]
fn a_sum_may_overflow_before_its_division(g: &Graph) -> Expr {
    g.randn("x", [1, 16]).softmax(-1).matmul(g.randn("v", [16, 1]))
}

/// A kernel that is off by `steps` f32 epsilons, but only on huge inputs, which only the search
/// generates.
fn off_when_far_out(inputs: &Inputs, steps: f64) -> HostTensor {
    let x = &inputs["x"];
    let is_far_out = x.to_f32_vec().iter().any(|x| x.abs() > 1e30);
    let factor = if is_far_out { 1.0 + steps * f64::from(f32::EPSILON) } else { 1.0 };
    let y = x.to_f64_vec().into_iter().map(|x| x * 0.7 * factor).collect();
    HostTensor::from_f64(y, x.shape(), x.dtype())
}

fn clearly_off(inputs: &Inputs) -> HostTensor {
    off_when_far_out(inputs, 6.0)
}

fn barely_off(inputs: &Inputs) -> HostTensor {
    off_when_far_out(inputs, 0.6)
}

#[ignore = "run by the test below"]
#[parity_test(stress(except(nonfinite)), variants(), kernels(clearly_off(should_fail = wrong), barely_off))]
fn far_out(g: &Graph) -> Expr {
    g.randn("x", [256]) * 0.7
}

#[test]
fn what_the_search_finds_must_be_beyond_twice_the_budget() {
    says(
        "search::far_out",
        &["2 passed", "left out (searched inputs, and within twice the budget)"],
    );
}
