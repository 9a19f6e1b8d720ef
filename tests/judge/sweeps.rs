//! Which sizes, seeds, layouts and stress families one `#[test]` runs, and how their verdicts
//! combine into its result.

use std::cell::Cell;
use tensor_parity::prelude::*;

/// Copies the input `x`, or doubles it if `is_wrong` returns true for it.
pub fn copy_unless(inputs: &Inputs, is_wrong: impl Fn(&HostTensor) -> bool) -> HostTensor {
    let (x, factor) = (&inputs["x"], if is_wrong(&inputs["x"]) { 2.0 } else { 1.0 });
    HostTensor::from_f32(x.to_f32_vec().iter().map(|x| x * factor).collect(), x.shape(), x.dtype())
}

pub fn right(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| false)
}

pub fn wrong_if_strided(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| !x.is_contiguous())
}

fn wrong_if_repeated(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.strides().contains(&0))
}

pub fn wrong_beside_nan(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.to_f32_vec().iter().any(|x| x.is_nan()))
}

fn wrong_on_the_third_seed(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| inputs.scalar("seed") == 9.0)
}

#[parity_test(variants(), seed = 7, kernels(
    right(stress, layouts, seeds = 3),
    wrong_if_strided(layouts(sliced), should_fail = wrong),
    wrong_if_repeated(layouts(broadcast), should_fail = wrong),
    wrong_beside_nan(stress, should_fail = wrong),
    wrong_on_the_third_seed(seeds = 3, should_fail = wrong),
))]
fn each_sweep_is_run(g: &Graph) -> Expr {
    g.scalar("seed", g.seed() as f64);
    g.randn("x", [2, 5])
}

#[parity_test(
    variants(),
    seed = 7,
    seeds = 2,
    kernels(wrong_if_strided, wrong_beside_nan, wrong_on_the_third_seed)
)]
fn and_none_that_was_not_asked_for(g: &Graph) -> Expr {
    each_sweep_is_run(g)
}

/// A failure on stress values does not count against a kernel if the eager reference fails on the
/// same values.
mod excused {
    use super::*;

    #[parity_test(variants(), stress, nonfinite = forbid, kernels(wrong_beside_nan))]
    fn by_the_policy_on_nan(g: &Graph) -> Expr {
        g.randn("x", [2, 5])
    }

    fn nothing_if_large(inputs: &Inputs) -> HostTensor {
        let x = inputs["x"].to_f32_vec();
        let is_lost = |x: &f32| x.is_finite() && x.abs() > 256.0;
        let squared = x.iter().map(|&x| if is_lost(&x) { 0.0 } else { x.abs() });
        HostTensor::from_f32(squared.collect(), [x.len()], DType::F16)
    }

    #[parity_test(dtypes(f16), variants(), stress, kernels(nothing_if_large))]
    fn by_an_overflow(g: &Graph) -> Expr {
        g.randn("x", [5]).sqr().sqrt()
    }

    #[parity_test(variants(eager), stress)]
    fn by_an_index_out_of_range(g: &Graph) -> Expr {
        g.randn("table", [3]).index_select(
            g.input("x", HostTensor::from_vec(vec![0.5f32, 2.5], [2])).to_dtype(DType::I64),
            0,
        )
    }

    mod by_a_check {
        use super::*;

        #[parity_check]
        fn has_no_nan(run: &Run) -> Result<(), &'static str> {
            if run.outputs()[0].to_f32_vec().iter().any(|x| x.is_nan()) {
                Err("NaN")
            } else {
                Ok(())
            }
        }

        #[parity_test(variants(), stress, kernels(wrong_beside_nan))]
        fn that_eager_fails(g: &Graph) -> Expr {
            g.randn("x", [2, 5])
        }
    }
}

/// A graph that is unable to fail under `atol = 0.1` if `n <= blind`, since zeros would pass.
fn partly_blind(g: &Graph, n: usize, blind: usize) -> Expr {
    g.sample("x", [n], Fill::constant(if n <= blind { 1e-3 } else { 1.0 }))
}

#[parity_test(variants(), atol = 0.1, kernels(right))]
fn a_quarter_of_a_sweep_may_be_inconclusive(g: &Graph, #[dim(1..=9)] n: usize) -> Expr {
    partly_blind(g, n, 2)
}

#[parity_test(variants(), atol = 0.1, kernels(right), should_fail = inconclusive)]
fn and_no_more(g: &Graph, #[dim(1..=9)] n: usize) -> Expr {
    partly_blind(g, n, 3)
}

#[parity_test(variants(), atol = 0.1, kernels(right), should_fail = inconclusive)]
fn nor_the_largest_size(g: &Graph, #[dim(1..=9)] n: usize) -> Expr {
    partly_blind(g, 10 - n, 1)
}

fn wrong_and_unrepeatable(inputs: &Inputs) -> HostTensor {
    thread_local!(static IS_FIRST: Cell<bool> = const { Cell::new(true) });
    let is_first = IS_FIRST.replace(false);
    copy_unless(inputs, |_| is_first)
}

#[parity_test(variants(), kernels(wrong_and_unrepeatable(should_fail = wrong)))]
fn any_finding_may_be_expected(g: &Graph) -> Expr {
    g.randn("x", [5])
}

#[parity_test(variants(fused_cpu), fusion(drop_casts = true), should_fail = nonfinite)]
fn passes_reach_the_variant(g: &Graph) -> Expr {
    (g.sample("x", [2], Fill::values([1e5, 1.0])).to_dtype(DType::F16) * 0.5).to_dtype(DType::F32)
}
