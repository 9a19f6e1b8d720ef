//! The checks beside the comparison of values: a second run gives the same bits, a batch item does
//! not depend on its batch, and every output element is written.

use crate::{Kernel, assert_says, case, given};
use std::cell::Cell;
use tensor_parity::Rule;
use tensor_parity::prelude::*;

/// The report on a kernel that copies a `[4, 3]` input, and then adds 1 ulp to the element whose
/// index `change` returns, if any.
fn of_a_copy(rule: Rule, change: impl Fn(&[f32]) -> Option<usize>) -> Report {
    let kernel = Kernel(|inputs: &Inputs| {
        let mut values = inputs["x"].to_f32_vec();
        change(&values).into_iter().for_each(|at| values[at] = values[at].next_up());
        vec![HostTensor::from_vec(values, inputs["x"].shape())]
    });
    case(DType::F32, |g| g.randn("x", [4, 3])).run(&kernel, &rule)
}

#[test]
fn a_second_run_must_give_the_same_bits_unless_that_is_waived() {
    let is_second = Cell::new(true);
    let flaky = |_: &[f32]| (!is_second.replace(!is_second.get())).then_some(7);
    let report = of_a_copy(rule!(ulp = 1, batch_invariant(x)), flaky);
    assert_says(&report, Verdict::Unrepeatable, &["1 of 12 elements differ", "[2, 1]"]);
    assert!(!report.to_string().contains("batch"), "{report}");
    assert!(of_a_copy(rule!(ulp = 1, nondeterministic), flaky).passed());
}

#[test]
fn all_nans_are_one_value_and_the_two_zeros_are_not() {
    let verdict = |first: f32, second: f32| {
        let next = Cell::new(first);
        let kernel =
            Kernel(|_: &Inputs| vec![HostTensor::from_vec(vec![next.replace(second), 1.0], [2])]);
        case(DType::F32, |g| given(g, "x", &[first.into(), 1.0])).run(&kernel, &rule!()).verdict()
    };
    assert_eq!(verdict(f32::NAN, -f32::NAN), Verdict::Pass);
    assert_eq!([verdict(0.0, -0.0), verdict(f32::NAN, 1.0)], [Verdict::Unrepeatable; 2]);
}

#[test]
fn a_sample_must_not_depend_on_its_place_its_neighbours_or_their_number() {
    let (by_place, by_size) =
        (|| rule!(ulp = 1, batch_invariant(x)), || rule!(ulp = 1, batch_size_invariant(x)));
    assert!(of_a_copy(by_place(), |_| None).passed() && of_a_copy(by_size(), |_| None).passed());
    assert_says(
        &of_a_copy(by_place(), |_| Some(4)),
        Verdict::Batch,
        &["as sample 1 and as sample 0"],
    );
    let if_copied = |x: &[f32]| (x[0] == x[9]).then_some(4);
    assert_says(
        &of_a_copy(by_place(), if_copied),
        Verdict::Batch,
        &["sample 1 changes when sample 3 is replaced"],
    );
    let in_a_batch = |x: &[f32]| (x.len() > 3).then_some(10);
    assert_says(
        &of_a_copy(by_size(), in_a_batch),
        Verdict::Batch,
        &["sample 3", "batch of 4 and alone"],
    );
}

#[test]
fn samples_may_lie_along_any_axis_of_an_output() {
    let case = case(DType::F32, |g| g.randn("x", [2, 3, 5]).reshape([6, 5]).transpose(0, 1));
    assert!(
        case.run(&tensor_parity::Eager, &rule!(batch_invariant(x), batch_size_invariant(x)))
            .passed()
    );
}

#[test]
fn a_batch_of_one_cannot_show_invariance() {
    let case = case(DType::F32, |g| g.randn("x", [1, 3]));
    let verdict = |rule| case.run(&tensor_parity::Eager, &rule).verdict();
    assert_eq!(verdict(rule!(batch_invariant(x))), Verdict::Inconclusive);
    assert_eq!(verdict(rule!(batch_invariant(x), allow_inconclusive)), Verdict::Pass);
    assert!(case.judge_by(case.eager(), &rule!(batch_invariant(x))).passed());
}

#[test]
fn an_unwritten_element_is_a_memory_error_under_any_rule() {
    let lazy = Kernel(|inputs: &Inputs| {
        let mut y = inputs.output::<f32>(0);
        y[0] = inputs.slice("x")[0];
        vec![y.into()]
    });
    let verdict = |values: &[f64], rule| {
        case(DType::F32, |g| given(g, "x", values)).run(&lazy, &rule).verdict()
    };
    assert_eq!(verdict(&[1.0, 2.0], rule!(nonfinite = ignore)), Verdict::Memory);
    assert_eq!(verdict(&[f64::NAN, 2.0], rule!()), Verdict::Memory);
    // This NaN is the correct result, and the kernel may have copied it from the input, so the
    // element does not count as unwritten.
    assert_eq!(verdict(&[1.0, f64::NAN], rule!()), Verdict::Pass);
    let born = case(DType::F32, |g| given(g, "x", &[1.0, -1.0]).sqrt());
    assert_eq!(born.run(&lazy, &rule!()).verdict(), Verdict::Memory);
}

#[test]
fn a_broken_rule_is_rounding_only_within_a_budget_that_can_tell() {
    let says = |graph: fn(&Graph) -> Expr, got: f64, verdict, words| {
        let report = case(DType::BF16, graph)
            .judge_by(&[HostTensor::from_f64(vec![got], [1], DType::BF16)], &rule!(ulp = 0));
        assert_says(&report, verdict, &[words]);
    };
    says(|g| given(g, "x", &[3.0]) * 0.1, 0.3027, Verdict::Rounding, "not a bug");
    says(|g| given(g, "x", &[3.0]) * 0.1, 0.4, Verdict::Wrong, "more than rounding explains");
    says(|g| given(g, "x", &[3.0]) + 1e4 - 1e4, 5.0, Verdict::Inconclusive, "`sub`");
    says(|g| given(g, "x", &[3.3]) + 200.0 - 200.0, 4.5, Verdict::Inconclusive, "`add`");
    says(
        |g| given(g, "x", &[3.0]) + 1e4 - 1e4,
        5.0,
        Verdict::Inconclusive,
        "outside your tolerance, and",
    );
    says(|g| given(g, "x", &[3.3]) + 300.0 - 300.0, 3.5, Verdict::Wrong, "too wide");
}

/// With atomics, each order of threads may give a different result. The emulator's result is judged
/// for every order that it runs.
#[parity_test(variants(), nondeterministic, cuda_kernels(summed, summed_in_a_race(should_fail = memory)))]
fn orders_of_threads(g: &Graph) -> Expr {
    g.randn("x", [64]).sum_keepdim(0)
}

fn summed(_: &Inputs) -> CudaLaunch {
    atomic_sum("__syncthreads();")
}

/// Lacks the barrier. When the threads run in forward order, the last one still finds the whole
/// sum, so only another order gives a wrong value.
fn summed_in_a_race(_: &Inputs) -> CudaLaunch {
    atomic_sum("")
}

fn atomic_sum(barrier: &str) -> CudaLaunch {
    let source = format!(
        "__global__ void sum(const float *x, float *y) {{
            __shared__ float total;
            if (threadIdx.x == 0) total = 0;
            __syncthreads();
            atomicAdd(&total, x[threadIdx.x]);
            {barrier}
            if (threadIdx.x == 63) y[0] = total;
        }}"
    );
    CudaLaunch::new(&source, "sum").grid([1, 1, 1]).block([64, 1, 1]).input("x").output(0)
}
