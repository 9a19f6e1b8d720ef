//! An engine's list of known failures.

use tensor_parity::graph::{Node, Program};
use tensor_parity::{DType, Error};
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

/// Whether a word is a node's operation, or the dtype of its result or of an operand. `empty` is for a tensor with no
/// elements.
fn describes(word: &str, node: &Node, program: &Program) -> bool {
    let mut tensors = node.operands().iter().map(|&id| &program.nodes()[id]).chain([node]);
    word == node.op().name()
        || tensors
            .any(|x| word == x.dtype().to_string() || word == "empty" && x.shape().contains(&0))
}
