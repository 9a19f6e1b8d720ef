//! Matrix products whose sums are truncated toward zero, as on tensor cores (arXiv 2512.07004).

use crate::algorithms::*;
use crate::*;
use tensor_parity::prelude::*;

#[derive(Clone, Copy)]
struct TensorCore {
    /// How many products are added at once.
    group: usize,
    /// How many more bits than `f32` the aligned terms keep.
    extra_bits: i32,
}

const HOPPER: TensorCore = TensorCore { group: 16, extra_bits: 2 };
const AMPERE: TensorCore = TensorCore { group: 8, extra_bits: 1 };
const VOLTA: TensorCore = TensorCore { group: 4, extra_bits: 0 };

const F32_BITS: i32 = f32::MANTISSA_DIGITS as i32;
const ROWS: usize = 8;

/// Truncates `value` to the precision that `largest` has with `bits` significant bits.
fn cut(value: f64, largest: f64, bits: i32) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    let step = f64::from_bits(largest.to_bits() & EXPONENT) * 2f64.powi(1 - bits);
    if step == 0.0 { value } else { (value / step).trunc() * step }
}

impl TensorCore {
    fn add_group(self, sum: f64, products: &[f64]) -> f64 {
        let largest = products.iter().fold(sum.abs(), |largest, x| largest.max(x.abs()));
        let aligned = |&term: &f64| cut(term, largest, F32_BITS + self.extra_bits);
        let total: f64 = products.iter().chain([&sum]).map(aligned).sum();
        cut(total, total, F32_BITS)
    }

    fn dot(self, a: &[f32], b: &[f32]) -> f32 {
        let exact: Vec<f64> = a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).collect();
        exact.chunks(self.group).fold(0.0, |sum, group| self.add_group(sum, group)) as f32
    }

    fn run(self, case: &Case) -> Outputs {
        let (a, b, width) = (input(case, "a"), input(case, "b"), case.inputs()["a"].shape()[1]);
        output(case, row_by_row(&a, &b, width, |a, b| self.dot(a, b)))
    }
}

/// An `f32` product of two inputs of type `dtype`.
fn product(dtype: DType, seed: u64, [a, b]: &[Fill; 2], width: usize) -> Case {
    Case::with_seed(dtype, seed, |g| {
        let operand =
            |name, fill: &Fill| g.sample(name, [ROWS, width], fill.clone()).to_dtype(DType::F32);
        operand("a", a).matmul(operand("b", b).transpose(0, 1))
    })
}

fn positive() -> Fill {
    Fill::uniform(0.0, 1.0)
}

fn signed() -> Fill {
    Fill::normal(0.0, 1.0)
}

fn passes(fills: [Fill; 2], width: usize) {
    for dtype in [DType::F16, DType::BF16] {
        for seed in seeds() {
            let case = product(dtype, seed, &fills, width);
            for core in [HOPPER, AMPERE, VOLTA] {
                assert_verdict(&case, &core.run(&case), Verdict::Pass);
            }
        }
    }
}

table! {
    short_positive_sums_pass: passes([positive(), positive()], 128);
    long_positive_sums_pass: passes([positive(), positive()], 4096);
    long_signed_sums_pass: passes([signed(), signed()], 4096);
    long_sums_with_one_signed_operand_pass: passes([positive(), signed()], 4096);
    long_sums_with_a_slight_mean_pass: passes([positive(), Fill::normal(0.1, 1.0)], 4096);
}

#[test]
fn a_few_times_the_loss_of_the_worst_tensor_core_is_wrong() {
    for (fill, width) in [(positive(), 128), (positive(), 4096), (signed(), 4096)] {
        let case = product(DType::F16, 0, &[fill.clone(), fill], width);
        assert_snug(&case, [AMPERE, VOLTA].map(|core| core.run(&case)));
    }
}

#[test]
fn the_same_cuts_are_wrong_for_operands_that_need_all_of_f32() {
    for (fill, width) in [(positive(), 128), (signed(), 4096)] {
        let case = product(DType::F32, 0, &[fill.clone(), fill], width);
        for core in [HOPPER, AMPERE] {
            assert_verdict(&case, &core.run(&case), Verdict::Wrong);
        }
    }
}

#[test]
fn f32_inputs_whose_values_fit_16_bits_may_go_to_tensor_cores() {
    let narrow = product(DType::F16, 0, &[positive(), positive()], 128);
    let case = case(DType::F32, |g| {
        let widened = |name| g.input(name, HostTensor::from_vec(input(&narrow, name), [ROWS, 128]));
        widened("a").matmul(widened("b").transpose(0, 1))
    });
    assert_verdict(&case, &AMPERE.run(&case), Verdict::Pass);
}

#[test]
fn a_dropped_term_is_wrong_on_tensor_cores_too() {
    const WIDTH: usize = 4096;
    let case = product(DType::F16, 0, &[positive(), positive()], WIDTH);
    let short = |a: &[f32], b: &[f32]| HOPPER.dot(&a[1..], &b[1..]);
    let sums = row_by_row(&input(&case, "a"), &input(&case, "b"), WIDTH, short);
    assert_verdict(&case, &output(&case, sums), Verdict::Wrong);
}
