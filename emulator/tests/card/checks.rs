//! The tests, none of which needs a card.

use crate::answers::{Answer, Answers};
use crate::tables::{Kind, Probe, probes};
use crate::worker::Device;
use crate::{Result, approximations, coverage, largest_error};
use libtest_mimic::{Completion, Trial};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

const ANSWERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/card/answers");

/// The emulated card that has every instruction.
const LATEST: u32 = 90;

/// Every tensor core's sum is more accurate than this, while a reference with a wrong layout is off by about 1.
const PRODUCT_BOUND: f64 = 1.0 / 512.0;

macro_rules! trial {
    ($test:ident) => {
        Trial::test(stringify!($test), || Ok($test()?))
    };
}

pub fn all() -> Result<Vec<Trial>> {
    let mut trials = vec![
        trial!(each_opcode_and_modifier_has_a_probe),
        trial!(each_probe_has_its_own_name),
        trial!(each_probe_runs_in_either_order_and_within_its_bound),
        trial!(a_stored_answer_exposes_one_wrong_bit),
        trial!(an_approximation_may_differ_only_within_its_bound),
        trial!(the_emulators_own_answers_are_refused),
        // It needs `ptxas` in the PATH.
        trial!(ptxas_accepts_each_probe).with_ignored_flag(true),
    ];
    let files = Vec::from_iter(
        Path::new(ANSWERS)
            .exists()
            .then(|| fs::read_dir(ANSWERS))
            .transpose()?
            .into_iter()
            .flatten(),
    );
    if files.is_empty() {
        let skip = || Ok(Completion::ignored_with("no card's answers are stored"));
        trials.push(Trial::ignorable_test("the_emulator_agrees_with_a_card", skip));
    }
    for file in files {
        let path = file?.path();
        let name =
            format!("the_emulator_agrees_with_{}", path.file_stem().unwrap_or_default().display());
        trials.push(Trial::test(name, move || Ok(replay(&fs::read_to_string(path)?)?)));
    }
    Ok(trials)
}

/// Fails with a list, unless it is empty.
fn none(what: &str, items: Vec<String>) -> Result<()> {
    if items.is_empty() { Ok(()) } else { Err(format!("{what}:\n{}", items.join("\n")).into()) }
}

/// Runs a check of each probe, and fails with all errors.
fn for_each_probe(mut check: impl FnMut(&Probe) -> Result<()>) -> Result<()> {
    let failure =
        |probe: &Probe| check(probe).err().map(|error| format!("{}: {error}", probe.name));
    none("these probes fail", probes().iter().filter_map(failure).collect())
}

/// Checks the emulator against the text of a file of answers.
fn replay(text: &str) -> Result<()> {
    let answers = Answers::parse(text)?;
    let mut emulator = Device::emulated(answers.architecture, false)?;
    if answers.card == emulator.name {
        return Err("these answers are the emulator's own, and not a card's".into());
    }
    let mut unanswered = 0;
    for_each_probe(|probe| match answers.by_probe.get(&probe.name) {
        Some(answer) if answer.is_to(probe) => Ok(answer.check(probe, &emulator.run(probe)?)?),
        Some(_) => Err("it has changed since the card ran it, so remove its answer".into()),
        None => {
            unanswered += 1;
            Ok(())
        }
    })?;
    match probes().len() - unanswered {
        0 => Err("the file answers no probe".into()),
        count => {
            println!("{} has answered {count} of {} probes", answers.card, probes().len());
            Ok(())
        }
    }
}

fn each_opcode_and_modifier_has_a_probe() -> Result<()> {
    none("tests/card/probes has no probe for these opcodes", coverage::missing_opcodes()?)?;
    none("tests/card/probes has no probe for these modifiers", coverage::missing_modifiers()?)
}

fn each_probe_has_its_own_name() -> Result<()> {
    let mut names = BTreeSet::new();
    for_each_probe(|probe| {
        if names.insert(probe.name.clone()) { Ok(()) } else { Err("it comes twice".into()) }
    })
}

/// A card has its own order of threads, so a probe's results must be the same in both of the emulator's.
fn each_probe_runs_in_either_order_and_within_its_bound() -> Result<()> {
    let (mut forward, mut reversed) =
        (Device::emulated(LATEST, false)?, Device::emulated(LATEST, true)?);
    for_each_probe(|probe| {
        let results = forward.run(probe)?;
        if results != reversed.run(probe)? {
            return Err("its results depend on the order of threads".into());
        }
        let Some(error) = largest_error(probe, &results) else { return Ok(()) };
        let bound =
            if probe.kind == Kind::Product { PRODUCT_BOUND } else { approximations::bound(probe) };
        if error <= bound {
            Ok(())
        } else {
            Err(format!("its error {error:e} is over {bound:e}").into())
        }
    })
}

/// Replays the file of a made-up card, which gives the emulator's results for one probe, but for one bit.
fn replay_with_flipped_bit(card: &str, start_of_name: &str, thread: usize, bit: u32) -> Result<()> {
    let probe =
        probes().iter().find(|probe| probe.name.starts_with(start_of_name)).ok_or("no probe")?;
    let emulated = Device::emulated(LATEST, false)?.run(probe)?;
    let (mut changed, mut answers) = (emulated.clone(), Answers::new(card, LATEST));
    changed[thread] ^= 1 << bit;
    answers.by_probe.insert(probe.name.clone(), Answer::new(probe, &changed, &emulated));
    replay(&answers.to_string())
}

fn fails_with(result: Result<()>, words: &str) -> Result<()> {
    match result {
        Err(error) if error.to_string().contains(words) => Ok(()),
        other => Err(format!("expected `{words}`, but found {other:?}").into()),
    }
}

fn a_stored_answer_exposes_one_wrong_bit() -> Result<()> {
    let words = "thread 12 is 3f800001, but 3f800000 emulated, for the operands [3f800000, 0]";
    fails_with(replay_with_flipped_bit("made up", "add.rz.f32", 12, 0), words)
}

fn an_approximation_may_differ_only_within_its_bound() -> Result<()> {
    // Thread 12 has the operand 1, and thread 20 has Inf.
    let replay = |thread, bit| replay_with_flipped_bit("made up", "ex2.approx.f32", thread, bit);
    replay(12, 1)?;
    fails_with(replay(12, 3), "is 40000008, but 40000000 emulated")?;
    fails_with(replay(20, 0), "is 7f800001, but 7f800000 emulated")
}

fn the_emulators_own_answers_are_refused() -> Result<()> {
    let name = Device::emulated(LATEST, false)?.name;
    fails_with(replay_with_flipped_bit(&name, "ex2.approx.f32", 12, 0), "the emulator's own")
}

/// The emulator accepts some PTX that a driver refuses. Kernels with equal headers share a module, for speed.
fn ptxas_accepts_each_probe() -> Result<()> {
    let mut modules: BTreeMap<(&str, &str), String> = BTreeMap::new();
    for probe in probes() {
        let ptx = probe.ptx().replace(".entry probe", &format!(".entry probe{}", probe.number));
        let (header, entry) = ptx.split_at(ptx.find(".visible").ok_or("no kernel")?);
        *modules.entry((&probe.target, &probe.module)).or_insert(header.into()) += entry;
    }
    let (folder, mut refusals) = (tempfile::tempdir()?, vec![]);
    for ((target, _), ptx) in modules {
        fs::write(folder.path().join("probes.ptx"), &ptx)?;
        let output = Command::new("ptxas")
            .current_dir(&folder)
            .args(["-arch", target, "probes.ptx"])
            .output();
        let output = output.map_err(|error| format!("cannot run ptxas: {error}"))?;
        let quote = |message: &str| {
            let number = message.split_once("line ")?.1.split_once(';')?.0.parse::<usize>().ok()?;
            ptx.lines().nth(number - 1)
        };
        for message in
            String::from_utf8(output.stderr)?.lines().filter(|_| !output.status.success())
        {
            refusals.push(format!("{message}\n    {}", quote(message).unwrap_or(target)));
        }
    }
    none("ptxas refuses these", refusals)
}
