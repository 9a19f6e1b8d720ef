//! Parses an engine's file of known failures, and matches its lines against tests.

use crate::item::{SingleOperation, SuiteItem};
use std::collections::HashMap;
use tensor_parity::graph::{Node, Program};
use tensor_parity::{Case, DType, Error};
use wildmatch::WildMatch;

/// One line of the file of known failures.
pub(crate) struct KnownFailure {
    /// The file and line number, such as `known.txt:12`.
    pub place: String,
    /// The text of the line, without any comment.
    pub text: String,
    form: FailurePattern,
}

enum FailurePattern {
    /// The tests whose names match this pattern.
    Names(WildMatch),
    /// A line such as `uses erf f64`. It matches the graphs with a node that fits all of these
    /// words, each of which is an operation's name, a dtype or `empty`.
    Uses(Vec<String>),
}

/// Parses the contents of a file of known failures. Blank and repeated lines are skipped.
pub(crate) fn parse(path: &str, text: &str) -> Result<Vec<KnownFailure>, Error> {
    const MALFORMED: &str = "neither a test's name such as `sum::f16::*`, nor a line such as \
                             `uses erf f64`. A comment starts with `#`.";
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
            _ => return Err(Error::new(format!("{place}: {text:?} is {MALFORMED}"))),
        };
        entries.push(KnownFailure { place, text, form });
    }
    Ok(entries)
}

impl KnownFailure {
    /// True if this line matches the name of a test, given without the engine's name.
    pub fn matches_name(&self, test: &str) -> bool {
        matches!(&self.form, FailurePattern::Names(pattern) if pattern.matches(test))
    }

    /// True for a line such as `uses erf f64`, which matches tests by what their graphs contain,
    /// and not by name.
    pub fn is_uses_line(&self) -> bool {
        matches!(self.form, FailurePattern::Uses(_))
    }

    /// True if this is a line such as `uses erf f64`, and one node of `program` fits all of its
    /// words.
    pub fn is_used_by(&self, program: &Program) -> bool {
        let FailurePattern::Uses(words) = &self.form else { return false };
        program.nodes().iter().any(|node| words.iter().all(|word| describes(word, node, program)))
    }

    /// True if this line is `uses <dtype>`, which covers every graph with that dtype.
    pub fn bans(&self, dtype: DType) -> bool {
        matches!(&self.form, FailurePattern::Uses(words) if *words == [dtype.to_string()])
    }
}

/// Finds out which tests of single operations match a known failure of the form `uses erf f64`.
/// That needs the test's graph, so the answer is cached for all tests with the same operations and
/// dtypes.
pub(crate) struct UsageCache<'a> {
    entries: &'a [KnownFailure],
    answers: HashMap<String, bool>,
}

impl<'a> UsageCache<'a> {
    pub fn new(entries: &'a [KnownFailure]) -> Self {
        Self { entries, answers: HashMap::new() }
    }

    pub fn matches(&mut self, single: SingleOperation) -> bool {
        let (entries, single) = (self.entries, single.representative());
        let trace = || {
            let case = Case::with_seed(single.dtype, 0, |g| single.graph(g));
            entries.iter().any(|entry| entry.is_used_by(case.program()))
        };
        entries.iter().any(KnownFailure::is_uses_line)
            && *self.answers.entry(SuiteItem::Single(single).to_string()).or_insert_with(trace)
    }
}

/// True if `word` is the name of a node's operation, or the dtype of its result or of an operand.
/// The word `empty` matches if one of those tensors has no elements.
fn describes(word: &str, node: &Node, program: &Program) -> bool {
    let mut tensors = node.operands().iter().map(|&id| &program.nodes()[id]).chain([node]);
    word == node.op().name()
        || tensors
            .any(|x| word == x.dtype().to_string() || word == "empty" && x.shape().contains(&0))
}
