//! `assert_parity!` and the traits of `approx`, which compare values without a graph.

use crate::panic_of;
use tensor_parity::approx::{abs_diff_eq, relative_eq, ulps_eq};
use tensor_parity::half::bf16;
use tensor_parity::prelude::*;

#[test]
fn slices_vectors_and_tensors_can_be_compared() {
    let (values, next) = (vec![1.0f32, 2.0], [1f32.next_up(), 2.0]);
    assert_parity!(values, next, ulp = 1);
    assert_parity!(&values[..], HostTensor::from_vec(next.to_vec(), [1, 2]), rtol = 2e-7);
    assert_parity!([bf16::from_f32(0.1)], [0.1f64], ulp = 0);
    assert_parity!(values, values);
}

#[test]
fn a_failure_has_the_element_table() {
    insta::assert_snapshot!(panic_of(|| assert_parity!([1.0f32, 2.5, 3.0], [1.0f32, 2.0, 3.0])));
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let tensor = |shape: [usize; 2]| HostTensor::from_vec(vec![1.0f32; 6], shape);
    assert!(
        panic_of(|| assert_parity!([1.0f32], [1.0f32, 1.0]))
            .contains("shape [1], but expected has [2]")
    );
    assert!(panic_of(|| assert_parity!(tensor([2, 3]), tensor([3, 2]))).contains("shape [2, 3]"));
    assert!(
        panic_of(|| assert_parity!([1.0f64], [1.0f32]))
            .contains("actual is f64, but expected is f32")
    );
    let (brain, half) = ([bf16::ONE], [tensor_parity::half::f16::ONE]);
    assert!(
        panic_of(|| assert_parity!(brain, half)).contains("actual is bf16, but expected is f16")
    );
    let negative = -1.0;
    assert!(
        panic_of(|| assert_parity!([1.0f32], [1.0f32], atol = negative)).contains("`atol` must be")
    );
    assert!(panic_of(|| assert_parity!([f32::NAN], [f32::NAN], ulp = 1)).contains("inconclusive"));
    assert!(
        panic_of(|| assert_parity!([f32::NAN, 1.0], [1.0f32, 1.0], atol = 0.5))
            .contains("Inf or NaN")
    );
}

#[test]
fn a_long_f32_comparison_misses_nothing_at_the_limit() {
    let expected: Vec<f32> = (0..100_000).map(|i| (i as f32).sin()).collect();
    for (at, wrong) in [
        (99_999, f32::NAN),
        (50_000, -expected[50_000]),
        (7, f32::from_bits(expected[7].to_bits() + 3)),
        (0, 1e-44),
    ] {
        let mut actual = expected.clone();
        actual[at] = wrong;
        assert!(panic_of(|| assert_parity!(actual, expected, ulp = 2)).contains("1 of 100000"));
    }
}

#[test]
fn tensors_have_the_traits_of_approx() {
    let tensor = |x: f32| HostTensor::from_f32(vec![x, 3.0], [2], DType::BF16);
    let (a, b) = (tensor(1.0), tensor(1.015625));
    assert!(ulps_eq!(a, b, max_ulps = 2) && !ulps_eq!(a, b, max_ulps = 1));
    assert!(abs_diff_eq!(a, b, epsilon = 0.016) && !abs_diff_eq!(a, b, epsilon = 0.015));
    assert!(relative_eq!(a, b, max_relative = 0.016) && !relative_eq!(a, b));
    assert!(!relative_eq!(tensor(f32::NAN), tensor(f32::NAN)) && a != b);
}

#[test]
fn inf_may_be_forbidden() {
    assert_parity!([1.0f32], [1.0f32], nonfinite = forbid);
    let infinite = [1.0, f32::INFINITY];
    assert!(
        panic_of(|| assert_parity!(infinite, infinite, nonfinite = forbid)).contains("forbidden")
    );
}
