//! Runs random graphs with random choices of fusion passes. A failure is either a bug in a built-in
//! variant or a false alarm.
//!
//! `PARITY_GRAPHS=0..10000 cargo test --test random_graphs -- --nocapture` runs other graphs.

mod faults;
mod planted;
mod printing;
mod variants;

use std::collections::BTreeMap;
use tensor_parity::prelude::*;
use tensor_parity::{Eager, Fused, Pass};
use tensor_parity_conformance::__graphs::{RandomGraph, WITH_TIES, chain, seeds};
use tensor_parity_kernels::tensor::random::RandomStream;

/// How many failures of a test are shrunk and printed.
const SHOWN: usize = 3;

/// The seeds of the graphs that `PARITY_GRAPHS` names, or else `usual_count` seeds. A third of
/// those are for graphs that compute ties: values so near a discontinuity that rounding may go
/// either way.
fn graphs(usual_count: u64) -> Vec<u64> {
    let with_ties = if std::env::var_os("PARITY_GRAPHS").is_some() { 0 } else { usual_count / 3 };
    seeds(usual_count - with_ties)
        .unwrap()
        .into_iter()
        .chain(WITH_TIES..WITH_TIES + with_ties)
        .collect()
}

/// Keeps the default fusion passes for an even seed, and a random subset of them for an odd seed.
fn with_random_passes(fused: Fused, seed: u64) -> Fused {
    let mut random = RandomStream::new(seed, "passes");
    let correct = [Pass::Elementwise, Pass::Reduction, Pass::Addmm, Pass::Horizontal, Pass::Fma];
    correct
        .into_iter()
        .fold(fused, |fused, pass| fused.with(pass, seed.is_multiple_of(2) || random.below(3) > 0))
}

fn run<B: Backend>(usual_count: u64, backend: impl Fn(u64) -> B) {
    let (mut counts, mut failures) = (BTreeMap::<String, usize>::new(), vec![]);
    let rule = rule!();
    for seed in graphs(usual_count) {
        let (graph, backend) = (RandomGraph::new(seed), backend(seed));
        let verdict = graph.verdict(&backend, &rule);
        *counts
            .entry(verdict.map_or("eager overflows".to_owned(), |verdict| verdict.to_string()))
            .or_default() += 1;
        if verdict.is_some_and(|verdict| verdict > Verdict::Inconclusive) {
            failures.push(seed);
            if failures.len() > SHOWN {
                continue;
            }
            let smallest = graph.shrunk(|other| other.verdict(&backend, &rule) == verdict);
            println!(
                "{}{}",
                smallest.as_test("variants(eager)"),
                smallest.case().run(&backend, &rule)
            );
        }
    }
    println!("{counts:?}");
    assert!(failures.is_empty(), "these graphs fail: {failures:?}");
    // About one graph in sixteen is inconclusive because it is NaN throughout or near a pole. A
    // small set of graphs may have a few more.
    let total: usize = counts.values().sum();
    assert!(total - counts["pass"] <= total / 8 + 3, "too few graphs were judged");
}

#[test]
fn eager() {
    run(300, |_| Eager);
}

/// Graphs that need rarely used parts of the budget:
///
/// - ties whose nearer branch allows a smaller error than the farther branch
/// - errors that only seem to cancel: a quotient's, that of a scalar with two uses, and one that
///   passes through a curved function
/// - padding, whose errors all outputs share
#[test]
fn eager_on_rare_graphs() {
    for seed in [2147, 2335, 11775, 20537, 21637, 38158, 39095, 66597, 79613, 80581, 91276, 97699] {
        let report = RandomGraph::new(seed).case().run(&Eager, &rule!(allow_inconclusive));
        assert_eq!(report.verdict(), Verdict::Pass, "graph {seed}: {report}");
    }
}

#[test]
fn an_overflow_behind_a_tie_is_named_as_one() {
    for seed in [95296, 1_207_916, 1_000_215_096] {
        let report = RandomGraph::new(seed).case().run(&Eager, &rule!());
        assert_eq!(report.verdict(), Verdict::Overflow, "graph {seed}: {report}");
    }
}

#[test]
fn with_random_choices() {
    run(150, variants::Variant);
}

#[test]
fn fused_cpu() {
    run(45, |seed| with_random_passes(Fused::cpu(), seed));
}

#[test]
fn fused_gpu_emulated() {
    run(18, |seed| with_random_passes(Fused::gpu_emulated(), seed));
}

tensor_parity::__with_gpu! {
    #[test]
    fn fused_gpu() {
        run(200, |seed| with_random_passes(Fused::gpu(), seed));
    }
}

/// Each chain is a random sequence of operations. It is skipped if it rounds to a type shorter than
/// f64, or if it has a kink or a pole at the point where it is differentiated.
#[test]
fn gradients_agree_with_finite_differences() {
    const STEP: f64 = 1e-6;
    const CHAINS: u64 = 400;
    let mut smooth = 0;
    for seed in 0..CHAINS {
        let cases = [-STEP, 0.0, STEP].map(|shift| {
            Case::with_seed(DType::F64, seed, |g| {
                let direction = g.randn("direction", [2, 3, 4, 5]);
                let x = g.randn("x", direction.shape()) + direction * shift;
                let y = chain(g, seed, x);
                let dy = g.randn("dy", y.shape());
                [y * dy, y.grad(x, dy) * direction].map(|terms| terms.flatten(0).sum(0))
            })
        });
        let [below, here, above] =
            cases.each_ref().map(|case| [0, 1].map(|at| case.eager()[at].to_f64_vec()[0]));
        let [left, right] = [here[0] - below[0], above[0] - here[0]].map(|rise| rise / STEP);
        let nodes = cases[1].program().nodes();
        let is_wide =
            nodes.iter().all(|node| !node.dtype().is_float() || node.dtype() == DType::F64);
        let has_ties = nodes
            .iter()
            .any(|node| matches!(node.op(), tensor_parity::graph::Op::Scatter { adds: false, .. }));
        let allowed = 1e-4 * (1.0 + left.abs());
        if is_wide && !has_ties && (left - right).abs() <= allowed && here[1].is_finite() {
            assert!(
                (here[1] - (left + right) / 2.0).abs() <= allowed,
                "chain {seed}: {} for {left}",
                here[1]
            );
            smooth += 1;
        }
    }
    assert!(2 * smooth > CHAINS, "only {smooth} chains are smooth");
}
