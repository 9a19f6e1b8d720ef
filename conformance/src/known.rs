//! An engine's list of known failures.

use crate::item::{SingleOperation, SuiteItem};
use std::collections::HashMap;
use tensor_parity::graph::{Node, Program};
use tensor_parity::{Case, DType, Error};
use wildmatch::WildMatch;

/// A line of the list.
pub(crate) struct KnownFailure {
    /// Such as `known.txt:12`.
    pub place: String,
    /// Its words, without its comment.
    pub text: String,
    form: FailurePattern,
}

enum FailurePattern {
    Names(WildMatch),
    /// Graphs with a node that each of these words describes.
    Uses(Vec<String>),
}

pub(crate) fn parse(path: &str, text: &str) -> Result<Vec<KnownFailure>, Error> {
    let mut entries: Vec<KnownFailure> = vec![];
    for (at, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        let (place, text) = (format!("{path}:{}", at + 1), words.join(" "));
        let form = match words[..] {
            [] => continue,
            _ if entries.iter().any(|entry| entry.text == text) => continue,
            ["uses", _, ..] => {
                FailurePattern::Uses(words[1..].iter().map(|&word| word.to_owned()).collect())
            }
            [pattern] => FailurePattern::Names(WildMatch::new(pattern)),
            _ => {
                let forms =
                    "a test's name such as `sum::f16::*`, nor a line such as `uses erf f64`";
                return Err(Error::new(format!(
                    "{place}: {text:?} is neither {forms}. A comment starts with `#`."
                )));
            }
        };
        entries.push(KnownFailure { place, text, form });
    }
    Ok(entries)
}

impl KnownFailure {
    /// Whether it lists the test of this name, which lacks the engine's own.
    pub fn names(&self, test: &str) -> bool {
        matches!(&self.form, FailurePattern::Names(pattern) if pattern.matches(test))
    }

    pub fn is_about_graphs(&self) -> bool {
        matches!(self.form, FailurePattern::Uses(_))
    }

    /// Whether it lists something that a graph uses.
    pub fn is_used_by(&self, program: &Program) -> bool {
        let FailurePattern::Uses(words) = &self.form else { return false };
        program.nodes().iter().any(|node| words.iter().all(|word| describes(word, node, program)))
    }

    /// Whether it lists all that has this dtype.
    pub fn bans(&self, dtype: DType) -> bool {
        matches!(&self.form, FailurePattern::Uses(words) if *words == [dtype.to_string()])
    }
}

/// Which tests of single operations use something that some entries list. Most share their answer with others.
pub(crate) struct UsageCache<'a> {
    entries: &'a [KnownFailure],
    answers: HashMap<String, bool>,
}

impl<'a> UsageCache<'a> {
    pub fn new(entries: &'a [KnownFailure]) -> Self {
        Self { entries, answers: HashMap::new() }
    }

    pub fn of(&mut self, single: SingleOperation) -> bool {
        let (entries, single) = (self.entries, single.representative());
        let trace = || {
            let case = Case::with_seed(single.dtype, 0, |g| single.graph(g));
            entries.iter().any(|entry| entry.is_used_by(case.program()))
        };
        entries.iter().any(KnownFailure::is_about_graphs)
            && *self.answers.entry(SuiteItem::Single(single).to_string()).or_insert_with(trace)
    }
}

/// Whether a word is a node's operation, or the dtype of its result or of an operand. `empty` is for a tensor with no
/// elements.
fn describes(word: &str, node: &Node, program: &Program) -> bool {
    let mut tensors = node.operands().iter().map(|&id| &program.nodes()[id]).chain([node]);
    word == node.op().name()
        || tensors
            .any(|x| word == x.dtype().to_string() || word == "empty" && x.shape().contains(&0))
}
