//! A card's answers, their file, and the check of the emulator against them.
//!
//! The file's first line has the card's compute capability and name. Each other line has four fields
//! between tabs: a probe's name, a digest of its kernel and operands, a digest of the card's results, and
//! some of those results. A result is hexadecimal, with its position and `=` before it unless it follows
//! the one before.

use crate::tables::{Kind, Probe};
use crate::{Result, approximations};
use std::collections::BTreeMap;
use std::fmt;

/// The most results that are kept of a probe whose bits differ. They show what to correct.
const MAX_KEPT: usize = 32;

/// The most differing results that a report lists for one probe.
const MAX_SHOWN: usize = 3;

pub struct Answers {
    pub card: String,
    pub architecture: u32,
    pub by_probe: BTreeMap<String, Answer>,
}

pub struct Answer {
    question: u64,
    digest: u64,
    /// By their positions: all results of an approximation, or else some that the emulator got wrong.
    kept: BTreeMap<usize, u64>,
}

/// A hash that stays the same in every release of Rust. Each step is one-to-one, so a change of any one
/// word changes it.
fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    let step =
        |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    words.into_iter().fold(1, step)
}

fn question(probe: &Probe) -> u64 {
    digest(probe.kernel.text.bytes().map(u64::from).chain(probe.operands()))
}

impl Answer {
    pub fn new(probe: &Probe, on_card: &[u64], emulated: &[u64]) -> Self {
        let all = on_card.iter().copied().enumerate();
        let kept = match probe.kind {
            Kind::Approximation => all.collect(),
            _ => all.filter(|&(at, word)| word != emulated[at]).take(MAX_KEPT).collect(),
        };
        Self { question: question(probe), digest: digest(on_card.iter().copied()), kept }
    }

    /// False if the probe has changed since the card ran it.
    pub fn is_to(&self, probe: &Probe) -> bool {
        self.question == question(probe)
    }

    /// Fails with the first differences, if the emulator's results do not agree with the card's.
    pub fn check(&self, probe: &Probe, emulated: &[u64]) -> std::result::Result<(), String> {
        if digest(emulated.iter().copied()) == self.digest {
            return Ok(());
        }
        let (all_operands, kernel) = (probe.operands(), &probe.kernel);
        let is_approximation = probe.kind == Kind::Approximation;
        let differences = self.kept.iter().filter_map(|(&at, &on_card)| {
            let (thread, result) = (at / kernel.results.len(), at % kernel.results.len());
            let operands = &all_operands[thread * kernel.operands.len()..][..kernel.operands.len()];
            let emulated = emulated[at];
            let agrees = on_card == emulated || is_approximation && approximations::agree(probe, operands, [on_card, emulated]);
            (!agrees).then(|| {
                format!("\n    result {result} of thread {thread} is {on_card:x}, but {emulated:x} emulated, for the operands {operands:x?}")
            })
        });
        match String::from_iter(differences.take(MAX_SHOWN)) {
            text if !text.is_empty() => Err(text),
            _ if is_approximation => Ok(()),
            _ => Err("the digests differ, in results that the card's answer does not list".into()),
        }
    }

    fn parse(line: &str) -> Result<(String, Self)> {
        let hexadecimal = |digits| u64::from_str_radix(digits, 16);
        let [name, question, digest, results] = Vec::from_iter(line.split('\t'))[..] else {
            return Err(format!("an answer needs four fields: {line}").into());
        };
        let (mut kept, mut next) = (BTreeMap::new(), 0);
        for result in results.split_whitespace() {
            let (at, word) = match result.split_once('=') {
                Some((at, word)) => (at.parse()?, word),
                None => (next, result),
            };
            kept.insert(at, hexadecimal(word)?);
            next = at + 1;
        }
        Ok((
            name.into(),
            Self { question: hexadecimal(question)?, digest: hexadecimal(digest)?, kept },
        ))
    }
}

impl Answers {
    pub fn new(card: &str, architecture: u32) -> Self {
        Self { card: card.into(), architecture, by_probe: BTreeMap::new() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        let header = lines.next().and_then(|line| line.strip_prefix("sm_")?.split_once(' '));
        let (architecture, card) = header.ok_or("the first line must name a card")?;
        let by_probe = lines.map(Answer::parse).collect::<Result<_>>()?;
        Ok(Self { by_probe, ..Self::new(card, architecture.parse()?) })
    }

    pub fn file_name(&self) -> String {
        self.card.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_") + ".tsv"
    }
}

impl fmt::Display for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "sm_{} {}", self.architecture, self.card)?;
        for (name, Answer { question, digest, kept }) in &self.by_probe {
            let results =
                kept.iter().map(|(&at, word)| match at == 0 || kept.contains_key(&(at - 1)) {
                    true => format!("{word:x}"),
                    false => format!("{at}={word:x}"),
                });
            writeln!(f, "{name}\t{question:x}\t{digest:x}\t{}", Vec::from_iter(results).join(" "))?;
        }
        Ok(())
    }
}
