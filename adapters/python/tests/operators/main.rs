//! Traces the samples of PyTorch's own operator tests, and judges eager PyTorch by the result.
//!
//! `cargo test -p tensor-parity-python --test operators -- [PART OF A NAME]...` takes at most `SAMPLES`
//! samples of each entry and dtype, or all of them. It fails for a disagreement that `known.txt` does
//! not explain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, ExitCode};
use tensor_parity::prelude::*;
use tensor_parity::{Rule, adapter};
use tensor_parity_python::Function;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operators/samples.py");

/// An entry of the table, a dtype, the number of a sample, and how many tensors that has.
type Sample = (String, String, usize, usize);

#[derive(Default)]
struct Tally {
    passed: usize,
    inconclusive: usize,
    disagreements: Vec<String>,
    refusals: Vec<String>,
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut python = Command::new(std::env::var("PARITY_PYTHON").unwrap_or("python3".into()));
    python.args(["-B", SAMPLES]).arg(folder.path());
    python.arg(std::env::var("SAMPLES").unwrap_or("1000000".into())).args(std::env::args().skip(1));
    assert!(python.status()?.success(), "the samples could not be saved");
    let (entries, samples): (usize, Vec<Sample>) =
        serde_json::from_slice(&std::fs::read(folder.path().join("index.json"))?)?;

    let mut tallies = BTreeMap::<&str, Tally>::new();
    for (at, sample) in samples.iter().enumerate() {
        let (tally, label) =
            (tallies.entry(&sample.0).or_default(), format!("{} {}", sample.1, sample.2));
        match judge(sample, &folder.path().join(format!("{at}.safetensors"))) {
            Err(error) => tally.refusals.push(format!("{label}: {error}")),
            Ok(report) if report.passed() => tally.passed += 1,
            Ok(report) if report.verdict() == Verdict::Inconclusive => tally.inconclusive += 1,
            Ok(report) => tally.disagreements.push(format!("{label}: {report}")),
        }
    }
    Ok(summarise(entries, &tallies))
}

fn judge((name, dtype, number, count): &Sample, tensors: &Path) -> Result<Report, Error> {
    let function = Function::new(SAMPLES, format!("operator({name:?}, {dtype:?}, {number})"));
    let case = adapter::trace(|g| {
        let input = |at: usize| {
            Ok(g.input(&format!("x{at}"), HostTensor::load_named(tensors, &at.to_string())?))
        };
        function.trace(g, &(0..*count).map(input).collect::<Result<Vec<_>, Error>>()?)
    })?;
    Ok(case.judge_by(&case.outputs_of(&function)?, &Rule::new()))
}

fn summarise(entries: usize, tallies: &BTreeMap<&str, Tally>) -> ExitCode {
    let lines = include_str!("known.txt").lines().filter(|line| !line.starts_with('#'));
    let known = BTreeSet::from_iter(lines.flat_map(str::split_whitespace));
    let mut unexplained = 0;
    for (name, tally) in tallies {
        let Tally { passed, inconclusive, disagreements, refusals } = tally;
        if let Some(refusal) = refusals.first() {
            let reason = refusal.lines().next().unwrap_or_default();
            println!(
                "{name}: {} refused, {} imported; {reason}",
                refusals.len(),
                passed + inconclusive + disagreements.len()
            );
        }
        if let Some(first) = disagreements.first() {
            let is_known = known.contains(name);
            unexplained += usize::from(!is_known);
            println!(
                "{name}: DISAGREES on {} samples; {}",
                disagreements.len(),
                if is_known { "known" } else { first }
            );
        }
    }
    let total = |count: fn(&Tally) -> usize| tallies.values().map(count).sum::<usize>();
    println!(
        "of {entries} entries, {} were run: {} import with every sample, and {} with some",
        tallies.len(),
        total(|tally| tally.refusals.is_empty().into()),
        total(|tally| (!tally.refusals.is_empty() && tally.passed > 0).into()),
    );
    println!(
        "samples: {} pass, {} are inconclusive, {} disagree, {} are refused",
        total(|tally| tally.passed),
        total(|tally| tally.inconclusive),
        total(|tally| tally.disagreements.len()),
        total(|tally| tally.refusals.len()),
    );
    if unexplained == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
