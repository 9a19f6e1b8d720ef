//! Traces the samples of PyTorch's own operator tests, and judges eager PyTorch by the result.
//!
//! `cargo test -p tensor-parity-python --test operators -- [PART OF <NAME>]...` takes at most `SAMPLES`
//! samples of each entry and dtype, or all of them. It fails for a disagreement, unless it is
//! [`KNOWN`], or is in an entry of [`IN_16_BITS`] and goes away if the kernel is allowed to compute in bf16.
//!
//! With `KERNEL=inductor` or `KERNEL=flag_gems`, it judges Inductor's CUDA code or FlagGems' Triton kernels
//! instead. With no GPU, put `cargo parity emulate` before `cargo test`. `EVERY=5` takes every fifth sample.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, ExitCode};
use tensor_parity::__suite::{Event, Session};
use tensor_parity::adapter;
use tensor_parity::prelude::*;
use tensor_parity_python::Function;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operators/samples.py");

/// PyTorch's CPU kernels for these keep a sum or a coordinate in bf16, which loses most of its digits.
const IN_16_BITS: [&str; 3] = ["conv_transpose", "adaptive_avg_pool3d", "interpolate.area"];

/// In bf16, PyTorch's vector loop gives NaN for `fmod(-8.4, 1.2e-38)`, where its scalar loop gives 0. And
/// it computes the bicubic weights of `grid_sample` in bf16, from terms that cancel.
const KNOWN: [&str; 4] = ["fmod", "remainder", "grid_sampler_2d", "nn.functional.grid_sample"];

/// An entry of the table, a dtype, the number of a sample, and how many tensors that has.
type Sample = (String, String, usize, usize);

#[derive(Default)]
struct Tally {
    passed: usize,
    inconclusive: usize,
    in_16_bits: usize,
    known: usize,
    /// The refusals that came from the code under test, and not from the trace.
    not_run: usize,
    launches: usize,
    disagreements: Vec<String>,
    refusals: Vec<String>,
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut python = Command::new(tensor_parity::adapter::python());
    python.args(["-B", SAMPLES]).arg(folder.path());
    python.arg(std::env::var("SAMPLES").unwrap_or("1000000".into())).args(std::env::args().skip(1));
    assert!(python.status()?.success(), "the samples could not be saved");
    let (entries, samples): (usize, Vec<Sample>) =
        serde_json::from_slice(&std::fs::read(folder.path().join("index.json"))?)?;

    let mut tallies = BTreeMap::<&str, Tally>::new();
    for (at, sample) in
        samples.iter().enumerate().step_by(std::env::var("EVERY").map_or(Ok(1), |n| n.parse())?)
    {
        let (tally, label) =
            (tallies.entry(&sample.0).or_default(), format!("{} {}", sample.1, sample.2));
        if let Err(error) =
            judge(sample, &folder.path().join(format!("{at}.safetensors")), &label, tally)
        {
            tally.refusals.push(format!("{label}: {error}"));
        }
    }
    Ok(summarise(entries, &tallies))
}

fn judge(
    (name, dtype, number, count): &Sample,
    tensors: &Path,
    label: &str,
    tally: &mut Tally,
) -> Result<(), Error> {
    let expression = format!("operator({name:?}, {dtype:?}, {number})");
    let function = Function::new(SAMPLES, &expression);
    let case = adapter::trace(|g| {
        let load = |at: usize| HostTensor::load_named(tensors, &at.to_string());
        let input = |at| Ok(g.input(&format!("x{at}"), load(at)?));
        function.trace(g, &(0..*count).map(input).collect::<Result<Vec<_>, Error>>()?)
    })?;
    let kernel = match std::env::var("KERNEL").as_deref() {
        Ok("inductor") => function.compiled().cuda(),
        Ok("flag_gems") => Function::new(SAMPLES, format!("with_flag_gems({expression})")).cuda(),
        _ => function,
    };
    let mut session = Session::inherited().ok();
    let outputs = case.outputs_of(&kernel).inspect_err(|_| tally.not_run += 1)?;
    let events =
        session.iter_mut().flat_map(|session| session.events().expect("the session lasts"));
    tally.launches += events.filter(|event| matches!(event, Event::Launch(_))).count();
    let is_in_16_bits = || {
        let verdict =
            || case.judge_by(&outputs, &rule!(accumulate = bf16, precision = bf16)).verdict();
        dtype == "bf16"
            && IN_16_BITS.iter().any(|part| name.contains(part))
            && verdict() <= Verdict::Inconclusive
    };
    let report = case.judge(&outputs);
    match report.verdict() {
        Verdict::Pass => tally.passed += 1,
        Verdict::Inconclusive => tally.inconclusive += 1,
        _ if is_in_16_bits() => tally.in_16_bits += 1,
        _ if dtype == "bf16" && KNOWN.contains(&&**name) => tally.known += 1,
        _ => tally.disagreements.push(format!("{label}: {report}")),
    }
    Ok(())
}

fn summarise(entries: usize, tallies: &BTreeMap<&str, Tally>) -> ExitCode {
    for (name, Tally { passed, disagreements, refusals, .. }) in tallies {
        if let Some(refusal) = refusals.first() {
            let reason = refusal.lines().next().unwrap_or_default();
            println!("{name}: {passed} pass, and {} are refused; {reason}", refusals.len());
        }
        if let Some(first) = disagreements.first() {
            println!("{name}: DISAGREES on {} samples; {first}", disagreements.len());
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
        "samples: {} pass, {} are inconclusive, {} pass only in 16 bits, {} are known faults, {} disagree, {} are refused",
        total(|tally| tally.passed),
        total(|tally| tally.inconclusive),
        total(|tally| tally.in_16_bits),
        total(|tally| tally.known),
        total(|tally| tally.disagreements.len()),
        total(|tally| tally.refusals.len()),
    );
    println!(
        "{} entries have run emulated kernels, and {} traced samples have failed to run",
        total(|tally| (tally.launches > 0).into()),
        total(|tally| tally.not_run),
    );
    if total(|tally| tally.disagreements.len()) == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
