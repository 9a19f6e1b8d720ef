//! How a test ends: whether it fails, and what it prints. The tests under study are `#[ignore]`d,
//! and are run in a child process.

use crate::sweeps::{copy_unless, right, wrong_beside_nan, wrong_if_strided};
use tensor_parity::prelude::*;

/// Runs the ignored tests under `name` in a child process, asserts that they print all of `words`,
/// and returns their output.
#[track_caller]
pub fn says(name: &str, words: &[&str]) -> String {
    let (mut again, folder) = (
        std::process::Command::new(std::env::current_exe().unwrap()),
        tempfile::tempdir().unwrap(),
    );
    again.args([&format!("{name}::"), "--ignored", "--show-output"]);
    let output =
        again.env("PARITY_OUTPUT", folder.path()).env_remove("PARITY_SEED").output().unwrap();
    let text =
        String::from_utf8_lossy(&output.stdout).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} are not all in: {text}");
    text
}

fn wrong(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |_| true)
}

fn panics(_: &Inputs) -> HostTensor {
    panic!("no result")
}

#[ignore = "run by the test below"]
#[parity_test(variants(), kernels(
    wrong,
    wrong_if_strided(should_fail = wrong),
    right(should_fail = inconclusive),
    panics(should_fail = wrong),
))]
fn unexpected(g: &Graph) -> Expr {
    g.randn("x", [5])
}

#[test]
fn a_test_fails_unless_it_gets_the_verdict_that_it_asks_for() {
    let text = says("endings::unexpected", &["0 passed; 4 failed"]);
    assert_eq!(text.matches("replay PARITY_SEED=0 cargo test").count(), 4, "{text}");
}

mod unusable {
    use super::*;

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn graph(g: &Graph) -> Expr {
        g.randn("x", [2]) + g.randn("y", [3])
    }

    mod rule {
        use super::*;

        tolerance!(ulp = 1);
        tolerance!(atol = 1.0);

        #[ignore = "run by the test below"]
        #[parity_test(variants(eager))]
        fn conflicts(g: &Graph) -> Expr {
            g.randn("x", [2])
        }
    }

    mod check {
        use super::*;

        #[parity_check]
        fn panics_on_nan(run: &Run) -> Result<(), String> {
            assert!(
                run.inputs()["x"].to_f32_vec().iter().all(|x| !x.is_nan()),
                "in {}",
                run.variant()
            );
            Ok(())
        }

        #[ignore = "run by the test below"]
        #[parity_test(variants(), stress, kernels(right))]
        fn panics(g: &Graph) -> Expr {
            g.randn("x", [2, 5])
        }
    }
}

#[test]
fn a_test_that_cannot_run_fails() {
    says(
        "endings::unusable",
        &["0 passed; 3 failed", "do not broadcast", "conflict on the rule", "in right"],
    );
}

fn wrong_from_seven_on(inputs: &Inputs) -> HostTensor {
    copy_unless(inputs, |x| x.len() >= 7 && x.shape()[0] > 1)
}

mod swept {
    use super::*;

    #[ignore = "run by the test below"]
    #[parity_test(
        variants(),
        kernels(wrong(seeds = 2), wrong_if_strided(layouts), wrong_beside_nan(stress))
    )]
    fn twists(g: &Graph) -> Expr {
        g.randn("x", [2, 5])
    }

    #[ignore = "run by the test below"]
    #[parity_test(variants(), kernels(wrong_from_seven_on))]
    fn sizes(g: &Graph, #[dim(1..=40)] m: usize, #[dim(1..=40)] n: usize) -> Expr {
        g.randn("x", [m, n])
    }
}

#[test]
fn a_failure_in_a_sweep_is_shrunk_and_its_replay_line_names_it() {
    let text = says("endings::swept", &["0 passed; 4 failed", "fails at m =", "passes at n ="]);
    assert_eq!(text.matches("PARITY_CASE=").count(), 4, "{text}");
}

fn worst_on_seed_one(inputs: &Inputs) -> HostTensor {
    let error = if inputs.scalar("seed") == 1.0 { 0.5 } else { 0.125 };
    HostTensor::from_vec(vec![4f32 + error], [1])
}

#[ignore = "run by the test below"]
#[parity_test(variants(), seeds = 3, atol = 1.0, kernels(worst_on_seed_one))]
fn passing(g: &Graph) -> Expr {
    g.scalar("seed", g.seed() as f64);
    g.sample("x", [1], Fill::constant(4.0))
}

#[test]
fn a_pass_gives_its_least_headroom_and_no_replay_line() {
    assert!(
        !says("endings::passing", &["1 passed", "2x headroom", "the least in 3 runs"])
            .contains("replay")
    );
}

fn wrong_at_one(inputs: &Inputs) -> HostTensor {
    assert!(inputs["x"].len() < 10_000, "a large size was run");
    copy_unless(inputs, |x| x.len() == 1)
}

mod long {
    use super::*;

    #[ignore = "run by the test below"]
    #[parity_test(variants(), kernels(wrong_at_one))]
    fn failing_early(g: &Graph, #[dim(1..=1 << 24)] n: usize) -> Expr {
        g.randn("x", [n])
    }

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn beyond_the_limit(g: &Graph, #[dim(1..=1 << 41)] n: usize) -> Expr {
        g.randn("x", [n])
    }

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn beyond_memory(g: &Graph, #[dim(1..=1 << 39)] n: usize) -> Expr {
        g.randn("x", [n])
    }

    #[ignore = "run by the test below"]
    #[parity_test(variants(eager))]
    fn of_no_tensors_size(g: &Graph, #[dim(1..=1 << 39)] offset: usize) -> Expr {
        g.randn("x", [4]) * offset as f64
    }
}

#[test]
fn a_long_sweep_is_refused_at_once_or_searched_near_its_failure() {
    says(
        "endings::long",
        &[
            "1 passed; 3 failed",
            "fails at n = 1 passes at n = 2,",
            "the range of `n` ends at 2199023255552, beyond the limit",
            "the sweep cannot reach n=549755813888",
        ],
    );
}

#[ignore = "run by the test below"]
#[parity_test(variants(), kernels(wrong))]
fn reserved_name(g: &Graph) -> Expr {
    g.randn("x", [5]) + g.randn("__metadata__", [5])
}

#[test]
fn an_input_that_cannot_be_saved_is_named() {
    says("endings::reserved_name", &["wrong:", "no tensor can be named \"__metadata__\""]);
}
