//! Judging without `#[parity_test]`: cases, backends, reports, `rule!` and `assert_parity!`.

use crate::{each, given, implements};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::catch_unwind;
use tensor_parity::half::bf16;
use tensor_parity::prelude::*;
use tensor_parity::{CudaScalar, Eager, Fused, KernelOutputs, Pass, Rule};

implements! {
    Case => [Debug];
    Inputs, Rule => [Clone, Debug, Default];
    Output<f32> => [Clone, Debug, Into<HostTensor>, KernelOutputs];
    Report => [Clone, Debug, Display];
    Verdict => [Copy, Debug, Display, Ord, Hash];
    Eager => [Copy, Debug, Default, Backend];
    Fused => [Copy, Debug, Backend];
    CudaLaunch, CudaScalar => [Clone, Debug];
}

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// The verdict on `found`, for a graph that returns `wanted`.
fn verdict(found: &[f64], wanted: &[f64], rule: Rule) -> Verdict {
    let found = HostTensor::from_f64(found.to_vec(), [found.len()], DType::F32);
    Case::new(DType::F32, |g| given(g, "x", wanted)).judge_by(&[found], &rule).verdict()
}

struct Engine(fn(&mut Request<'_>) -> Result<Vec<HostTensor>, Error>);

impl Backend for Engine {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        self.0(request)
    }
}

#[test]
fn verdicts_keep_their_names_and_their_order() {
    use Verdict::*;
    let all = [
        Pass,
        Inconclusive,
        Rounding,
        Check,
        Wrong,
        NonFinite,
        Overflow,
        Batch,
        Unrepeatable,
        Memory,
        Error,
    ];
    let names =
        "pass inconclusive rounding check wrong nonfinite overflow batch unrepeatable memory error";
    assert_eq!(all.map(|verdict| verdict.to_string()).join(" "), names);
    assert!(all.is_sorted());
}

#[test]
fn a_case_gives_its_inputs_and_references() {
    let case = Case::with_seed(DType::BF16, 3, |g| {
        given(g, "x", &[1.0, 2.0]) + given(g, "y", &[256.0]) * g.scalar("scale", 1.0)
    });
    assert_eq!((case.dtype(), case.seed()), (DType::BF16, 3));
    assert_eq!(case.eager(), [HostTensor::from_f32(vec![256.0, 258.0], [2], DType::BF16)]);
    assert_eq!(case.exact(), [HostTensor::from_vec(vec![257f64, 258.0], [2])]);
    assert_eq!(case.outputs_of(&Eager).unwrap(), case.eager());

    let inputs: &Inputs = case.inputs();
    assert_eq!(inputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x", "y"]);
    assert_eq!((inputs.get("x"), inputs.get("z")), (Some(&inputs["x"]), None));
    assert_eq!((inputs.slice::<bf16>("x")[0], inputs.scalar("scale")), (bf16::ONE, 1.0));
    let mut output: Output<bf16> = inputs.output(0);
    assert!(output.iter().all(|x| x.is_nan()));
    output.copy_from_slice(inputs.slice("x"));
    assert_parity!(output, inputs["x"]);
    assert_eq!(HostTensor::from(output), inputs["x"]);
}

#[test]
fn a_report_tells_a_pass_from_a_failure() {
    let case = Case::new(DType::F32, |g| g.randn("x", [64]).exp());
    let good: Report = case.judge(&[each(case.inputs(), f64::exp)]);
    assert_eq!((good.passed(), good.verdict(), good.kernels()), (true, Verdict::Pass, None));
    assert!(good.headroom().unwrap() >= 1.0);
    let bad = case.judge_by(&[each(case.inputs(), |x| x.exp() * 1.01)], &Rule::default());
    assert_eq!((bad.passed(), bad.verdict()), (false, Verdict::Wrong));
    assert!(bad.headroom().unwrap() < 1.0 && bad.to_string().contains("wrong"), "{bad}");
    let none = case.judge(&[]);
    assert_eq!((none.verdict(), none.headroom()), (Verdict::Error, None));
}

#[test]
fn the_built_in_variants_are_backends() {
    let case = Case::new(DType::F32, |g| g.randn("x", [64]).exp().sqr());
    let kernels = |backend: &dyn Backend| {
        let report = case.run(backend, &rule!());
        assert!(report.passed(), "{report}");
        report.kernels()
    };
    assert_eq!(kernels(&&Eager), None);
    assert_eq!(kernels(&(Box::new(Fused::cpu()) as Box<dyn Backend>)), Some(1));
    assert_eq!(kernels(&Fused::cpu().with(Pass::Elementwise, false)), Some(2));
    assert_eq!(case.outputs_of(&Fused::gpu_emulated()).is_ok(), cfg!(feature = "cuda-emulator"));
    if !cfg!(feature = "cuda") {
        assert_eq!(case.run(&Fused::gpu(), &rule!()).verdict(), Verdict::Error);
    }
}

#[test]
fn a_backend_is_watched_and_its_remarks_are_reported() {
    let engine = Engine(|request| {
        request.remark("engine 1.2");
        assert_eq!((request.program().nodes().len(), request.inputs()["x"].len()), (2, 8));
        request.watch("engine", |_, inputs| Ok(vec![each(inputs, |x| -x)]))
    });
    let report = Case::new(DType::F32, |g| -g.randn("x", [8])).run(&engine, &rule!());
    assert!(report.passed() && report.to_string().contains("engine 1.2"), "{report}");
}

#[test]
fn a_backend_that_breaks_down_gets_a_verdict() {
    let case = Case::new(DType::F32, |g| -g.randn("x", [8]));
    let verdict = |run| case.run(&Engine(run), &rule!()).verdict();
    assert_eq!(verdict(|_| Err(Error::new("no such operation"))), Verdict::Error);
    assert_eq!(verdict(|_| Err(Error::memory_fault("a stray write"))), Verdict::Memory);
    assert_eq!(verdict(|request| request.watch("engine", |_, _| panic!("lost"))), Verdict::Error);
}

#[test]
fn an_explicit_rule_holds_from_both_sides() {
    let (found, wanted) = ([1.0 + 2.0 * f64::from(f32::EPSILON), 4.0], [1.0, 4.0]);
    let (steps, small) = (2, 1e-7);
    for rule in [rule!(ulp = steps), rule!(rtol = 3e-7), rule!(atol = 1.5 * small, rtol = small)] {
        assert_eq!(verdict(&found, &wanted, rule), Verdict::Pass);
    }
    for rule in [rule!(ulp = 1), rule!(rtol = 2e-7), rule!(atol = 2.0 * small,)] {
        assert_ne!(verdict(&found, &wanted, rule), Verdict::Pass);
    }
}

#[test]
fn the_reference_is_eager_unless_exact_is_asked_for() {
    let case = Case::new(DType::BF16, |g| given(g, "x", &[1.0, 100.0]) + 256.0 - 256.0);
    let passes = |rule| case.judge_by(&[each(case.inputs(), |x| x)], &rule).passed();
    assert!(passes(rule!(ulp = 0, reference = exact)));
    assert!(!passes(rule!(ulp = 0, reference = eager)) && !passes(rule!(ulp = 0)));
}

#[test]
fn a_contract_says_how_often_a_kernel_may_round() {
    let case = Case::with_seed(DType::BF16, 0, |g| g.randn("x", [256]) * g.randn("y", [256]) + 1.0);
    let verdict = |rule| case.judge_by(case.eager(), &rule).verdict();
    assert_eq!([rule!(budget), rule!(rounding = per_op)].map(verdict), [Verdict::Pass; 2]);
    assert_eq!(verdict(rule!(rounding = once)), Verdict::Wrong);
}

#[test]
fn declared_precision_widens_the_budget() {
    let case =
        Case::with_seed(DType::F32, 0, |g| g.randn("x", [16, 32]).matmul(g.randn("w", [32, 16])));
    let in_f16 = HostTensor::from_f32(case.eager()[0].to_f32_vec(), [16, 16], DType::F16);
    let coarse = [HostTensor::from_vec(in_f16.to_f32_vec(), [16, 16])];
    let verdict = |rule| case.judge_by(&coarse, &rule).verdict();
    let wide = [rule!(accumulate = f16), rule!(accumulate = bf16), rule!(matmul = tf32)];
    assert_eq!(wide.map(verdict), [Verdict::Pass; 3]);
    assert_eq!([rule!(accumulate = f32), rule!(matmul = f32)].map(verdict), [Verdict::Wrong; 2]);
}

#[test]
fn each_policy_on_inf_and_nan_holds() {
    let (with_inf, with_nan) = ([INF, 1.0, 2.0], [NAN, 1.0, 2.0]);
    assert_eq!(verdict(&with_inf, &with_inf, rule!(nonfinite = must_match)), Verdict::Pass);
    assert_eq!(verdict(&with_nan, &with_inf, rule!(nonfinite = must_match)), Verdict::NonFinite);
    assert_eq!(verdict(&with_inf, &with_inf, rule!(nonfinite = forbid)), Verdict::NonFinite);
    assert_eq!(verdict(&with_nan, &with_inf, rule!(nonfinite = ignore)), Verdict::Pass);
    assert_eq!(verdict(&with_nan, &with_nan, rule!(nonfinite = no_new_nan)), Verdict::Pass);
    let root = Case::new(DType::F32, |g| given(g, "x", &[-1.0, 1.0, 4.0]).sqrt());
    assert_eq!(root.run(&Eager, &rule!(nonfinite = no_new_nan)).verdict(), Verdict::NonFinite);
}

#[test]
fn each_switch_changes_a_verdict() {
    let (zero, negative, tiny) = ([0.0, 1.0], [-0.0, 1.0], [1e-39, 1.0]);
    assert_eq!(verdict(&zero, &negative, rule!(signed_zero)), Verdict::Wrong);
    assert_eq!(verdict(&zero, &negative, rule!(signed_zero = false)), Verdict::Pass);
    assert_eq!(verdict(&zero, &tiny, rule!(flush_subnormals = true)), Verdict::Pass);
    assert_eq!(verdict(&zero, &tiny, rule!()), Verdict::Wrong);
    assert_eq!(verdict(&zero, &zero, rule!(atol = 9, allow_inconclusive)), Verdict::Pass);
    assert_eq!(verdict(&zero, &zero, rule!(atol = 9)), Verdict::Inconclusive);
}

#[test]
fn assert_parity_takes_slices_vectors_and_tensors() {
    let (mut values, boxed) = (vec![0.1f32, 2.0], Box::<[f32]>::from([0.1, 2.0]));
    assert_parity!(values, boxed);
    assert_parity!(values[..], &[0.1f32, 2.0],);
    assert_parity!(&mut values, HostTensor::from_vec(vec![0.1f64, 2.0], [1, 2]), ulp = 0);
    assert_parity!([true, false], [true, false]);
    assert_parity!([3i64], [3i64]);
    assert!(catch_unwind(|| assert_parity!([3i64], [4i64])).is_err());
}

#[test]
fn assert_parity_takes_its_options() {
    assert_parity!([0.1f32 * 3.0 * 3.0], [0.9f32], ulp = 2);
    assert_parity!([1.01f32], [1f32], rtol = 0.006, atol = 0.006);
    assert_parity!([NAN, 1.0, 2.0], [3.0, 1.0, 2.0], nonfinite = ignore);
    assert_parity!([0f32, 1.0], [1e-39f32, 1.0], flush_subnormals);
    assert_parity!([1f32], [1f32], atol = 9.0, allow_inconclusive);
    assert!(catch_unwind(|| assert_parity!([1.01f32], [1f32], rtol = 0.006)).is_err());
    assert!(catch_unwind(|| assert_parity!([0f32, 1.0], [-0f32, 1.0], signed_zero)).is_err());
}
