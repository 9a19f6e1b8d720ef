//! Long sums whose rounding errors are correlated, and so do not average out.

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

fn repeated_addition(dtype: DType, seed: u64, len: usize, times: usize) -> Case {
    Case::with_seed(dtype, seed, |g| {
        let y = g.randn("y", [len]);
        (0..times).fold(g.randn("x", [len]), |x, _| x + y)
    })
}

/// `x + times * y`, rounded once.
fn at_once(case: &Case, times: usize) -> Outputs {
    let pairs = input(case, "x").into_iter().zip(input(case, "y"));
    output(case, pairs.map(|(x, y)| y.mul_add(times as f32, x)))
}

fn additions_are_tight(dtypes: &[DType], len: usize, times: usize) {
    for &dtype in dtypes {
        for seed in seeds() {
            let case = repeated_addition(dtype, seed, len, times);
            assert_snug(&case, [at_once(&case, times)]);
        }
    }
}

table! {
    fifty_additions_of_one_addend_are_tight: additions_are_tight(&DTYPES, 33, 50);
    fifty_additions_to_a_large_tensor_are_tight: additions_are_tight(&DTYPES, 50_000, 50);
    a_thousand_additions_of_one_addend_are_tight: additions_are_tight(&[DType::F32], 330, 1000);
}

#[test]
fn one_addition_too_few_is_wrong() {
    for times in [50, 1000] {
        let case = repeated_addition(DType::F32, 0, 33, times);
        assert_verdict(&case, &at_once(&case, times - 1), Verdict::Wrong);
    }
}

#[test]
fn additions_that_stall_in_16_bits_are_inconclusive() {
    // In bf16 a sum stops growing at about 256 times its addend.
    let case = repeated_addition(DType::BF16, 0, 33, 1000);
    assert_verdict(&case, case.eager(), Verdict::Inconclusive);
}

/// A case that sums `len` terms, and the output of a kernel that drops the fraction `share` of
/// them.
fn with_dropped_terms(len: usize, fill: Fill, share: f64) -> (Case, Outputs) {
    let case = case(DType::F32, |g| g.sample("x", [len], fill).sum(0));
    let short = output(&case, [case.exact()[0].to_f64_vec()[0] * (1.0 - share)]);
    (case, short)
}

#[test]
fn dropping_a_fifth_of_four_million_equal_terms_never_passes() {
    let (case, short) = with_dropped_terms(4_000_000, Fill::constant(0.1), 0.2);
    let verdict = case.judge(&short).verdict();
    assert!(matches!(verdict, Verdict::Wrong | Verdict::Inconclusive), "{verdict}");
    // A plain loop loses 4% here, so the budget is too wide to show that any result is right.
    let plain = output(&case, [forward(case.inputs().slice("x"))]);
    assert_says(&case.judge(&plain), Verdict::Inconclusive, &["`sum`"]);
}

#[test]
fn dropping_a_tenth_of_sixteen_million_uniform_terms_is_wrong() {
    let (case, short) = with_dropped_terms(16_000_000, Fill::uniform(0.0, 1.0), 0.1);
    assert_verdict(&case, &short, Verdict::Wrong);
    assert_verdict(&case, &output(&case, [forward(case.inputs().slice("x"))]), Verdict::Pass);
}

const ROWS: usize = 32;
const WIDTH: usize = 3000;

/// Asserts that the budget is tight for the sums of random rows that `arrange` has changed.
fn sums_are_tight(fill: Fill, arrange: fn(&mut [f32])) {
    for seed in seeds() {
        let random =
            Case::with_seed(DType::F32, seed, |g| g.sample("x", [ROWS, WIDTH], fill.clone()));
        let mut x = input(&random, "x");
        x.chunks_mut(WIDTH).for_each(arrange);
        let tensor = HostTensor::from_vec(x.clone(), [ROWS, WIDTH]);
        let case = case(DType::F32, |g| g.input("x", tensor).sum(-1));
        assert_snug(&case, SUMS.map(|sum| output(&case, x.chunks(WIDTH).map(sum))));
    }
}

fn sort(row: &mut [f32]) {
    row.sort_by(f32::total_cmp);
}

table! {
    sums_of_sorted_signed_terms_are_tight: sums_are_tight(Fill::normal(0.0, 1.0), sort);
    sums_of_sorted_positive_terms_are_tight: sums_are_tight(Fill::uniform(0.0, 1.0), sort);
    sums_of_equal_terms_are_tight: sums_are_tight(Fill::uniform(0.0, 1.0), |row| row.fill(row[0]));
    sums_after_one_huge_term_are_tight: sums_are_tight(Fill::uniform(0.0, 1.0), |row| row[0] = 1e6);
    sums_of_terms_of_all_sizes_are_tight:
        sums_are_tight(Fill::normal(0.0, 5.0), |row| row.iter_mut().for_each(|x| *x = x.exp()));
    sums_of_terms_with_few_bits_are_tight: sums_are_tight(Fill::uniform(0.0, 1.0), |row| {
        row.iter_mut().for_each(|x| *x = stored(*x, DType::F16));
    });
}

#[test]
fn gates_that_saturate_may_all_round_one_way() {
    for seed in 0..6 {
        let case = Case::with_seed(DType::BF16, seed, |g| {
            (1.0 - g.sample("x", [8, 512], Fill::normal(6.0, 1.0)).sigmoid()).sum(-1)
        });
        assert_says(
            &case.judge(case.eager()),
            Verdict::Inconclusive,
            &["1.125 times", "`sigmoid`"],
        );
    }
}
