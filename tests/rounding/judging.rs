//! Assertions that a budget is *tight*: wide enough to pass correct kernels, and narrow enough to
//! fail a few times their error.

use tensor_parity::half::{bf16, f16};
use tensor_parity::prelude::*;
use tensor_parity::{Fused, Rule};

/// An error of this many times that of the worst correct kernel must be judged wrong.
pub const FAULT: f64 = 3.0;

/// Replaces [`FAULT`] for a whole network or for few elements. There one run says less about how
/// large a correct kernel's error can be.
pub const LARGE_FAULT: f64 = 5.0;

/// The dtypes for which kernels compute in `f32`.
pub const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// The seeds to run a test on if its verdict might depend on the random inputs.
pub fn seeds() -> std::ops::Range<u64> {
    0..2
}

pub type Outputs = Vec<HostTensor>;

/// Declares one test for each `name: expression;`.
macro_rules! table {
    ($($name:ident: $check:expr;)*) => {$(
        #[test]
        fn $name() {
            $check
        }
    )*};
}
pub(crate) use table;

/// Declares a module of tests for each `name: check;`. `check` is called with a dtype and the
/// factor on the error that must fail.
macro_rules! operations {
    ($($name:ident: $check:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn is_tight_in_16_bits() {
                [DType::F16, DType::BF16].into_iter().for_each(|dtype| $check(dtype, FAULT));
            }

            #[test]
            fn is_tight_in_f32() {
                $check(DType::F32, FAULT);
            }
        }
    )*};
}
pub(crate) use operations;

/// An input's values.
pub fn input(case: &Case, name: &str) -> Vec<f32> {
    case.inputs()[name].to_f32_vec()
}

/// The spacing of a float dtype's values just above 1.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::EPSILON.into(),
        DType::BF16 => bf16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// `value` rounded to `dtype`.
pub fn stored(value: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(value).to_f32(),
        DType::BF16 => bf16::from_f32(value).to_f32(),
        _ => value,
    }
}

/// The only output of a case, made from `values` with that output's dtype and shape.
pub fn output<T: Into<f64>>(case: &Case, values: impl IntoIterator<Item = T>) -> Outputs {
    outputs(case, [values.into_iter().collect()])
}

/// All outputs of a case, each made from its values with that output's dtype and shape.
pub fn outputs<T: Into<f64>>(case: &Case, all: impl IntoIterator<Item = Vec<T>>) -> Outputs {
    let tensor = |(values, like): (Vec<T>, &HostTensor)| {
        let values = values.into_iter().map(T::into).collect();
        HostTensor::from_f64(values, like.shape(), like.dtype())
    };
    all.into_iter().zip(case.eager()).map(tensor).collect()
}

/// The outputs of the generated CPU code.
pub fn fused(case: &Case) -> Outputs {
    case.outputs_of(&Fused::cpu()).unwrap()
}

/// Outputs in which every error is `factor` times the error in the correct outputs `correct`.
pub fn magnified(case: &Case, correct: &[HostTensor], factor: f64) -> Outputs {
    let magnify = |(correct, exact): (&HostTensor, HostTensor)| {
        let pairs = correct.to_f64_vec().into_iter().zip(exact.to_f64_vec());
        pairs.map(|(correct, exact)| exact + factor * (correct - exact)).collect()
    };
    outputs(case, correct.iter().zip(case.exact()).map(magnify))
}

/// Asserts the verdict on some outputs under the default rule.
#[track_caller]
pub fn assert_verdict(case: &Case, outputs: &[HostTensor], verdict: Verdict) {
    let report = case.judge(outputs);
    assert_eq!(report.verdict(), verdict, "{}, seed {}: {report}", case.dtype(), case.seed());
}

/// Asserts that the eager result and all outputs in `correct` pass, and that [`FAULT`] times the
/// error of the worst of them is wrong.
#[track_caller]
pub fn assert_tight(case: &Case, correct: impl IntoIterator<Item = Outputs>) {
    assert_tight_by(case, correct, &rule!(), FAULT);
}

/// Like [`assert_tight`], but with the factor [`LARGE_FAULT`].
#[track_caller]
pub fn assert_snug(case: &Case, correct: impl IntoIterator<Item = Outputs>) {
    assert_tight_by(case, correct, &rule!(), LARGE_FAULT);
}

/// Like [`assert_tight`], but under `rule` and with the factor `fault`.
#[track_caller]
pub fn assert_tight_by(
    case: &Case,
    correct: impl IntoIterator<Item = Outputs>,
    rule: &Rule,
    fault: f64,
) {
    let which = format!("{}, seed {}", case.dtype(), case.seed());
    let mut passed = vec![];
    for (kernel, outputs) in correct.into_iter().chain([case.eager().to_vec()]).enumerate() {
        let report = case.judge_by(&outputs, rule);
        assert_eq!(report.verdict(), Verdict::Pass, "{which}, kernel {kernel}: {report}");
        // A kernel that computes a scalar such as `1 - beta` in `f32` gets a wider budget, and has
        // a larger error than the others. So it counts as the worst, whatever its headroom.
        let is_usual = report.not_checked().iter().all(|entry| entry.reason != "computed_scalar");
        passed.push(((is_usual, report.headroom().unwrap()), outputs));
    }
    let ((_, headroom), worst) =
        passed.into_iter().min_by(|a, b| a.0.partial_cmp(&b.0).unwrap()).unwrap();
    let verdict = case.judge_by(&magnified(case, &worst, fault), rule).verdict();
    assert_eq!(verdict, Verdict::Wrong, "{which}: the least headroom is {headroom:.2}");
}

/// Runs [`assert_snug`] on a graph's generated CPU code, in each dtype and on several seeds.
#[track_caller]
pub fn assert_graph_is_snug(graph: fn(&Graph) -> Expr) {
    for dtype in DTYPES {
        for seed in seeds() {
            let case = Case::with_seed(dtype, seed, graph);
            assert_snug(&case, [fused(&case)]);
        }
    }
}
