//! WGSL's accuracy bounds. The shaders add errors on purpose: an error that the specification
//! permits must pass, and ten times that must fail.

use crate::{AsBackend, of_floats};
use tensor_parity::Rule;
use tensor_parity::prelude::*;

type Function = fn(Expr) -> Expr;

fn verdict(graph: Function, formula: &str, rule: &Rule) -> Verdict {
    let case = Case::new(DType::F32, |g| graph(g.sample("x", [640], Fill::uniform(0.5, 2.0))));
    let shader = of_floats(&format!("let v = x[i]; y[i] = {formula};")).workgroups([10, 1, 1]);
    case.run(&AsBackend(shader), rule).verdict()
}

#[test]
fn what_the_specification_permits_passes_and_ten_times_that_does_not() {
    let cases: [(Function, &str); 7] = [
        (Expr::sin, "sin(v) + 4.8e-4 * TIMES"),
        (Expr::tanh, "tanh(v) - 0.98e-5 * TIMES"),
        (Expr::log, "log(v) + 4e-7 * TIMES"),
        (Expr::exp, "exp(v) * (1 + (2 + 2 * v) * 1.19e-7 * TIMES)"),
        (Expr::sqrt, "sqrt(v) * (1 + 4 * 1.19e-7 * TIMES)"),
        (|x| x.powf(1.7), "pow(v, 1.7) * (1 + 8e-7 * TIMES)"),
        (Expr::silu, "v / (1 + exp(-v)) * (1 + 3 * 1.19e-7 * TIMES)"),
    ];
    for (graph, formula) in cases {
        let [permitted, beyond] =
            ["1.0", "10.0"].map(|times| verdict(graph, &formula.replace("TIMES", times), &rule!()));
        assert_eq!((permitted, beyond), (Verdict::Pass, Verdict::Wrong), "{formula}");
    }
}

#[test]
fn they_can_be_switched_off_and_on() {
    assert_eq!(verdict(Expr::sin, "sin(v) + 4e-4", &rule!(wgsl = false)), Verdict::Wrong);
    let case = Case::new(DType::F32, |g| g.randn("x", [64]).sin());
    let rough =
        HostTensor::from_vec(case.eager()[0].to_f32_vec().iter().map(|y| y + 4e-4).collect(), [64]);
    let verdicts = [rule!(), rule!(wgsl)]
        .map(|rule| case.judge_by(std::slice::from_ref(&rough), &rule).verdict());
    assert_eq!(verdicts, [Verdict::Wrong, Verdict::Pass]);
}
