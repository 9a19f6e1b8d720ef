//! Errors for misspelt names.

use strsim::osa_distance;
use syn::{Error, Ident, Result};

/// The position of `word` among `known`, or an error that suggests the nearest one.
pub fn find(word: &Ident, what: &str, known: &[&str]) -> Result<usize> {
    let text = word.to_string();
    known.iter().position(|name| *name == text).ok_or_else(|| {
        let nearest =
            known.iter().map(|name| (osa_distance(&text.to_lowercase(), name), name)).min();
        let help = match nearest {
            Some((edits, name)) if edits <= (text.len() / 3).max(1) => {
                format!("did you mean `{name}`?")
            }
            _ => format!("expected one of: {}", known.join(", ")),
        };
        Error::new(word.span(), format!("unknown {what} `{text}`; {help}"))
    })
}
