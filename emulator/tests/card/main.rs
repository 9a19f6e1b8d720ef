//! Compares the emulator with a real card, instruction by instruction.
//!
//! A probe is a small kernel that applies one form of an instruction to edge values and random ones.
//! `probes/` lists them. The same code runs them through CUDA's driver on a card, and through the
//! stand-in for that driver on the emulator.
//!
//! `card --on-card FOLDER [WORD]` runs the probes, or those with WORD in their names, on both. It
//! prints the differences and the measured errors, and writes the card's answers to a file in FOLDER.
//! Without that option this is a test program, which checks the emulator against each file in
//! `answers/`.

mod answers;
mod approximations;
mod checks;
mod coverage;
mod driver;
mod kernel;
mod products;
mod tables;
mod values;
mod worker;

use answers::{Answer, Answers};
use libtest_mimic::Arguments;
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};
use tables::{Kind, Probe};
use worker::Device;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--on-card", folder] => on_card(folder.as_ref(), ""),
        ["--on-card", folder, word] => on_card(folder.as_ref(), word),
        [worker::OPTION] => worker::serve().map(|()| ExitCode::SUCCESS),
        _ => Ok(libtest_mimic::run(&Arguments::from_args(), checks::all()?).exit_code()),
    }
}

fn on_card(folder: &Path, word: &str) -> Result<ExitCode> {
    let mut card = Device::of_this_machine()?;
    let mut emulator = Device::emulated(card.architecture, false)?;
    let mut answers = Answers::new(&card.name, card.architecture);
    let (probes, mut differing) = (tables::probes(), 0);
    for probe in probes.iter().filter(|probe| probe.runs_on(answers.architecture)) {
        if !probe.name.contains(word) {
            continue;
        }
        let (on_card, emulated) = (card.run(probe), emulator.run(probe));
        let verdict = match (&on_card, &emulated) {
            (Ok(on_card), Ok(emulated)) => {
                print_errors(probe, on_card, emulated);
                let answer = Answer::new(probe, on_card, emulated);
                let verdict = answer.check(probe, emulated);
                answers.by_probe.insert(probe.name.clone(), answer);
                verdict
            }
            (Err(error), _) => Err(format!("the card fails: {error}")),
            (_, Err(error)) => Err(format!("the emulator fails: {error}")),
        };
        if let Err(difference) = verdict {
            println!("DIFFERS {}: {difference}", probe.name);
            differing += 1;
        }
    }
    let (path, count) = (folder.join(answers.file_name()), answers.by_probe.len());
    fs::write(&path, answers.to_string())?;
    println!(
        "{} has answered {count} of {} probes, and {differing} differ.",
        card.name,
        probes.len()
    );
    println!("Its answers are in {}.", path.display());
    Ok(if differing == 0 && count > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The largest error in a probe's results, if it is of a kind that has a reference.
fn largest_error(probe: &Probe, results: &[u64]) -> Option<f64> {
    match probe.kind {
        Kind::Approximation => Some(approximations::largest_error(probe, results)),
        Kind::Product => Some(products::largest_error(probe, results)),
        Kind::Exact | Kind::Matrix => None,
    }
}

fn print_errors(probe: &Probe, on_card: &[u64], emulated: &[u64]) {
    let errors = [on_card, emulated].map(|results| largest_error(probe, results).map(f64::log2));
    if let [Some(card_error), Some(emulator_error)] = errors {
        let equal = on_card.iter().zip(emulated).filter(|(a, b)| a == b).count();
        println!(
            "error 2^{card_error:.1} on the card and 2^{emulator_error:.1} emulated, {equal} of {} results equal: {}",
            on_card.len(),
            probe.name
        );
    }
}
