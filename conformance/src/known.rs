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
        let place = format!("{path}:{}", at + 1);
        let words = match &words[..] {
            [_, .., "if", feature] if !has_feature(feature, &place)? => continue,
            [rest @ .., "if", _] if !rest.is_empty() => rest,
            all => all,
        };
        let text = words.join(" ");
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

/// True if this processor has the instructions that the condition of the line at `place` names.
fn has_feature(name: &str, place: &str) -> Result<bool, Error> {
    let [avx2, avx512] = std::cfg_select! {
        target_arch = "x86_64" => [is_x86_feature_detected!("avx2"), is_x86_feature_detected!("avx512f")],
        _ => [false; 2],
    };
    match name {
        "avx2" => Ok(avx2),
        "avx512" => Ok(avx512),
        _ => Err(Error::new(format!("{place}: `if` takes `avx2` or `avx512`, and not {name:?}"))),
    }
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::parse;

    #[test]
    fn a_line_with_a_condition_counts_only_on_such_a_processor() {
        let entries = parse("known.txt", "a::* if avx2\nuses erf if avx512 # why\nb").unwrap();
        let wanted = [
            is_x86_feature_detected!("avx2").then_some("a::*"),
            is_x86_feature_detected!("avx512f").then_some("uses erf"),
            Some("b"),
        ];
        assert!(entries.iter().map(|entry| &entry.text).eq(wanted.into_iter().flatten()));
        let refusal = parse("known.txt", "\na if neon").err().unwrap().to_string();
        assert!(refusal.starts_with("known.txt:2: `if` takes"), "{refusal}");
    }
}
