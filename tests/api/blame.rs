//! Locating a fault through the two optional hooks of `Backend`: switches, which turn an
//! optimisation off, and inner values, which expose intermediate results.

use crate::{assert_says, case};
use std::collections::BTreeMap;
use tensor_parity::prelude::*;
use tensor_parity::report::Cause;
use tensor_parity::{Rule, Switch};

/// Nodes 1, 2 and 3 are `exp`, `sqrt` and `sin`.
fn chain() -> Case {
    case(DType::F32, |g| g.randn("x", [64]).exp().sqrt().sin())
}

/// An engine for [`chain`], whose `sqrt` may be wrong.
struct Engine {
    switches: Vec<Switch>,
    is_faulty: fn(&Request<'_>) -> bool,
    fault: fn(f32) -> f32,
    /// The ids of the nodes whose results the engine exposes as inner values.
    shown: &'static [usize],
}

impl Engine {
    fn new(is_faulty: fn(&Request<'_>) -> bool) -> Self {
        let switches =
            vec![Switch::new("all").rank(1), Switch::new("a"), Switch::new("b"), Switch::new("c")];
        Self { switches, is_faulty, fault: |x| x + 0.25, shown: &[] }
    }

    fn values(&self, request: &Request<'_>) -> Vec<HostTensor> {
        let root =
            |x: f32| if (self.is_faulty)(request) { (self.fault)(x.sqrt()) } else { x.sqrt() };
        let mut values = vec![request.inputs()["x"].clone()];
        for step in [&f32::exp as &dyn Fn(f32) -> f32, &root, &f32::sin] {
            let next = values[values.len() - 1].to_f32_vec().into_iter().map(step).collect();
            values.push(HostTensor::from_vec::<f32>(next, [64]));
        }
        values
    }

    fn report(&self) -> Report {
        chain().run(&Box::new(self), &Rule::new())
    }

    fn cause(&self) -> Cause {
        let report = self.report();
        report.causes().last().unwrap_or_else(|| panic!("no cause in {report}")).clone()
    }
}

impl Backend for Engine {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        Ok(self.values(request).split_off(3))
    }

    fn switches(&self) -> Vec<Switch> {
        self.switches.clone()
    }

    fn inner_values(
        &self,
        request: &mut Request<'_>,
    ) -> Result<BTreeMap<usize, HostTensor>, Error> {
        let values = self.values(request);
        Ok(self.shown.iter().map(|&id| (id, values[id % values.len()].clone())).collect())
    }
}

#[test]
fn the_switch_of_the_lowest_rank_is_blamed() {
    let cause = Engine::new(|request| !request.is_off("b") && !request.is_off("all")).cause();
    assert_eq!((cause.kind, &*cause.text), ("switches", "pass `b`: the test passes without it"));
    assert_eq!(cause.switches, ["b"]);
    assert_eq!(Engine::new(|request| !request.is_off("all")).cause().switches, ["all"]);
}

#[test]
fn switches_that_each_do_the_harm_are_blamed_together() {
    let cause = Engine::new(|request| !request.is_off("a") || !request.is_off("c")).cause();
    assert_eq!(cause.text, "passes `a` and `c`: the test passes without them");
}

#[test]
fn a_fault_that_no_switch_cures_has_no_such_cause() {
    let report = Engine::new(|_| true).report();
    assert_says(
        &report,
        Verdict::Wrong,
        &["passes the test still fails after turning off `all`, `a`, `b`, `c`"],
    );
    assert_eq!(report.causes().count(), 0, "{report}");
}

#[test]
fn inner_values_show_the_first_wrong_operation() {
    let cause = Engine { shown: &[1, 2, 3], switches: vec![], ..Engine::new(|_| true) }.cause();
    assert_eq!((cause.kind, &cause.nodes[..]), ("divergence", &[2][..]));
    assert!(
        cause.text.contains("exposes, `sqrt`") && cause.text.ends_with("beyond its budget"),
        "{cause:?}"
    );
}

#[test]
fn a_nan_is_followed_from_the_inner_value_that_has_it() {
    let hidden = Engine { fault: |_| f32::NAN, ..Engine::new(|_| true) };
    assert_says(&hidden.report(), Verdict::NonFinite, &["the NaN arises inside backend"]);
    let shown = Engine { shown: &[2], ..hidden };
    assert_says(
        &shown.report(),
        Verdict::NonFinite,
        &["chain `sqrt`", "is invalid at [0]", "passes NaN on"],
    );
}

#[test]
fn a_bad_inner_value_stops_the_diagnosis_and_leaves_the_verdict() {
    let report = Engine { shown: &[9], ..Engine::new(|_| true) }.report();
    assert_says(&report, Verdict::Wrong, &["the diagnosis stopped", "inner value for node 9"]);
}
