//! Tests the conformance suite on an engine with planted faults. Each test runs this program again
//! with `SUITE` set, which makes it act as that suite.

use libtest_mimic::{Arguments, Trial};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tensor_parity::Eager;
use tensor_parity::graph::{Op, Unary};
use tensor_parity::prelude::*;

/// An engine with planted faults. It has no bf16, its `sqrt` is wrong, and its `tanh` is wrong on
/// more than 64 columns. Its `sin` crashes if `CRASH` is set, and its `cos` varies from run to run
/// if `VARY` is set.
struct Faulty;

impl Backend for Faulty {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let mut scale = 1.0;
        for node in request.program().nodes() {
            match node.op() {
                _ if node.dtype() == DType::BF16 => return Err(Error::new("it has no bf16")),
                Op::Unary(Unary::Sqrt) => scale = 1.5,
                Op::Unary(Unary::Tanh) if node.shape().last() > Some(&64) => scale = 1.5,
                Op::Unary(Unary::Sin) if std::env::var_os("CRASH").is_some() => {
                    std::process::abort()
                }
                Op::Unary(Unary::Cos) if std::env::var_os("VARY").is_some() => {
                    static RUNS: AtomicU32 = AtomicU32::new(0);
                    scale += f64::from(RUNS.fetch_add(1, Relaxed) % 2) * f64::from(f32::EPSILON);
                }
                _ => {}
            }
        }
        let scaled = |y: HostTensor| match y.dtype().is_float() {
            true => HostTensor::from_f64(
                y.to_f64_vec().iter().map(|y| y * scale).collect(),
                y.shape(),
                y.dtype(),
            ),
            false => y,
        };
        Ok(Eager.run(request)?.into_iter().map(scaled).collect())
    }
}

macro_rules! suites {
    ($($module:ident $options:tt;)*) => {
        $(mod $module {
            tensor_parity_conformance::suite!(faulty $options = super::Faulty);
            pub const MAIN: fn() -> std::process::ExitCode = main;
        })*
        const SUITES: &[(&str, fn() -> ExitCode)] = &[$((stringify!($module), $module::MAIN)),*];
    };
}

suites! {
    listed (known_failures = "tests/known.txt");
    garbled (known_failures = "tests/garbled.txt");
    isolated (isolate);
    varying (nondeterministic);
}

/// Runs a suite with the command line `line`, whose words of the form `NAME=value` set environment
/// variables. Asserts that the output contains each string of `wanted`, except that a string which
/// starts with `!` must be absent.
#[track_caller]
fn assert_prints(suite: &str, line: &str, wanted: &[&str]) {
    let (variables, arguments): (Vec<&str>, Vec<&str>) =
        line.split(' ').partition(|word| word.contains('='));
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .env("SUITE", suite)
        .envs(variables.iter().flat_map(|word| word.split_once('=')))
        .args(arguments);
    let output = command.env("PARITY_OUTPUT", env!("CARGO_TARGET_TMPDIR")).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in wanted {
        assert_eq!(
            text.contains(words.trim_start_matches('!')),
            !words.starts_with('!'),
            "{words:?} in {text}"
        );
    }
    assert_eq!(
        output.status.success(),
        !text.contains("FAILED") && !text.starts_with("error"),
        "{text}"
    );
}

fn each_size_layout_and_family_has_a_name() {
    let names =
        ["plain", "special_values", "gradient", "size_4097", "layout_sliced", "stress_masked_row"];
    let names = names.map(|name| format!("softmax::f16::{name}::faulty: test"));
    assert_prints("listed", "--list softmax::f16", &names.each_ref().map(String::as_str));
    assert_prints("listed", "--list argmax::f32", &["argmax::f32::plain", "!gradient"]);
}

fn a_fault_fails_just_its_sizes() {
    let wanted = [
        "size_64::faulty ... ok",
        "size_65::faulty ... FAILED",
        "14 passed; 7 failed",
        "tanh::f32::size_65::faulty -- --exact",
    ];
    assert_prints("listed", "tanh::f32::size --skip gelu", &wanted);
}

fn what_is_not_judged_is_not_ok() {
    assert_prints(
        "listed",
        "bit_logic::f32::stress_huge",
        &["ignored (the stress family applies to no input)", "0 passed"],
    );
    assert_prints("listed", "sqrt::f32::plain::faulty --exact", &["0 passed; 0 failed; 1 ignored"]);
    assert_prints(
        "listed",
        "add::bf16::size_1::faulty --exact",
        &["0 passed; 0 failed; 1 ignored"],
    );
    assert_prints(
        "listed",
        "add::bf16::size_1::faulty --exact --ignored",
        &["it has no bf16", "1 failed"],
    );
}

fn a_known_failure_that_passes_is_reported() {
    let wanted = [
        "known::sqrt::f32::*::faulty ... ok",
        "known::uses_bf16::faulty ... ok",
        "tests/known.txt:5: `neg::f32::plain` no longer fails",
        "tests/known.txt:7: `nosuch::*` matches no test",
    ];
    assert_prints("listed", "known:: --skip uses_cos", &wanted);
    assert_prints(
        "listed",
        "known::uses_cos",
        &["tests/known.txt:6: `uses cos f64` no longer fails"],
    );
}

fn a_random_graph_shrinks_to_a_test() {
    let wanted = [
        "#[parity_test(dtypes(",
        "Faulty))] fn graph_",
        ".sqrt(); vec![",
        "!it has no bf16",
        "!let v9",
    ];
    assert_prints("listed", "PARITY_GRAPHS=0..45 random::", &wanted);
    assert_prints("listed", "random::987654::faulty --exact", &["running 1 test"]);
}

fn a_crash_fails_one_test() {
    assert_prints(
        "isolated",
        "CRASH=1 sin::f32::size_1",
        &["size_17::faulty ... FAILED", "0 passed; 7 failed"],
    );
}

fn an_engine_may_vary_only_if_that_is_declared() {
    let line = "VARY=1 cos::f32::plain::faulty --exact";
    assert_prints("listed", line, &["unrepeatable", "0 passed; 1 failed"]);
    assert_prints("varying", line, &["1 passed; 0 failed"]);
}

fn bad_input_is_refused() {
    assert_prints(
        "garbled",
        "--list",
        &["tests/garbled.txt:1: \"sqrt::f32::plain is wrong\" is neither"],
    );
    for graphs in ["500", "9..1", "0..4000000000"] {
        assert_prints(
            "listed",
            &format!("PARITY_GRAPHS={graphs} --list"),
            &["must be ranges such as"],
        );
    }
}

fn main() -> ExitCode {
    if let Some((_, suite)) =
        SUITES.iter().find(|suite| std::env::var("SUITE").is_ok_and(|name| name == suite.0))
    {
        return suite();
    }
    macro_rules! trials {
        ($($test:ident)*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials! {
        each_size_layout_and_family_has_a_name
        a_fault_fails_just_its_sizes
        what_is_not_judged_is_not_ok
        a_known_failure_that_passes_is_reported
        a_random_graph_shrinks_to_a_test
        a_crash_fails_one_test
        an_engine_may_vary_only_if_that_is_declared
        bad_input_is_refused
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
