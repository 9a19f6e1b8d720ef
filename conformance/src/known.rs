//! An engine's list of known failures.

use crate::item::{Item, Single};
use std::collections::HashMap;
use tensor_parity::graph::{Node, Program};
use tensor_parity::{Case, DType, Error};
use wildmatch::WildMatch;

/// A line of the list.
pub(crate) struct Entry {
    /// Such as `known.txt:12`.
    pub place: String,
    /// Its words, without its comment.
    pub text: String,
    form: Form,
}

enum Form {
    Names(WildMatch),
    /// Graphs with a node that each of these words describes.
    Uses(Vec<String>),
}

pub(crate) fn parse(path: &str, text: &str) -> Result<Vec<Entry>, Error> {
    let mut entries: Vec<Entry> = vec![];
    for (at, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
        let (place, text) = (format!("{path}:{}", at + 1), words.join(" "));
        let form = match words[..] {
            [] => continue,
            _ if entries.iter().any(|entry| entry.text == text) => continue,
            ["uses", _, ..] => Form::Uses(words[1..].iter().map(|&word| word.to_owned()).collect()),
            [pattern] => Form::Names(WildMatch::new(pattern)),
            _ => {
                let forms =
                    "a test's name such as `sum::f16::*`, nor a line such as `uses erf f64`";
                return Err(Error::new(format!(
                    "{place}: {text:?} is neither {forms}. A comment starts with `#`."
                )));
            }
        };
        entries.push(Entry { place, text, form });
    }
    Ok(entries)
}

impl Entry {
    /// Whether it lists the test of this name, which lacks the engine's own.
    pub fn names(&self, test: &str) -> bool {
        matches!(&self.form, Form::Names(pattern) if pattern.matches(test))
    }

    pub fn is_about_graphs(&self) -> bool {
        matches!(self.form, Form::Uses(_))
    }

    /// Whether it lists something that a graph uses.
    pub fn is_used_by(&self, program: &Program) -> bool {
        let Form::Uses(words) = &self.form else { return false };
        program.nodes().iter().any(|node| words.iter().all(|word| describes(word, node, program)))
    }

    /// Whether it lists all that has this dtype.
    pub fn bans(&self, dtype: DType) -> bool {
        matches!(&self.form, Form::Uses(words) if *words == [dtype.to_string()])
    }
}

/// Which tests of single operations use something that some entries list. Most share their answer with others.
pub(crate) struct Uses<'a> {
    entries: &'a [Entry],
    answers: HashMap<String, bool>,
}

impl<'a> Uses<'a> {
    pub fn new(entries: &'a [Entry]) -> Self {
        Self { entries, answers: HashMap::new() }
    }

    pub fn of(&mut self, single: Single) -> bool {
        let (entries, single) = (self.entries, single.representative());
        let trace = || {
            let case = Case::with_seed(single.dtype, 0, |g| single.graph(g));
            entries.iter().any(|entry| entry.is_used_by(case.program()))
        };
        entries.iter().any(Entry::is_about_graphs)
            && *self.answers.entry(Item::Single(single).to_string()).or_insert_with(trace)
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
